"""Quantize, dequantize and linear as PyTorch operators on plain tensors.

`torch.compile` traces them through their fake kernels, and the importer has a rule for each. Those
rules also write the programs that run when an operator is called eagerly.
"""

from collections.abc import Sequence
from typing import Any

import torch

from .formats import (
    FORMATS,
    SCALE_TYPES,
    WIDE_TYPES,
    codes_shape,
    has_zero_points,
    scales_shape,
)

ops = torch.ops.fp8c

_QUANTIZED = (
    "Tensor qdata, Tensor scale, Tensor? zero_point, str format, int[] block, int? packed_dim,"
    " SymInt[] shape"
)
_library = torch.library.Library("fp8c", "FRAGMENT")  # type: ignore[no-untyped-call]


def _quantize(
    x: torch.Tensor, format: str, block: Sequence[int], rule: str, symmetric: bool, eps: float
) -> list[torch.Tensor]:
    """Gives `qdata`, `scale` and any `zero_point`."""
    codes, scales = FORMATS[format], scales_shape(x.shape, block)
    packed_dim = x.dim() - 1 if codes.is_packed else None
    parts = [
        x.new_empty(codes_shape(x.shape, packed_dim), dtype=codes.codes),
        x.new_empty(scales, dtype=SCALE_TYPES[rule]),
    ]
    if has_zero_points(format, symmetric):
        parts.append(x.new_empty(scales, dtype=codes.zero_points))
    return parts


def _dequantize(qdata: torch.Tensor, *others: Any) -> torch.Tensor:
    *_, shape, dtype = others
    return qdata.new_empty(shape, dtype=dtype)


def _linear(
    x: torch.Tensor, bias: torch.Tensor | None, qdata: torch.Tensor, *others: Any
) -> torch.Tensor:
    shape = others[-1]
    if len(shape) != 2 or not x.dim() or x.shape[-1] != shape[1]:
        raise RuntimeError(
            f"an input of shape {list(x.shape)} cannot be multiplied by a quantized weight of shape"
            f" {list(shape)}"
        )
    if x.dtype not in WIDE_TYPES:
        raise TypeError(
            f"a quantized weight multiplies float32, bfloat16 or float16, not {x.dtype}"
        )
    if bias is not None and bias.dtype != x.dtype:
        raise RuntimeError(f"the input is of {x.dtype}, but the bias of {bias.dtype}")
    for name, other in ("weight", qdata), ("bias", bias):
        if other is not None and other.device != x.device:
            raise RuntimeError(f"the input is on {x.device}, but the {name} on {other.device}")
    return x.new_empty(*x.shape[:-1], shape[0])


def _define(schema: str, allocate: Any, weight: range = range(0)) -> None:
    """`allocate` makes the results. `weight` are the arguments that seldom change."""
    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])  # type: ignore[no-untyped-call]
    op = getattr(ops, name).default

    def run(*args: Any) -> Any:
        from . import programs  # It needs the importer, which needs this package.

        results = allocate(*args)
        programs.run(op, args, results if isinstance(results, list) else [results], weight)
        return results

    for device in "CPU", "CUDA":
        _library.impl(name, run, device)  # type: ignore[no-untyped-call]
    torch.library.register_fake(op, allocate, lib=_library)


_define(
    "quantize(Tensor x, str format, int[] block, str rule, bool symmetric, float eps) -> Tensor[]",
    _quantize,
)
_define(f"dequantize({_QUANTIZED}, ScalarType dtype) -> Tensor", _dequantize)
_define(f"linear(Tensor x, Tensor? bias, {_QUANTIZED}) -> Tensor", _linear, weight=range(2, 5))


def _keep_weight(ctx: Any, inputs: Sequence[Any], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[2:5])
    ctx.layout = inputs[5:]


def _backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    """Codes and scales have no gradient."""
    of_input = of_bias = None
    if context.needs_input_grad[0]:
        format, block, packed_dim, shape = context.layout
        parts = [None if each is None else each.t() for each in context.saved_tensors]
        packed_dim = None if packed_dim is None else 1 - packed_dim
        of_input = ops.linear(gradient, None, *parts, format, block[::-1], packed_dim, shape[::-1])
    if context.needs_input_grad[1]:
        of_bias = gradient.sum_to_size(gradient.shape[-1])
    return of_input, of_bias, *[None] * 7


torch.library.register_autograd(
    ops.linear.default, _backward, setup_context=_keep_weight, lib=_library
)
