"""Dequantizing, and products with a quantized matrix."""

from typing import Any

import torch

from .operators import ops
from .tensor import FUNCTIONS, QuantizedTensor, implements, unsupported
from .views import select, t

aten = torch.ops.aten


def _operands(x: QuantizedTensor) -> tuple[Any, ...]:
    return x.qdata, x.scale, x.zero_point, x.format, x.block, x.packed_dim, x.shape


@implements(aten.dequantize.self)
def dequantize(x: QuantizedTensor) -> Any:
    return ops.dequantize(*_operands(x), x.dtype)


@implements(aten.linear.default)
def linear(input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
    """Has the dtype of `input`. A quantized `input` counts by its values."""
    if isinstance(bias, QuantizedTensor):
        raise unsupported("use as a bias")
    x = dequantize(input) if isinstance(input, QuantizedTensor) else input
    if not isinstance(weight, QuantizedTensor):
        return torch.nn.functional.linear(x, weight, bias)
    if not x.is_meta and torch.is_autocast_enabled(x.device.type):
        x = x.to(torch.get_autocast_dtype(x.device.type))
        bias = None if bias is None else bias.to(x.dtype)
    if bias is not None and bias.shape != weight.shape[:1]:
        return ops.linear(x, None, *_operands(weight)) + bias
    return ops.linear(x, bias, *_operands(weight))


@implements(aten.addmm.default)
def addmm(
    bias: torch.Tensor, x: torch.Tensor, y: torch.Tensor, *, beta: float = 1, alpha: float = 1
) -> Any:
    if not isinstance(y, QuantizedTensor):
        return torch.addmm(bias, _values(x), y, beta=beta, alpha=alpha)
    if alpha == beta == 1:
        return linear(x, t(y), bias)
    return mm(x, y) * alpha + bias * beta if beta else mm(x, y) * alpha


@implements(aten.mm.default)
def mm(x: torch.Tensor, y: torch.Tensor) -> Any:
    return linear(x, t(y)) if isinstance(y, QuantizedTensor) else torch.mm(_values(x), y)


@implements(aten.mv.default)
def mv(x: torch.Tensor, y: torch.Tensor) -> Any:
    return mm(x, y.unsqueeze(1)).squeeze(1)


@implements(aten.bmm.default)
def bmm(x: torch.Tensor, y: torch.Tensor) -> Any:
    if not isinstance(y, QuantizedTensor):
        return torch.bmm(_values(x), y)
    if x.dim() != 3 or y.dim() != 3 or x.shape[0] != y.shape[0]:
        raise RuntimeError(f"bmm cannot multiply shapes {list(x.shape)} and {list(y.shape)}")
    if y.stride(0) == 0:  # `matmul` has expanded one matrix.
        return mm(x, select(y, 0, 0))
    return torch.stack([mm(x[index], select(y, 0, index)) for index in range(y.shape[0])])


def _values(x: torch.Tensor) -> Any:
    """Of the left operand of a product whose right one is plain."""
    if not isinstance(x, QuantizedTensor):
        raise unsupported("use as a bias")
    return dequantize(x)


FUNCTIONS[torch.nn.functional.linear] = linear
FUNCTIONS[torch.dequantize] = FUNCTIONS[torch.Tensor.dequantize] = dequantize
