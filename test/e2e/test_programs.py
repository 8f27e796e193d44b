"""Entry points, state, results, and the IR of each stage as input."""

import functools
import re

import pytest
import torch
from graph import Graph
from harness import ROOT
from oracle import assert_accurate, assert_same_bits, linear, reference

each_mesh = pytest.mark.parametrize("mesh", ["", "dp=2,tp=2"])


@each_mesh
def test_results_that_no_step_computes(target, mesh):
    x, w, g = torch.randn(3, 4), torch.randn(4), Graph()
    a, b = g.input("a", x), g.param("b", w)
    g.input("unused", x)
    y = g.apply("arith.negf", a)
    out = g.run(
        target,
        *("--mesh", mesh),
        input=a,
        weight=b,
        frozen=g.apply("arith.negf", b),
        constant=g.full([3], "i32", [1, 2, 3]),
        splat=g.full([2], "f32", 0.5),
        first=y,
        again=g.reshape(y, 12),
    )
    expected = {"input": x, "weight": w, "frozen": -w, "first": -x, "again": -x.flatten()}
    expected |= {"constant": torch.tensor([1, 2, 3]).int(), "splat": torch.full([2], 0.5)}
    torch.testing.assert_close(out, expected, rtol=0, atol=0)


@each_mesh
def test_state_carries_over_between_calls(target, mesh):
    """(a, b) becomes (b, a + b * x), and `count` grows, on each of five calls."""
    x, a, b, g = torch.randn(4, 3), torch.randn(4, 3), torch.randn(4, 3), Graph()
    a_, b_ = g.argument("state", "a", a), g.argument("state", "b", b)
    count = g.argument("state", "count", torch.zeros(1))
    new_b = g.apply("arith.addf", a_, g.apply("arith.mulf", b_, g.input("x", x)))
    states = {"a": b_, "b": new_b, "count": g.apply("arith.addf", count, g.full([1], "f32", 1.0))}
    source = g.function(states=states, old_a=a_, new_b=new_b, calls=states["count"])
    out = target.run(source, g.inputs, g.weights, ["--mesh", mesh], ["--repeat", 5])
    for _ in range(5):
        old_a, a, b = a, b, a + b * x
    expected = {"old_a": old_a, "new_b": b, "calls": torch.tensor([5.0])}
    torch.testing.assert_close(out, expected, rtol=0, atol=0)


@each_mesh
def test_entry_points_share_prepared_weights(target, mesh):
    w, inputs, source = torch.randn(64, 32), {}, ""
    for name, tokens in {"main": 8, "decode": 2}.items():
        g, inputs[name] = Graph(), torch.randn(tokens, 32)
        source += g.function(name, y=g.linear(g.input("x", inputs[name]), g.param("w", w)))
    program = target.compile(source, "--mesh", mesh, "--global-scales")
    prepared = re.findall('fp8.prepared = "(.*?)"', (program.folder / "4-fuse.mlir").read_text())
    assert len(set(prepared)) == 2  # The codes and their scale.
    for name, x in inputs.items():
        out, _ = target.execute(program, {"x": x}, {"w": w}, "--entry", name)
        assert_accurate(target, out["y"], functools.partial(linear, x, w, None, "tensorwise"), 120)


def test_entry_points_on_halves_of_a_weight_with_an_empty_shard(target):
    x, w, source = torch.randn(4, 2), torch.randn(8, 2), ""
    halves = {"main": 0, "other": 4}
    for name, start in halves.items():
        g = Graph()
        half = g.slice(g.param("w", w), (start, 0), (4, 2))
        source += g.function(name, y=g.linear(g.input("x", x), half))
    program = target.compile(source, "--mesh", "tp=3", "--plan", "*=rowwise")
    for name, start in halves.items():
        out, _ = target.execute(program, {"x": x}, {"w": w}, "--entry", name)
        oracle = functools.partial(linear, x, w[start : start + 4], None, "tensorwise")
        assert_accurate(target, out["y"], oracle, 120)


def test_a_sharding_of_state_holds_in_every_entry_point(target):
    x, reset, step = torch.randn(4, 2), Graph(dp=2), Graph()
    reset.argument("state", "s", x)
    total = step.apply(
        "arith.addf", step.input("x", x), step.argument("state", "s", x, "[{dp}, {}]")
    )
    source = reset.header + reset.function("reset", states={"s": reset.full((4, 2), "f32", 0.0)})
    program = target.compile(source + step.function(states={"s": total}, y=total))
    assert program.report["collectives"] == []
    assert_same_bits(target.execute(program, {"x": x}, {"s": x})[0]["y"], 2 * x)


def test_one_rank_broadcasts_a_weight(target):
    source = 'fp8.mesh ["tp"] = [2]\n'
    for rank, sent in enumerate(["%w", "%nothing"]):
        source += f"""
        func.func @rank{rank}(%w: tensor<4xf32> {{fp8.param = "w"}})
            -> (tensor<4xf32> {{fp8.sharding = #fp8.sharding<[{{tp}}]>}})
            attributes {{fp8.entry = "main", fp8.ranks = array<i64: {rank}>}} {{
          %nothing = tensor.empty() : tensor<4xf32>
          %y = fp8.broadcast {sent} over "tp" from 0 : tensor<4xf32>
          return %y : tensor<4xf32>
        }}"""
    w = torch.randn(4)
    assert_same_bits(target.run(source, {}, {"w": w})["out0"], w.repeat(2))


def test_a_tied_weight_survives_the_dump(target):
    x, w, g = torch.randn(4, 16), torch.randn(16, 16), Graph()
    tied = g.param("w", w)
    direct = target.compile(g.function(y=g.linear(g.linear(g.input("x", x), tied), tied)))
    out = target.run((direct.folder / "4-fuse.mlir").read_text(), g.inputs, g.weights)
    layer = functools.partial(linear, w=w)
    assert_accurate(target, out["y"], lambda mm: layer(layer(x, matmul=mm), matmul=mm), 60)


@pytest.mark.cpu_only
def test_the_readme_example(target):
    source = re.search("```mlir(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    x, w = torch.randn(8, 32), torch.randn(32, 64)
    out = target.run(
        source, {"arg0": x}, {"fc.weight": w}, ["--mesh", "tp=2", "--plan", "fc=rowwise"]
    )
    assert_accurate(target, out["out0"], functools.partial(linear, x, w.T, None, "tensorwise"), 120)


def test_private_functions_are_inlined(target):
    source = """
    func.func private @double(%x: tensor<3xf32>) -> tensor<3xf32> {
      %y = arith.addf %x, %x : tensor<3xf32>
      return %y : tensor<3xf32>
    }
    func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
      %y = call @double(%x) : (tensor<3xf32>) -> tensor<3xf32>
      %z = call @double(%y) : (tensor<3xf32>) -> tensor<3xf32>
      return %z : tensor<3xf32>
    }"""
    x = torch.randn(3)
    assert_same_bits(target.run(source, {"arg0": x})["out0"], 4 * x)


@pytest.mark.parametrize(
    "stage", ["1-raise", "2-quantize", "3-parallelize", "4-fuse", "5-schedule", "6-codegen"]
)
def test_the_ir_of_any_stage_compiles(target, stage):
    data = reference("ffn")
    inputs, weights = {"x": data["x"].flatten(0, 1)}, {n: data[n] for n in ("w1", "w2", "out_proj")}
    early, late = ["--recipe", "rowwise", "--skip", "w2"], ["--mesh", "tp=3", "--sequence-parallel"]
    direct = target.compile((ROOT / "examples" / "ffn.mlir").read_text(), *early, *late)
    flags = {"1-raise": early + late, "2-quantize": late}.get(stage, [])
    resumed = target.compile((direct.folder / f"{stage}.mlir").read_text(), *flags)
    assert resumed.report["layers"] == direct.report["layers"]
    first, second = (target.execute(p, inputs, weights)[0]["y"] for p in (direct, resumed))
    assert_same_bits(second, first)
