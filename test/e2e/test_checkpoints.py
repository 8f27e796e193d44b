"""fp8-run --save and --resume, and fp8-ckpt."""

import json
import resource
import subprocess

import pytest
import torch
from decoder import Decoder
from graph import Graph
from harness import BUILD, ROOT, command, save, succeed
from oracle import decibels
from safetensors.torch import load_file

DATA = ROOT / "test" / "data" / "checkpoints"
FIRST, SECOND = (f"shard-0000{rank}-model-00001-of-00001.safetensors" for rank in (1, 2))


def bits(tensors):
    return {
        name: (each.dtype, each.shape, bytes(each.flatten().view(torch.uint8).tolist()))
        for name, each in tensors.items()
    }


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def merge(folder, scratch):
    succeed(command("fp8-ckpt", "merge", folder, "-o", scratch / "merged.safetensors"))
    return {name: each.clone() for name, each in load_file(scratch / "merged.safetensors").items()}


def resume(target, program, inputs, folder, *flags):
    """Gives the outputs of a run without --weights."""
    output = target.scratch / "resumed.safetensors"
    args = [program.path, "--resume", folder, "-o", output, "--timeout", 60, *flags]
    args += ["--inputs", save(inputs, target.scratch / "inputs.safetensors")]
    target.launch(program.ranks, args, target.environment(program))
    return {name: each.clone() for name, each in load_file(output).items()}


def assert_resumes_exactly(target, program, g, *flags):
    broken, unbroken = target.scratch / "broken", target.scratch / "unbroken"
    ten, _ = target.execute(program, g.inputs, g.weights, "--steps", 10, "--save", unbroken)
    first, _ = target.execute(program, g.inputs, g.weights, "--steps", 5, "--save", broken, *flags)
    second = resume(target, program, g.inputs, broken, "--steps", 5, "--save", broken, *flags)
    assert len(ten["losses"].unique()) == ten["optimizer.step"] == 10
    assert bits(second | {"losses": torch.cat([first["losses"], second["losses"]])}) == bits(ten)
    assert files_in(broken) == files_in(unbroken)


def tied_model():
    """An embedding, a fused layer that meshes cut unevenly, another layer, and a tied head."""
    g = Graph()
    shapes = {"table": (50, 24), "gate_up": (44, 24), "down": (24, 22)}
    table, gate_up, down = (g.param(name, torch.randn(shape) / 5) for name, shape in shapes.items())
    both = g.linear(g.embedding("table", table, g.input("ids", torch.randint(50, (6, 8)))), gate_up)
    halves = [g.slice(both, (0, 0, start), (6, 8, 22)) for start in (0, 22)]
    logits = g.linear(g.linear(g.apply("arith.mulf", *halves), down), table)
    return g, g.function(loss=g.mean_square(logits, g.input("target", torch.randn(6, 8, 50))))


@pytest.mark.parametrize(
    "recipe, layout",
    [
        ("tensorwise", "--mesh tp=2"),
        ("rowwise", "--mesh dp=2"),
        ("rowwise_with_gw_hp", "--mesh dp=2 --no-fsdp"),
        ("delayed", "--mesh pp=2 --microbatches 2"),
        ("blockwise", "--mesh dp=1"),
        ("mxfp8", "--mesh pp=2"),
    ],
)
def test_five_steps_and_five_more_are_ten(target, recipe, layout):
    g, source = tied_model()
    flags = ["--train", "adamw", "--recipe", recipe, *layout.split()]
    assert_resumes_exactly(target, target.compile(source, *flags), g)


def fine_tuning(width=16):
    """A trained layer, a frozen one, and state of the model's own that changes the loss."""
    g = Graph()
    x, drift = g.input("x", torch.randn(4, width)), g.argument("state", "drift", torch.ones(width))
    x = g.einsum("ij,j->ij", [x, drift], "%r = arith.addf %a, %b : $E")
    for name in "trained", "frozen":
        x = g.linear(x, g.param(name, torch.randn(width, width) / width**0.5))
    source = g.function(loss=g.sum(x), states={"drift": g.apply("math.tanh", drift)})
    return g, source.replace('fp8.param = "frozen"', 'fp8.param = "frozen", fp8.frozen')


@pytest.mark.parametrize("mesh", ["dp=2", "tp=2,pp=2"])
def test_processes_resume_with_frozen_weights_and_the_models_state(target, mesh):
    g, source = fine_tuning()
    program = target.compile(source, "--train", "adamw", "--mesh", mesh)
    assert_resumes_exactly(target, program, g, "--processes")
    frozen = merge(target.scratch / "broken", target.scratch)["frozen"]
    assert torch.equal(frozen, g.weights["frozen"])


def test_state_moves_between_meshes(target):
    """Each mesh takes over a checkpoint, passes it on untouched, and then trains on from it."""
    (g, source), idle = tied_model(), Graph()
    source += idle.function("idle", y=idle.apply("math.tanh", idle.input("z", torch.ones(6, 2))))
    flags = ["--train", "adamw", "--recipe", "delayed", "--mesh"]
    meshes = ["tp=2,pp=4", "dp=3", "dp=2,tp=2", "dp=1"]
    programs = [target.compile(source, *flags, mesh) for mesh in meshes]

    folder = target.scratch / "run"
    out, _ = target.execute(programs[0], g.inputs, g.weights, "--steps", 2, "--save", folder)
    state = merge(folder, target.scratch)
    assert all(torch.equal(state[name], out[name]) for name in [*g.weights, "optimizer.step"])
    for suffix in ".exp_avg", ".exp_avg_sq", ".input_amax_history", ".grad_amax_history":
        assert state["gate_up" + suffix].any()

    for program in *programs[1:], programs[0]:
        resume(target, program, idle.inputs, folder, "--entry", "idle", "--save", folder)
        assert bits(merge(folder, target.scratch)) == bits(state)
        expected, _ = target.execute(program, g.inputs, state, "--steps", 2)
        assert bits(resume(target, program, g.inputs, folder, "--steps", 2)) == bits(expected)


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_pytorch_reads_what_a_mesh_saved(target):
    import torch.distributed.checkpoint as dcp

    model, g, folder = Decoder(blocks=1), Graph(), target.scratch / "run"
    flags = ["--train", "adamw", "--recipe", "none", "--mesh", "dp=2,tp=2,pp=2"]
    program = target.compile(model.build(g), *flags)
    out, _ = target.execute(program, g.inputs, g.weights, "--save", folder)
    ours = merge(folder, target.scratch)
    theirs = {name: torch.full_like(each, 8) for name, each in ours.items()}
    dcp.load(theirs, storage_reader=dcp.HuggingFaceStorageReader(str(folder)))
    assert bits(theirs) == bits(ours)
    for name, gradient in model.expect()[1].items():
        assert torch.equal(theirs[name], out[name])
        assert decibels(theirs[name + ".exp_avg"], 0.1 * gradient) > 100, name


def test_pytorchs_shards_are_merged(tmp_path):
    folder = DATA / "pytorch"
    expected = load_file(folder / "expected.safetensors")
    assert bits(merge(folder / "sharded", tmp_path)) == bits(expected)
    succeed(command("fp8-ckpt", "verify", folder / "sharded"), warning="no manifest")


def test_version_1_is_inspected_verified_and_merged(tmp_path):
    folder = DATA / "version-1"
    assert succeed(command("fp8-ckpt", "inspect", folder)).splitlines() == [
        "version 1",
        "files 2",
        "tensors 4",
        "bytes 114",
        'metadata "epoch 3"',
        "tensor columns f32[3, 5], 2 pieces",
        "tensor packed u8[2, 4], f32 scales for blocks of [1, 2], u8 zero points, "
        "uint4 packed in dimension 1, 2 pieces",
        "tensor step i64[], 1 piece",
        "tensor w e4m3[5, 2], f32 scales for blocks of [1, 2], 2 pieces",
    ]
    assert succeed(command("fp8-ckpt", "verify", folder)) == "ok: 4 tensors, 114 bytes in 2 files\n"
    whole = merge(folder, tmp_path)
    assert torch.equal(whole["columns"], torch.arange(15.0).view(3, 5))
    assert whole["w"].dtype == torch.float8_e4m3fn and (whole["w"].float() == 256).all()
    assert whole["w.scale"].tolist() == [[1], [2], [4]]


def test_training_resumes_from_version_1(target):
    """Two ranks saved it after three steps. The names of state are part of the format."""
    g, source = fine_tuning()
    program = target.compile(source, "--train", "adamw", "--recipe", "delayed")
    saved = merge(DATA / "version-1-training", target.scratch)
    out = resume(target, program, g.inputs, DATA / "version-1-training", "--lr", 0)
    assert out["optimizer.step"] == 4 and torch.equal(out["trained"], saved["trained"])


class Run:
    """Two ranks that have taken a step, and saved."""

    def __init__(self, compiler, scratch, width=16):
        self.graph, self.source = fine_tuning(width)
        self.folder, self.output = scratch / "run", scratch / "out.safetensors"
        self.inputs = save(self.graph.inputs, scratch / "inputs.safetensors")
        self.weights = save(self.graph.weights, scratch / "weights.safetensors")
        program = compiler(self.source, "--target", "cpu", "--train", "adamw", "--mesh", "dp=2")
        self.args = [program.path, "--inputs", self.inputs]
        succeed(command("fp8-run", *self.args, "--weights", self.weights, "--save", self.folder))

    def refusal(self, *flags):
        process = command("fp8-run", *self.args, *flags)
        assert process.returncode == 1 and not self.output.exists()
        return process.stderr


@pytest.fixture
def run(compiler, tmp_path):
    return Run(compiler, tmp_path)


@pytest.mark.parametrize("damage", ["cut", "altered", "missing", "stale", "newer"])
def test_every_rank_and_command_names_the_damage(run, damage):
    shard, manifest = run.folder / SECOND, run.folder / "manifest.json"
    data, words = shard.read_bytes(), [SECOND, "tensor '"]
    match damage:
        case "cut":
            shard.write_bytes(data[:-1])
        case "altered":
            shard.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
        case "missing":
            shard.unlink()
        case "stale":
            succeed(command("fp8-run", *run.args, "--resume", run.folder, "--save", run.folder))
            shard.write_bytes(data)
        case "newer":
            manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 2}))
            words = ["manifest.json", "version 2"]
    before = files_in(run.folder)
    flags = ["--resume", run.folder, "--save", run.folder, "-o", run.output, "--processes"]
    messages = run.refusal(*flags).splitlines()
    for arguments in ["verify"], ["merge", "-o", run.output]:
        process = command("fp8-ckpt", *arguments, run.folder)
        assert process.returncode == 1
        messages += process.stderr.splitlines()
    assert len(messages) == 4 and all(word in each for word in words for each in messages), messages
    assert files_in(run.folder) == before and not run.output.exists()


def test_another_program_takes_only_what_fits(run, compiler):
    def use(source, *flags):
        run.args[0] = compiler(source, *flags).path

    use(fine_tuning(32)[1], "--train", "adamw")
    said = run.refusal("--resume", run.folder, "-o", run.output)
    assert "tensor 'drift' is f32[16] in 'manifest.json', but f32[32] is wanted" in said

    use(run.source, "--train", "momentum")
    said = run.refusal("--resume", run.folder, "-o", run.output)
    assert "no tensor 'trained.momentum_buffer'" in said and "give it as --weights" in said
    succeed(command("fp8-run", *run.args, "--weights", run.folder, "-o", run.output))

    use(run.source, "--recipe", "none", "--mesh", "tp=2")
    succeed(command("fp8-run", *run.args, "--weights", run.folder, "-o", run.output))
    w = {name: each.double() for name, each in merge(run.folder, run.folder.parent).items()}
    expected = ((run.graph.inputs["x"] + w["drift"]) @ w["trained"].T @ w["frozen"].T).sum()
    assert decibels(load_file(run.output)["loss"], expected) > 100


def test_what_a_program_has_no_use_for_is_not_lost(run, compiler):
    before = files_in(run.folder)
    resuming, saving = ["--resume", run.folder], ["--save", run.folder]
    smaller = run.source.replace('fp8.param = "frozen", fp8.frozen', 'fp8.input = "frozen"')
    inputs = save(run.graph.inputs | run.graph.weights, run.folder.parent / "more.safetensors")
    run.args = [compiler(smaller, "--train", "adamw").path, "--inputs", inputs]
    assert "no use for 'frozen'" in run.refusal(*resuming, *saving)

    run.args[0] = compiler(run.source, "--train", "sgd").path
    said = run.refusal(*resuming, "-o", run.output)
    assert "no use for 'trained.exp_avg'" in said and "give it as --weights" in said
    assert "would lose 'trained.exp_avg'" in run.refusal("--weights", run.folder, *saving)

    run.args[0] = compiler(run.source, "--recipe", "none", "--mesh", "tp=2").path
    assert "would lose 'optimizer.skipped'" in run.refusal(*resuming, *saving)
    succeed(command("fp8-run", *run.args, *resuming, "-o", run.output))
    assert files_in(run.folder) == before


def test_a_bad_destination_is_refused_before_any_step(run, tmp_path):
    before, start = files_in(run.folder), ["--weights", run.weights, "--steps", 10**9]
    for flags, message in [
        (["--save", tmp_path], "not empty, and holds no checkpoint"),
        (["--save", run.weights], "is not a folder"),
        (["--save", run.weights / "run"], "Not a directory"),
        (["--save", ""], "the path is empty"),
        (["--save", run.output, "-o", run.output], "-o and --save both name"),
        (["--save", run.folder, "-o", run.folder / FIRST], "the output would replace"),
        (["--resume", tmp_path / "absent", "-o", run.output], "No such file"),
    ]:
        assert message in run.refusal(*start, *flags)
    assert files_in(run.folder) == before


def test_a_save_that_runs_out_of_room_leaves_the_old_checkpoint(compiler, tmp_path):
    run = Run(compiler, tmp_path, width=512)
    before, names = files_in(run.folder), set(tmp_path.iterdir())
    process = subprocess.run(
        [BUILD / "bin" / "fp8-run", *run.args, "--resume", run.folder, "--save", run.folder],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1 and FIRST in process.stderr and "too large" in process.stderr
    assert files_in(run.folder) == before and set(tmp_path.iterdir()) == names


@pytest.mark.parametrize("arguments", [[], ["verify"], ["merge", "run"], ["mend", "run"]])
def test_a_wrong_command_line(arguments):
    process = command("fp8-ckpt", *arguments)
    assert process.returncode == 2 and "--help" in process.stderr
