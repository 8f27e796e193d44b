"""The tensors that a module's computation starts from."""

import contextlib
import enum
import inspect
from collections import OrderedDict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..huggingface.folder import Entry
from ..quantized.tensor import QuantizedTensor, named_parts, parts_of
from .errors import Place, Problem, UnsupportedError
from .options import Options
from .quantized import taken_apart
from .syntax import Type

_CONTAINERS = (dict, OrderedDict, list, set)


class Kind(enum.Enum):
    INPUT = "input"
    PARAMETER = "parameter"
    BUFFER = "buffer"
    CONSTANT = "constant"
    """A non-persistent buffer, or a tensor that is a plain attribute."""


@dataclass(eq=False)
class Source:
    kind: Kind
    tensor: torch.Tensor
    paths: list[str] = field(default_factory=list)
    """An input's name, or every path that leads from the module to the tensor."""
    leaf: int | None = None
    """An input's index among the leaves of the arguments."""
    slots: list[tuple[torch.nn.Module, str]] = field(default_factory=list)
    """The modules that hold the tensor, each with its attribute."""
    cast: torch.dtype | None = None
    """The type that it is traced in, if not its own."""
    has_gradient: bool = False
    whole: QuantizedTensor | None = None
    """The quantized tensor of which it is a part. That is what its slots hold."""
    stored: tuple[str, Entry] | None = None
    """If a folder holds a weight as codes and scales: that weight's path, and this one of them."""

    @property
    def type(self) -> Type:
        return Type(tuple(self.tensor.shape), self.cast or self.tensor.dtype)


def apply_options(sources: Sequence[Source], options: Options) -> None:
    parameters = {path for each in sources if each.kind is Kind.PARAMETER for path in each.paths}
    frozen = set(options.frozen) - _quantized_paths(sources)
    if unknown := sorted({*frozen, *options.groups} - parameters):
        raise ValueError(f"the module has no parameter '{unknown[0]}'")
    for each in sources:
        if each.whole is not None:
            continue
        is_input = each.kind is Kind.INPUT
        is_wanted = options.gradients if is_input else frozen.isdisjoint(each.paths)
        each.has_gradient = is_wanted and each.tensor.requires_grad
        if (is_input or each.kind is Kind.PARAMETER) and each.tensor.is_floating_point():
            each.cast = options.param_dtype


def _quantized_paths(sources: Sequence[Source]) -> set[str]:
    return {path.rpartition(".")[0] for x in sources if x.whole is not None for path in x.paths}


def find_inputs(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Source]:
    """Names inputs after the parameters of `forward`: `x`, `pair.0`, `batch.ids`."""
    positional = [
        each.name
        for each in inspect.signature(module.forward).parameters.values()
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    names = [positional[i] if i < len(positional) else f"arg{i}" for i in range(len(args))]
    inputs: dict[str, Source] = {}
    arguments = tuple(args), dict(kwargs)
    quantized = [x for x in pytree.tree_leaves(arguments) if isinstance(x, QuantizedTensor)]
    wholes = {id(part): each for each in quantized for part in parts_of(each).values()}
    leaves: list[Any] = pytree.tree_flatten_with_path(taken_apart(arguments))[0]
    for leaf, ((group, *keys), value) in enumerate(leaves):
        if isinstance(value, torch.Tensor):
            first, *rest = (astuple(key)[0] for key in keys)
            is_keyword = group == pytree.SequenceKey(1)
            name = ".".join(map(str, [first if is_keyword else names[first], *rest]))
            name = unused_name(name, inputs)
            inputs[name] = Source(Kind.INPUT, value, [name], leaf, whole=wholes.get(id(value)))
    return list(inputs.values())


def unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def find_held_tensors(module: torch.nn.Module) -> list[Source]:
    """Parameters, buffers and tensor attributes. Tied ones are one source."""
    for path, each in module.named_modules():
        if isinstance(each, torch.jit.ScriptModule):
            cause = "TorchScript cannot be traced; use the module that it was made from"
            raise UnsupportedError([Problem(cause, Place(path))])
    sources: dict[torch.Tensor, Source] = {}
    for kind in (Kind.PARAMETER, Kind.BUFFER, Kind.CONSTANT):
        for path, owner in module.named_modules(remove_duplicate=False):
            for name, tensor in _held(owner, kind).items():
                if not isinstance(tensor, torch.Tensor):
                    continue
                whole = tensor if isinstance(tensor, QuantizedTensor) else None
                for at, part in named_parts(f"{path}.{name}" if path else name, tensor).items():
                    source = sources.setdefault(part, Source(kind, part, whole=whole))
                    source.paths.append(at)
                    source.slots.append((owner, name))
    return list(sources.values())


def _held(module: torch.nn.Module, kind: Kind) -> Mapping[str, Any]:
    if kind is Kind.PARAMETER:
        return module._parameters
    transient = module._non_persistent_buffers_set
    buffers = module._buffers.items()
    if kind is Kind.BUFFER:
        return {name: each for name, each in buffers if name not in transient}
    return {name: each for name, each in buffers if name in transient} | vars(module)


@contextlib.contextmanager
def holding(module: torch.nn.Module, tensors: Mapping[Source, torch.Tensor]) -> Iterator[None]:
    """Puts other tensors in a module. Then undoes that, and whatever else was stored in it.

    transformers, for one, adds hooks when it is first asked for hidden states.
    """
    tables: list[Any] = [vars(each) for each in module.modules()]
    tables += [x for table in tables for x in table.values() if type(x) in _CONTAINERS]
    saved = [(table, table.copy()) for table in tables]
    try:
        for source, tensor in tensors.items():
            for owner, name in source.slots:
                own: list[Any] = [owner._parameters, owner._buffers, vars(owner)]
                next(table for table in own if name in table)[name] = tensor
        yield
    finally:
        for table, contents in saved:
            table.clear()
            (table.extend if isinstance(table, list) else table.update)(contents)
