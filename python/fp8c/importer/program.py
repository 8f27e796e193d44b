"""Imports a module: traces it, lowers the trace, and writes the function and its signature."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from ..quantized.operators import ops
from .builder import Builder
from .computation import Computation
from .errors import UnsupportedError
from .function import Port, write_function
from .graph import LITERAL, SOURCE, find_reached, in_order
from .lower import Lowering
from .names import Names
from .options import Options
from .signature import Input, Signature, State, Tensor, Weight
from .sources import Kind, Source, apply_options, find_held_tensors, find_inputs
from .stored import StoredLayers
from .syntax import listed, string
from .trace import definition_of, trace
from .values import Value


def import_program(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], options: Options
) -> tuple[str, Signature]:
    stored = StoredLayers(module, options)
    with stored.in_place():
        return _import(module, args, kwargs, options, stored)


def _import(
    module: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    options: Options,
    stored: StoredLayers,
) -> tuple[str, Signature]:
    held = find_held_tensors(module)
    stored.label(held)
    sources = [*find_inputs(module, args, kwargs), *held]
    apply_options(sources, options)
    names = Names(module, held, options.strip_prefix)
    traced = trace(
        module, args, kwargs, sources, names.modules, options.gradients, options.param_dtype
    )

    b = Builder(options.gradients, options.seed_is_state)
    lowering = Lowering(b, {ops.linear.default: stored.linear, **options.lowerings}, names.layer_in)
    with torch.autocast("cpu", enabled=False):  # The trace has the caller's casts already.
        computation = Computation(module, sources, traced, names, options.lowerings)
        arguments = _declare(computation, names, lowering)
        lowering.run(computation.results)
    if problems := traced.problems + computation.problems + lowering.problems:
        raise UnsupportedError(problems)
    for source, node in computation.next_states.items():
        b.set_state(names.of(source), lowering.values[node])

    b.place = definition_of(module)
    outputs = {name: lowering.values[node] for name, node in computation.outputs.items()}
    results = _results(b, outputs, options.whole_outputs)
    body, used = b.finish(value for value, _ in results)
    arguments = {
        x: value for x, value in (arguments | stored.arguments).items() if value.name in used
    }
    if problems := stored.problems(list(arguments)):
        raise UnsupportedError(problems)

    buffers = {names.of(each): each.paths[0] for each in computation.next_states}
    needed = set(in_order(computation.results))
    signature = Signature(
        inputs=[],
        weights=[],
        state=[State(name, *_type(x), buffers.get(name)) for name, (x, _) in b.states.items()],
        outputs=[Tensor(name, *_type(value)) for name, value in outputs.items()],
        result=traced.result,
        checks=list(b.checks.values()),
        constants=[
            source.paths[0]
            for source, node in computation.first.items()
            if node.op == LITERAL and node in needed
        ],
        recompute=list(traced.checkpointed),
        reaches={
            name: [names.of(source) for source in find_reached([node])]
            for name, node in computation.outputs.items()
            if options.gradients
        },
    )
    ports = [
        _add_argument(signature, source, value, names, options.groups)
        for source, value in arguments.items()
    ]
    if b.seed and b.seed.name in used and not options.seed_is_state:
        signature = replace(signature, seed=Signature.SEED)
        ports.append((b.seed, f"fp8.input = {string(Signature.SEED)}"))
    ports += [(first, _state(name)) for name, (first, _) in b.states.items()]
    return write_function(ports, results, body, b.place), signature


def _declare(computation: Computation, names: Names, lowering: Lowering) -> dict[Source, Value]:
    """Gives each source its value. Returns those that are inputs and weights."""
    arguments = {}
    for source, node in computation.first.items():
        if source in computation.next_states:
            lowering.values[node] = lowering.b.state(names.of(source), node.shape, node.dtype)
        elif node.op == SOURCE:
            shape = source.stored[1].shape if source.stored else node.shape
            arguments[source] = lowering.b.argument(shape, node.dtype)
            value = lowering.b.reshape(arguments[source], node.shape)
            is_input = source.kind is Kind.INPUT
            lowering.values[node] = value if is_input else replace(value, layer=names.layer(source))
    return arguments


def _add_argument(
    signature: Signature, source: Source, value: Value, names: Names, groups: Mapping[str, int]
) -> Port:
    name = names.of(source)
    if source.leaf is not None:
        signature.inputs.append(Input(name, *_type(value), source.leaf, source.has_gradient))
        return value, f"fp8.input = {string(name)}" + ", fp8.requires_grad" * source.has_gradient
    path, frozen = source.stored[0] if source.stored else source.paths[0], not source.has_gradient
    aliases = [] if source.stored else names.aliases(source)
    signature.weights.append(Weight(name, *_type(value), path, aliases, frozen))
    attributes = [f"fp8.param = {string(name)}"]
    if aliases:
        attributes.append(f"fp8.aliases = [{listed(map(string, aliases))}]")
    if frozen:
        attributes.append("fp8.frozen")
    elif group := next((groups[path] for path in source.paths if path in groups), 0):
        attributes.append(f"fp8.group = {group}")
    return value, listed(attributes)


def _results(b: Builder, outputs: dict[str, Value], are_whole: bool) -> list[Port]:
    if b.checks:
        outputs = outputs | {Signature.CHECKS: b.concat([b.reshape(x, [1]) for x in b.checks], 0)}
    results = []
    for name, value in outputs.items():
        whole = f", fp8.sharding = #fp8.sharding<[{listed(['{}'] * value.rank)}]>"
        fault = ", fp8.fault" * (name == Signature.CHECKS and b.wants_gradients)
        results.append((value, f"fp8.output = {string(name)}{fault}{whole if are_whole else ''}"))
    return results + [(last, _state(name)) for name, (_, last) in b.states.items()]


def _state(name: str) -> str:
    return f"fp8.state = {string(name)}"


def _type(value: Value) -> tuple[list[int], str]:
    return list(value.shape), str(value.dtype).removeprefix("torch.")
