"""A module's computation as pure ops on static tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from .errors import Place
from .syntax import Shape, Type, is_stored

aten = torch.ops.aten

SOURCE = "source"
"""The op of an input, a weight or a state. Its argument is the `Source`."""
LITERAL = "literal"
"""The op of a constant. Its argument is the tensor."""
REFUSED = "refused"
"""Stands for what cannot be imported. Its arguments are the cause, and the nodes that it uses."""


@dataclass(eq=False, repr=False)
class Node:
    op: Any
    args: tuple[Any, ...]
    types: list[Type]
    """Of the results. Where an op gives a sequence, `operator.getitem` nodes take it apart."""
    place: Place
    kwargs: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.operands: list[Node] = list(_find_nodes([*self.args, *self.kwargs.values()]))
        is_pure = self.op == LITERAL if isinstance(self.op, str) else _is_deterministic(self.op)
        self.is_constant: bool = is_pure and all(each.is_constant for each in self.operands)
        carries = self.op == SOURCE or any(each.has_gradient for each in self.operands)
        is_float = any(x.dtype.is_floating_point and not is_stored(x.dtype) for x in self.types)
        self.has_gradient: bool = carries and is_float and self.op is not aten.detach.default

    @property
    def shape(self) -> Shape:
        return self.types[0].shape

    @property
    def dtype(self) -> torch.dtype:
        return self.types[0].dtype

    def derive(self, op: Any, *args: Any, shape: Iterable[int], place: Place | None = None) -> Node:
        """An op on this node and `args` that keeps the dtype."""
        return Node(op, (self, *args), [Type(tuple(shape), self.dtype)], place or self.place)


def _is_deterministic(op: Any) -> bool:
    """A custom op may keep state, for all we know."""
    if not isinstance(op, torch._ops.OpOverload):
        return True
    return op.namespace in ("aten", "prims") and torch.Tag.nondeterministic_seeded not in op.tags


def _find_nodes(items: Iterable[Any]) -> Iterator[Node]:
    for item in items:
        if isinstance(item, Node):
            yield item
        elif isinstance(item, list | tuple):
            yield from _find_nodes(item)


def substitute(item: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """Replaces each instance of `kind` in nested arguments."""
    if isinstance(item, kind):
        return replace(item)
    if isinstance(item, dict):
        return {key: substitute(each, kind, replace) for key, each in item.items()}
    if isinstance(item, list | tuple):
        return [substitute(each, kind, replace) for each in item]
    return item


def in_order(
    results: Iterable[Node], operands: Callable[[Node], Iterable[Node]] = lambda node: node.operands
) -> list[Node]:
    """All that `results` need, each after its operands. Does not recurse: models are deep."""
    ordered: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(list(results))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            ordered[node] = None
        elif node not in ordered:
            stack += [(node, True), *((each, False) for each in reversed(list(operands(node))))]
    return list(ordered)


def find_reached(nodes: Iterable[Node]) -> list[Any]:
    """The sources that want a gradient, and would get one from `nodes`."""
    reached = in_order(nodes, lambda node: node.operands if node.has_gradient else ())
    return [node.args[0] for node in reached if node.op == SOURCE and node.args[0].has_gradient]


def _drop_repeats(x: torch.Tensor) -> torch.Tensor:
    """Makes a unit of each dimension that `x` does not vary along. Floats stay: 0 equals -0."""
    for dim in range(x.dim() if x.numel() and not x.is_floating_point() else 0):
        if torch.equal(x, (first := x.narrow(dim, 0, 1)).expand_as(x)):
            x = first
    return x


def evaluate(constant: Node, *, compact: bool = False) -> Any:
    """Has PyTorch compute a node that depends on no input, weight or state, on the CPU.

    A `compact` result only broadcasts to its shape: a batch of equal masks takes one's memory.
    """
    values: dict[Node, Any] = {}

    def whole(node: Node) -> Any:
        value = values[node]
        is_compact = isinstance(value, torch.Tensor) and value.shape != node.shape
        return value.expand(node.shape).contiguous() if is_compact else value

    for node in in_order([constant]):
        broadcasts = compact and torch.Tag.pointwise in getattr(node.op, "tags", ())
        read = (lambda x: _drop_repeats(values[x])) if broadcasts else whole
        args, kwargs = substitute([node.args, node.kwargs], Node, read)
        if "device" in kwargs:
            kwargs |= {"device": "cpu", "pin_memory": False}
        value = args[0] if node.op == LITERAL else node.op(*args, **kwargs)
        # The node of an in-place op keeps its tensor's dtype, where the pure op would promote.
        values[node] = value.to(node.dtype) if isinstance(value, torch.Tensor) else value
    return values[constant]
