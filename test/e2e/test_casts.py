"""Casts and scales, bit for bit."""

import itertools

import pytest
import torch
from graph import TYPES, Graph
from oracle import E4M3, E5M2, assert_same_bits, quantize, reference, spread

GPU_FORMATS = {"e4m3fn": E4M3, "e5m2": E5M2}
FORMATS = GPU_FORMATS | {"e4m3fnuz": torch.float8_e4m3fnuz, "e5m2fnuz": torch.float8_e5m2fnuz}
PATTERNS = ["normal", "zeros", "zero_row", "tiny", "huge", "outlier", "inf", "nan", "pow2_edge"]
BLOCKS = {"tensor": (-1, -1), "row": (1, -1), "col": (-1, 1)}

each_format = pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n in GPU_FORMATS else pytest.mark.cpu_only) for n in FORMATS],
)


def every_code():
    return torch.arange(256, dtype=torch.int32).to(torch.int8)


def every_bf16():
    return torch.arange(65536, dtype=torch.int32).to(torch.int16).view(torch.bfloat16)


@each_format
@pytest.mark.every_arch
def test_cast_and_decode(target, name):
    data, dtype, g = reference("casts"), FORMATS[name], Graph()
    out = g.run(
        target,
        from_bf16=g.bits(g.convert("cast", g.input("bf16", every_bf16()), TYPES[dtype])),
        from_f32=g.bits(g.convert("cast", g.input("f32", data[f"{name}.f32"]), TYPES[dtype])),
        decoded=g.convert("dequantize", g.bits(g.input("q", every_code()), TYPES[dtype]), "f32"),
    )
    for source in ("from_bf16", "from_f32"):
        assert_same_bits(out[source].view(dtype), data[f"{name}.{source}"].view(dtype))
    assert_same_bits(out["decoded"], data[f"{name}.decoded"])
    assert out["decoded"][0x80].isnan() == name.endswith("fnuz")


@each_format
@pytest.mark.parametrize("wide", ["f32", "bf16", "f16"])
def test_scales(target, name, wide):
    data, dtype, g, outputs = reference("scales"), FORMATS[name], Graph(), {}
    x = g.input("x", data[f"{wide}.normal.x"])
    variants = [f"{grain}.{rule}" for grain in BLOCKS for rule in ("exact", "pow2")]
    for variant in variants:
        grain, rule = variant.split(".")
        scales, _ = g.scales(x, TYPES[dtype], BLOCKS[grain], rule)
        outputs[f"{variant}.scale"] = scales
        outputs[f"{variant}.q"] = g.bits(g.convert("cast", x, TYPES[dtype], scales, BLOCKS[grain]))
    program = target.compile(g.function(**outputs))

    for pattern in PATTERNS:
        x = data[f"{wide}.{pattern}.x"]
        out, _ = target.execute(program, {"x": x})
        for variant in variants:
            key = f"{wide}.{pattern}.{name}.{variant}"
            grain, rule = variant.split(".")
            # The data has no fnuz scales, and rounds a logarithm where we round down exactly.
            if name.endswith("fnuz") or (pattern, rule) == ("pow2_edge", "pow2"):
                codes, scales = quantize(x, BLOCKS[grain], dtype, rule == "pow2")
            else:
                codes, scales = data[f"{key}.q"].view(dtype), data[f"{key}.scale"]
            assert_same_bits(out[f"{variant}.scale"].flatten(), scales.flatten())
            assert_same_bits(out[f"{variant}.q"].view(dtype), codes)


@pytest.mark.parametrize("mesh", [{}, {"tp": 3}], ids=["one", "three"])
@pytest.mark.parametrize("block", [(1, 128), (128, 128), (128, 1), (7, 32), (-1, 5)], ids=str)
def test_blocks_may_be_short(target, block, mesh):
    x, g = torch.randn(200, 300), Graph(**mesh)
    value = g.input("x", x, "[{}, {tp:128}]" if mesh else None)
    s, d = g.scales(value, "f8E4M3FN", block)
    q = g.convert("cast", value, "f8E4M3FN", s, block)
    out = g.run(target, q=q, d=d, back=g.convert("dequantize", q, "bf16", d, block))
    codes, scales = quantize(x, block)
    assert_same_bits(out["q"], codes)
    assert_same_bits(out["d"], 1 / scales)
    assert_same_bits(out["back"], (codes.float() * spread(1 / scales, block, x.shape)).bfloat16())


def test_scale_is_not_held_in_16_bits(target):
    x, g = torch.tensor([0, 0, 0.1, 0.1], dtype=torch.float16), Graph()
    value = g.input("x", x)
    s, d = g.scales(value, "f8E5M2", [-1])
    q = g.convert("cast", value, "f8E5M2", s, [-1])
    out = g.run(target, q=q, back=g.convert("dequantize", q, "f16", d, [-1]))
    assert out["q"].float().tolist() == [0, 0, 57344, 57344]
    assert_same_bits(out["back"], x)


@pytest.mark.parametrize("flags", [[], ["--no-fuse"]], ids=["fused", "unfused"])
def test_scale_does_not_depend_on_fusion(target, flags):
    # The product is 4.27..., which only bf16's rounding makes 4.28125.
    g = Graph()
    a = g.input("a", torch.tensor([2.015625, 1], dtype=torch.bfloat16))
    b = g.input("b", torch.tensor([2.125, 1], dtype=torch.bfloat16))
    out = g.run(target, *flags, s=g.scales(g.apply("arith.mulf", a, b), "f8E4M3FN", [-1])[0])
    assert_same_bits(out["s"], torch.tensor([448 / 4.28125]))


def test_e8m0_folds_as_it_runs(target):
    g = Graph()
    widen = "%e = arith.bitcast %a : i8 to f8E8M0FNU\n%r = arith.extf %e : f8E8M0FNU to f32"
    sources = {
        "input": g.input("x", torch.tensor([0, 134, 255]).to(torch.int8)),
        "constant": g.full([3], "i8", [0, 134, 255]),
    }
    sources |= {f"splat{byte}": g.full([1], "i8", byte) for byte in (0, 134, 255)}
    out = g.run(target, **{n: g.map(widen, value, dtype="f32") for n, value in sources.items()})
    folded = torch.cat([out["splat0"], out["splat134"], out["splat255"]])
    for result in (out["input"], out["constant"], folded):
        assert_same_bits(result, torch.tensor([2.0**-127, 128, torch.nan]))


@each_format
def test_truncf_does_not_saturate(target, name):
    x, dtype, g = every_bf16(), FORMATS[name], Graph()
    q = g.map("%r = arith.truncf %a : bf16 to $E", g.input("x", x), dtype=TYPES[dtype])
    expected = x.to(dtype)
    if dtype == E4M3:  # PyTorch saturates this one alone.
        expected = torch.where(x.abs() > 464, torch.nan, expected.float()).to(dtype)
    assert_same_bits(g.run(target, q=g.bits(q))["q"].view(dtype), expected)


@pytest.mark.every_arch
@pytest.mark.parametrize("shape", [(1, 16, 2, 16), (2, 40, 3, 48), (1, 3, 5, 7)], ids=str)
def test_transposed_cast(target, shape):
    x, g = torch.randn(shape).bfloat16(), Graph()
    flat = g.reshape(g.input("x", x), shape[0] * shape[1], shape[2] * shape[3])
    scale = g.input("s", torch.tensor([[77.7]]))
    q = g.convert("cast", flat, "f8E4M3FN", scale, (-1, -1))
    out = g.run(target, plain=q, transposed=g.transpose(q, 1, 0))
    assert g.program.report["kernels"] == 1
    expected = (x.float().reshape(flat.shape) * g.inputs["s"]).to(E4M3)
    assert_same_bits(out["plain"], expected)
    assert_same_bits(out["transposed"], expected.T)


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_amax_keeps_nan_and_inf_on_every_rank(target, poison):
    # One matrix for each position of the poison, each split between the ranks.
    x, g = torch.ones(256, 16, 16), Graph(tp=2)
    x.view(256, 256).fill_diagonal_(poison)
    value = g.input("x", x, "[{}, {tp}, {}]")
    s, d = g.scales(value, "f8E4M3FN", (1, -1, -1))
    q = g.convert("cast", value, "f8E4M3FN", s, (1, -1, -1))
    out = g.run(target, back=g.convert("dequantize", q, "f32", d, (1, -1, -1)))
    assert out["back"].isnan().all()


@pytest.mark.parametrize("rows, ranks", [(16, 3), (2, 4), (19, 8)])
def test_uneven_and_empty_shards_cast_as_one_rank(target, rows, ranks):
    w, g, outputs = torch.randn(rows, 16), Graph(tp=ranks), {}
    w[-1, -1] = 50
    shards = g.input("w", w, "[{tp}, {}]")
    for grain, block in BLOCKS.items():
        s, _ = g.scales(shards, "f8E4M3FN", block)
        outputs[f"{grain}.q"] = g.reshard(
            g.convert("cast", shards, "f8E4M3FN", s, block), "[{}, {}]"
        )
        outputs[f"{grain}.s"] = s
    out = g.run(target, **outputs)
    for (grain, block), (index, part) in itertools.product(BLOCKS.items(), enumerate("qs")):
        assert_same_bits(out[f"{grain}.{part}"], quantize(w, block)[index])
