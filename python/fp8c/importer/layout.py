"""Arithmetic on shapes."""

import math
from collections.abc import Sequence

from .syntax import Shape


def replaced(items: Sequence[int], index: int, item: int) -> Shape:
    return (*items[:index], item, *items[index + 1 :])


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(each)) + each for each in shapes), strict=True)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)


def match_dimensions(old: Shape, new: Shape) -> tuple[list[list[int]], list[list[int]]]:
    """Cuts two shapes into the most runs of dimensions that have equal sizes, pair by pair."""
    merges: list[list[int]] = []
    splits: list[list[int]] = []
    i = j = 0
    while i < len(old) and j < len(new):
        first_i, first_j = i, j
        i, j = i + 1, j + 1
        while (gap := math.prod(old[:i]) - math.prod(new[:j])) != 0:
            i, j = (i + 1, j) if gap < 0 else (i, j + 1)
        merges.append(list(range(first_i, i)))
        splits.append(list(range(first_j, j)))
    if merges:  # What is left has one element.
        merges[-1] += range(i, len(old))
        splits[-1] += range(j, len(new))
    return merges, splits
