"""Finds in `scaled_dot_product_attention` what the model had spelled out densely.

transformers repeats each K and V head for its group, and passes a [B, 1, S, T] mask that is
`causal & window & padding`. The first two terms depend on no input, so they can be computed here
and recognized as a band; the padding stays, as the [B, 1, 1, T] tensor that it is.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .errors import Place, Refusal
from .graph import Node, aten, evaluate
from .layout import broadcast_shapes, replaced
from .syntax import Shape, Type
from .views import EXPAND, PERMUTE, VIEW, expand, permute, reshape

ATTENTION = "attention"
"""The op of `(q, k, v, mask)` in PyTorch's layout, with `scale`, `dropout` and `Band`'s fields."""

_AND = (aten.bitwise_and.Tensor, aten.logical_and.default)


class Band(NamedTuple):
    """If causal, query i sees the keys j with i + offset - window < j <= i + offset."""

    causal: bool = False
    offset: int = 0
    window: int | None = None


def _find_band(visible: torch.Tensor, queries: int, keys: int) -> Band | None:
    if visible.all():
        return Band()
    visible = visible.expand(*visible.shape[:-2], queries, keys)
    rows = visible[(0,) * (visible.dim() - 2)]
    if not rows[0].any() or not rows[-1].any():
        return None
    offset = int(rows[0].nonzero().max())
    unseen = int(rows[-1].nonzero().min())
    window = queries + offset - unseen if unseen else None
    band = torch.ones_like(rows).tril_(offset)
    if window is not None:
        band.triu_(offset - window + 1)
    return Band(True, offset, window) if torch.equal(visible, band.expand_as(visible)) else None


def _terms(mask: Node) -> list[Node]:
    """Masks that broadcast and combine to `mask`: by `and` if bool, else by adding."""
    if mask.op is EXPAND:
        return _terms(mask.args[0])
    is_sum = mask.op is aten.add.Tensor and mask.dtype != torch.bool and not mask.kwargs
    if (mask.op in _AND or is_sum) and [x.dtype for x in mask.operands] == [mask.dtype] * 2:
        return [term for each in mask.operands for term in _terms(each)]
    return [mask]


def _combine(terms: Sequence[Node]) -> Node | None:
    if not terms:
        return None
    first, rest = terms[0], _combine(terms[1:])
    op = _AND[0] if first.dtype == torch.bool else aten.add.Tensor
    if rest is None:
        return first
    return first.derive(op, rest, shape=broadcast_shapes([first.shape, rest.shape]))


def split_mask(mask: Node, queries: int, keys: int) -> tuple[Band, Node | None]:
    """The band in `mask`, and what remains of it."""
    terms = _terms(mask)
    fixed = _combine([each for each in terms if each.is_constant])
    varying = _combine([each for each in terms if not each.is_constant])
    if fixed:
        visible = values = evaluate(fixed, compact=True)
        if values.dtype != torch.bool:
            # The least finite number hides a key only while another is sure to be visible.
            hidden = values <= (-math.inf if varying else torch.finfo(values.dtype).min)
            visible = ~hidden if (hidden | (values == 0)).all() else None
        if visible is not None and (band := _find_band(visible, queries, keys)):
            return band, varying
    return Band(), _combine(terms)


def _ungroup(x: Node, dim: int) -> Node:
    """`x` without the repeats of each head, which are along `dim`."""
    source: Node = x.args[0]
    if x.op is PERMUTE:
        inner = _ungroup(source, x.args[1][dim])
        return x if inner is source else permute(inner, x.args[1], x.place)
    if x.op is EXPAND and source.shape == replaced(x.shape, dim, 1):
        return source
    if x.op is VIEW and source.op is EXPAND and len(source.shape) == len(x.shape) + 1:
        heads = source.shape[dim]
        single = (*x.shape[:dim], heads, 1, *x.shape[dim + 1 :])
        if source.args[0].shape == single == replaced(source.shape, dim + 1, 1):
            return reshape(source.args[0], replaced(x.shape, dim, heads), x.place)
    return x


def _as_four_dims(x: Node, batch: Shape, place: Place) -> Node:
    """Of [..., heads, rows, columns], makes the leading dimensions one: `batch`'s, or a unit."""
    inner = ((1, 1, 1) + x.shape)[-3:]
    if math.prod(x.shape[:-3]) == 1:
        return reshape(x, (1, *inner), place)
    return reshape(expand(x, batch + inner, place), (math.prod(batch), *inner), place)


def recover_attention(
    args: Sequence[Any],
    scale: float | None,
    result: Type,
    place: Place,
    split: Callable[[Node, int, int], tuple[Band, Node | None]],
) -> Node:
    """`split` is `split_mask`, with a memory: all the layers of a model share a few masks."""
    q, k, v, mask, dropout, is_causal = args
    queries, keys = q.shape[-2], k.shape[-2]
    band, rest = split(mask, queries, keys) if mask else (Band(), None)
    if is_causal:
        band, rest = Band(causal=True), mask

    batch, (heads, _, features) = result.shape[:-3], ((1,) + result.shape)[-3:]
    q, k, v = (_as_four_dims(each, batch, place) for each in (q, k, v))
    grouped = _ungroup(k, 1), _ungroup(v, 1)
    if grouped[0].shape[1] == grouped[1].shape[1]:
        k, v = grouped
    groups = math.lcm(k.shape[1], v.shape[1])
    if not {k.shape[1], v.shape[1]} <= {1, groups}:
        raise Refusal("attention needs as many key heads as value heads")
    size = math.prod(batch)
    q = expand(q, (size, heads, *q.shape[2:]), place)
    k, v = (expand(each, (size, groups, *each.shape[2:]), place) for each in (k, v))
    if rest:
        rest = _as_four_dims(rest, batch, place)
        rest = expand(rest, (*rest.shape[:3], keys), place)

    options = {"scale": q.shape[-1] ** -0.5 if scale is None else scale, **band._asdict()}
    options["dropout"] = dropout
    type = Type((size, heads, queries, features), result.dtype)
    return reshape(Node(ATTENTION, (q, k, v, rest), [type], place, options), result.shape)
