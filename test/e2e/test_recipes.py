"""Weight-only and block recipes, in inference and training, on meshes that cut them unevenly."""

import pytest
import torch
from graph import Graph
from harness import command
from oracle import assert_same_bits, decibels
from recipes import WEIGHT_ONLY, linear, stored_weight
from test_training import require_exact_sums
from test_training_meshes import RATE, Decoder

BLOCKS = ["blockwise", "mxfp8"]


def pair(x, up, down, frozen=False):
    g = Graph()
    hidden = g.linear(g.input("x", x), g.param("up", up))
    y = g.linear(hidden, g.param("down", down))
    if frozen:
        g.arguments[-1] = g.arguments[-1].replace("}", ", fp8.frozen}")
    return g, y


def large(report, op):
    return [c for c in report["collectives"] if c["op"] == op and c["bytes"] > 256]


@pytest.mark.parametrize("tokens", [1, 37])
@pytest.mark.parametrize("mesh", ["tp=1", "tp=3", "dp=2,tp=4"])
@pytest.mark.parametrize("recipe", WEIGHT_ONLY + BLOCKS)
def test_a_pair_of_layers(target, recipe, mesh, tokens):
    """The 300 features between them end in a short block, and leave some ranks without any."""
    require_exact_sums(target)
    x, up, down = torch.randn(tokens, 150), torch.randn(300, 150), torch.randn(70, 300)
    g, y = pair(x, up, down)
    y = g.run(target, "--recipe", recipe, "--mesh", mesh, y=y)["y"]
    expected = linear(linear(x, up, recipe), down, recipe)
    assert decibels(y, expected) > (120 if recipe in WEIGHT_ONLY else 60)
    report = g.program.report
    assert not [c for c in report["collectives"] if c["op"] != "all_reduce"]
    assert not [c for c in report["collectives_at_load"] if c["op"] != "all_reduce"]


@pytest.mark.parametrize("group", [1, 20, 64, 4096])
def test_group_size(target, group):
    g, x, w, bias = Graph(), torch.randn(3, 100), torch.randn(9, 100), torch.randn(9)
    y = g.linear(g.input("x", x), g.param("w", w), g.param("b", bias))
    flags = ["--recipe", "int4_weight", "--group-size", group, "--mesh", "tp=2"]
    y = g.run(target, *flags, "--plan", "w=rowwise", y=y)["y"]
    assert decibels(y, linear(x, w, "int4_weight", group) + bias) > 120


@pytest.mark.parametrize("recipe", ["int4_weight", "blockwise"])
def test_a_weight_stored_transposed(target, recipe):
    require_exact_sums(target)
    g, x, w = Graph(), torch.randn(5, 200), torch.randn(200, 140)
    y = g.contract("mk,kn->mn", g.input("x", x), g.param("w", w))
    y = g.run(target, "--recipe", recipe, "--mesh", "tp=2", y=y)["y"]
    assert decibels(y, linear(x, w.T, recipe)) > 120


def test_recipes_differ_by_layer(target):
    require_exact_sums(target)
    x, up, down = torch.randn(5, 64), torch.randn(96, 64), torch.randn(8, 96)
    g, y = pair(x, up, down)
    y = g.run(target, "--recipe", "mxfp8,down=int4_weight", "--mesh", "tp=2", y=y)["y"]
    assert decibels(y, linear(linear(x, up, "mxfp8"), down, "int4_weight")) > 120
    assert [each["recipe"] for each in g.program.report["layers"]] == ["mxfp8", "int4_weight"]


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("tp", [1, 2, 4])
def test_int8_weights_keep_40_decibels(target, tp, dtype):
    up, down = (torch.nn.Linear(*n).weight.data.to(dtype) for n in [(1024, 2048), (2048, 1024)])
    x = (100 * torch.randn(128, 1024)).to(dtype)
    g, y = pair(x, up, down)
    flags = ["--recipe", "int8_weight", "--mesh", f"tp={tp}", "--plan", "up=colwise,down=rowwise"]
    y = g.run(target, *flags, y=y)["y"]
    assert decibels(y, x.double() @ up.double().T @ down.double().T) > 40


@pytest.mark.parametrize(
    ("recipe", "bits"),
    [("int8_weight", 8), ("fp8_weight", 8), ("uint8_weight", 9.25), ("int4_weight", 5.25)],
)
def test_weights_stay_narrow(target, recipe, bits):
    """A group of 32 has a scale of 32 bits, and a zero point of 8."""
    g, y = pair(torch.randn(1, 1024), *torch.randn(2, 1024, 1024))
    report = target.compile(g.function(y=y), "--recipe", recipe).report
    assert report["peak_bytes"] * 8 / 2**21 == pytest.approx(bits, rel=0.04)


def step(target, g, y, gradient, *flags):
    """The gradients of the weights, given that of `y`."""
    loss = g.sum(g.apply("arith.mulf", y, g.input("gradient", gradient)))
    g.program = target.compile(g.function(loss=loss), "--train", "sgd", *flags)
    out = target.execute(g.program, g.inputs, g.weights, "--steps", 1, "--lr", RATE)[0]
    return {name: out[name] / -RATE for name in g.weights if name in out}


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--mesh tp=3",
        "--mesh dp=2,tp=2",
        "--mesh dp=2,tp=2 --sequence-parallel",
        "--mesh dp=3 --no-fsdp",
        "--microbatches 2 --recompute *",
    ],
)
@pytest.mark.parametrize("recipe", BLOCKS)
def test_gradients(target, recipe, flags):
    """Each sequence of 136 tokens ends in a short block."""
    require_exact_sums(target)
    x, gradient = torch.randn(2, 136, 140), torch.randn(2, 136, 40)
    up, down = torch.randn(290, 140).requires_grad_(), torch.randn(40, 290).requires_grad_()
    g, y = pair(x, up.data, down.data)
    gradients = step(target, g, y, gradient, "--recipe", recipe, *flags.split())
    linear(linear(x, up, recipe), down, recipe).backward(gradient)
    assert decibels(gradients["up"], up.grad) > 60
    assert decibels(gradients["down"], down.grad) > 60


@pytest.mark.cpu_only
@pytest.mark.parametrize("recipe", [*BLOCKS, "delayed"])
def test_fsdp_gathers_codes(compiler, target, recipe):
    g, y = pair(torch.randn(6, 128, 256), torch.randn(640, 256), torch.randn(256, 640))
    flags = ["--train", "sgd", "--recipe", recipe, "--mesh", "dp=3"]
    report = compiler(g.function(loss=g.sum(y)), *flags).report
    assert {c["dtype"] for c in large(report, "all_gather")} <= {"e4m3", "e8m0"}
    assert report["notes"] == []


@pytest.mark.cpu_only
@pytest.mark.parametrize("recipe", [*BLOCKS, "delayed"])
def test_a_decoders_gradients_do_not_depend_on_the_mesh(target, recipe):
    model = Decoder()
    alone = model.step(target, f"--recipe {recipe} --microbatches 2")
    for flags in "--mesh dp=2,tp=2", "--mesh dp=2,tp=3 --sequence-parallel":
        spread = model.step(target, f"--recipe {recipe} {flags}")
        for name in model.weights:
            assert decibels(spread[name], alone[name]) > 60, name


@pytest.mark.parametrize("recipe", [*BLOCKS, "delayed"])
def test_recomputing_changes_no_bit(target, recipe):
    model, g = Decoder(), Graph()
    source = model.build(g)
    kept, recomputed = (
        target.execute(
            target.compile(source, "--train", "sgd", "--recipe", recipe, *flags),
            g.inputs,
            g.weights,
            *("--steps", 3, "--lr", 0.01),
        )[0]
        for flags in ([], ["--recompute", "blocks.*"])
    )
    assert kept.keys() == recomputed.keys()
    for name in kept:
        assert_same_bits(recomputed[name], kept[name])


@pytest.mark.cpu_only
def test_blocks_end_where_batch_groups_do(target):
    """Each replica has 48 rows, so blocks along them shrink from 32 to 24."""
    g, x, w, gradient = Graph(), torch.randn(96, 32), torch.randn(8, 32), torch.randn(96, 8)
    y = g.linear(g.input("x", x), g.param("w", w))
    actual = step(target, g, y, gradient, "--recipe", "mxfp8", "--mesh", "dp=2")["w"]
    linear(x.view(4, 24, 32), w.requires_grad_(), "mxfp8").backward(gradient.view(4, 24, 8))
    assert decibels(actual, w.grad) > 120
    assert "shrink to 24 tokens" in g.program.report["notes"][0]


@pytest.mark.parametrize("mesh", ["tp=1", "dp=2,tp=2"])
def test_training_through_a_frozen_int4_layer(target, mesh):
    x, up, down = torch.randn(4, 16), torch.randn(96, 16), torch.randn(8, 96)
    gradient = torch.randn(4, 8)
    g, y = pair(x, up, down, frozen=True)
    actual = step(target, g, y, gradient, "--recipe", "none,down=int4_weight", "--mesh", mesh)
    expected = (gradient.double() @ stored_weight(down, "int4_weight")).T @ x.double()
    assert decibels(actual["up"], expected) > 120


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--recipe int8_weight --train sgd", "int8_weight cannot train 'down'"),
        ("--recipe int8_weight --group-size 64", "applies to uint8_weight and int4_weight"),
        ("--recipe int4_weight --group-size 0", "--group-size"),
    ],
)
def test_refusals(flags, message):
    g, y = pair(*torch.randn(3, 4, 4))
    source = g.function(loss=g.sum(y))
    process = command("fp8-compile", "-", "-o", "/dev/null", *flags.split(), stdin=source)
    assert process.returncode in (1, 2)
    assert message in process.stderr
