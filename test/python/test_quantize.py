"""`fp8c.quantize`: codes, scales and zero points, against torchao's."""

from pathlib import Path

import pytest
import torch
from models import decibels
from safetensors.torch import load_file
from torch.nn import functional

import fp8c
from fp8c import _build

DATA = Path(__file__).parents[1] / "data"
EPSILON = torch.finfo(torch.float32).eps
FLOAT8 = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e4m3fnuz": torch.float8_e4m3fnuz,
    "e5m2fnuz": torch.float8_e5m2fnuz,
}
AFFINE = {
    "uint8_asym": {"format": "uint8", "block": (1, 32), "symmetric": False, "eps": EPSILON},
    "uint8_asym_tiny": {"format": "uint8", "block": (1, 32), "symmetric": False},
    "uint4_asym": {"format": "uint4", "block": (1, 32), "symmetric": False, "eps": EPSILON},
    "int4_sym": {"format": "int4", "block": (1, 32), "eps": EPSILON},
    "int8_row": {"format": "int8", "block": (1, -1), "eps": 2**-23},
    "int8_row_f32": {"format": "int8", "block": (1, -1), "eps": 2**-23},
}


@pytest.fixture
def on_target(target, monkeypatch):
    """Has the operators run on the simulated GPU too, though their tensors are on the CPU."""
    monkeypatch.setattr(_build, "target_of", lambda *_: target)


def codes_of(q):
    """One number for each element."""
    if q.packed_dim is None:
        return q.qdata.float()
    halves = torch.stack([q.qdata & 15, q.qdata >> 4], q.packed_dim + 1).float()
    codes = halves.flatten(q.packed_dim, q.packed_dim + 1)
    codes = codes.narrow(q.packed_dim, 0, q.shape[q.packed_dim])
    return codes - 16 * (codes >= 8) * (q.format == "int4")


def values_of(q):
    """What it should dequantize to, by PyTorch."""

    def spread(each):
        for dim, (extent, size) in enumerate(zip(q.shape, q.block, strict=True)):
            each = each.repeat_interleave(extent if size == -1 else size, dim).narrow(
                dim, 0, extent
            )
        return each

    zero = 0 if q.zero_point is None else spread(q.zero_point.float())
    return ((codes_of(q) - zero) * spread(q.scale.float())).to(q.dtype)


def same_bits(actual, expected):
    """But all NaNs are equal."""
    actual, expected = actual.float(), expected.float()
    equal = actual.view(torch.int32) == expected.view(torch.int32)
    return actual.shape == expected.shape and (equal | actual.isnan() & expected.isnan()).all()


@pytest.mark.parametrize("scheme", AFFINE)
def test_affine_equals_torchao(on_target, scheme):
    data = load_file(DATA / "affine.safetensors")
    expected = {key.rpartition(".")[2]: x for key, x in data.items() if f"f32.{scheme}." in key}
    q = fp8c.quantize(data["f32.weight"], **AFFINE[scheme])
    assert torch.equal(codes_of(q), expected["q"].float())
    assert same_bits(q.scale, expected["scale"])
    if "asym" in scheme:
        assert torch.equal(q.zero_point.int(), expected["zero_point"])
    else:
        assert q.zero_point is None and not expected["zero_point"].any()
    assert same_bits(q.dequantize(), expected["dq"])
    assert decibels(functional.linear(data["f32.x"], q), expected["y"]) > 120


@pytest.mark.parametrize("block", [(1, 128), (128, 1), (128, 128)])
def test_blockwise_equals_torchao(block):
    data, name = load_file(DATA / "blocks.safetensors"), "blockwise.f32.{}x{}".format(*block)
    q = fp8c.quantize(data["blockwise.f32.x"], "e4m3", block)
    assert same_bits(q.qdata, data[f"{name}.q"].view(q.qdata.dtype))
    assert same_bits(q.scale, data[f"{name}.inv_scale"])


@pytest.mark.parametrize("rule, their_rule", [("e8m0", "rceil"), ("e8m0_floor", "floor")])
@pytest.mark.parametrize("format, their_format", [("e4m3", "e4m3fn"), ("e5m2", "e5m2")])
def test_mx_equals_torchao(on_target, format, their_format, rule, their_rule):
    data, name = load_file(DATA / "blocks.safetensors"), f"mx.f32.{their_format}.{their_rule}"
    q = fp8c.quantize(data["mx.f32.x"], format, (1, 32), rule)
    assert q.scale.dtype == torch.float8_e8m0fnu
    assert torch.equal(q.scale.view(torch.uint8), data[f"{name}.scale"])
    assert same_bits(q.qdata, data[f"{name}.q"].view(q.qdata.dtype))
    assert same_bits(q.dequantize(), values_of(q))


@pytest.mark.parametrize(
    "format, shape, block, symmetric, limit",
    [
        ("int4", (3, 7), (2, 3), False, 15),
        ("uint4", (5,), (-1,), True, 15),
        ("uint8", (2, 3, 9), (1, -1, 4), True, 40),
        ("int8", (), (), False, 40),
        ("e4m3fnuz", (2, 3, 9), None, True, 25),
    ],
)
def test_any_shape_and_block(format, shape, block, symmetric, limit):
    x = torch.randn(shape)
    q = fp8c.quantize(x, format, block, symmetric=symmetric)
    assert q.shape == x.shape and same_bits(q.dequantize(), values_of(q))
    assert decibels(q.dequantize(), x) > limit


def test_empty_tensors():
    q = fp8c.quantize(torch.ones(0, 8), "int4")
    assert q.dequantize().shape == (0, 8) and functional.linear(torch.ones(2, 8), q).shape == (2, 0)
    bias = torch.randn(3)
    y = functional.linear(torch.ones(2, 0), fp8c.quantize(torch.ones(3, 0), "int8"), bias)
    assert torch.equal(y, bias.expand(2, 3))


def test_a_scale_is_not_held_in_16_bits():
    x = torch.tensor([0, 0, 0.1, 0.1], dtype=torch.float16)
    q = fp8c.quantize(x, "e5m2")
    assert q.qdata.float().tolist() == [0, 0, 57344, 57344]
    assert torch.equal(q.dequantize(), x)


@pytest.mark.parametrize("format", FLOAT8)
def test_every_byte_decodes(format):
    codes = torch.arange(256, dtype=torch.uint8).view(FLOAT8[format])
    values = fp8c.QuantizedTensor(codes, torch.ones(1), None, format, (-1,)).dequantize()
    assert same_bits(values, codes)
    assert values[0x80].isnan() == format.endswith("fnuz")
    assert values[0x7F].isnan() if format == "e4m3" else format != "e4m3fnuz" or values[0x7F] == 240


@pytest.mark.parametrize(
    "how",
    [
        {"format": "e4m3", "block": (-1, -1)},
        {"format": "e4m3", "block": (1, -1), "scale": "pow2"},
        {"format": "e5m2", "block": (1, 8), "scale": "e8m0"},
        {"format": "uint8", "block": (1, 8), "symmetric": False},
        {"format": "uint4", "block": (1, -1), "symmetric": False},
    ],
)
def test_zero_amax(how):
    ones = torch.ones(16, 16)
    weight = fp8c.quantize(ones, **how)
    for x in torch.zeros(16, 16), ones.index_fill(0, torch.tensor(3), 0):
        q = fp8c.quantize(x, **how)
        assert q.scale.float().isfinite().all()
        torch.testing.assert_close(functional.linear(q, weight), 16 * x, atol=0, rtol=1e-6)


@pytest.mark.parametrize(
    "how, error, message",
    [
        ({"format": "e3m4"}, ValueError, "unknown format 'e3m4'; choose from e4m3, "),
        ({"format": torch.int8}, ValueError, "unknown format torch.int8"),
        ({"block": (32,)}, ValueError, r"block=\(32,\): a tensor of shape \[4, 8\] needs 2 sizes"),
        ({"block": (1, 0)}, ValueError, "each size must be positive, or -1"),
        ({"block": (1, -2)}, ValueError, "each size must be positive, or -1"),
        ({"block": 32}, TypeError, "block=32: expected a tuple of integers"),
        ({"block": (1, 2.0)}, TypeError, "expected a tuple of integers"),
        ({"scale": "floor"}, ValueError, "unknown scale rule 'floor'"),
        ({"format": "int8", "scale": "e8m0"}, ValueError, "is for float8 formats, not int8"),
        ({"symmetric": False}, ValueError, "symmetric=False is for integers, not e4m3"),
        ({"eps": 1e-3}, ValueError, "eps is for integers"),
        ({"format": "int8", "eps": 0}, ValueError, "eps=0: expected a positive"),
        ({"tensor": torch.ones(4, dtype=torch.int32)}, TypeError, "not torch.int32"),
        ({"tensor": [1.0]}, TypeError, "takes a tensor, not a list"),
    ],
)
def test_bad_arguments(how, error, message):
    with pytest.raises(error, match=message):
        fp8c.quantize(**{"tensor": torch.ones(4, 8)} | how)


def test_parts_must_fit():
    codes = torch.zeros(4, 8, dtype=torch.int8)
    with pytest.raises(ValueError, match=r"needs scale of torch.float32 \[4, 2\] on cpu, not"):
        fp8c.QuantizedTensor(codes, torch.ones(4, 1), None, "int8", (1, 4))
    with pytest.raises(ValueError, match="needs qdata of torch.uint8"):
        fp8c.QuantizedTensor(codes, torch.ones(4, 1), None, "uint8", (1, -1))
