"""Overlap changes when steps run, and never what they give."""

import pytest
import torch
from decoder import Decoder
from graph import Graph, types
from oracle import assert_same_bits, decibels


def count(program, op):
    large = [each for each in program.report["collectives"] if each["bytes"] >= 256]
    return sum(each["op"] == op and each["axis"] == "tp" for each in large)


def pair(tokens):
    g = Graph()
    x = g.apply("math.tanh", g.input("x", torch.randn(*tokens, 128)))
    gate, up = (g.linear(x, g.param(name, torch.randn(256, 128) / 8)) for name in ("gate", "up"))
    down, bias = g.param("down", torch.randn(128, 256) / 8), g.param("bias", torch.randn(128))
    y = g.apply("arith.addf", x, g.linear(g.apply("arith.mulf", gate, up), down, bias))
    return g, g.function(loss=g.sum(y), y=y)


@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise", "blockwise"])
@pytest.mark.parametrize(
    "tokens, flags, cut",
    [
        ((64,), [], ["all_reduce"]),
        ((2, 64), ["--sequence-parallel"], ["all_gather", "reduce_scatter"]),
        ((64,), ["--sequence-parallel", "--train", "sgd"], ["reduce_scatter"]),
    ],
)
def test_pieces_change_no_bit(target, recipe, tokens, flags, cut):
    g, source = pair(tokens)
    whole, pieces = (
        target.compile(source, "--mesh=tp=2", f"--recipe={recipe}", *flags, f"--overlap-pieces={n}")
        for n in (1, 4)
    )
    for op in cut:
        assert count(pieces, op) >= count(whole, op) + 3
    expected, actual = (target.execute(each, g.inputs, g.weights)[0] for each in (whole, pieces))
    assert_same_bits(actual["y"], expected["y"])


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "mesh, note", [("tp=2", "do not divide into 7"), ("tp=3", "ranks may differ in their shapes")]
)
def test_pieces_that_cannot_be_are_named(target, mesh, note):
    program = target.compile(pair((64,))[1], "--mesh", mesh, "--overlap-pieces", 7)
    assert any(note in each for each in program.report["notes"])


@pytest.mark.gpu_only
@pytest.mark.parametrize("mesh", ["dp=2", "dp=2,tp=2", "dp=2,pp=2"])
def test_reordering_changes_no_bit(target, mesh):
    g = Graph()
    source = Decoder().build(g)
    flags = ["--train", "adamw", "--mesh", mesh, "--microbatches", 3]
    plain, eager = (target.compile(source, *flags, "--overlap-memory", n) for n in (0, "1GB"))
    assert eager.report["estimate"]["seconds"] < plain.report["estimate"]["seconds"]
    assert eager.report["collectives"] == plain.report["collectives"]
    expected, actual = (
        target.execute(each, g.inputs, g.weights, "--steps", 2)[0] for each in (plain, eager)
    )
    for name, value in expected.items():
        assert_same_bits(actual[name], value)


def test_a_gather_stays_whole_if_one_of_its_products_needs_another(target):
    g = Graph()
    x = g.input("x", torch.randn(2, 64, 32))
    a, b, o = (g.param(name, torch.randn(32, 32)) for name in "abo")
    first = g.linear(x, a)
    bias = g.reduce("arith.addf", first, [0, 1], 0.0)
    text = f'fp8.linear "b" forward {x}, {b} bias {bias} : ({types([x, b, bias])}) -> {x.type}'
    y = g.linear(g.apply("arith.mulf", first, g.op(text, x.shape, x.dtype)), o)
    flags = ["--mesh=tp=2", "--plan=a=colwise,b=colwise,o=rowwise", "--sequence-parallel"]
    out = g.run(target, *flags, "--overlap-pieces=2", "--recipe=none", y=y)
    x, a, b, o = (each.double() for each in [*g.inputs.values(), *g.weights.values()])
    assert decibels(out["y"], (x @ a.T * (x @ b.T + (x @ a.T).sum((0, 1)))) @ o.T) > 100
