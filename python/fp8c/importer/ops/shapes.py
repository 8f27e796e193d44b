"""Ops that make tensors, or move elements without computing on them.

`views.py` has put the many reshapes, transposes and slices in terms of one each.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ..builder import Builder
from ..errors import Refusal
from ..scalars import Body, Scalar
from ..syntax import Number
from ..values import Value
from ..views import STRAIGHT_THROUGH
from .table import aten, rule

rule(aten.view.default)(Builder.reshape)
rule(aten.expand)(Builder.broadcast)


@rule(aten.permute)
def permute(b: Builder, x: Value, order: Sequence[int]) -> Value:
    return replace(b.transpose(x, order), layer=x.layer)


@rule(aten.detach)
def detach(b: Builder, x: Value) -> Value:
    return replace(b.detach(x), layer=x.layer)


@rule(STRAIGHT_THROUGH)
def straight_through(b: Builder, old: Value, new: Value) -> Value:
    def add_nothing(old: Scalar, fixed: Scalar, new: Scalar) -> Scalar:
        nothing = fixed - old
        return new - nothing.eq(0).select(nothing, 0)

    return b.map(add_nothing, old, b.detach(old), new) if b.wants_gradients else new


@rule(aten._to_copy)
def convert(b: Builder, x: Value) -> Value:
    return replace(b.cast(x, b.result.dtype), layer=x.layer)


@rule(aten.slice.Tensor)
def take_slice(b: Builder, x: Value, dim: int, start: int, _end: int, step: int) -> Value:
    return b.slice(x, dim, start, b.result.shape[dim], step)


@rule(aten.slice_scatter)
def replace_slice(
    b: Builder, x: Value, part: Value, dim: int, start: int | None, end: int | None, step: int
) -> Value:
    dim %= x.rank
    part, size = b.cast(part, x.dtype), x.shape[dim]
    start, end, _ = slice(start, end).indices(size)
    if step == 1 or part.shape[dim] == 0:
        end = start + part.shape[dim]
        return b.concat([b.slice(x, dim, 0, start), part, b.slice(x, dim, end, size - end)], dim)

    def choose(body: Body, old: Scalar) -> Scalar:
        at = [body.index(loop) for loop in range(x.rank)]
        is_new = (at[dim] >= start) & (at[dim] < end) & ((at[dim] - start) % step).eq(0)
        at[dim] = (at[dim] - start) // step
        return is_new.select(body.extract(part, at), old)

    return b.generic(x.shape, [(x, range(x.rank))], choose)


@rule(aten.cat)
def cat(b: Builder, parts: Sequence[Value], dim: int) -> Value:
    # An empty vector goes with tensors of any rank.
    rank = len(b.result.shape)
    return b.concat([b.cast(x, b.result.dtype) for x in parts if x.rank == rank], dim % rank)


@rule(aten.constant_pad_nd)
def pad(b: Builder, x: Value, amounts: Sequence[int], value: Number) -> Value:
    amounts = [*amounts, *[0] * (2 * x.rank - len(amounts))]
    before, after = amounts[-2::-2], amounts[::-2]
    for dim, (first, last) in enumerate(zip(before, after, strict=True)):
        x = b.slice(x, dim, max(-first, 0), x.shape[dim] + min(first, 0) + min(last, 0))
    return b.pad(x, [max(n, 0) for n in before], [max(n, 0) for n in after], value)


@rule(aten.flip)
def flip(b: Builder, x: Value, dims: Sequence[int]) -> Value:
    def read(body: Body) -> Scalar:
        at = [body.index(loop) for loop in range(x.rank)]
        for dim in dims if at else ():
            at[dim] = x.shape[dim] - 1 - at[dim]
        return body.extract(x, at)

    return b.generic(x.shape, [], read)


@rule(aten.diagonal.default)
def diagonal(b: Builder, x: Value, offset: int, rows: int, columns: int) -> Value:
    *_, length = shape = b.result.shape
    pair = rows % x.rank, columns % x.rank
    x = b.slice(b.slice(x, pair[0], max(-offset, 0), length), pair[1], max(offset, 0), length)
    others = iter(range(x.rank))
    loops = [len(shape) - 1 if dim in pair else next(others) for dim in range(x.rank)]
    return b.generic(shape, [(x, loops)], lambda _, element: element)


@rule(aten.repeat)
def repeat(b: Builder, x: Value, counts: Sequence[int]) -> Value:
    shape = (1,) * (len(counts) - x.rank) + x.shape
    x = b.reshape(x, [each for size in shape for each in (1, size)])
    return b.broadcast(x, [each for pair in zip(counts, shape, strict=True) for each in pair])


@rule(aten.copy.default)
def copy(b: Builder, old: Value, new: Value | Number, _non_blocking: bool) -> Value:
    return fill(b, old, new)


@rule(aten.fill)
def fill(b: Builder, _old: Value, value: Value | Number) -> Value:
    if isinstance(value, Value):
        return b.broadcast(b.cast(value, b.result.dtype), b.result.shape)
    return full(b, value)


@rule(aten.full, aten.full_like, aten.new_full, aten.scalar_tensor)
def full(b: Builder, *args: Any) -> Value:
    return b.full(b.result.shape, args[-1], b.result.dtype)


@rule(aten.ones, aten.ones_like, aten.new_ones)
def ones(b: Builder, *_: Any) -> Value:
    return full(b, 1)


@rule(aten.zero, aten.zeros, aten.zeros_like, aten.new_zeros)
@rule(aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided, aten.empty_permuted)
def zeros(b: Builder, *_: Any) -> Value:
    return full(b, 0)


@rule(aten.arange)
def arange(b: Builder, *bounds: Number) -> Value:
    start = bounds[0] if len(bounds) > 1 else 0
    step = bounds[2] if len(bounds) > 2 else 1
    is_whole = float(start).is_integer() and float(step).is_integer()
    if not is_whole and not b.result.dtype.is_floating_point:
        raise Refusal("arange of integers needs a whole start and step")

    def count(body: Body) -> Scalar:
        index = body.index(0).to(torch.int64 if is_whole else torch.float64)
        return (index * step + start).to(b.result.dtype)

    return b.generic(b.result.shape, [], count)
