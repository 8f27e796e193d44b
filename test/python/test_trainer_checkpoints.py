"""`Trainer.save` and `Trainer.load`."""

import math
import shutil
import subprocess
import sys

import pytest
import resuming
import torch
import torch.distributed.checkpoint as dcp
from folders import command
from models import MLP, decibels, tiny, token_ids
from resuming import Run
from safetensors.torch import save_file
from saving import alter, bits
from torch import nn
from training import Twins, adamw, batch, next_token, sgd, squared_error

import fp8c
from fp8c._options import TRAINABLE_RECIPES
from fp8c.checkpoint import read


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved"


def trainer_of(module, make_optimizer=adamw, loss_fn=squared_error, **options):
    return fp8c.Trainer(module, make_optimizer(module), loss_fn, **{"recipe": "none"} | options)


def contents(trainer, path):
    trainer.save(path)
    return bits(read(path))


def test_five_steps_and_five_in_a_new_process_are_ten(tmp_path):
    runs = {}
    for recipe in (*TRAINABLE_RECIPES, "none"):
        Run(0, recipe).train(5).save(tmp_path / "runs" / recipe)
        runs[recipe] = Run(0, recipe).train(10)
    subprocess.run([sys.executable, resuming.__file__, tmp_path / "runs"], check=True)
    for recipe, run in runs.items():
        resumed = Run(2, recipe).load(tmp_path / "runs" / recipe)
        assert bits(resumed.losses) == bits(run.losses), recipe
        assert bits(resumed.trainer.state_dict()) == bits(run.trainer.state_dict()), recipe
        assert bits(read(tmp_path / "runs" / recipe)) == contents(run.trainer, tmp_path / "ten")
        assert resumed.trainer.step_count == 10


def test_a_run_goes_back_to_a_save_in_the_background(path, target):
    run = Run(0, "delayed", mesh={"dp": 2}, target=target).train(2)
    saving = run.save(path, background=True)
    expected = bits([run.train(2).losses, run.trainer.state_dict()])
    saving.wait()
    run.load(path)
    shutil.rmtree(path)
    assert run.trainer.step_count == 2
    assert bits([run.train(2).losses, run.trainer.state_dict()]) == expected


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_state_moves_between_meshes(tmp_path):
    """A skipped step has each mesh take the state in, and changes none of it."""

    def make(mesh):
        return trainer_of(nn.Sequential(MLP(), MLP()), recipe="delayed", mesh=mesh)

    meshes, (x, target) = ["tp=2,pp=4", "dp=3", "dp=2,tp=2", {}, "tp=2,pp=4"], batch(12)
    first = make(meshes[0])
    for _ in range(3):
        first.step(*batch(12))
    first.save(tmp_path / "0")
    expected = read(tmp_path / "0")
    assert expected["1.down.grad_amax_history"].count_nonzero() == 3
    theirs = {name: torch.zeros_like(each) for name, each in expected.items()}
    dcp.load(theirs, storage_reader=dcp.HuggingFaceStorageReader(str(tmp_path / "0")))
    assert bits(theirs) == bits(expected)
    for hop, mesh in enumerate(meshes[1:], 1):
        trainer = make(mesh)
        trainer.load(tmp_path / str(hop - 1))
        trainer.step(x * math.nan, target)
        assert (trainer.step_count, trainer.skipped) == (3, hop)
        assert bits(trainer.state_dict()) == bits(first.state_dict())
        expected["optimizer.skipped"] += 1
        assert contents(trainer, tmp_path / str(hop)) == bits(expected)
    assert trainer.step(x, target) == first.step(x, target)


@pytest.mark.parametrize(
    "make_optimizer", [adamw, lambda module: torch.optim.SGD(module.parameters(), 0.1, 0.9, 0.5)]
)
def test_a_resumed_run_is_pytorchs(path, make_optimizer):
    """The optimizer has taken a step of its own, and the trainer is saved before its first."""
    twins, first = Twins(MLP(), make_optimizer), batch()
    squared_error(twins.module, *first).backward()
    twins.optimizers[0].step()
    twins.step_twin(*first)
    for _ in range(2):
        count = twins.trainer.step_count
        twins.trainer.save(path)
        saved = read(path)
        for key, moment in twins.optimizers[1].state[twins.twin.up.weight].items():
            assert key == "step" or decibels(saved[f"up.weight.{key}"], moment) > 100
        twins.trainer = trainer_of(MLP(), make_optimizer)
        assert twins.trainer.load(path) == {} and twins.trainer.step_count == count
        twins.step(*batch())
        twins.step(*batch())
    twins.check_weights()


def test_weights_that_missed_steps_or_were_frozen_keep_their_own_counts(path):
    def loss_fn(module, x, target, index):
        return squared_error(module[index], x, target)

    twins = Twins(nn.ModuleList([MLP(), MLP()]), adamw, loss_fn)
    for each in twins.module, twins.twin:
        each[0].up.requires_grad_(False)
    for index in 0, 0, 1:
        twins.step(*batch(), index)
    twins.trainer.save(path)
    twins.trainer = trainer_of(nn.ModuleList([MLP(), MLP()]), loss_fn=loss_fn)
    twins.trainer.load(path)
    twins.twin.requires_grad_(True)
    for index in 1, 0, 1:
        twins.step(*batch(), index)
    twins.check_weights()


def test_a_tied_bf16_model_keeps_its_master_weights(path, tmp_path):
    def make():
        model = tiny("qwen2", num_hidden_layers=1).bfloat16().train()
        return trainer_of(model, loss_fn=next_token)

    first, second, ids = make(), make(), token_ids(2, 8)
    first.step(ids)
    saved = contents(first, path)
    assert read(path)["model.embed_tokens.weight"].dtype == torch.float32
    assert "lm_head.weight" not in read(path)
    second.load(path)
    assert bits(second.state_dict()) == bits(first.state_dict())
    assert contents(second, path) == saved
    assert second.step(ids) == first.step(ids)
    assert contents(second, path) == contents(first, tmp_path / "first")


class Adapted(MLP):
    """It has a frozen layer, and buffers and an attribute that steps change."""

    def __init__(self):
        super().__init__()
        self.up.requires_grad_(False)
        self.register_buffer("mean", torch.randn(16))
        self.register_buffer("calls", torch.zeros((), device="cpu"), persistent=False)
        self.gain = torch.ones((), device="cpu")

    def forward(self, x):
        if self.training:
            self.mean.copy_(0.5 * self.mean + x.mean(0))
            self.calls.add_(1)
            self.gain.mul_(0.75)
        return super().forward(x - self.mean) / (1 + self.calls)


@pytest.mark.parametrize("quantized", [False, True])
def test_frozen_weights_and_buffers(path, tmp_path, quantized):
    def make():
        module = Adapted()
        if quantized:
            fp8c.quantize_(module, "int4_weight", skip="down", group_size=8)
        return trainer_of(module)

    first, second, arguments = make(), make(), batch()
    first.step(*batch())
    saved = contents(first, path)
    assert isinstance(read(path)["up.weight"], fp8c.QuantizedTensor) == quantized
    second.load(path)
    assert (second.module.calls, second.module.gain) == (1, 0.75)
    assert contents(second, tmp_path / "second") == saved
    assert second.evaluate(*arguments) == first.evaluate(*arguments)
    assert second.step(*arguments) == first.step(*arguments)
    assert contents(second, tmp_path / "second") == contents(first, path)
    if quantized:
        with torch.device("meta"):
            module = Adapted()
        fp8c.quantize_(module, "int4_weight", skip="down", group_size=8)
        third = trainer_of(module, weights=path, device="cpu")
        third.load(path)
        assert third.step(*arguments) == first.step(*arguments)
        assert contents(third, tmp_path / "third") == contents(first, tmp_path / "first")


def test_a_module_on_the_meta_device(path, tmp_path):
    def make(weights):
        with torch.device("meta"):
            module = Adapted()
        return trainer_of(module, weights=weights, device="cpu", mesh={"dp": 2})

    base, other, arguments = tmp_path / "base", tmp_path / "other", batch()
    save_file(start := Adapted().state_dict(), base)
    save_file(Adapted().state_dict(), other)
    first = make(base)
    first.save(path)
    assert bits(read(path, start)) == bits(start)
    first.step(*batch())
    first.save(path)
    weights, loss = bits(first.state_dict()), first.step(*arguments)
    with pytest.raises(ValueError, match=r"'up\.\w+' is frozen.*Pass weights="):
        make(other).load(path)
    for trainer in make(base), make(path):
        trainer.load(path)
        assert bits(trainer.state_dict()) == weights
        assert trainer.step(*arguments) == loss
        assert contents(trainer, tmp_path / "a") == contents(first, tmp_path / "b")


@pytest.mark.parametrize("kind", ["model", "shards"])
def test_a_manifest_does_not_decide_what_weights_are(path, tmp_path, kind):
    base, start = tmp_path / "base", Adapted().state_dict()
    base.mkdir()
    if kind == "model":
        save_file(start, base / "model.safetensors")
        (base / "manifest.json").write_text('{"files": ["model.safetensors"]}')
    else:
        writer = dcp.HuggingFaceStorageWriter(str(base), save_distributed=True)
        dcp.save(start, storage_writer=writer, no_dist=True)
    assert fp8c.checkpoint.exists(base) == (kind == "shards")
    with torch.device("meta"):
        trainer = trainer_of(Adapted(), weights=base, device="cpu")
    assert bits(dict(trainer.state_dict())) == bits(dict(start))
    trainer.save(path)
    assert bits(read(path, start)) == bits(dict(start))


def test_a_write_after_the_load_counts(path):
    first, second = (trainer_of(MLP().bfloat16()) for _ in range(2))
    x, target = (each.bfloat16() for each in batch())
    first.step(x, target)
    first.save(path)
    second.load(path)
    for each in second.module.down.parameters():
        each.detach().zero_()
    assert not second.state_dict()["down.weight"].any()
    assert second.step(x, target) == target.square().mean()


def test_a_load_revives_a_trainer_that_has_failed(path):
    trainer, (x, target) = trainer_of(MLP(), check_finite=True), batch()
    trainer.step(x, target)
    trainer.save(path)
    expected = trainer.step(x, target)
    with pytest.raises(RuntimeError, match="NaN"):
        trainer.step(x * math.nan, target)
    with pytest.raises(RuntimeError, match="ended"):
        trainer.save(path)
    trainer.load(path)
    assert trainer.step(x, target) == expected


def test_a_failed_load_or_save_changes_nothing(path, tmp_path):
    twins = Twins(MLP(), adamw)
    twins.step(*batch())

    def refuse(message):
        def look():
            settings = [group["lr"] for group in twins.optimizers[0].param_groups]
            saved = contents(twins.trainer, tmp_path / "live")
            return saved, settings, bits([twins.module.state_dict(), torch.get_rng_state()])

        torch.rand(1)
        before = look()
        with pytest.raises((RuntimeError, ValueError), match=message):
            twins.trainer.load(path)
        assert look() == before
        twins.step(*batch())

    other = trainer_of(MLP(), lambda module: torch.optim.AdamW(module.parameters(), 0.5))
    other.step(*batch())
    for name in "down.weight", "up.bias.exp_avg_sq":
        other.save(path)
        alter(path, name)
        refuse(f"'{name}'")
    larger = MLP()
    larger.head = nn.Linear(2, 2)
    for trainer, message in [
        (trainer_of(MLP(8)), r"'up.weight' as torch.float32 \[16, 8\].*\[32, 16\]"),
        (trainer_of(MLP(bias=False)), "no tensor 'up.bias'"),
        (trainer_of(larger), "'head.weight', which the module lacks"),
        (trainer_of(MLP(), sgd), "is of SGD.*has AdamW"),
    ]:
        trainer.save(path)
        refuse(message)
    with pytest.raises(TypeError, match=r"cannot save extra\['module'\], a MLP"):
        twins.trainer.save(path, extra={"module": twins.module})
    twins.step(*batch())
    twins.check_weights()


def test_other_ties_or_groups_and_a_models_folder_are_refused(path, tmp_path):
    def make(order=1, is_tied=False):
        module = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        if is_tied:
            module[1].weight = module[0].weight
        groups = [{"params": [x for x in module.parameters() if x.dim() == n]} for n in (1, 2)]
        return trainer_of(module, lambda _: torch.optim.AdamW(groups[::order]))

    make().save(path)
    make().load(path)
    with pytest.raises(RuntimeError, match=r"both '0\.weight' and '1\.weight'.*ties them"):
        make(is_tied=True).load(path)
    with pytest.raises(ValueError, match=r"'0\.weight' in parameter group 1.*in group 0"):
        make(order=-1).load(path)
    tiny("llama").save_pretrained(tmp_path / "model")
    with pytest.raises(RuntimeError, match=r"holds a model.*weights="):
        make().load(tmp_path / "model")


def test_tensors_that_a_load_has_no_place_for_are_named(path, recwarn):
    module, step = MLP(), {"optimizer.step": torch.tensor(0), "optimizer.skipped": torch.tensor(0)}
    usual = {"up.input_amax_history": torch.ones(16), "dropout.seed": torch.tensor(1), "epoch": 3}
    fp8c.checkpoint.save(module.state_dict() | step | usual, path)
    trainer_of(module).load(path)
    assert not recwarn
    with pytest.warns(
        UserWarning, match=r"lacks 2 of the tensors .*, such as 'down\.bias'"
    ) as caught:
        trainer_of(MLP(bias=False)).load(path)
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error:the module lacks")
def test_fp8_run_resumes_a_trainer_but_does_not_erase_its_extras(path, tmp_path):
    class Loss(MLP):
        def forward(self, x):
            return super().forward(x).square().mean()

    x, source, program = batch()[0], tmp_path / "loss.mlir", tmp_path / "loss.fp8x"
    trainer = trainer_of(Loss(), loss_fn=lambda module, x: module(x))
    trainer.step(x)
    trainer.save(path, extra={"epoch": 3})
    fp8c.export(Loss(), (x,), source)
    assert command("fp8-compile", source, "--train", "adamw", "-o", program).returncode == 0
    save_file({"x": x}, tmp_path / "inputs")
    flags = program, "--inputs", tmp_path / "inputs", "--resume", path, "--save"
    failed = command("fp8-run", *flags, path)
    assert failed.returncode == 1 and "would lose the settings and extras" in failed.stderr
    assert trainer.load(path) == {"epoch": 3}
    done = command("fp8-run", *flags, tmp_path / "next")
    assert done.returncode == 0 and "come from the flags" in done.stderr
    assert read(tmp_path / "next")["optimizer.step"] == 2
    assert trainer.load(tmp_path / "next") == {} and trainer.step_count == 2
