"""Runs `torch.export` on a module.

What is exported is a wrapper that takes every tensor, weights included, as a flat argument, and
returns flat results. So nothing needs registering with PyTorch, tied weights stay one tensor, and
where the module's own tensors are does not matter.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from ..quantized.tensor import derive
from .autograd import find_backward_hooks, without_checkpoints
from .errors import Place, Problem, Refusal, UnsupportedError
from .places import Observer, keeping_places
from .results import Tree, describe, is_key_value_cache
from .signature import Signature, flatten_arguments
from .sources import Kind, Source, holding, unused_name


@dataclass
class Trace:
    program: ExportedProgram = field(init=False)
    """Takes the sources. Gives the outputs, and then the new value of each of `assigned`."""
    outputs: list[str] = field(default_factory=list)
    assigned: list[Source] = field(default_factory=list)
    result: Tree = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    checkpointed: dict[str, None] = field(default_factory=dict)
    """The modules that ran under `torch.utils.checkpoint`, in order."""


class _Wrapper(torch.nn.Module):
    def __init__(self, run: Callable[..., Any]) -> None:
        super().__init__()
        self.run = run

    def forward(self, tensors: Sequence[torch.Tensor]) -> Any:
        return self.run(tensors)


def trace(
    module: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    sources: Sequence[Source],
    paths: dict[torch.nn.Module, str],
    wants_gradients: bool,
    param_dtype: torch.dtype | None,
) -> Trace:
    leaves, structure = flatten_arguments(args, kwargs)
    observer = Observer(paths, wants_gradients)
    traced = Trace(problems=observer.problems, checkpointed=observer.checkpointed)
    _check_arguments(module, leaves)
    if wants_gradients and any(each.has_gradient for each in sources):
        traced.problems += find_backward_hooks(paths)

    def run(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        given = dict(zip(sources, tensors, strict=True))
        inputs = {source.leaf: tensor for source, tensor in given.items()}
        args, kwargs = structure.unflatten([inputs.get(i, each) for i, each in enumerate(leaves)])
        observer.stand_ins = {id(x.tensor): each for x, each in given.items() if x.leaf is None}
        held = _with_wholes(given, param_dtype)
        with holding(module, held):
            with observer:
                result = module(*args, **kwargs)
            assigned = {
                source: latest
                for source, tensor in held.items()
                for owner, name in source.slots
                if isinstance(latest := getattr(owner, name, None), torch.Tensor)
                and latest is not tensor
            }
        for source in [each for each in assigned if each.whole is not None]:
            path = source.paths[0].rpartition(".")[0]
            observer.note(f"the quantized tensor '{path}' is replaced", definition_of(module))
            del assigned[source]
        outputs: dict[str, torch.Tensor] = {}

        def add_output(name: str, tensor: torch.Tensor) -> str:
            name = unused_name(name, [*outputs, Signature.CHECKS])
            outputs[name] = observer.stand_in(tensor, definition_of(module))
            return name

        try:
            traced.result = describe(result, add_output)
        except Refusal as refusal:
            observer.note(str(refusal), definition_of(module))
        traced.outputs, traced.assigned = list(outputs), list(assigned)
        return [*outputs.values(), *assigned.values()]

    def run_as_far_as_possible(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        try:
            return run(tensors)
        except Exception as error:
            observer.note_failure(error)
            if not observer.problems:  # After a made-up answer, any error may follow.
                raise
            return []

    wrapper = _Wrapper(run_as_far_as_possible)
    with torch.inference_mode(False), torch.enable_grad(), keeping_places(), without_checkpoints():
        traced.program = torch.export.export(wrapper, (_stand_ins(sources),), strict=False)
    return traced


def _with_wholes(
    given: Mapping[Source, torch.Tensor], param_dtype: torch.dtype | None
) -> dict[Source, torch.Tensor]:
    """What the slots of each source are to hold."""
    parts = {id(x.tensor): each for x, each in given.items() if x.leaf is None}
    wholes: dict[int, torch.Tensor] = {}
    held = dict(given)
    for source in given:
        if (whole := source.whole) is not None and source.slots:
            if id(whole) not in wholes:
                dtype = param_dtype if source.kind is Kind.PARAMETER else None
                wholes[id(whole)] = derive(
                    whole, lambda x: parts[id(x)], dtype=dtype or whole.dtype
                )
            held[source] = wholes[id(whole)]
    return held


def definition_of(module: torch.nn.Module) -> Place:
    code = getattr(type(module).forward, "__code__", None)
    return Place("", code.co_filename, code.co_firstlineno) if code else Place()


def _check_arguments(module: torch.nn.Module, leaves: Sequence[Any]) -> None:
    for leaf in leaves:
        if is_key_value_cache(leaf):
            cause = "a cache of transformers cannot be an argument; fp8c.generate keeps its own"
        elif not isinstance(leaf, torch.Tensor) and _holds_tensors(leaf):
            cause = (
                f"the tensors in an argument of type {type(leaf).__qualname__} would become"
                " constants; pass them as they are, or in tuples, lists or dicts"
            )
        else:
            continue
        raise UnsupportedError([Problem(cause, definition_of(module))])


def _holds_tensors(value: Any) -> bool:
    attributes = [getattr(value, name, None) for name in getattr(value, "__slots__", ())]
    attributes += getattr(value, "__dict__", {}).values()
    return any(isinstance(each, torch.Tensor) for each in pytree.tree_leaves(attributes))


def _stand_ins(sources: Sequence[Source]) -> list[torch.Tensor]:
    """Dense tensors without data, all on one device. That is where autocast has an effect."""
    devices = [each.tensor.device for each in sources if not each.tensor.is_meta]
    device = devices[0] if devices else torch.device("cpu")
    mode = FakeTensorMode()
    blanks = [torch.empty(x.type.shape, dtype=x.type.dtype, device="meta") for x in sources]
    return [FakeTensor(mode, each, device) for each in blanks]
