"""Dropout, the ops of a backward pass on meshes, and gradients that only MLIR can ask for."""

import math

import pytest
import torch
import torch.nn.functional as F
from graph import Graph, Value, names, types
from oracle import assert_same_bits, decibels
from test_attention import attend, heads


def dropout(g, x, seed, rate, stream):
    how = f"{{rate = {rate}, stream = {stream}}}"
    return g.op(f"fp8.dropout {x} seed {seed} {how} : $T, {seed.type}", x.shape, x.dtype)


def test_dropout_is_random_and_the_same_everywhere(target):
    x = torch.rand(200, 500) + 1

    def draw(sharding=None, **mesh):
        g = Graph(**mesh)
        given = g.input("x", x, sharding)
        seeds = [g.input(f"seed {n}", torch.tensor(n)) for n in (0, 1, 2**32)]
        draws = [(0, 0.25, 0), (0, 0.25, 1), (1, 0.25, 0), (2, 0.25, 0), (0, 0.0, 2), (0, 1.0, 2)]
        outputs = {f"y{i}": dropout(g, given, seeds[n], *how) for i, (n, *how) in enumerate(draws)}
        return g.header + g.function(**outputs), g.inputs

    results = target.run(*draw())
    *dropped, everything, nothing = (results[f"y{i}"] for i in range(6))
    assert torch.equal(everything, x)
    assert not nothing.any()

    def assert_share(mask, share):
        """To five standard deviations."""
        spread = math.sqrt(share * (1 - share) / mask.numel())
        assert abs(mask.double().mean() - share) < 5 * spread

    for index, y in enumerate(dropped):
        gone = y == 0
        torch.testing.assert_close(y[~gone], x[~gone] / 0.75)
        assert_share(gone, 0.25)
        for pair in gone.view(-1, 2).unbind(1), gone.view(-1, 2, 500).unbind(1):
            assert_share(pair[0] & pair[1], 0.25**2)
        for other in dropped[:index]:
            assert_share(gone & (other == 0), 0.25**2)

    split = target.run(*draw("[{dp}, {tp}]", dp=2, tp=3))
    source, inputs = draw()
    on_cpu = target.cpu_beside().run(source, inputs)
    for name, y in results.items():
        assert_same_bits(split[name], y)
        assert_same_bits(on_cpu[name], y)


@pytest.mark.parametrize("mesh", [{}, {"dp": 3, "tp": 2}], ids=["whole", "split"])
def test_rows_are_added_at_their_ids(target, mesh):
    """With two sequences, the third replica has none."""
    rows, ids = torch.randn(2, 90, 37), torch.randint(-2, 45, (2, 90), dtype=torch.int32)
    g = Graph(**mesh)
    operands = [
        g.input("rows", rows, mesh and "[{dp}, {}, {}]"),
        g.input("ids", ids, mesh and "[{dp}, {}]"),
    ]
    text = f'fp8.embedding_grad "t" {names(operands)} : ({types(operands)}) -> $T'
    table = g.run(target, table=g.op(text, (41, 37), "f32"))["table"]

    expected = torch.zeros(41, 37)
    for row, at in zip(rows.flatten(0, 1), ids.flatten(), strict=True):
        if 0 <= at < 41:
            expected[at] += row
    (torch.testing.assert_close if mesh else assert_same_bits)(table, expected)


@pytest.mark.parametrize(
    ("key_heads", "dtype", "limit"),
    [(1, torch.float32, 110), (2, torch.float32, 110), (2, torch.bfloat16, 44)],
)
def test_attention_gradients_on_ranks_without_heads(target, key_heads, dtype, limit):
    """What ranks share, a single key head or the mask, gets the sum of their gradients."""
    q, k, v = heads(17, 20, count=2 * key_heads, key_count=key_heads, dtype=dtype)
    tensors = {"q": q, "k": k, "v": v, "bias": torch.randn(1, 1, 17, 20).to(dtype)}
    seed = torch.randn(*q.shape[:3], 24).to(dtype)
    g = Graph(dp=2, tp=3)
    split = f"[{{dp}}, {{}}, {{tp:{key_heads}}}, {{}}]"
    sources = [g.input(name, x, split if name == "q" else None) for name, x in tensors.items()]
    at, gradient = g.input("at", torch.tensor(2)), g.input("seed", seed)
    g.lines.append(
        f"%d:4 = fp8.attention_grad {gradient} of {names(sources[:3])} mask {sources[3]} at {at}"
        " {scale = 0.25 : f32, causal, window = 9}"
        f" : ({types([*sources, at, gradient])}) -> ({types(sources)})"
    )
    outputs = {f"d{i}": Value(f"%d#{i}", x.shape, x.dtype) for i, x in enumerate(sources)}
    results = g.run(target, **outputs)

    wide = [x.double().requires_grad_() for x in tensors.values()]
    attend(*wide, position=2, causal=True, window=9).backward(seed.double())
    for name, x in zip(outputs, wide, strict=True):
        assert decibels(results[name], x.grad) > limit, name


def convolve(g, x, taps):
    zeros = g.full([5], "f32", 0.0)
    maps = ", ".join(f"affine_map<(i, k) -> ({each})>" for each in ("2 * i + k", "k", "i"))
    return g.op(
        f'linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel", "reduction"]}}'
        f" ins({names([x, taps])} : {types([x, taps])}) outs({zeros} : $T) {{\n"
        "^bb0(%a: f32, %b: f32, %out: f32):\n%p = arith.mulf %a, %b : f32\n"
        "%r = arith.addf %out, %p : f32\nlinalg.yield %r : f32\n} -> $T",
        [5],
        "f32",
    )


def fold(op):
    return lambda g, x, init: g.einsum("ij->i", [x], f"%r = {op} %out, %a : f32", init=init)


# The shapes of the weights, what the graph makes of them, and the same in PyTorch.
BEYOND_THE_IMPORTER = [
    ([(11,), (3,)], convolve, lambda x, w: F.conv1d(x[None], w[None, None], stride=2)[0]),
    ([(5, 9)], lambda g, x: g.slice(x, [1, 2], [2, 3], [2, 3]), lambda x: x[1:4:2, 2::3]),
    (
        [(2, 7), (2, 3)],
        lambda g, x, y: g.overwrite(x, y, 1, g.input("at", torch.tensor(9))),
        lambda x, y: x.slice_scatter(y, 1, 4),
    ),
    ([(8,)], lambda g, x: g.apply("math.cbrt", x), lambda x: x.sign() * x.abs() ** (1 / 3)),
    ([(8,)] * 2, lambda g, *xs: g.apply("math.copysign", *xs), torch.copysign),
    ([(8,)] * 2, lambda g, *xs: g.apply("arith.maxnumf", *xs), torch.fmax),
    ([(8,)] * 3, lambda g, *xs: g.apply("math.fma", *xs), lambda x, y, z: x * y + z),
    ([(9, 2), (9,)], fold("arith.addf"), lambda x, init: x.sum(1) + init),
    ([(9, 2), (9,)], fold("arith.mulf"), lambda x, init: x.prod(1) * init),
    ([(9, 2), (9,)], fold("arith.minimumf"), lambda x, init: x.amin(1).minimum(init)),
    (
        [(3, 4), (3,)],
        lambda g, *xs: g.einsum(
            "ij,i->i",
            xs,
            "%t = arith.subf %a, %b : f32\n%r = arith.addf %out, %t : f32",
            init=g.full([3], "f32", 0.0),
        ),
        lambda x, y: (x - y[:, None]).sum(1),
    ),
]


def test_gradients_of_ops_that_the_importer_lacks(target):
    g, outputs, seeds = Graph(), {}, {}
    for case, (shapes, emit, compute) in enumerate(BEYOND_THE_IMPORTER):
        weights = {f"w{case}.{i}": torch.randn(x, requires_grad=True) for i, x in enumerate(shapes)}
        outputs[f"y{case}"] = emit(g, *(g.param(*each) for each in weights.items()))
        y = compute(*weights.values())
        seeds[f"y{case}.grad"] = torch.randn_like(y)
        y.backward(seeds[f"y{case}.grad"])

    program = target.compile(g.function(**outputs), "--backward", "--recipe=none")
    given = g.inputs | {name: each.detach() for name, each in g.weights.items()}
    saved, _ = target.execute(program, given)
    gradients, _ = target.execute(program, given | saved | seeds, None, "--entry=backward")
    torch.testing.assert_close(gradients, {f"{name}.grad": x.grad for name, x in g.weights.items()})
