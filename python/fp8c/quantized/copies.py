"""Copies of a quantized tensor, to another device, another dtype or another tensor."""

from collections.abc import Sequence
from typing import Any

import torch

from .formats import WHOLE
from .tensor import FUNCTIONS, QuantizedTensor, derive, implements, parts_of, unsupported

aten = torch.ops.aten


@implements(aten._to_copy.default, aten.clone.default)
def copy(
    x: QuantizedTensor,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    non_blocking: bool = False,
    **_: Any,
) -> QuantizedTensor:
    """Another dtype changes only what the tensor dequantizes to."""
    how: dict[str, Any] = {"non_blocking": non_blocking, "memory_format": torch.contiguous_format}
    return derive(
        x, lambda part: part.to(device, copy=True, **how), dtype=dtype or x.dtype, strides=None
    )


@implements(aten.empty_like.default)
def empty_like(
    x: QuantizedTensor,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    **_: Any,
) -> QuantizedTensor:
    return derive(
        x,
        lambda part: part.new_empty(part.shape, device=device),
        dtype=dtype or x.dtype,
        strides=None,
    )


@implements(aten.copy_.default)
def copy_into(target: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> Any:
    if not isinstance(target, QuantizedTensor):
        raise unsupported("aten.copy_ into a plain tensor")
    if not isinstance(source, QuantizedTensor) or _form(source) != _form(target):
        given = _form(source) if isinstance(source, QuantizedTensor) else "a plain tensor"
        raise ValueError(f"copy_ into {_form(target)} needs the like, not {given}; quantize it so")
    if target.shares_blocks:
        raise ValueError("copy_ into a slice that cuts a block would change the rest of the block")
    for name, part in parts_of(target).items():
        part.copy_(getattr(source, name), non_blocking)
    from . import programs  # It needs the importer, which needs this package.

    programs.forget(target.qdata)
    return target


@implements(aten.cat.default)
def cat(pieces: Sequence[Any], dim: int = 0) -> QuantizedTensor:
    """Joins tensors of one form, whose blocks and bytes end where they do."""
    if not all(isinstance(each, QuantizedTensor) for each in pieces):
        raise unsupported("aten.cat with a plain tensor")
    first, dim = pieces[0], range(pieces[0].dim())[dim]
    if any(_form(each) != _form(first) for each in pieces):
        raise unsupported("aten.cat of tensors that differ in shape, format or blocks")
    extent, block = first.shape[dim], list(first.block)
    block[dim] = max(1, extent if block[dim] == WHOLE else min(extent, block[dim]))
    if extent % block[dim] or (dim == first.packed_dim and extent % 2):
        raise unsupported("aten.cat after a short block or half a byte")
    parts = {name: torch.cat([getattr(x, name) for x in pieces], dim) for name in parts_of(first)}
    shape = [size * len(pieces) if at == dim else size for at, size in enumerate(first.shape)]
    return derive(first, torch.detach, **parts, shape=shape, block=block, strides=None)


def _form(x: QuantizedTensor) -> str:
    packing = f", packed along dimension {x.packed_dim}" * (x.packed_dim is not None)
    return (
        f"{x.format} {list(x.shape)} in blocks of {x.block} with {x.scale.dtype} scales"
        f"{' and zero points' * (x.zero_point is not None)}{packing}"
    )


def _set_data(target: torch.Tensor, source: torch.Tensor) -> None:
    """PyTorch's own would leave the old parts in place."""
    if not isinstance(target, QuantizedTensor) or not isinstance(source, QuantizedTensor):
        raise TypeError(".data cannot turn a plain tensor into a quantized one, or the reverse")
    torch.Tensor.data.__set__(target, source)  # type: ignore[attr-defined]
    for name in "qdata", "scale", "zero_point", "format", "block", "packed_dim", "shares_blocks":
        setattr(target, name, getattr(source, name))


FUNCTIONS[torch.Tensor.data.__set__] = _set_data  # type: ignore[attr-defined]
