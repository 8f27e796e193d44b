"""Affine, block and MX codes against torchao's, bit for bit."""

import pytest
import torch
from graph import TYPES, Graph
from oracle import E4M3, E5M2, assert_same_bits, reference

EPSILON, TINY = 2.0**-23, 2.0**-126
AFFINE = {
    "uint8_asym": ("ui8", (1, 32), False, EPSILON),
    "uint8_asym_tiny": ("ui8", (1, 32), False, TINY),
    "uint4_asym": ("ui4", (1, 32), False, EPSILON),
    "int4_sym": ("si4", (1, 32), True, EPSILON),
    "int8_row": ("si8", (1, -1), True, EPSILON),
    "int8_row_f32": ("si8", (1, -1), True, EPSILON),
}
WAYS = pytest.mark.parametrize("flags", [[], ["--no-fuse"], ["--mesh", "dp=3"]], ids=str)


def affine(g, x, fmt, block, symmetric, eps=TINY):
    s, d, z = g.affine_scales(x, fmt, block, symmetric, eps)
    q = g.convert("cast", x, "i8", s, block, z, fmt)
    return {"scale": d, "zero_point": z, "q": q} | {
        "dq": g.convert("dequantize", q, "f32", d, block, z, fmt)
    }


@WAYS
def test_affine(target, flags):
    data, g = reference("affine"), Graph()
    w = g.input("w", data["f32.weight"])
    outputs = {
        f"{scheme}.{name}": value
        for scheme, settings in AFFINE.items()
        for name, value in affine(g, w, *settings).items()
    }
    for name, actual in g.run(target, *flags, **outputs).items():
        expected = data[f"f32.{name}"].reshape(actual.shape)
        if actual.dtype == torch.int8:
            assert torch.equal(actual.view(torch.uint8) if "uint" in name else actual, expected)
        else:
            assert_same_bits(actual, expected)


def test_affine_blocks_of_zeros_and_of_what_is_not_finite(target):
    g, x = Graph(), torch.ones(4, 40)
    x[0], x[1, 3], x[2, 39], x[3, 0] = 0, torch.nan, torch.inf, -torch.inf
    x = g.input("x", x)
    results = {fmt: affine(g, x, fmt, (1, 32), fmt == "si8")["dq"] for fmt in ("si8", "ui4")}
    for values in g.run(target, **results).values():
        assert not values[0].any()
        spoiled = [[False, False], [True, False], [False, True], [True, False]]
        assert (~values[:, [0, 39]].isfinite()).tolist() == spoiled


def test_symmetric_unsigned_codes_lie_around_the_middle(target):
    g = Graph()
    x = g.input("x", torch.tensor([[-7.5, -2.0, 0.0, 7.5]]))
    out = g.run(target, **affine(g, x, "ui4", (1, -1), True))
    assert (out["zero_point"].item(), out["q"].tolist()) == (8, [[0, 6, 8, 15]])


@WAYS
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_blockwise(target, dtype, flags):
    data, g, outputs = reference("blocks"), Graph(), {}
    x = g.input("x", data[f"blockwise.{dtype}.x"])
    # In bf16, torchao rounds the floor of 128x1 blocks.
    for block in [(1, 128), (128, 128), *[(128, 1)] * (dtype == "f32")]:
        s, d = g.scales(x, TYPES[E4M3], block)
        name = "x".join(map(str, block))
        outputs |= {
            f"{name}.q": g.convert("cast", x, TYPES[E4M3], s, block),
            f"{name}.inv_scale": d,
        }
    for name, actual in g.run(target, *flags, **outputs).items():
        assert_same_bits(actual, data[f"blockwise.{dtype}.{name}"].view(actual.dtype))


@pytest.mark.every_arch
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_mx(target, dtype):
    data, g, outputs = reference("blocks"), Graph(), {}
    x = g.input("x", data[f"mx.{dtype}.x"])
    for name, fmt in {"e4m3fn": TYPES[E4M3], "e5m2": TYPES[E5M2]}.items():
        for mode, rule in {"floor": "e8m0_floor", "rceil": "e8m0"}.items():
            s, d = g.scales(x, fmt, (1, 32), rule)
            outputs[f"{name}.{mode}.q"] = g.convert("cast", x, fmt, s, (1, 32))
            outputs[f"{name}.{mode}.scale"] = g.bits(d)
    for name, actual in g.run(target, **outputs).items():
        assert_same_bits(actual, data[f"mx.{dtype}.{name}"].view(actual.dtype))
