"""Reads a trace as a pure function from sources to outputs and next states."""

from collections.abc import Container, Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.export.graph_signature import InputKind

from .errors import Place, Problem
from .flatten import Flattener, Traced
from .graph import LITERAL, REFUSED, SOURCE, Node, in_order
from .huggingface import rebuild_constant
from .names import Names
from .sources import Kind, Source
from .syntax import Type
from .trace import Trace, definition_of
from .views import Cell


class Computation:
    first: dict[Source, Node]
    """Each source's value when a call begins."""
    outputs: dict[str, Node]
    next_states: dict[Source, Node]
    effects: list[Node]
    """What counts even if no output needs it, such as the calls of custom ops."""
    problems: list[Problem]

    def __init__(
        self,
        module: torch.nn.Module,
        sources: Sequence[Source],
        traced: Trace,
        names: Names,
        custom_ops: Container[Any],
    ) -> None:
        self._module, self._sources, self._traced = module, sources, traced
        self._names, self._custom_ops = names, custom_ops
        self._read(stateful=set())
        # Only now does it show which constants are none. What was folded from them is wrong.
        if stateful := {each for each in self.next_states if each.kind is Kind.CONSTANT}:
            self._read(stateful)

    @property
    def results(self) -> list[Node]:
        return [*self.effects, *self.outputs.values(), *self.next_states.values()]

    def _read(self, stateful: set[Source]) -> None:
        program = self._traced.program
        placeholders = program.graph.find_nodes(op="placeholder")
        remaining = iter(self._sources)
        self.first, cells, foreign, arguments = {}, {}, {}, []
        for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
            if spec.kind == InputKind.USER_INPUT:
                source = next(remaining)
                self.first[source] = self._start(source, source in stateful, bool(node.users))
                cell = cells[source] = Cell(self.first[source])
            else:
                captured = self._capture(program.constants[str(spec.target)])
                cell = foreign[captured] = Cell(captured)
            arguments.append(Traced(cell, node.meta["val"]))

        flattener = Flattener(self._custom_ops)
        results = (each.cell.read() for each in flattener.run(program.graph_module, arguments))
        self.outputs = {name: next(results) for name in self._traced.outputs}
        # Where the trace has gone wrong, it does not show what is needed.
        self.effects = flattener.effects + (flattener.refused if self._traced.problems else [])
        last = {source: cell.read() for source, cell in cells.items()}
        self._keep_states(last | dict(zip(self._traced.assigned, results, strict=True)))
        for captured, cell in foreign.items():
            if (changed := cell.read()) is not captured:
                cause = "a tensor outside the module is changed in place; make it a buffer"
                self.problems.append(Problem(cause, changed.place))

    def _start(self, source: Source, is_stateful: bool, is_used: bool) -> Node:
        name, tensor = self._names.of(source), source.tensor
        owner = "" if source.kind is Kind.INPUT else name.rpartition(".")[0]
        place = Place(owner) if owner else definition_of(self._module)
        if source.kind is not Kind.CONSTANT or is_stateful:
            return Node(SOURCE, (source,), [source.type], place)
        if not tensor.is_meta:
            return _literal(tensor, place)
        value = rebuild_constant(self._module, self._sources, source) if is_used else None
        if value is not None:
            return _literal(value, place)
        cause = (
            f"'{name}' is on the meta device, and is in no weights file;"
            " give it a value, or fill it in its module's reset_parameters()"
        )
        return Node(REFUSED, (cause, []), [Type.of(tensor)], place)

    def _capture(self, tensor: Any) -> Node:
        """A tensor that the module made from numbers, or found outside itself."""
        place = definition_of(self._module)
        if not tensor.is_meta and not isinstance(tensor, FakeTensor):
            return _literal(tensor, place)
        cause = f"a tensor of shape {list(tensor.shape)} is not the module's, and has no values"
        return Node(REFUSED, (cause, []), [Type.of(tensor)], place)

    def _keep_states(self, last: dict[Source, Node]) -> None:
        self.next_states, self.problems = {}, []
        changed = {x: node for x, node in last.items() if node is not self.first[x]}
        read = set(in_order([*self.outputs.values(), *self.effects, *changed.values()]))
        for source, node in changed.items():
            first = self.first[source]
            name = f"the {source.kind.value} '{self._names.of(source)}'"
            if source.kind is Kind.CONSTANT and first not in read:
                continue  # A result that the module keeps in an attribute, and never reads.
            if source.kind in (Kind.INPUT, Kind.PARAMETER):
                cause = f"{name} is changed in place; change a .clone() of it"
                self.problems.append(Problem(cause, node.place))
            elif node.types and node.types != first.types:
                self.problems.append(Problem(f"{name} changes its shape or dtype", node.place))
            else:
                self.next_states[source] = node


def _literal(tensor: torch.Tensor, place: Place) -> Node:
    return Node(LITERAL, (tensor.detach().cpu(),), [Type.of(tensor)], place)
