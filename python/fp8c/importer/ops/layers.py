"""Norms, softmax, attention and losses."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..attention import ATTENTION
from ..builder import Builder
from ..errors import Refusal
from ..layout import replaced
from ..scalars import Scalar
from ..syntax import wide
from ..values import MAXIMUM, SUM, Value
from .indexing import check_range
from .products import LAYER_TYPES, contract, require_one_dtype
from .reductions import average, reduced_dims, widen
from .table import aten, rule

_NO_REDUCTION, _MEAN = 0, 1


def _normalize(
    b: Builder, x: Value, dims: Sequence[int], eps: float, weight: Value | None, bias: Value | None
) -> Value:
    mean_square = average(b, b.map(lambda x: x * x, x), dims)
    x = b.map(Scalar.__mul__, x, b.map(lambda mean: (mean + eps).math("rsqrt"), mean_square))
    if weight:
        x = b.map(lambda x, weight: x * weight.to(x.dtype), x, weight)
    return b.map(lambda x, bias: x + bias.to(x.dtype), x, bias) if bias else x


@rule(aten.layer_norm)
def layer_norm(
    b: Builder,
    x: Value,
    shape: Sequence[int],
    weight: Value | None,
    bias: Value | None,
    eps: float,
    _cudnn: bool,
) -> Value:
    x, dims = widen(b, x), range(x.rank - len(shape), x.rank)
    return _normalize(b, b.map(Scalar.__sub__, x, average(b, x, dims)), dims, eps, weight, bias)


@rule(aten.rms_norm)
def rms_norm(
    b: Builder, x: Value, shape: Sequence[int], weight: Value | None, eps: float | None
) -> Value:
    eps = torch.finfo(wide(x.dtype)).eps if eps is None else eps
    return _normalize(b, widen(b, x), range(x.rank - len(shape), x.rank), eps, weight, None)


def _exponentials(b: Builder, x: Value, dim: int) -> tuple[Value, Value, Value]:
    """`x` less its maximum, the exponentials of that, and their sum."""
    x, dims = widen(b, b.cast(x, b.result.dtype)), reduced_dims(x, dim)
    shifted = b.map(Scalar.__sub__, x, b.detach(b.reduce(MAXIMUM, x, dims)))
    powers = b.map(lambda x: x.math("exp"), shifted)
    return shifted, powers, b.reduce(SUM, powers, dims)


@rule(aten.softmax.int, aten._softmax)
def softmax(b: Builder, x: Value, dim: int, _dtype: Any = None) -> Value:
    _, powers, total = _exponentials(b, x, dim)
    return b.map(Scalar.__truediv__, powers, total)


@rule(aten.log_softmax.int, aten._log_softmax)
def log_softmax(b: Builder, x: Value, dim: int, _dtype: Any = None) -> Value:
    shifted, _, total = _exponentials(b, x, dim)
    return b.map(Scalar.__sub__, shifted, b.map(lambda total: total.math("log"), total))


@rule(aten.native_dropout)
def dropout(b: Builder, x: Value, rate: float, is_training: bool | None) -> tuple[Value, Value]:
    rate = 0 if is_training is False else rate
    kept, gains = b.dropout(rate, x, b.full(x.shape, 1, x.dtype))
    return kept, b.cast(gains, torch.bool)


def _attention_with_dropout(
    b: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    rate: float,
    scale: float,
    **band: Any,
) -> Value:
    """`fp8.attention` has no weights to drop, so this spells them out."""

    def repeat_heads(x: Value) -> Value:
        batch, heads, *rest = x.shape
        x = b.reshape(x, (batch, heads, 1, *rest))
        x = b.broadcast(x, (batch, heads, q.shape[1] // heads, *rest))
        return b.reshape(x, (*q.shape[:2], *rest))

    def hide(is_seen: Value, scores: Value) -> Value:
        return b.map(lambda is_seen, x: is_seen.select(x, -math.inf), is_seen, scores)

    scores = contract(b, [(q, "bhqd"), (repeat_heads(k), "bhkd")], "bhqk")
    scores = b.map(lambda x: x * scale, scores)
    if mask and mask.dtype == torch.bool:
        scores = hide(mask, scores)
    elif mask:
        scores = b.map(lambda x, bias: x + bias.to(x.dtype), scores, mask)
    if band["causal"]:
        queries, keys = b.iota(scores.shape, 2), b.iota(scores.shape, 3)
        ages = b.map(lambda query, key: query + band["offset"] - key, queries, keys)
        window = band["window"] or torch.iinfo(torch.int64).max
        scores = hide(b.map(lambda age: (age >= 0) & (age < window), ages), scores)

    # A query that sees no key gives zeros.
    top = b.detach(b.reduce(MAXIMUM, scores, [3]))
    powers = b.map(lambda x, top: (x - top.eq(-math.inf).select(0, top)).math("exp"), scores, top)
    total = b.map(lambda total: total.eq(0).select(1, total), b.reduce(SUM, powers, [3]))
    [weights] = b.dropout(rate, b.map(Scalar.__truediv__, powers, total))
    return contract(b, [(weights, "bhqk"), (repeat_heads(v), "bhkd")], "bhqd")


@rule(ATTENTION)
def attention(
    b: Builder, q: Value, k: Value, v: Value, mask: Value | None, dropout: float, **band: Any
) -> Value:
    require_one_dtype(b, q, k, v)
    if dropout:
        return _attention_with_dropout(b, q, k, v, mask, dropout, **band)
    dtype = q.dtype
    if dtype not in LAYER_TYPES:
        raise Refusal(f"attention in {dtype} is not supported")
    q, k, v = (b.transpose(each, (0, 2, 1, 3)) for each in (q, k, v))
    if mask and mask.dtype != torch.bool:
        mask = b.cast(mask, dtype)
    offset = band.pop("offset")
    position = b.full((), offset, torch.int64) if offset else None
    return b.transpose(b.attention(q, k, v, mask=mask, position=position, **band), (0, 2, 1, 3))


@rule(aten.nll_loss_nd, aten.nll_loss)
def likelihood_loss(
    b: Builder,
    log_p: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    smoothing: float = 0,
) -> Value:
    """Picks each label's term by a sum over classes, which leaves them split over ranks."""
    dim = min(log_p.rank - 1, 1)
    log_p, classes = widen(b, log_p), log_p.shape[dim]
    if weight:
        weight = b.reshape(b.cast(weight, log_p.dtype), (classes,) + (1,) * (log_p.rank - 1 - dim))
        log_p = b.map(Scalar.__mul__, log_p, weight)

    if target.dtype.is_floating_point:  # The probability of each class.
        share = b.map(lambda p: p.to(log_p.dtype) * (1 - smoothing) + smoothing / classes, target)
        losses = b.reduce(SUM, b.map(lambda log_p, p: -log_p * p, log_p, share), [dim])
        counts = b.full(losses.shape, 1, log_p.dtype)
    else:
        check_range(b, target, range(classes), "a label", ignored)
        target = b.reshape(b.cast(target, torch.int64), replaced(log_p.shape, dim, 1))
        is_label = b.map(Scalar.eq, target, b.iota(log_p.shape, dim))
        counted = b.map(lambda label: label.ne(ignored), target)

        def pick(values: Value) -> Value:
            return b.reduce(SUM, b.map(lambda c, x: c.select(x, 0), is_label, values), [dim])

        losses = pick(log_p)
        if smoothing:
            mean = average(b, log_p, [dim])
            losses = b.map(lambda own, mean: own * (1 - smoothing) + mean * smoothing, losses, mean)
        losses = b.map(lambda c, log_p: c.select(-log_p, 0), counted, losses)
        counts = b.cast(counted, log_p.dtype)
        counts = b.map(Scalar.__mul__, counts, pick(weight)) if weight else counts

    if reduction == _NO_REDUCTION:
        return losses
    total, count = (b.reduce(SUM, each, range(log_p.rank)) for each in (losses, counts))
    return b.map(Scalar.__truediv__, total, count) if reduction == _MEAN else total


@rule(aten.cross_entropy_loss)
def cross_entropy(b: Builder, logits: Value, *options: Any) -> Value:
    return likelihood_loss(b, log_softmax(b, logits, min(logits.rank - 1, 1)), *options)
