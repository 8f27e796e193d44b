"""The SwiGLU block, on every mesh."""

import collections
import functools

import pytest
import torch
from graph import Graph
from harness import ROOT
from oracle import assert_accurate, assert_same_bits, decibels, reference, swiglu

WEIGHTS = ["w1", "w2", "out_proj"]
SOURCE = (ROOT / "examples" / "ffn.mlir").read_text()
SEQUENCE = "--sequence-parallel"
# More than any scales take: a row of them is 1024 bytes.
LARGE = 1024

each_recipe = pytest.mark.parametrize("recipe", ["tensorwise", "rowwise"])
each_launch = pytest.mark.parametrize("launch", [[], ["--processes"]], ids=["threads", "processes"])
with_and_without_sequence = pytest.mark.parametrize("sp", [[], [SEQUENCE]], ids=["tp", "sp"])


def run_reference(target, recipe, flags, launch=(), limit=60):
    data = reference("ffn")
    weights = {name: data[name] for name in WEIGHTS}
    program = target.compile(SOURCE, "--recipe", recipe, *flags)
    out, printed = target.execute(program, {"x": data["x"].flatten(0, 1)}, weights, *launch)
    oracle = functools.partial(swiglu, data["x"], *weights.values(), recipe)
    assert_accurate(target, out["y"], oracle, limit, data[f"{recipe}.y"])
    return program.report, out["y"], printed


def get_large(report):
    return [
        (c["op"], c["dtype"])
        for c in report["collectives"]
        if c["bytes"] > LARGE or c["dtype"] == "e4m3"
    ]


def build(x, hidden):
    g, dim = Graph(), x.shape[-1]
    shapes = [(hidden, dim), (hidden, dim), (dim, hidden)]
    weights = [(torch.randn(shape) / shape[1] ** 0.5).to(x.dtype) for shape in shapes]
    return g, weights, g.swiglu(g.input("x", x), *map(g.param, WEIGHTS, weights))


@each_launch
@with_and_without_sequence
@each_recipe
@pytest.mark.parametrize("tp", [1, 2, 3, 4, 8])
def test_tensor_parallel(target, tp, recipe, sp, launch):
    report, _, _ = run_reference(target, recipe, ["--mesh", f"tp={tp}", *sp], launch)
    if tp == 1:
        assert report["collectives"] == []
        return
    assert [layer["style"] for layer in report["layers"]] == ["colwise", "colwise", "rowwise"]
    large = [("all_gather", "e4m3"), ("reduce_scatter", "f32")] if sp else [("all_reduce", "f32")]
    assert get_large(report) == large
    assert len(report["collectives_at_load"]) == 1


@each_launch
@with_and_without_sequence
@each_recipe
def test_data_and_tensor_parallel(target, recipe, sp, launch):
    run_reference(target, recipe, ["--mesh", "dp=2,tp=2", "--global-scales", *sp], launch)


@pytest.mark.every_arch
@each_recipe
def test_explicit_plan(target, recipe):
    run_reference(target, recipe, ["--mesh", "tp=2", "--plan", "w?=colwise,out_proj=rowwise"])


@with_and_without_sequence
@pytest.mark.parametrize(
    "plan",
    ["*=colwise", "*=rowwise", "w1=colwise", "out_proj=rowwise", "w1=rowwise,w2=colwise", ""],
)
def test_any_plan_gives_the_same(target, plan, sp):
    run_reference(target, "tensorwise", ["--mesh", "tp=3", "--plan", plan, *sp])


def test_matches_torchao_on_two_ranks(target):
    data = reference("ffn")
    _, y, _ = run_reference(target, "tensorwise", ["--mesh", "tp=2"])
    oracle = functools.partial(swiglu, data["x"], *(data[name] for name in WEIGHTS), "tensorwise")
    assert_accurate(target, y, oracle, 60, reference("ffn_tp")["tensorwise.y"])


@each_recipe
def test_fusion_changes_no_bit(target, recipe):
    fused, y, _ = run_reference(target, recipe, [])
    unfused, same, _ = run_reference(target, recipe, ["--no-fuse"])
    assert fused["kernels"] < unfused["kernels"]
    assert_same_bits(same, y)


@pytest.mark.cpu_only
def test_threads_and_processes_change_no_bit(target):
    flags = ["--mesh", "tp=3", SEQUENCE]
    _, y, _ = run_reference(target, "tensorwise", flags, ["--threads", 1])
    for launch in (["--threads", 7], ["--processes"], ["--repeat", 3]):
        assert_same_bits(run_reference(target, "tensorwise", flags, launch)[1], y)


@with_and_without_sequence
def test_the_report_counts_what_travels(target, sp):
    report, _, printed = run_reference(target, "rowwise", ["--mesh", "tp=3", *sp], ["--stats"])
    reported = collections.Counter()
    for collective in report["collectives"]:
        reported[collective["op"]] += collective["bytes"]
    lines = [line.split() for line in printed.splitlines()]
    mine = ["call", "rank", str(report["rank"])]
    assert {words[3]: int(words[-1]) for words in lines if words[:3] == mine} == reported


@with_and_without_sequence
@pytest.mark.parametrize("batch, dp", [(4, 2), (5, 2), (5, 4), (1, 3)])
def test_each_replica_scales_its_own_batch(target, batch, dp, sp):
    x = torch.randn(batch, 6, 32) * torch.logspace(0, 2, batch)[:, None, None]
    g, weights, y = build(x, 48)
    out = g.run(target, "--mesh", f"dp={dp},tp=2", *sp, y=y)
    assert all(collective["axis"] == "tp" for collective in g.program.report["collectives"])
    assert g.program.report["notes"] == [] or target.is_gpu

    def oracle(matmul):
        return torch.cat([swiglu(part, *weights, "tensorwise", matmul) for part in x.chunk(dp)])

    assert_accurate(target, out["y"], oracle, 60)


@each_recipe
@pytest.mark.parametrize("tokens, dim, hidden, tp", [(1, 7, 3, 4), (13, 31, 37, 3), (2, 16, 1, 2)])
def test_uneven_and_empty_shards(target, tokens, dim, hidden, tp, recipe):
    x = torch.randn(tokens, dim)
    g, weights, y = build(x, hidden)
    out = g.run(target, "--mesh", f"tp={tp}", SEQUENCE, "--recipe", recipe, y=y)
    assert_accurate(target, out["y"], functools.partial(swiglu, x, *weights, recipe), 60)


@pytest.mark.every_arch
@each_recipe
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("tp, limit", [(1, 60), (2, 45)])
def test_16_bits(target, tp, limit, dtype, recipe):
    """Ranks round their partial sums to 16 bits, which costs accuracy."""
    x = torch.randn(2, 24, 64).to(dtype)
    g, weights, y = build(x, 96)
    out = g.run(target, "--mesh", f"tp={tp}", SEQUENCE, "--recipe", recipe, y=y)
    assert_accurate(target, out["y"], functools.partial(swiglu, x, *weights, recipe), limit)


@each_recipe
def test_large_enough_to_split_its_reductions(target, recipe):
    x = torch.randn(130, 272)
    g, weights, y = build(x, 528)
    out = g.run(target, "--recipe", recipe, run_flags=["--repeat", 4], y=y)
    assert_accurate(target, out["y"], functools.partial(swiglu, x, *weights, recipe), 60)


@with_and_without_sequence
def test_a_stack_of_residual_blocks(target, sp):
    x, g = torch.randn(2, 10, 32), Graph()
    value, expected = g.input("x", x), x.double()
    for layer in range(3):
        shapes = [(48, 32), (48, 32), (32, 48)]
        weights = [torch.randn(shape) / 8 for shape in shapes]
        squares = g.reduce("arith.addf", g.apply("arith.mulf", value, value), [2], 0.0)
        body = "%s = math.rsqrt %b : f32\n%r = arith.mulf %a, %s : f32"
        normed = g.einsum("bsd,bs->bsd", [value, squares], body)
        params = [g.param(f"{layer}.{name}", w) for name, w in zip(WEIGHTS, weights, strict=True)]
        value = g.apply("arith.addf", value, g.swiglu(normed, *params))
        unit = torch.nn.functional.normalize(expected, dim=-1)
        expected = expected + swiglu(unit, *weights, "none")
    out = g.run(target, "--mesh", "dp=2,tp=3", "--recipe", "none", *sp, y=value)
    ops = [collective["op"] for collective in g.program.report["collectives"]]
    assert ops == 3 * (["all_gather", "reduce_scatter"] if sp else ["all_reduce"])
    assert decibels(out["y"], expected) >= 120


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16], ids=str)
def test_weights_of_another_float_type_are_converted(target, dtype):
    data = reference("ffn")
    x, stored = data["x"].flatten(0, 1), {name: data[name].to(dtype) for name in WEIGHTS}
    out, _ = target.execute(target.compile(SOURCE, "--mesh", "tp=2"), {"x": x}, stored)
    oracle = functools.partial(swiglu, x, *(w.float() for w in stored.values()), "tensorwise")
    assert_accurate(target, out["y"], oracle, 60)
