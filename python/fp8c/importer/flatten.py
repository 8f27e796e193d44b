"""Turns the graph of `torch.export` into `Node`s that the table can lower.

On the way, subgraphs are inlined, writes in place become pure ops, and ops outside the table are
decomposed. What cannot be imported becomes a REFUSED node, which is an error only if it is needed.
"""

import functools
import operator
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import fx

from .attention import recover_attention, split_mask
from .autograd import describe_lost_backward
from .decompositions import Recorder, find_decomposition, on_meta_device
from .errors import Place, Refusal
from .graph import LITERAL, REFUSED, Node, aten, find_reached, substitute
from .ops import find_rule
from .ops.pairs import as_pairs
from .places import Mark, mark_of
from .syntax import Type
from .views import Cell, as_steps, convert, write_unseen


@dataclass(eq=False)
class Traced:
    """A tensor of the model."""

    cell: Cell
    example: torch.Tensor
    """Has its layout, and no data."""


class Call(NamedTuple):
    op: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    example: Any
    """What PyTorch gave: a tensor without data, or a sequence of them."""


class Flattener:
    def __init__(self, custom_ops: Container[Any]) -> None:
        self.custom_ops = custom_ops
        self.effects: list[Node] = []
        """The calls of custom ops, in order."""
        self.refused: list[Node] = []
        self.place = Place()
        self._is_unseen = False
        """Whether autograd is off for the current op."""
        self._decomposing: list[Any] = []
        self._split_mask = functools.cache(split_mask)

    def run(self, graph: fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
        values: dict[fx.Node, Any] = {}
        remaining = iter(arguments)
        *body, output = graph.graph.nodes
        for node in body:
            if node.op == "placeholder":
                values[node] = next(remaining)
            elif node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(graph)
            else:
                args, kwargs = substitute([node.args, node.kwargs], fx.Node, values.__getitem__)
                call = Call(node.target, args, kwargs, node.meta.get("val"))
                values[node] = self._run_call(call, mark_of(node) or Mark(self.place))
        return list(substitute(output.args[0], fx.Node, values.__getitem__))

    def _run_call(self, call: Call, mark: Mark) -> Any:
        op, args, self.place = call.op, call.args, mark.place
        if op is operator.getitem and isinstance(args[0], list):
            return args[0][args[1]]
        if op is torch.ops.higher_order.wrap_with_autocast:
            return self.run(args[4], args[5:])
        if mark.autocasts and isinstance(op, torch._ops.OpOverload):
            call = self._autocast(call)
        if mark.function and mark.has_gradients and find_reached(_operands(call)):
            return self._refuse(call, describe_lost_backward(mark.function))
        self._is_unseen = not mark.has_gradients
        result = self.apply(call)
        if mark.has_gradients or (args and result is args[0]):
            return result
        return substitute(result, Traced, self._detach)

    def _detach(self, x: Traced) -> Any:
        if not x.cell.read().has_gradient:
            return x
        return self.apply(Call(aten.detach.default, [x], {}, x.example))

    def apply(self, call: Call) -> Any:
        """Gives a `Traced`, or a list of them, for each tensor of `call.example`."""
        try:
            return self._apply(call)
        except Refusal as refusal:
            if self._decomposing:
                raise
            return self._refuse(call, str(refusal))

    def _apply(self, call: Call) -> Any:
        op = call.op
        if not isinstance(op, torch._ops.OpOverload):
            raise Refusal(f"{op.__name__} is not supported")
        if call.example is None and op.namespace == "aten" and not op._schema.is_mutable:
            return None  # An assertion, such as export adds before each cast.
        if not _is_static(call.example):
            raise Refusal(f"{self._name(op)} gives a shape or a Python number that depends on data")
        call = call._replace(args=_with_defaults(op, call.args))
        if op._schema.is_mutable:
            return self._write(call)
        args, kwargs = substitute([call.args, call.kwargs], Traced, _read)
        types = [Type.of(each) for each in _tensors(call.example)]

        if args and isinstance(args[0], Node) and types:
            source = call.args[0]
            if steps := as_steps(op, args[0], args[1:], types[0], self.place):
                is_view = torch._C._is_alias_of(source.example, call.example)  # type: ignore[attr-defined]
                return Traced(source.cell.view(steps) if is_view else Cell(steps), call.example)
        if op is aten.scaled_dot_product_attention.default:
            scale = kwargs.get("scale")
            node = recover_attention(args, scale, types[0], self.place, self._split_mask)
            return Traced(Cell(node), call.example)
        if op is aten.view_as_real.default and args[0].op is aten.mul.Tensor:
            return Traced(Cell(as_pairs(args[0], self.place)), call.example)

        node = Node(op, tuple(args), types, self.place, kwargs)
        if op in self.custom_ops:
            self.effects.append(node)
        elif not find_rule(op):
            try:
                return self._decompose(call)
            except Refusal:
                if not node.is_constant:  # Otherwise PyTorch can compute it now.
                    raise
        if op.is_view and isinstance(call.example, torch.Tensor):
            return Traced(Cell(node, call.args[0].cell), call.example)
        return self._results(node, call)

    def _results(self, node: Node, call: Call) -> Any:
        if not isinstance(call.example, list | tuple):
            return Traced(Cell(node), call.example)
        return [
            Traced(Cell(Node(operator.getitem, (node, i), [Type.of(each)], self.place)), each)
            for i, each in enumerate(call.example)
        ]

    def _write(self, call: Call) -> Any:
        """Applies the pure twin of an in-place op, and stores its result."""
        if call.example is None:
            raise self._unsupported(call)
        name, overload = call.op.overloadpacket.__name__, call.op._overloadname
        twin = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
        pure = getattr(getattr(aten, twin, None), overload, None)
        if call.op.namespace != "aten" or twin == name or not pure or pure._schema.is_mutable:
            return self._decompose(call)
        target = call.args[0]
        if torch.Tag.inplace_view in call.op.tags:
            return self._apply(call._replace(op=pure))
        result = self._apply(call._replace(op=pure, example=_blank(call.example)))
        written = result.cell.read()
        if self._is_unseen:
            written = write_unseen(target.cell.read(), written, self.place)
        try:
            target.cell.write(written, self.place)
        except Refusal as refusal:
            raise self._unsupported(call) if self._decomposing else refusal from None
        return target

    def _decompose(self, call: Call) -> Any:
        decomposition = find_decomposition(call.op)
        if not decomposition or call.op in self._decomposing:
            raise self._unsupported(call)
        traced: dict[torch.Tensor, Traced] = {}

        def stand_in(x: Traced) -> torch.Tensor:
            blank = _blank(x.example)
            traced[blank] = Traced(x.cell, blank)
            return blank

        def find(tensor: torch.Tensor) -> Traced:
            if tensor not in traced:
                if tensor.is_meta:  # Made from Python's numbers, which the meta device has lost.
                    raise self._unsupported(call)
                literal = Node(LITERAL, (tensor,), [Type.of(tensor)], self.place)
                traced[tensor] = Traced(Cell(literal), tensor)
            return traced[tensor]

        def record(op: Any, args: Any, kwargs: Any, example: Any) -> None:
            args, kwargs = substitute([args, kwargs], torch.Tensor, find)
            results = self._apply(Call(op, args, kwargs, example))
            flat = results if isinstance(results, list) else [results]
            traced.update(zip(_tensors(example), flat, strict=False))

        args, kwargs = substitute([call.args, call.kwargs], Traced, stand_in)
        self._decomposing.append(call.op)
        try:
            with Recorder(record):
                results = decomposition(*args, **on_meta_device(kwargs))
            results = substitute(results, torch.Tensor, find)
        except RuntimeError as error:  # It needs the data, or a real device.
            raise self._unsupported(call) from error
        finally:
            self._decomposing.pop()
        if isinstance(results, list):
            return list(map(self._conform, results, call.example))
        return self._conform(results, call.example)

    def _conform(self, x: Traced, example: torch.Tensor) -> Traced:
        is_alike = x.example.dtype == example.dtype
        cell = x.cell if is_alike else Cell(convert(x.cell.read(), example.dtype, self.place))
        return Traced(cell, example)

    def _autocast(self, call: Call) -> Call:
        """The trace lacks the casts of autocast, but each result has the type that it chose."""
        result = call.example
        if not isinstance(result, torch.Tensor) or not result.is_floating_point():
            return call
        key = f"Autocast{result.device.type.upper()}"
        if not torch._C._dispatch_has_kernel_for_dispatch_key(call.op.name(), key):
            return call

        def cast(x: Traced) -> Traced:
            is_cast = x.example.is_floating_point() and x.example.dtype != torch.float64
            return self._conform(x, _blank(x.example).to(result.dtype)) if is_cast else x

        return call._replace(args=substitute(call.args, Traced, cast))

    def _refuse(self, call: Call, cause: str) -> Any:
        used = _operands(call)
        # What follows from a shape that depends on data is no problem of its own.
        is_sequel = any(not each.types for each in used)
        is_static = _is_static(call.example) and call.example is not None
        types = [Type.of(each) for each in _tensors(call.example)] if is_static else []
        node = Node(REFUSED, ("" if is_sequel else cause, used), types, self.place)
        self.refused.append(node)
        for i, argument in enumerate(_schema_arguments(call.op)):
            if argument.alias_info and argument.alias_info.is_write:
                value = call.args[i] if i < len(call.args) else call.kwargs.get(argument.name)
                substitute(value, Traced, lambda x: x.cell.spoil(node))
        return self._results(node, call) if is_static else Traced(Cell(node), call.example)

    def _unsupported(self, call: Call) -> Refusal:
        return Refusal(f"{self._name(call.op)} is not supported")

    def _name(self, op: Any) -> str:
        """The op that the model called, and not some part of its decomposition."""
        return str((self._decomposing or [op])[0].overloadpacket)


def _read(x: Traced) -> Node:
    node = x.cell.read()
    if not node.types:
        raise Refusal("an operand's shape depends on data")
    return node


def _operands(call: Call) -> list[Node]:
    used: list[Node] = []
    substitute([call.args, call.kwargs], Traced, lambda x: used.append(x.cell.read()))
    return used


def _schema_arguments(op: Any) -> list[Any]:
    return list(op._schema.arguments) if isinstance(op, torch._ops.OpOverload) else []


def _with_defaults(op: Any, args: Sequence[Any]) -> list[Any]:
    omitted = _schema_arguments(op)[len(args) :]
    return [*args, *(each.default_value for each in omitted if not each.kwarg_only)]


def _tensors(example: Any) -> list[Any]:
    if isinstance(example, list | tuple):
        return list(example)
    return [] if example is None else [example]


def _is_static(example: Any) -> bool:
    return all(
        isinstance(each, torch.Tensor) and all(isinstance(size, int) for size in each.shape)
        for each in _tensors(example)
    )


def _blank(like: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="meta")
