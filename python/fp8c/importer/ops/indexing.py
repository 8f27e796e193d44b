"""Ops that read or write elements at computed positions."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from ..builder import Builder
from ..errors import Refusal
from ..layout import broadcast_shapes, replaced
from ..scalars import Body, Scalar
from ..signature import Check
from ..syntax import Number, wide
from ..values import MAXIMUM, SUM, Value, broadcast_access
from .pointwise import where
from .products import LAYER_TYPES
from .reductions import any_of
from .table import aten, rule


def check_range(
    b: Builder, index: Value, valid: range, what: str, ignored: int | None = None
) -> None:
    """Kernels survive any index, so the program reports those that PyTorch would refuse."""

    def is_outside(i: Any) -> Any:
        outside = (i < valid.start) | (i >= valid.stop)
        return outside if ignored is None else outside & ((i < ignored) | (i > ignored))

    check = Check(
        f"{what} is out of range: it must be from {valid.start} to {valid.stop - 1}", b.place
    )
    if not index.known:
        b.checks.setdefault(any_of(b, b.map(is_outside, b.cast(index, torch.int64))), check)
    elif is_outside(index.known()).any():
        raise IndexError(str(check))


def _positions(b: Builder, index: Value, size: int, wraps: bool = False) -> Value:
    if index.dtype == torch.bool:
        raise Refusal("indexing by a mask gives a shape that depends on data; use torch.where")
    check_range(b, index, range(-size * wraps, size), "an index")
    index = b.cast(index, torch.int64)
    return b.map(lambda i: (i < 0).select(i + size, i), index) if wraps else index


def _with_a_dim(b: Builder, x: Value) -> Value:
    return b.reshape(x, x.shape or [1])


def _read(b: Builder, x: Value, indices: dict[int, Value], first: int) -> Value:
    """Replaces the dimensions in `indices` by those of their tensors, placed from `first` on."""
    common = broadcast_shapes([x.shape for x in indices.values()])
    others = [dim for dim in range(x.rank) if dim not in indices]
    sizes = [x.shape[dim] for dim in others]
    shape, end = [*sizes[:first], *common, *sizes[first:]], first + len(common)
    loops = [*range(first), *range(end, len(shape))]

    def read(body: Body, *positions: Scalar) -> Scalar:
        at = dict(zip([*indices, *others], [*positions, *map(body.index, loops)], strict=True))
        return body.extract(x, [at[dim] for dim in range(x.rank)])

    inputs = [broadcast_access(each, shape, end - each.rank) for each in indices.values()]
    return b.generic(shape, inputs, read)


@rule(aten.embedding)
def embedding(
    b: Builder, table: Value, ids: Value, padding: int, scales_by_count: bool, _sparse: bool
) -> Value:
    if b.wants_gradients and scales_by_count:
        raise Refusal("an embedding's scale_grad_by_freq is not supported")
    check_range(b, ids, range(table.shape[0]), "an embedding's index")
    if not table.layer or table.dtype not in LAYER_TYPES:
        rows = _read(b, table, {0: ids}, 0)
    else:
        rows = b.embedding(table.layer, table, ids)
    if padding < 0 or not b.wants_gradients:
        return rows
    ids = b.reshape(ids, (*ids.shape, 1))
    return b.map(lambda i, fixed, x: i.eq(padding).select(fixed, x), ids, b.detach(rows), rows)


@rule(aten.index_select)
def index_select(b: Builder, x: Value, dim: int, index: Value) -> Value:
    x = _with_a_dim(b, x)
    dim %= x.rank
    return _read(b, x, {dim: _positions(b, index, x.shape[dim])}, dim)


@rule(aten.gather)
def gather(b: Builder, x: Value, dim: int, index: Value, **_: Any) -> Value:
    x, index = _with_a_dim(b, x), _with_a_dim(b, index)

    def read(body: Body, position: Scalar) -> Scalar:
        at = [body.index(loop) for loop in range(x.rank)]
        at[dim] = position
        return body.extract(x, at)

    return b.generic(index.shape, [(_positions(b, index, x.shape[dim]), range(x.rank))], read)


def _resolve(b: Builder, x: Value, indices: Sequence[Value | None]) -> tuple[dict[int, Value], int]:
    """The positions in each indexed dimension, and where the dimensions of the indices go."""
    chosen = {
        dim: _positions(b, each, x.shape[dim], wraps=True)
        for dim, each in enumerate(indices)
        if each
    }
    are_adjacent = max(chosen) - min(chosen) + 1 == len(chosen)
    return chosen, min(chosen) if are_adjacent else 0


def _takes_all_in_order(x: Value, indices: Sequence[Value | None]) -> bool:
    known = [each.known for each in indices if each and each.known]
    if len(known) < len(indices) or len(known) != x.rank:
        return False
    counting = torch.arange(math.prod(x.shape), device="cpu")
    return torch.equal(counting.view(x.shape)[tuple(each() for each in known)].flatten(), counting)


@rule(aten.index.Tensor, aten._unsafe_index)
def index(b: Builder, x: Value, indices: Sequence[Value | None]) -> Value:
    chosen, first = _resolve(b, x, indices)
    # transformers reshapes a padding mask like this. As a reshape it keeps its split over ranks.
    return x if _takes_all_in_order(x, indices) else _read(b, x, chosen, first)


def _write(b: Builder, x: Value, dim: int, index: Value, updates: Value, accumulate: bool) -> Value:
    """Writes `updates` along `dim`, at `index`, which broadcasts to them.

    No kernel stores at a computed position, so each element looks for its updates among all.
    """
    loops = (*x.shape, updates.shape[dim])
    along = replaced(range(x.rank), dim, x.rank)
    sizes = zip(along, index.shape, updates.shape, strict=True)
    index_access = index, [loop if size == full else None for loop, size, full in sizes]
    if accumulate:
        inputs = [index_access, (b.cast(updates, wide(x.dtype)), along)]
        added = b.generic(
            loops, inputs, lambda body, i, y: i.eq(body.index(dim)).select(y, 0), SUM, [x.rank]
        )
        return b.map(lambda x, added: x.to(added.dtype) + added, x, added)

    # The search runs only along the dimensions in which `index` varies.
    last = b.generic(
        (*replaced(index.shape, dim, x.shape[dim]), loops[-1]),
        [(index, along)],
        lambda body, i: i.eq(body.index(dim)).select(body.index(x.rank), -1),
        MAXIMUM,
        [x.rank],
    )

    def choose(body: Body, old: Scalar, update: Scalar) -> Scalar:
        at = [update if loop == dim else body.index(loop) for loop in range(x.rank)]
        return (update < 0).select(old, body.extract(updates, at).to(x.dtype))

    return b.generic(x.shape, [broadcast_access(each, x.shape) for each in (x, last)], choose)


@rule(aten.scatter.src, aten.scatter.value)
def scatter(
    b: Builder, x: Value, dim: int, index: Value, source: Value | Number, accumulate: bool = False
) -> Value:
    if 0 in index.shape:
        return x
    x, index = _with_a_dim(b, x), _with_a_dim(b, index)
    dim %= x.rank
    index = _positions(b, index, x.shape[dim])
    if not isinstance(source, Value):
        source = b.full(index.shape, source, x.dtype)
    source = _with_a_dim(b, source)
    for each, size in enumerate(index.shape):
        source = b.slice(source, each, 0, size)
    # The index may cover only a corner of the other dimensions.
    missing = replaced(list(map(operator.sub, x.shape, index.shape)), dim, 0)
    index, source = (b.pad(each, [0] * x.rank, missing, -1) for each in (index, source))
    return _write(b, x, dim, index, source, accumulate)


rule(aten.scatter_add)(functools.partial(scatter, accumulate=True))


@rule(aten.index_put)
def index_put(
    b: Builder, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool
) -> Value:
    *skipped, mask = indices
    if mask and mask.dtype == torch.bool and not any(skipped) and not accumulate:
        trailing = x.rank - len(skipped) - mask.rank
        if math.prod(values.shape[: max(values.rank - trailing, 0)]) == 1:
            values = b.reshape(values, values.shape[max(values.rank - trailing, 0) :])
            return where(b, b.reshape(mask, mask.shape + (1,) * trailing), values, x)

    # Move the indexed dimensions together, and make them one.
    chosen, first = _resolve(b, x, indices)
    common = broadcast_shapes([x.shape for x in chosen.values()])
    others = [dim for dim in range(x.rank) if dim not in chosen]
    order = [*others[:first], *chosen, *others[first:]]
    moved = b.transpose(x, order)
    before, after = moved.shape[:first], moved.shape[first + len(chosen) :]

    def flatten(*positions: Scalar) -> Scalar:
        flat = positions[0]
        for dim, position in zip(list(chosen)[1:], positions[1:], strict=True):
            flat = flat * x.shape[dim] + position
        return flat

    count, size = math.prod(common), math.prod(x.shape[dim] for dim in chosen)
    flat = b.reshape(b.map(flatten, *chosen.values()), (1,) * first + (count,) + (1,) * len(after))
    shape = (*before, *common, *after)
    values = b.broadcast(b.reshape(values, values.shape[max(values.rank - len(shape), 0) :]), shape)
    values = b.reshape(values, (*before, count, *after))
    written = _write(b, b.reshape(moved, (*before, size, *after)), first, flat, values, accumulate)
    return b.transpose(b.reshape(written, moved.shape), [order.index(i) for i in range(x.rank)])


@rule(aten.one_hot)
def one_hot(b: Builder, index: Value, classes: int) -> Value:
    check_range(b, index, range(classes), "a class")
    return b.map(Scalar.eq, b.reshape(index, (*index.shape, 1)), b.iota(b.result.shape, -1))
