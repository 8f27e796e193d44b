"""The operators of quantized tensors, as the dialect's ops.

There a code has a byte to itself, and a byte has no sign: `as` says how to read it.
"""

from collections.abc import Sequence
from typing import Any

import torch

from ...huggingface.schemes import WHOLE, Inputs
from ...quantized.formats import FORMATS, SCALE_TYPES, Format, has_zero_points, scales_shape
from ...quantized.operators import ops
from ..builder import Builder
from ..layout import replaced
from ..scalars import Scalar
from ..syntax import Type, listed, number, string
from ..values import Value
from .table import rule


def _scaled(
    data: Value, scale: Value, zero_point: Value | None, block: Sequence[int], codes: Format
) -> str:
    zero = f" zero {zero_point}" if zero_point else ""
    reading = f" as {codes.mlir}" if codes.zero_points else ""
    return f"{data} scale {scale}{zero} block [{listed(block)}]{reading}"


def _pack(b: Builder, codes: Value) -> Value:
    *leading, extent = codes.shape
    last, shape = codes.rank - 1, [*leading, (extent + 1) // 2]
    codes = b.pad(codes, [0] * codes.rank, [0] * last + [extent % 2], 0)
    pairs = b.reshape(codes, [*shape, 2])
    halves = [b.reshape(b.slice(pairs, last + 1, half, 1), shape) for half in (0, 1)]
    return b.map(lambda low, high: (low & 15) | high.apply("arith.shli", 4), *halves)


def _unpack(b: Builder, packed: Value, dim: int, extent: int, is_signed: bool) -> Value:
    """Joins two maps, since the compiler would not prepare a weight that a broadcast widens."""

    def high(byte: Scalar) -> Scalar:
        return byte.apply("arith.shrsi" if is_signed else "arith.shrui", 4)

    def low(byte: Scalar) -> Scalar:
        return high(byte.apply("arith.shli", 4))

    single = [*packed.shape[: dim + 1], 1, *packed.shape[dim + 1 :]]
    pairs = b.concat([b.reshape(b.map(half, packed), single) for half in (low, high)], dim + 1)
    codes = b.reshape(pairs, replaced(packed.shape, dim, 2 * packed.shape[dim]))
    return b.slice(codes, dim, 0, extent)


@rule(ops.quantize.default)
def quantize(
    b: Builder, x: Value, format: str, block: Sequence[int], how: str, symmetric: bool, eps: float
) -> list[Value]:
    codes, shape = FORMATS[format], tuple(scales_shape(x.shape, block))
    wide = Type(shape, torch.float32)
    sides = [""] if symmetric else ["positive ", "negative "]
    maxima = [
        b.emit(f"fp8.amax {side}{x} block [{listed(block)}] : {x.type} -> {wide}", wide, x)
        for side in sides
    ]
    zero_point = None
    if codes.zero_points is None:
        text = f"fp8.scale {how} {maxima[0]} for {codes.mlir} : {wide}"
        inverse, scale = b.emit_several(text, [wide, Type(shape, SCALE_TYPES[how])], *maxima)
    else:
        # Symmetric unsigned codes are the signed ones, moved to the middle of their range.
        fitted = codes.mlir.replace("u", "s") if symmetric else codes.mlir
        text = f"fp8.affine_scale {listed(maxima)} for {fitted}"
        text += f" {{eps = {number(eps, torch.float32)} : f32}} : {wide}"
        types = [wide, wide, Type(shape, codes.zero_points)]
        inverse, scale, zero_point = b.emit_several(text, types, *maxima)
        if symmetric:
            middle = b.full(shape, 8 if codes.is_packed else 128, codes.zero_points)
            zero_point = middle if has_zero_points(format, symmetric) else None
    text = f"fp8.cast {_scaled(x, inverse, zero_point, block, codes)}"
    qdata = b.call(text, Type(x.shape, codes.codes), x, inverse, zero_point)
    parts = [_pack(b, qdata) if codes.is_packed else qdata, scale]
    return [*parts, zero_point] if zero_point else parts


@rule(ops.dequantize.default)
def dequantize(
    b: Builder,
    qdata: Value,
    scale: Value,
    zero_point: Value | None,
    format: str,
    block: Sequence[int],
    packed_dim: int | None,
    shape: Sequence[int],
    dtype: torch.dtype,
) -> Value:
    codes = FORMATS[format]
    if packed_dim is not None:
        qdata = _unpack(b, qdata, packed_dim, shape[packed_dim], codes.zero_points == torch.int8)
    text = f"fp8.dequantize {_scaled(qdata, scale, zero_point, block, codes)}"
    return b.call(text, Type(tuple(shape), dtype), qdata, scale, zero_point)


@rule(ops.linear.default)
def linear(b: Builder, x: Value, bias: Value | None, qdata: Value, *others: Any) -> Value:
    """The compiler multiplies by the codes behind a layer's `fp8.dequantize`."""
    weight = dequantize(b, qdata, *others, x.dtype)  # type: ignore[call-arg]
    layer = qdata.layer or b.place.module or "linear"
    y = b.linear(layer, b.reshape(x, (1,) * (x.rank == 1) + x.shape), weight, bias)
    return b.reshape(y, y.shape[-x.rank :])


def narrow_linear(
    b: Builder,
    x: Value,
    inputs: Inputs,
    input_scale: Value | None,
    bias: Value | None,
    qdata: Value,
    scale: Value,
    _: None,
    format: str,
    block: Sequence[int],
    *_others: Any,
) -> Value:
    """`linear` with float8 codes, after `x` has become e4m3 too."""
    rank, e4m3 = x.rank, FORMATS["e4m3"]
    x = b.reshape(x, (1,) * (rank == 1) + x.shape)
    x_block = [inputs.tokens] * (x.rank - 1) + [inputs.features]
    if inputs.rule:
        codes, x_scale = quantize(b, x, "e4m3", x_block, inputs.rule, True, 0)
    else:
        assert input_scale and x_block == [WHOLE] * x.rank
        x_scale = b.reshape(input_scale, [1] * x.rank)
        inverse = b.map(lambda each: 1 / each, x_scale)
        text = f"fp8.cast {_scaled(x, inverse, None, x_block, e4m3)}"
        codes = b.call(text, Type(x.shape, e4m3.codes), x, inverse)
    if x_scale.dtype == torch.float32:  # Tensor cores want both scales in one type.
        scale = b.cast(scale, torch.float32)
    text = f"fp8.scaled_matmul {string(qdata.layer or '')} forward"
    text += f" {_scaled(codes, x_scale, None, x_block, e4m3)},"
    text += f" {_scaled(qdata, scale, None, block, FORMATS[format])}"
    type = Type((*x.shape[:-1], qdata.shape[0]), x.dtype)
    y = b.call(text + f" bias {bias}" * bool(bias), type, codes, x_scale, qdata, scale, bias)
    return b.reshape(y, y.shape[-rank:])
