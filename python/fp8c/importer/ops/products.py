"""Matrix products, as contractions that keep every batch dimension apart.

The compiler makes a layer of each contraction with a parameter.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import torch

from ..builder import Builder
from ..scalars import Body, Scalar
from ..syntax import Number, wide
from ..values import SUM, Value
from .reductions import widen
from .table import aten, rule

Labels = Sequence[Hashable]
LAYER_TYPES = (torch.float32, torch.bfloat16, torch.float16)


def require_one_dtype(b: Builder, *operands: Value | None) -> None:
    """PyTorch does, but not while it traces."""
    if len(dtypes := dict.fromkeys(str(each.dtype) for each in operands if each)) > 1:
        found = " and ".join(dtypes)
        raise RuntimeError(f"a product's operands must have one dtype, not {found}, in {b.place}")


def contract(b: Builder, operands: Sequence[tuple[Value, Labels]], result: Labels) -> Value:
    """Sums the product of one or two operands over the labels that `result` lacks."""
    sizes: dict[Hashable, int] = dict.fromkeys(result, 1)
    for x, labels in operands:
        for label, size in zip(labels, x.shape, strict=True):
            if size != 1:
                sizes[label] = size
    loops = list(sizes)
    inputs = []
    for x, labels in operands:
        # An operand has no dimension for a loop along which it broadcasts.
        own = [each for each, size in zip(labels, x.shape, strict=True) if sizes.get(each) == size]
        x = b.reshape(b.cast(x, b.result.dtype), [sizes[label] for label in own])
        inputs.append((x, [loops.index(label) for label in own]))

    # A layer sums in f32 whatever its type. Other products must be told to.
    is_layer = len(operands) == 2 and any(x.layer and x.rank == 2 for x, _ in operands)
    dtype = b.result.dtype if is_layer else wide(b.result.dtype)

    def multiply(_: Body, x: Scalar, y: Scalar | None = None) -> Scalar:
        return x.to(dtype) if y is None else x.to(dtype) * y.to(dtype)

    return b.generic(list(sizes.values()), inputs, multiply, SUM, range(len(result), len(loops)))


def _batch(rank: int) -> list[Hashable]:
    """Labels that count from the right, as broadcasting does."""
    return list(range(-rank, 0))


@rule(aten.matmul, aten.mm.default, aten.bmm.default, aten.mv, aten.dot)
def matmul(b: Builder, x: Value, y: Value) -> Value:
    require_one_dtype(b, x, y)
    rows, columns = ["m"] * (x.rank > 1), ["n"] * (y.rank > 1)
    operands = [(x, [*_batch(x.rank - 2), *rows, "k"]), (y, [*_batch(y.rank - 2), "k", *columns])]
    return contract(b, operands, [*_batch(max(x.rank, y.rank) - 2), *rows, *columns])


@rule(aten.addmm.default, aten.baddbmm.default, aten.addmv)
def add_matmul(
    b: Builder, bias: Value, x: Value, y: Value, beta: Number = 1, alpha: Number = 1
) -> Value:
    require_one_dtype(b, bias, x, y)
    product = matmul(b, x, y)
    bias = b.cast(bias, product.dtype)
    if alpha == beta == 1:  # In exactly this form, the compiler takes it as a layer's bias.
        return b.map(Scalar.__add__, product, bias)
    if beta == 0:  # The bias may be uninitialized.
        return b.map(lambda p: p * alpha, widen(b, product))
    return b.map(lambda p, c: p * alpha + c * beta, widen(b, product), widen(b, bias))


@rule(aten.linear)
def linear(b: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    require_one_dtype(b, x, weight, bias)
    has_plain_bias = not bias or bias.shape == weight.shape[:1]
    if weight.layer and weight.rank == 2 and x.dtype in LAYER_TYPES and has_plain_bias:
        return b.linear(weight.layer, b.reshape(x, (1,) * (x.rank == 1) + x.shape), weight, bias)
    product = matmul(b, x, b.transpose(weight, range(weight.rank)[::-1]))
    return b.map(Scalar.__add__, product, b.cast(bias, product.dtype)) if bias else product


@rule(aten.einsum)
def einsum(b: Builder, equation: str, tensors: Sequence[Value], **_: Any) -> Value:
    """Contracts from left to right."""
    inputs, arrow, output = "".join(equation.split()).partition("->")
    if not arrow:
        once = sorted(each for each in inputs if each.isalpha() and inputs.count(each) == 1)
        output = "..." + "".join(once)
    result = _labels(output, len(b.result.shape))
    pending = [
        (x, _labels(each, x.rank)) for x, each in zip(tensors, inputs.split(","), strict=True)
    ]
    while len(pending) > 2:
        pair, pending = pending[:2], pending[2:]
        needed = {*result, *(label for _, labels in pending for label in labels)}
        kept = [each for each in dict.fromkeys([*pair[0][1], *pair[1][1]]) if each in needed]
        pending.insert(0, (contract(b, pair, kept), kept))
    return contract(b, pending, result)


def _labels(term: str, rank: int) -> list[Hashable]:
    before, _, after = term.partition("...")
    return [*before, *_batch(rank - len(before) - len(after)), *after]
