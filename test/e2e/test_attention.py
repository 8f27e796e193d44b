"""Attention, caches and products of two activations."""

import math

import pytest
import torch
from graph import Graph
from oracle import assert_same_bits, decibels


def attend(q, k, v, mask=None, position=0, causal=False, window=None):
    """PyTorch's attention in f64, on tensors with tokens before heads."""
    bias = torch.zeros(q.shape[1], k.shape[1], dtype=torch.float64)
    age = position + torch.arange(q.shape[1])[:, None] - torch.arange(k.shape[1])
    if causal:
        bias = bias.masked_fill((age < 0) | (age >= (window or math.inf)), -math.inf)
    if mask is not None:
        bias = bias + (mask.double().log() if mask.dtype == torch.bool else mask.double())
    heads_first = [x.double().transpose(1, 2) for x in (q, k, v)]
    y = torch.nn.functional.scaled_dot_product_attention(
        *heads_first, bias, scale=0.25, enable_gqa=True
    )
    return y.transpose(1, 2)


def heads(queries, keys, count=6, key_count=2, dtype=torch.float32):
    shapes = [(2, queries, count, 16), (2, keys, key_count, 16), (2, keys, key_count, 24)]
    return [torch.randn(shape).to(dtype) for shape in shapes]


@pytest.mark.parametrize("flags", [(), ("--no-fuse",)], ids=["fused", "plain"])
@pytest.mark.parametrize("queries", [1, 19])
def test_every_kind_of_mask(target, queries, flags):
    tensors, g = heads(queries, 33), Graph()
    padding = torch.rand(2, 1, 1, 33) > 0.3
    padding[1] = False
    cases = {
        "full": {},
        "causal": {"causal": True},
        "cached": {"causal": True, "position": 11},
        "sliding": {"causal": True, "position": 14, "window": 5},
        "before": {"causal": True, "position": -3},
        "padded": {"causal": True, "position": 9, "mask": padding},
        "biased": {"mask": torch.randn(1, 6, queries, 33).bfloat16()},
    }
    operands = [g.input(name, x) for name, x in zip("qkv", tensors, strict=True)]

    def emit(name, mask=None, position=None, **options):
        mask = None if mask is None else g.input(f"{name} mask", mask)
        position = position and g.input(f"{name} position", torch.tensor(position))
        return g.attention(*operands, 0.25, mask, position, **options)

    out = g.run(target, *flags, **{name: emit(name, **case) for name, case in cases.items()})
    for name, case in cases.items():
        torch.testing.assert_close(out[name], attend(*tensors, **case).float(), msg=name)


@pytest.mark.parametrize(("dtype", "limit"), [(torch.bfloat16, 48), (torch.float16, 66)], ids=str)
def test_attention_in_16_bits(target, dtype, limit):
    """A rounding costs 56 dB in bf16 and 74 in f16; a GPU also rounds its weights."""
    tensors, g = heads(20, 20, dtype=dtype), Graph()
    operands = [g.input(name, x) for name, x in zip("qkv", tensors, strict=True)]
    y = g.run(target, y=g.attention(*operands, 0.25, causal=True))["y"]
    assert y.dtype == dtype
    assert decibels(y, attend(*tensors, causal=True)) > limit
    assert g.program.report["matmuls"] == 0


@pytest.mark.parametrize(("key_count", "split"), [(3, "tp:3"), (1, "tp"), (9, "tp")])
@pytest.mark.parametrize("ranks", [2, 4])
def test_heads_split_without_communication(target, ranks, key_count, split):
    tensors, g = heads(5, 7, 9, key_count), Graph(dp=2, tp=ranks)
    split = "tp:6" if (ranks, key_count) == (2, 3) else split
    mask = torch.randn(2, 9, 1, 7)
    q = g.input("q", tensors[0], f"[{{dp}}, {{}}, {{{split}}}, {{}}]")
    k, v = g.input("k", tensors[1]), g.input("v", tensors[2])
    y = g.run(target, y=g.attention(q, k, v, 0.25, g.input("mask", mask)))["y"]
    torch.testing.assert_close(y, attend(*tensors, mask).float())
    assert g.program.report["collectives"] == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool], ids=str)
def test_overwrite_clamps_and_leaves_its_input(target, dtype):
    x, update = (torch.randn(3, extent, 5).relu().to(dtype) for extent in (9, 4))
    g, positions = Graph(), {"inside": (2, 2), "below": (-(2**63), 0), "above": (2**63 - 1, 5)}
    a, b = g.input("x", x), g.input("update", update)
    outputs = {
        name: g.overwrite(a, b, 1, g.input(name, torch.tensor(given)))
        for name, (given, _) in positions.items()
    }
    outputs["twice"] = g.overwrite(outputs["below"], b, 1, g.input("next", torch.tensor(4)))
    out = g.run(target, same=a, **outputs)
    assert_same_bits(out["same"], x)
    for name, (_, start) in positions.items():
        assert_same_bits(out[name], x.slice_scatter(update, 1, start, start + 4))
    assert_same_bits(out["twice"], torch.cat([update, update, x[:, 8:]], 1))


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("reads_the_old", [False, True])
def test_a_cache_grows_in_place(target, reads_the_old, ranks):
    """Each call writes its position, plus one, at the next free row."""
    g = Graph(tp=ranks)
    cache = g.argument("state", "cache", torch.zeros(4096, 6))
    position = g.argument("state", "position", torch.tensor(0))
    ones = g.input("ones", torch.ones(1, 6), "[{}, {tp}]")
    following = g.map("%one = arith.constant 1 : i64\n%r = arith.addi %a, %one : i64", position)
    body = "%n = arith.sitofp %b : i64 to f32\n%r = arith.mulf %a, %n : f32"
    grown = g.overwrite(cache, g.einsum("ij,->ij", [ones, following], body), 0, position)
    seen = g.apply("arith.subf", grown, cache) if reads_the_old else grown
    states = {"cache": grown, "position": following}
    out = g.run(target, run_flags=("--repeat", 3), states=states, y=g.slice(seen, (0, 0), (4, 6)))
    assert out["y"].T.tolist() == [[0, 0, 3, 0] if reads_the_old else [1, 2, 3, 0]] * 6
    copies = g.program.report["peak_bytes"] // (4096 * 6 * 4 // ranks)
    assert copies == (2 if reads_the_old else 1)


@pytest.mark.parametrize(
    ("spec", "matmuls"),
    [
        ("bmk,bkn->bmn", 1),
        ("mbhk,hnbk->bhmn", 1),
        ("bmk,bnk->nbm", 1),
        ("mkj,bjnk->bmn", 1),
        ("umk,nku->mun", 1),
        ("buk,bnk->bun", 0),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_products_of_activations(target, dtype, spec, matmuls):
    """Small integers keep every sum exact."""
    extents = {"b": 3, "h": 2, "m": 17, "n": 21, "k": 19, "j": 2, "u": 1}
    a, b, init = (
        torch.randint(-2, 3, [extents[index] for index in indices]).to(dtype)
        for indices in spec.replace("->", ",").split(",")
    )
    g = Graph()
    left, right = g.input("a", a), g.input("b", b)
    out = g.run(
        target,
        plain=g.contract(spec, left, right),
        added=g.contract(spec, left, right, g.input("init", init)),
    )
    expected = torch.einsum(spec, a.float(), b.float())
    assert torch.equal(out["plain"], expected.to(dtype))
    assert torch.equal(out["added"], (expected + init).to(dtype))
    assert (g.program.report["matmuls"] > 0) == bool(matmuls)
