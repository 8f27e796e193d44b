"""The pp axis: stages give one rank's results, and hold only their share."""

import re

import pytest
import torch
from decoder import RATE, Decoder
from graph import Graph
from harness import command
from oracle import assert_same_bits, decibels

TRAINABLE = ["tensorwise", "rowwise", "rowwise_with_gw_hp", "delayed", "blockwise", "mxfp8"]
WEIGHT_ONLY = ["fp8_weight", "int8_weight", "uint8_weight", "int4_weight"]


def chain(layers, rows, width=64):
    """The backward pass keeps the inputs of each layer and of its tanh."""
    g = Graph()
    x = g.input("x", torch.randn(rows, width))
    for index in range(layers):
        weight = g.param(f"layers.{index}", torch.randn(width, width) / width**0.5)
        x = g.apply("math.tanh", g.linear(x, weight))
    return g, g.function(loss=g.sum(x))


def stages_of(program):
    return [layer["stage"] for layer in program.report["layers"]]


@pytest.mark.parametrize("recipe", TRAINABLE)
def test_stages_change_no_bit_of_training(target, recipe):
    """Without clipping, the gradients' norm is the only sum whose order changes."""
    g = Graph()
    source = Decoder().build(g)
    flags = ["--train", "adamw", "--recipe", recipe, "--microbatches", 3]
    one, three = (
        target.run(source, g.inputs, g.weights, [*flags, *mesh], ["--steps", 3])
        for mesh in ([], ["--mesh", "pp=3"])
    )
    assert one.keys() == three.keys()
    assert decibels(three.pop("optimizer.grad_norm"), one["optimizer.grad_norm"]) > 100
    # The tied table's two gradients are each summed over microbatches before they meet.
    torch.testing.assert_close(three["losses"], one["losses"], rtol=1e-2, atol=0)
    assert_same_bits(three["losses"][0], one["losses"][0])

    g, source = chain(3, 12)
    one, three = (
        target.run(source, g.inputs, g.weights, [*flags, *mesh], ["--steps", 3])
        for mesh in ([], ["--mesh", "pp=3"])
    )
    for name in "losses", *g.weights:
        assert_same_bits(three[name], one[name])


@pytest.mark.parametrize("recipe", ["none", *TRAINABLE, *WEIGHT_ONLY])
def test_stages_change_no_bit_of_inference(target, recipe):
    g = Graph()
    source, flags = Decoder().build(g), ["--recipe", recipe, "--microbatches", 3]
    expected = target.run(source, g.inputs, g.weights, [*flags, "--mesh", "tp=2"])
    actual = target.run(source, g.inputs, g.weights, [*flags, "--mesh", "tp=2,pp=3"])
    for name, value in expected.items():
        assert_same_bits(actual[name], value)


def test_stages_as_processes(target):
    model, g = Decoder(), Graph()
    flags = ["--train", "sgd", "--recipe", "none", "--mesh", "dp=2,pp=2", "--microbatches", 3]
    run_flags = ["--steps", 1, "--lr", RATE, "--processes"]
    out = target.run(model.build(g), g.inputs, g.weights, flags, run_flags)
    logits, gradients = model.expect()
    assert decibels(out["logits"], logits) > 110
    for name, expected in gradients.items():
        assert decibels(out[name] / -RATE, expected) > 100, name


def test_a_tied_weight_stays_one_weight(target):
    """A stale copy on the head's stage would show in the later losses."""
    g = Graph()
    source, flags = Decoder().build(g), ["--train", "adamw", "--recipe", "none"]
    run_flags = ["--steps", 5, "--lr", 0.01]
    expected = target.run(source, g.inputs, g.weights, flags, run_flags)["losses"]
    flags += ["--mesh", "dp=2,pp=3", "--microbatches", 3]
    actual = target.run(source, g.inputs, g.weights, flags, run_flags)["losses"]
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=0)


def test_all_stages_skip_a_step_together(target):
    g, source = chain(2, 4)
    g.inputs["x"][3, 0] = torch.nan
    program = target.compile(source, "--train", "adamw", "--mesh", "pp=2", "--microbatches", 2)
    out, _ = target.execute(program, g.inputs, g.weights, warning="not finite")
    assert (out["optimizer.step"], out["optimizer.skipped"]) == (0, 1)
    for name, weight in g.weights.items():
        assert_same_bits(out[name], weight)


def test_skips_side_inputs_and_early_outputs(target):
    """`a` skips a stage, `c` reads an input on the last, and `gain` scales on two."""
    g = Graph()
    x, z = torch.randn(4, 8), torch.randn(4, 8)
    weights = {name: torch.randn(8, 8) for name in "abcd"} | {"gain": torch.randn(8)}

    def compute(x, z, w, linear, add, scale):
        a = scale(linear(x, w["a"]), w["gain"])
        b = linear(a, w["b"])
        c = linear(z, w["c"])
        return a, scale(linear(add(add(a, b), c), w["d"]), w["gain"])

    a, y = compute(
        g.input("x", x),
        g.input("z", z),
        {name: g.param(name, value) for name, value in weights.items()},
        g.linear,
        lambda p, q: g.apply("arith.addf", p, q),
        lambda p, gain: g.einsum("ij,j->ij", [p, gain], "%r = arith.mulf %a, %b : $E"),
    )
    flags = ["--train", "sgd", "--recipe", "none", "--mesh", "pp=3", "--split-at", "b,c"]
    source = g.function(loss=g.sum(y), early=a)
    out = target.run(source, g.inputs, g.weights, [*flags, "--microbatches", 2], ["--lr", RATE])

    w = {name: value.double().requires_grad_() for name, value in weights.items()}
    a, y = compute(x.double(), z.double(), w, torch.nn.functional.linear, torch.add, torch.mul)
    y.sum().backward()
    assert decibels(out["early"], a) > 110
    for name, weight in w.items():
        assert decibels(out[name] / -RATE, weight.grad) > 100, name


def test_entries_share_stages_and_state(target):
    x, first, second, source = torch.randn(4, 8), torch.randn(8, 8), torch.randn(8, 8), ""
    for name in "main", "tail":
        g = Graph()
        total = g.argument("state", "total", torch.zeros(4, 8))
        hidden = g.apply("arith.addf", g.input("x", x), total)
        if name == "main":
            hidden = g.linear(hidden, g.param("first", first))
        y = g.linear(hidden, g.param("second", second))
        source += g.function(name, states={"total": y}, y=y)
    program = target.compile(source, "--recipe", "none", "--mesh", "pp=2")
    weights = {"first": first, "second": second}
    for name, matrix in {"main": first.T @ second.T, "tail": second.T}.items():
        out, _ = target.execute(program, {"x": x}, weights, "--entry", name, "--repeat", 2)
        assert decibels(out["y"], (x + x @ matrix).double() @ matrix.double()) > 100


@pytest.mark.parametrize("stage", ["1-raise", "1-train", "2-quantize", "3-parallelize", "4-fuse"])
def test_each_stage_of_the_compiler_is_an_input(target, stage):
    model, g = Decoder(), Graph()
    training, mesh = ["--train", "sgd", "--recipe", "none"], ["--mesh", "tp=2,pp=2"]
    dump = target.compile(model.build(g), *training, *mesh).folder / f"{stage}.mlir"
    flags = {"1-raise": training, "1-train": training[2:]}.get(stage, [])
    out = target.run(dump.read_text(), g.inputs, g.weights, [*flags, *mesh], ["--lr", RATE])
    for name, expected in model.expect()[1].items():
        assert decibels(out[name] / -RATE, expected) > 100, name


@pytest.mark.cpu_only
def test_stages_are_balanced_or_as_asked(target):
    _, source = chain(8, 4)
    assert stages_of(target.compile(source, "--mesh", "pp=4")) == [0, 0, 1, 1, 2, 2, 3, 3]
    program = target.compile(source, "--mesh", "pp=3", "--split-at", "layers.1, 7")
    assert stages_of(program) == [0, 1, 1, 1, 1, 1, 1, 2]


@pytest.mark.cpu_only
def test_a_stage_holds_only_its_weights(target):
    _, source = chain(8, 4, width=256)
    one, four = (
        target.compile(source, "--train", "adamw", "--mesh", mesh).report["peak_bytes"]
        for mesh in ("pp=1", "pp=4")
    )
    assert four < 0.3 * one


@pytest.mark.parametrize("mesh", ["pp=4", "dp=2,pp=4"])
def test_saved_activations_are_bounded_by_the_stages(target, mesh):
    """Stage s of 4 holds 4 - s microbatches. Each keeps two tensors for each of 8 layers."""
    rows, size = 256, 256 * 16 * 4
    replicas = 2 if "dp" in mesh else 1

    def arenas(count):
        _, source = chain(32, rows * count * replicas, width=16)
        flags = ["--train", "sgd", "--recipe", "none", "--mesh", mesh, "--microbatches", count]
        listing = command("fp8-run", target.compile(source, *flags).path, "--inspect").stdout
        return [int(each) / size for each in re.findall(r"main, arena of (\d+)", listing)]

    for stage, (few, many) in enumerate(zip(arenas(6), arenas(12), strict=True)):
        assert 15 * (4 - stage) <= many <= 16 * (4 - stage) + 6
        assert many < few + 0.5


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "flags, message",
    [
        ("--mesh pp=4", "needs a linear layer or an embedding for each stage, and the model has 3"),
        ("--split-at layers.1", "split-at makes 2 stages, but the mesh has pp=1"),
        ("--mesh pp=3 --split-at layers.1", "split-at makes 2 stages, but the mesh has pp=3"),
        ("--mesh pp=2 --split-at blocks.1", "split-at: no layer matches 'blocks.1'"),
        ("--mesh pp=2 --split-at layers.*", "could be 'layers.0' or 'layers.1'"),
        ("--mesh pp=2 --split-at layers.0", "'layers.0' leaves nothing for stage 0"),
        ("--mesh pp=3 --split-at layers.2,layers.1", "'layers.1' leaves nothing for stage 1"),
        ("--mesh pp=2 --per-replica", "cannot be used with pp"),
    ],
)
def test_refusals(target, flags, message):
    output = target.scratch / "model.fp8x"
    process = command("fp8-compile", "-", "-o", output, *flags.split(), stdin=chain(3, 4)[1])
    assert process.returncode == 1 and message in process.stderr, process.stderr
    assert not output.exists()
