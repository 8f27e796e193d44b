"""Ops that combine elements along dimensions.

Only sums and maxima of floats and of wide integers can stay split over ranks, so the others are
put in their terms where that is exact.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..builder import Builder
from ..layout import replaced
from ..syntax import Number, wide
from ..values import MAXIMUM, MINIMUM, PRODUCT, SUM, Fold, Value
from .table import aten, rule

Dims = int | Sequence[int] | None


def reduced_dims(x: Value, dims: Dims) -> list[int]:
    """No dimensions at all stands for every one."""
    dims = [dims] if isinstance(dims, int) else dims
    return sorted(dim % x.rank for dim in dims) if dims and x.rank else list(range(x.rank))


def widen(b: Builder, x: Value) -> Value:
    return b.cast(x, wide(x.dtype))


def _terms(b: Builder, x: Value) -> Value:
    return widen(b, b.cast(x, b.result.dtype))


@rule(aten.sum)
def total(b: Builder, x: Value, dims: Dims = None, _keepdim: bool = False) -> Value:
    return b.reduce(SUM, _terms(b, x), reduced_dims(x, dims))


@rule(aten.prod)
def product(b: Builder, x: Value, dims: Dims = None, _keepdim: bool = False) -> Value:
    return b.reduce(PRODUCT, _terms(b, x), reduced_dims(x, dims))


def average(b: Builder, x: Value, dims: Sequence[int], correction: Number = 0) -> Value:
    count = max(math.prod(x.shape[dim] for dim in dims) - correction, 0)
    return b.map(lambda total: total / count, b.reduce(SUM, x, dims))


@rule(aten.mean)
def mean(b: Builder, x: Value, dims: Dims = None, _keepdim: bool = False) -> Value:
    return average(b, _terms(b, x), reduced_dims(x, dims))


@rule(aten.var.correction)
def variance(b: Builder, x: Value, dims: Dims, correction: Number | None = None, **_: Any) -> Value:
    x, dims = widen(b, x), reduced_dims(x, dims)
    squares = b.map(lambda x, mean: (x - mean) * (x - mean), x, average(b, x, dims))
    return average(b, squares, dims, 1 if correction is None else correction)


def _extreme(b: Builder, fold: Fold, x: Value, dims: Dims) -> Value:
    is_narrow = x.dtype.itemsize < 4 and not x.dtype.is_floating_point
    return b.reduce(
        fold, b.cast(x, torch.int32) if is_narrow else widen(b, x), reduced_dims(x, dims)
    )


@rule(aten.amax, aten.max.default)
def maximum(b: Builder, x: Value, dims: Dims = None, _keepdim: bool = False) -> Value:
    return _extreme(b, MAXIMUM, x, dims)


@rule(aten.amin, aten.min.default)
def minimum(b: Builder, x: Value, dims: Dims = None, _keepdim: bool = False) -> Value:
    return _extreme(b, MINIMUM, x, dims)


@rule(aten.any)
def any_of(b: Builder, x: Value, dims: Dims = None, _keepdim: bool = False) -> Value:
    x = b.cast(x, torch.bool)
    if dims is not None and not isinstance(dims, int) and not dims:  # Here, none means none.
        return x
    return b.map(lambda most: most > 0, maximum(b, x, dims))


@rule(aten.all)
def all_of(b: Builder, x: Value, dims: Dims = None, _keepdim: bool = False) -> Value:
    return b.map(lambda found: ~found, any_of(b, b.map(lambda x: x.eq(0), x), dims))


def _find(b: Builder, fold: Fold, x: Value, dim: int | None) -> tuple[Value, Value]:
    """The extreme along `dim`, and the first index that has it. As in PyTorch, a NaN wins."""
    if dim is None or x.rank == 0:
        x, dim = b.reshape(x, [math.prod(x.shape)]), 0
    best, size = _extreme(b, fold, x, dim), x.shape[dim]
    negated = b.map(
        lambda x, best, index: (x.to(best.dtype).eq(best) | x.ne(x)).select(-index, -size),
        x,
        best,
        b.iota(x.shape, dim),
    )
    return best, b.map(lambda index: -index, maximum(b, negated, dim))


def _pick(b: Builder, fold: Fold, x: Value, dim: int) -> tuple[Value, Value]:
    """The same, but only the element at that index gets a gradient, and not all that tie."""
    best, index = _find(b, fold, x, dim)
    if b.wants_gradients and x.rank and x.dtype.is_floating_point:
        alone = b.map(
            lambda x, i, found: i.eq(found).select(x, 0), widen(b, x), b.iota(x.shape, dim), index
        )
        best = b.reduce(SUM, alone, reduced_dims(x, dim))
    return best, index


rule(aten.max.dim)(lambda b, x, dim, _keepdim: _pick(b, MAXIMUM, x, dim))
rule(aten.min.dim)(lambda b, x, dim, _keepdim: _pick(b, MINIMUM, x, dim))
rule(aten.argmax)(lambda b, x, dim, _keepdim: _find(b, MAXIMUM, x, dim)[1])
rule(aten.argmin)(lambda b, x, dim, _keepdim: _find(b, MINIMUM, x, dim)[1])


@rule(aten.cumsum)
def running_total(b: Builder, x: Value, dim: int) -> Value:
    """Each step doubles the number of terms that an element has summed."""
    x, reach = _terms(b, x), 1
    while x.rank and reach < x.shape[dim]:
        dim, none = dim % x.rank, [0] * x.rank
        earlier = b.slice(x, dim, 0, x.shape[dim] - reach)
        x = b.map(lambda x, y: x + y, x, b.pad(earlier, replaced(none, dim, reach), none, 0))
        reach *= 2
    return x
