"""Imports a module: traces it, lowers the trace, and writes the function and its signature."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.export.graph_signature import InputKind

from .builder import Builder, Value
from .errors import Place, Problem, UnsupportedError
from .flatten import Flattener, Traced
from .graph import LITERAL, REFUSED, SOURCE, Node, in_order
from .huggingface import FileNames, rebuild_constant
from .lower import Lowering
from .options import Options
from .signature import Input, Signature, State, Tensor, Weight
from .sources import Kind, Source, find_held_tensors, find_inputs
from .syntax import Type, listed, location, string
from .trace import Trace, definition_of, trace
from .views import Cell


def import_program(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], options: Options
) -> tuple[str, Signature]:
    return _Program(module, options).run(args, kwargs)


class _Program:
    def __init__(self, module: torch.nn.Module, options: Options) -> None:
        self.module, self.options = module, options
        self.held = find_held_tensors(module)
        self.b = Builder()
        self.problems: list[Problem] = []
        self.home = definition_of(module)
        self.layers = {
            layers[0]: layers
            for each in self.held
            if (layers := [self._name(path).removesuffix(".weight") for path in each.paths])
        }
        self.layers = {layer: layers for layers in self.layers.values() for layer in layers}

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[str, Signature]:
        sources = [*find_inputs(self.module, args, kwargs), *self.held]
        paths = {each: self._name(f"{path}.")[:-1] for path, each in self.module.named_modules()}
        traced = trace(self.module, args, kwargs, sources, paths)
        self.problems += traced.problems

        # Whether a constant is one, or is state, shows only once the graph has been read.
        with torch.autocast("cpu", enabled=False), torch.no_grad():
            first, outputs, changed, effects = self._flatten(traced, sources, set())
            if stateful := {each for each in changed if each.kind is Kind.CONSTANT}:
                first, outputs, changed, effects = self._flatten(traced, sources, stateful)
            changed = self._keep_state(first, changed)
            roots = [*effects, *outputs, *changed.values()]
            lowering = Lowering(self.b, self.options.lowerings, self._name_layer)
            for source, node in first.items():
                if node.op == SOURCE:
                    lowering.values[node] = self._declare(source, node, source in changed)
            lowering.run(roots)
        if problems := self.problems + lowering.problems:
            raise UnsupportedError(problems)

        for source, node in changed.items():
            self.b.set_state(self._name(source.paths[0]), lowering.values[node])
        needed = set(in_order(roots))
        constants = [
            x.paths[0] for x, node in first.items() if node.op == LITERAL and node in needed
        ]
        arguments = {
            source: lowering.values[node]
            for source, node in first.items()
            if node.op == SOURCE and source not in changed
        }
        results = {
            name: lowering.values[x] for name, x in zip(traced.outputs, outputs, strict=True)
        }
        buffers = {self._name(each.paths[0]): each.paths[0] for each in changed}
        return self._write(arguments, results, buffers, traced, constants)

    def _name(self, path: str) -> str:
        return path.removeprefix(self.options.strip_prefix)

    def _name_layer(self, layer: str, user: str) -> str:
        """Of a tied weight's names, the one in the module that uses it."""
        inside = (each for each in self.layers[layer] if f"{each}.".startswith(f"{user}."))
        return next(inside, self.layers[layer][0])

    def _flatten(
        self, traced: Trace, sources: Sequence[Source], stateful: set[Source]
    ) -> tuple[dict[Source, Node], list[Node], dict[Source, Node], list[Node]]:
        """Each source's first value, the outputs, changed sources' last values, and the effects."""
        program = traced.program
        placeholders = program.graph.find_nodes(op="placeholder")
        first: dict[Source, Node] = {}
        cells: dict[Source, Cell] = {}
        arguments = []
        remaining = iter(sources)
        for spec, placeholder in zip(
            program.graph_signature.input_specs, placeholders, strict=True
        ):
            example = placeholder.meta["val"]
            types = [Type(tuple(example.shape), example.dtype)]
            if spec.kind == InputKind.USER_INPUT:
                source = next(remaining)
                if source.kind is Kind.CONSTANT and source not in stateful:
                    first[source] = self._constant(source, types, bool(placeholder.users))
                else:
                    first[source] = Node(SOURCE, (source,), types, self._place(source))
                cell = cells[source] = Cell(first[source])
            else:
                tensor = program.constants[str(spec.target)]
                assert isinstance(tensor, torch.Tensor)
                cell = Cell(self._captured(tensor, types))
            arguments.append(Traced(cell, example))

        flattener = Flattener(self.options.lowerings)
        results = [each.cell.read() for each in flattener.run(program.graph_module, arguments)]
        outputs, assigned = results[: len(traced.outputs)], results[len(traced.outputs) :]
        last = {source: cell.read() for source, cell in cells.items()}
        last.update(zip(traced.assigned, assigned, strict=True))
        # A module may keep a result in an attribute that it never reads.
        read = set(in_order([*outputs, *flattener.effects]))
        changed = {
            source: node
            for source, node in last.items()
            if node is not first[source]
            and (source.kind is not Kind.CONSTANT or first[source] in read)
        }
        return first, outputs, changed, flattener.effects

    def _place(self, source: Source) -> Place:
        owner = "" if source.kind is Kind.INPUT else self._name(source.paths[0]).rpartition(".")[0]
        return Place(owner) if owner else self.home

    def _constant(self, source: Source, types: list[Type], is_used: bool) -> Node:
        value: torch.Tensor | None = source.tensor
        if source.tensor.is_meta:
            value = rebuild_constant(self.module, self.held, source) if is_used else None
        if value is None:
            cause = (
                f"'{self._name(source.paths[0])}' is on the meta device, and is in no weights file;"
                " give it a value, or fill it in its module's reset_parameters()"
            )
            return Node(REFUSED, (cause, []), types, self._place(source))
        return Node(LITERAL, (value.detach().cpu(),), types, self._place(source))

    def _captured(self, tensor: torch.Tensor, types: list[Type]) -> Node:
        """A tensor that the module made from numbers, or found outside its attributes."""
        if isinstance(tensor, torch.nn.Parameter) or tensor.is_meta:
            cause = (
                f"a weight of shape {list(tensor.shape)} is not reached through a module's"
                " attributes; hold it in an nn.ModuleList or nn.ParameterList, not a list or closure"
            )
            return Node(REFUSED, (cause, []), types, self.home)
        return Node(LITERAL, (tensor.detach().cpu(),), types, self.home)

    def _keep_state(
        self, first: dict[Source, Node], changed: dict[Source, Node]
    ) -> dict[Source, Node]:
        """The changes that can be state. The others are problems."""
        state = {}
        for source, node in changed.items():
            name = f"the {source.kind.value} '{self._name(source.paths[0])}'"
            if source.kind in (Kind.INPUT, Kind.PARAMETER):
                cause = f"{name} is changed in place; change a .clone() of it"
                self.problems.append(Problem(cause, node.place))
            elif node.types and node.types != first[source].types:
                self.problems.append(Problem(f"{name} changes its shape or dtype", node.place))
            else:
                state[source] = node
        return state

    def _declare(self, source: Source, node: Node, is_state: bool) -> Value:
        if is_state:
            return self.b.state(self._name(source.paths[0]), node.shape, node.dtype)
        layer = self._name(source.paths[0]).removesuffix(".weight")
        value = self.b.argument(node.shape, node.dtype)
        return value if source.kind is Kind.INPUT else replace(value, layer=layer)

    def _write(
        self,
        arguments: dict[Source, Value],
        outputs: dict[str, Value],
        buffers: dict[str, str],
        traced: Trace,
        constants: list[str],
    ) -> tuple[str, Signature]:
        b = self.b
        b.place = self.home
        results = [(value, self._output(name, value)) for name, value in outputs.items()]
        if b.checks:
            failed = b.concat([b.reshape(each, [1]) for each in b.checks], 0)
            results.append((failed, self._output(Signature.CHECKS, failed)))
        results += [(last, f"fp8.state = {string(name)}") for name, (_, last) in b.states.items()]
        body, used = b.finish(value for value, _ in results)

        signature = Signature([], [], [], [], traced.result, list(b.checks.values()), constants)
        signature.outputs.extend(Tensor(name, *_plain(value)) for name, value in outputs.items())
        ports = []
        file_names = FileNames(self.module)
        taken = {self._name(path) for each in self.held for path in each.paths}
        for source, value in arguments.items():
            if value.name not in used:
                continue
            if source.kind is Kind.INPUT:
                signature.inputs.append(Input(source.paths[0], *_plain(value), source.leaf))
                ports.append((value, f"fp8.input = {string(source.paths[0])}"))
                continue
            name, *tied = map(self._name, source.paths)
            in_files = [x for path in source.paths for x in file_names(path) if x not in taken]
            aliases = list(dict.fromkeys([*tied, *in_files]))
            frozen = not source.tensor.requires_grad
            signature.weights.append(Weight(name, *_plain(value), source.paths[0], aliases, frozen))
            marks = [f"fp8.param = {string(name)}"]
            marks += [f"fp8.aliases = [{listed(map(string, aliases))}]"] * bool(aliases)
            ports.append((value, listed(marks + ["fp8.frozen"] * frozen)))
        for name, (value, _) in b.states.items():
            signature.state.append(State(name, *_plain(value), buffers.get(name)))
            ports.append((value, f"fp8.state = {string(name)}"))

        values = [value for value, _ in results]
        returned = f" {listed(values)} : {listed(each.type for each in values)}" if values else ""
        lines = [
            "func.func @main(",
            ",\n".join(f"    {value}: {value.type} {{{marks}}}" for value, marks in ports),
            ") -> (",
            ",\n".join(f"    {value.type} {{{marks}}}" for value, marks in results),
            ") {",
            *body,
            f"  return{returned}",
            f"}} {location(self.home)}\n",
        ]
        return "\n".join(lines), signature

    def _output(self, name: str, value: Value) -> str:
        whole = f", fp8.sharding = #fp8.sharding<[{listed(['{}'] * value.rank)}]>"
        return f"fp8.output = {string(name)}" + whole * self.options.whole_outputs


def _plain(value: Value) -> tuple[list[int], str]:
    return list(value.shape), str(value.dtype).removeprefix("torch.")
