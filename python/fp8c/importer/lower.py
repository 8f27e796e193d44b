"""Lowers `Node`s through the table, and collects the problems of those that it cannot."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from .builder import Builder
from .errors import Problem, Refusal
from .graph import LITERAL, REFUSED, SOURCE, Node, evaluate, in_order, substitute
from .ops import find_rule
from .syntax import Type, is_stored, is_supported
from .values import Value
from .views import EXPAND, PERMUTE, SLICE, VIEW

_PLACEMENT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


def _takes(node: Node, dtype: torch.dtype) -> bool:
    """Whether the node can have an operand or a result of `dtype`."""
    moves = node.op in (SOURCE, LITERAL, VIEW, PERMUTE, SLICE, EXPAND, operator.getitem)
    is_ours = getattr(node.op, "namespace", None) == "fp8c"
    return is_supported(dtype) or (is_stored(dtype) and (moves or is_ours))


class Lowering:
    def __init__(
        self,
        builder: Builder,
        rules: Mapping[Any, Callable[..., Any]],
        name_layer: Callable[[str, str], str],
    ) -> None:
        """`name_layer(parameter, module)` names a parameter as a layer of the module using it."""
        self.b, self.rules, self.name_layer = builder, rules, name_layer
        self.values: dict[Node, Any] = {}
        """The caller enters those of the sources."""
        self.problems: list[Problem] = []
        self._failed: set[Node] = set()

    def run(self, results: Iterable[Node]) -> None:
        for node in in_order(results, lambda node: () if self._folds(node) else node.operands):
            self.b.place = node.place
            try:
                self.values[node] = self._lower(node)
            except Refusal as refusal:
                # Its users go on with a made-up tensor, to find their own problems.
                self._failed.add(node)
                self.values[node] = Value("%refused", *node.types[0]) if node.types else None
                if str(refusal):
                    self.problems.append(Problem(str(refusal), node.place))

    def _folds(self, node: Node) -> bool:
        """Whether to write out the node's elements, instead of the op that computes them."""
        if not node.is_constant or node.op is operator.getitem:
            return False
        source = node
        while source.op in (VIEW, PERMUTE, SLICE, EXPAND):
            source = source.args[0]
        # A model may take a few rows of a table that it has filled for its longest input.
        is_part = node.op is SLICE and source.op == LITERAL
        is_foreign = any(not is_supported(x.dtype) for x in node.operands)
        return is_part or is_foreign or not find_rule(node.op)

    def _lower(self, node: Node) -> Any:
        if node.op == REFUSED:
            raise Refusal(node.args[0])
        if node.op is operator.getitem and node.args[0] in self._failed:
            raise Refusal("")
        if any(x in self._failed and not is_supported(x.dtype) for x in node.operands):
            raise Refusal("")
        for each in [node] if self._folds(node) else [*node.operands, node]:
            for _, dtype in each.types:
                if not _takes(node, dtype):
                    raise Refusal(f"{self._describe(each)} is of {dtype}, which is not supported")
        if node.op == SOURCE:
            return self.values[node]
        if node.op is operator.getitem:
            return self._with_elements(self.values[node.args[0]][node.args[1]], node)

        if self._folds(node):
            folded = evaluate(node)
            is_sequence = isinstance(folded, Sequence)
            result = list(map(self.b.constant, folded)) if is_sequence else self.b.constant(folded)
        else:
            operand = functools.partial(self._operand, user=node)
            args, kwargs = substitute([node.args, node.kwargs], Node, operand)
            rule = self.rules.get(node.op)
            if rule is None:
                rule = find_rule(node.op)
                kwargs = {key: each for key, each in kwargs.items() if key not in _PLACEMENT}
            assert rule
            self.b.result = node.types[0] if node.types else self.b.result
            result = rule(self.b, *args, **kwargs)
        if isinstance(result, Value):
            return self._with_elements(self._conform(result, node.types[0]), node)
        return list(map(self._conform, result or (), node.types))

    def _operand(self, node: Node, user: Node) -> Value:
        value: Value = self.values[node]
        if value.layer is None:
            return value
        return replace(value, layer=self.name_layer(value.layer, user.place.module))

    def _conform(self, value: Value, type: Type) -> Value:
        return self.b.reshape(self.b.cast(value, type.dtype), type.shape)

    @staticmethod
    def _with_elements(value: Value, node: Node) -> Value:
        return replace(value, known=functools.partial(evaluate, node) if node.is_constant else None)

    @staticmethod
    def _describe(node: Node) -> str:
        if node.op == SOURCE:
            return f"the {node.args[0].kind.value} '{node.args[0].paths[0]}'"
        return f"the result of {getattr(node.op, 'overloadpacket', node.op)}"
