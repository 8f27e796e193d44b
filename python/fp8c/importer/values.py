"""Tensors of the function being written, and how loops read and combine their elements."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from .scalars import Scalar
from .syntax import Number, Shape, Type


@dataclass(frozen=True)
class Value:
    name: str
    shape: Shape
    dtype: torch.dtype
    layer: str | None = None
    """For a weight, perhaps cast or transposed: its name as a layer of the module using it."""
    known: Callable[[], torch.Tensor] | None = None
    """Computes the elements, if they depend on no input, weight or state."""

    def __str__(self) -> str:
        return self.name

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)


Access = tuple[Value, Sequence[int | None]]
"""A tensor, and the loop that indexes each of its dimensions; None reads element 0."""


@dataclass(frozen=True)
class Fold:
    """How a reduction combines its terms."""

    combine: Callable[[Scalar, Scalar], Scalar]
    start: Callable[[torch.dtype], Number]


def _extreme(dtype: torch.dtype, sign: int) -> Number:
    if dtype.is_floating_point:
        return sign * math.inf
    return torch.iinfo(dtype).max if sign > 0 else torch.iinfo(dtype).min


SUM = Fold(Scalar.__add__, lambda _: 0)
PRODUCT = Fold(Scalar.__mul__, lambda _: 1)
MAXIMUM = Fold(Scalar.maximum, lambda dtype: _extreme(dtype, -1))
MINIMUM = Fold(Scalar.minimum, lambda dtype: _extreme(dtype, 1))


def broadcast_access(x: Value, shape: Sequence[int], first: int | None = None) -> Access:
    """Reads `x` in the loops of `shape` from `first` on; by default, in the last ones."""
    loops = enumerate(x.shape, len(shape) - x.rank if first is None else first)
    return x, [loop if size == shape[loop] else None for loop, size in loops]
