"""Transposes, slices and reshapes. They move scales with their codes, and never round again."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .formats import WHOLE
from .tensor import QuantizedTensor, derive, implements, unsupported

aten = torch.ops.aten


def _view(
    x: QuantizedTensor, change: Callable[[torch.Tensor], torch.Tensor], **changed: Any
) -> QuantizedTensor:
    result = derive(x, change, **changed)
    if x.shares_blocks:
        result.shares_blocks = True
    return result


def _replaced(items: Sequence[int], index: int, *new: int) -> list[int]:
    return [*items[:index], *new, *items[index + 1 :]]


@implements(aten.detach.default, aten.alias.default)
def alias(x: QuantizedTensor) -> QuantizedTensor:
    return _view(x, torch.detach)


@implements(aten.permute.default)
def permute(x: QuantizedTensor, order: Sequence[int]) -> QuantizedTensor:
    order = [_wrap(dim, x.dim()) for dim in order]
    return _view(
        x,
        lambda part: part.permute(order),
        shape=[x.shape[dim] for dim in order],
        strides=[x.stride(dim) for dim in order],
        block=[x.block[dim] for dim in order],
        packed_dim=order.index(x.packed_dim) if x.packed_dim in order else None,
    )


@implements(aten.as_strided.default)
def as_strided(
    x: QuantizedTensor, shape: Sequence[int], strides: Sequence[int], offset: int | None = None
) -> QuantizedTensor:
    """torch.compile remakes so an output that is a view of an input. It forgets a slice's start."""
    for order in itertools.permutations(range(x.dim())):
        layout = [x.shape[dim] for dim in order], [x.stride(dim) for dim in order]
        if layout == (list(shape), list(strides)) and not offset:
            return permute(x, order)
    raise NotImplementedError(
        "as_strided can only permute a QuantizedTensor; to return another view of an input from"
        " torch.compile, clone it"
    )


@implements(aten.transpose.int)
def transpose(x: QuantizedTensor, first: int, second: int) -> QuantizedTensor:
    order = list(range(x.dim()))
    first, second = _wrap(first, x.dim()), _wrap(second, x.dim())
    order[first], order[second] = second, first
    return permute(x, order)


@implements(aten.t.default)
def t(x: QuantizedTensor) -> QuantizedTensor:
    if x.dim() > 2:
        raise RuntimeError(f"t() expects at most 2 dimensions, but the tensor has {x.dim()}")
    return permute(x, range(x.dim())[::-1])


@implements(aten.slice.Tensor)
def take_slice(
    x: QuantizedTensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> QuantizedTensor:
    dim = _wrap(dim, x.dim())
    extent, size = x.shape[dim], x.block[dim]
    start = 0 if start is None else _clamp(start, extent)
    end = extent if end is None else max(start, _clamp(end, extent))
    count, per_byte = (end - start + step - 1) // step, 2 if dim == x.packed_dim else 1
    if per_byte == 2 and count and (start % 2 or step > 1):
        raise unsupported(f"a slice that starts or steps within a byte of {x.format} codes")
    first_byte = start // per_byte
    last_byte = (end + per_byte - 1) // per_byte if count else first_byte
    codes = aten.slice(x.qdata, dim, first_byte, last_byte, step)

    # A slice that starts or steps within blocks gets smaller ones, with their scales repeated.
    is_in_one_block = size == WHOLE or (count and start // size == (end - 1) // size)
    fine = size if is_in_one_block else 1 if step > 1 else math.gcd(int(start), size)
    if fine != size:
        codes = codes.clone()  # Its scales are a copy, which later writes would not reach.

    def slice_scales(scales: torch.Tensor) -> Any:
        if size == WHOLE:
            return scales.detach()
        if fine != size:
            repeated = _replaced(scales.shape, dim, scales.shape[dim], size // fine)
            scales = scales.unsqueeze(dim + 1).expand(repeated).flatten(dim, dim + 1)
        first = start // fine
        return aten.slice(scales, dim, first, (end + fine - 1) // fine if count else first, step)

    result = _view(
        x,
        slice_scales,
        qdata=codes,
        shape=_replaced(x.shape, dim, count),
        strides=_replaced(x.stride(), dim, x.stride(dim) * step),
        block=_replaced(x.block, dim, fine),
    )
    granule = max(extent, 1) if size == WHOLE else math.lcm(size, per_byte)
    if start % granule or (end != extent and end % granule) or (step > 1 and granule > 1):
        result.shares_blocks = True
    return result


@implements(aten.select.int)
def select(x: QuantizedTensor, dim: int, index: int) -> QuantizedTensor:
    dim = _wrap(dim, x.dim())
    if not -x.shape[dim] <= index < x.shape[dim]:
        raise IndexError(f"index {index} is out of range for a dimension of size {x.shape[dim]}")
    if dim == x.packed_dim:
        raise unsupported(f"an index along the packed dimension of {x.format} codes")
    index %= x.shape[dim]
    return _view(
        take_slice(x, dim, index, index + 1),
        lambda part: part.select(dim, 0),
        shape=_replaced(x.shape, dim),
        strides=_replaced(x.stride(), dim),
        block=_replaced(x.block, dim),
        packed_dim=None if x.packed_dim is None else x.packed_dim - (x.packed_dim > dim),
    )


@implements(aten.split.Tensor, aten.split_with_sizes.default)
def split(x: QuantizedTensor, sizes: Any, dim: int = 0) -> list[QuantizedTensor]:
    pieces = torch.split(torch.empty(x.shape, device="meta"), sizes, dim)
    ends = [sum(each.shape[dim] for each in pieces[:count]) for count in range(len(pieces) + 1)]
    return [take_slice(x, dim, start, end) for start, end in zip(ends, ends[1:], strict=False)]


@implements(aten.view.default, aten._unsafe_view.default)
def view(x: QuantizedTensor, shape: Sequence[int]) -> QuantizedTensor:
    """Reshapes leading dimensions, if each element of them has its own scales, or all share."""
    if list(shape) == list(x.shape):
        return alias(x)
    like = torch.empty_strided(x.shape, x.stride(), device="meta").view(shape)
    kept = 0
    while kept < min(x.dim(), like.dim()) and x.shape[-1 - kept] == like.shape[-1 - kept]:
        kept += 1
    old, new = x.dim() - kept, like.dim() - kept
    are_apart = x.scale.shape[:old] == x.shape[:old]
    is_packed = x.packed_dim is not None and x.packed_dim < old
    if is_packed or not (are_apart or math.prod(x.scale.shape[:old]) == 1):
        raise unsupported(f"a reshape from {list(x.shape)} to {list(like.shape)}, across blocks,")
    leading = like.shape[:new] if are_apart else [1] * new
    return _view(
        x,
        lambda scales: scales.reshape(*leading, *scales.shape[old:]),
        qdata=x.qdata.reshape(*like.shape[:new], *x.qdata.shape[old:]),
        shape=like.shape,
        strides=like.stride(),
        block=[1 if are_apart else WHOLE] * new + list(x.block[old:]),
        packed_dim=None if x.packed_dim is None else x.packed_dim + new - old,
    )


@implements(aten.unsqueeze.default)
def unsqueeze(x: QuantizedTensor, dim: int) -> QuantizedTensor:
    dim = _wrap(dim, x.dim() + 1)
    stride = x.shape[dim] * x.stride(dim) if dim < x.dim() else 1
    return _view(
        x,
        lambda part: part.unsqueeze(dim),
        shape=[*x.shape[:dim], 1, *x.shape[dim:]],
        strides=[*x.stride()[:dim], stride, *x.stride()[dim:]],
        block=[*x.block[:dim], 1, *x.block[dim:]],
        packed_dim=None if x.packed_dim is None else x.packed_dim + (x.packed_dim >= dim),
    )


@implements(aten.expand.default)
def expand(x: QuantizedTensor, shape: Sequence[int], implicit: bool = False) -> QuantizedTensor:
    """Adds leading dimensions, as `matmul` does to a matrix."""
    added = len(shape) - x.dim()
    if added < 0 or any(n not in (-1, m) for n, m in zip(shape[added:], x.shape, strict=True)):
        raise unsupported(f"an expansion from {list(x.shape)} to {list(shape)}")
    return _view(
        x,
        lambda part: part.expand(*shape[:added], *part.shape),
        shape=[*shape[:added], *x.shape],
        strides=[*[0] * added, *x.stride()],
        block=[*[1] * added, *x.block],
        packed_dim=None if x.packed_dim is None else x.packed_dim + added,
    )


def _wrap(dim: int, rank: int) -> int:
    if not -rank <= dim < rank:
        raise IndexError(f"dimension {dim} is out of range for a tensor of {rank} dimensions")
    return dim % rank


def _clamp(index: int, extent: int) -> int:
    return max(index + extent, 0) if index < 0 else min(index, extent)
