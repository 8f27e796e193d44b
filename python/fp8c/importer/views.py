"""Tensors that share memory, and what writing to one does to the others.

The common views become five steps: view (a reshape), permute, expand, slice and detach. A `Cell`
is a tensor as the model sees it: a base, or a step from another cell. Writing to a cell undoes its
steps, which gives the base a new value; reading one repeats them on the base's latest value.

    y = x[1:3]; y.mul_(2); return x      becomes      slice_scatter(x, mul(slice(x, 1, 3), 2), 1, 3)
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from .errors import Place, Refusal
from .graph import Node, aten, find_reached
from .layout import replaced
from .syntax import Type

VIEW, PERMUTE, EXPAND = aten.view.default, aten.permute.default, aten.expand.default
SLICE, DETACH = aten.slice.Tensor, aten.detach.default
STRAIGHT_THROUGH = "straight through"

_RESHAPES = {
    *(aten.view.default, aten._unsafe_view, aten.reshape, aten.flatten, aten.unflatten),
    *(aten.squeeze, aten.unsqueeze, aten.alias, aten.clone, aten.contiguous),
    *(aten.lift_fresh, aten.lift_fresh_copy),
}
_CONVERSIONS = {aten.to, aten._to_copy, aten.type_as}


def reshape(x: Node, shape: Sequence[int], place: Place | None = None) -> Node:
    return x if tuple(shape) == x.shape else x.derive(VIEW, shape, shape=shape, place=place)


def expand(x: Node, shape: Sequence[int], place: Place | None = None) -> Node:
    return x if tuple(shape) == x.shape else x.derive(EXPAND, shape, shape=shape, place=place)


def permute(x: Node, order: Sequence[int], place: Place | None = None) -> Node:
    return x.derive(PERMUTE, order, shape=[x.shape[dim] for dim in order], place=place)


def convert(x: Node, dtype: torch.dtype, place: Place) -> Node:
    if dtype == x.dtype:
        return x
    return Node(aten._to_copy.default, (x,), [Type(x.shape, dtype)], place, {"dtype": dtype})


def _take_slice(x: Node, dim: int, positions: range, place: Place) -> Node:
    if len(positions) == x.shape[dim]:
        return x
    bounds = positions.start, positions.stop, positions.step
    return x.derive(SLICE, dim, *bounds, shape=replaced(x.shape, dim, len(positions)), place=place)


def as_steps(op: Any, x: Node, args: Sequence[Any], result: Type, place: Place) -> Node | None:
    """`op(x, *args)` in terms of the five steps and a cast; None if it is more than that."""
    family, rank = op.overloadpacket, len(x.shape)
    if family in _CONVERSIONS:
        return convert(x, result.dtype, place)
    if op in _RESHAPES or family in _RESHAPES or (family in (aten.t, aten.transpose) and rank < 2):
        return reshape(x, result.shape, place)
    if family is aten.expand:
        return expand(x, result.shape, place)
    if family is aten.detach:
        return x.derive(DETACH, shape=x.shape, place=place) if x.has_gradient else x
    if family is aten.permute:
        return permute(x, [dim % rank for dim in args[0]], place)
    if family in (aten.t, aten.transpose):
        order, (i, j) = list(range(rank)), args or (0, 1)
        order[i], order[j] = order[j], order[i]
        return permute(x, order, place)
    if op is SLICE:
        return _take_slice(x, args[0] % rank, range(x.shape[args[0]])[slice(*args[1:])], place)
    if op is aten.select.int:
        dim = args[0] % rank
        position = args[1] % x.shape[dim]
        return reshape(
            _take_slice(x, dim, range(position, position + 1), place), result.shape, place
        )
    return None


def write_unseen(old: Node, new: Node, place: Place) -> Node:
    """What a write leaves that autograd does not see: `new`, with the gradient going to `old`."""
    if new.has_gradient:
        new = new.derive(DETACH, shape=new.shape, place=place)
    return (
        old.derive(STRAIGHT_THROUGH, new, shape=old.shape, place=place)
        if find_reached([old])
        else new
    )


def _undo(step: Node, whole: Node, part: Node, place: Place) -> Node:
    """`whole`, changed so that `step` of it gives `part`."""
    if step.op is VIEW:
        return reshape(part, whole.shape, place)
    if step.op is PERMUTE:
        return permute(part, [step.args[1].index(dim) for dim in range(len(part.shape))], place)
    if step.op is SLICE:
        scatter = aten.slice_scatter.default
        return whole.derive(scatter, part, *step.args[1:], shape=whole.shape, place=place)
    if step.op is DETACH:
        return write_unseen(whole, part, place)
    raise Refusal(f"writing in place through {step.op.overloadpacket} is not supported")


class Cell:
    def __init__(self, node: Node, parent: Cell | None = None) -> None:
        """With a parent, `node` is one step from the parent's value."""
        self.node, self.parent = node, parent

    def view(self, node: Node) -> Cell:
        """The cell of `node`, which is some steps from this cell's value."""
        return self if node is self.node else Cell(node, self.view(node.args[0]))

    def read(self) -> Node:
        if self.parent and (source := self.parent.read()) is not self.node.args[0]:
            self.node = replace(self.node, args=(source, *self.node.args[1:]))
        return self.node

    def write(self, node: Node, place: Place) -> None:
        if self.parent:
            self.parent.write(_undo(self.node, self.parent.read(), node, place), place)
        else:
            self.node = node

    def spoil(self, refused: Node) -> None:
        """Makes every tensor that shares this memory depend on a write that was refused."""
        if self.parent:
            self.parent.spoil(refused)
        else:
            self.node = replace(refused, types=self.node.types)
