"""Hashes all that can decide what a module computes, without running it.

The walk goes over live objects: from a module to its attributes and classes, from a class to its
methods, and from a function to its closure and the globals that it names. Weights count by shape
and type only. Nothing that depends on the process or the machine may enter: no address, no path
of a source file, no order of a set. In doubt it takes too much, which costs only a compilation.
"""

import dataclasses
import enum
import functools
import gc
import hashlib
import logging
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from . import _code, _reflection
from ._code import Origin, origin_of
from ._native import runtime
from ._nesting import StandIn
from ._weights import bytes_of, stored_tensors
from .quantized import QuantizedTensor

_PLAIN = {type(None), bool, int, float, complex, str, bytes, torch.dtype, type(Ellipsis)}

# What every module has. `_module` takes the parts that matter.
_BOOKKEEPING = set(vars(torch.nn.Module())) - {"training"}
# transformers' notes on where a model came from.
_PROVENANCE = {
    "name_or_path",
    "_name_or_path",
    "_commit_hash",
    "_is_hf_initialized",
    "_original_object_hash",
}

# What a quantized tensor has besides its parts and its form.
_MARKS = {"_is_param", "_is_buffer", "_is_hf_initialized", "shares_blocks"}


class Opaque:
    """A fingerprint does not look into instances of a subclass."""


class Fingerprint:
    def __init__(self, root: object) -> None:
        self.snapshot = runtime.Snapshot()
        """Of the containers that the walk read."""
        self.tensors: list[torch.Tensor] = []
        """All that it met: weights and constants."""
        self._hash = hashlib.sha256()
        weights = stored_tensors(root) if isinstance(root, torch.nn.Module) else {}
        self._weights = set(map(id, weights.values()))
        # Holds on to each object, since a temporary's id would be used again.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._global_hooks()
        self.add(root)

    def hexdigest(self) -> str:
        return self._hash.hexdigest()

    def add(self, *values: Any) -> None:
        pending = deque(values)
        while pending:
            value = pending.popleft()
            if type(value) in _PLAIN:
                note = repr(value)
            elif id(value) in self._seen:
                note = f"again {self._seen[id(value)][0]}"
            else:
                # Whether equal tuples are one object is up to the interpreter.
                if not isinstance(value, tuple | frozenset):
                    self._seen[id(value)] = len(self._seen), value
                parts = list(self._parts(value))
                pending.extend(parts)
                note = f"{type(value).__name__} of {len(parts)}"
            self._hash.update(note.encode() + b"\n")

    def _parts(self, value: Any) -> Iterable[Any]:
        match value:
            case Opaque() | logging.Logger():
                return []
            case QuantizedTensor():
                return [tuple(value.shape), value.dtype, *self._attributes(value, _MARKS)]
            case torch.Tensor():
                return self._tensor(value)
            case StandIn():
                return [value.original]
            case torch.nn.Module():
                return self._module(value)
            case type():
                return self._class(value)
            case FunctionType():
                return self._function(value)
            case ModuleType():
                is_users = origin_of(value) is Origin.USER
                names = [name for name in vars(value) if is_users and not name.startswith("__")]
                return [value.__name__, *self._entries(vars(value), names)]
            case MethodType():
                return [value.__func__, value.__self__]
            case BuiltinFunctionType():
                return [_code.home_of(value), value.__qualname__, value.__self__]
            case staticmethod() | classmethod() | property() | functools.cached_property():
                return [_reflection.unwrap(value)]
            case torch._ops.OperatorBase() | torch._ops.OpOverloadPacket():
                return [str(value)]
            case MappingProxyType():
                return value.items()
            case weakref.ref():
                return [value()]
            case enum.Enum():
                return [type(value), value.name, value.value]
        return self._object(value)

    def _entries(self, mapping: dict[Any, Any], keys: Iterable[Any]) -> Iterator[Any]:
        keys = list(keys)
        self.snapshot.add_entries(mapping, set(keys))
        for key in keys:
            yield from (key, mapping[key])

    def _attributes(self, value: Any, ignored: set[str]) -> Iterator[Any]:
        attributes = vars(value)
        self.snapshot.add_length(attributes)
        return self._entries(attributes, sorted(attributes.keys() - ignored, key=str))

    def _object(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        yield kind
        if kind.__dictoffset__:
            is_config = any(_code.package_of(base) == "transformers" for base in kind.__mro__)
            yield from self._attributes(value, _PROVENANCE if is_config else set())
        if isinstance(value, dict | list | set):
            self.snapshot.add_length(value)
        if isinstance(value, dict):
            yield from self._entries(value, value)
        elif isinstance(value, list):
            self.snapshot.add_items(value)
            yield from value
        elif isinstance(value, tuple):
            yield from value
        elif isinstance(value, set | frozenset):
            yield from sorted(value, key=repr)
        else:
            yield from _reflection.hidden_state(value)

    def _tensor(self, tensor: torch.Tensor) -> Iterator[Any]:
        self.tensors.append(tensor)
        yield from (type(tensor), tuple(tensor.shape), tensor.dtype, tensor.requires_grad)
        if id(tensor) not in self._weights and not tensor.is_meta:
            yield _code.digest(bytes_of(tensor))

    def _module(self, module: torch.nn.Module) -> Iterator[Any]:
        yield type(module)
        ignored = _PROVENANCE if "_is_hf_initialized" in vars(module) else set()
        yield from self._attributes(module, _BOOKKEEPING | ignored)
        for members in module._parameters, module._buffers, module._modules:
            self.snapshot.add_length(members)
            yield len(members)
            yield from self._entries(members, members)
        # Hooks are stored under numbers that the whole process counts, so those are left out.
        for hooks in module._forward_pre_hooks, module._forward_hooks:
            yield len(hooks)
            self.snapshot.add_entries(hooks, set(hooks))
            for number, hook in hooks.items():
                takes_keywords = (
                    module._forward_pre_hooks_with_kwargs | module._forward_hooks_with_kwargs
                )
                yield from (hook, number in takes_keywords)

    def _global_hooks(self) -> None:
        # Any new hook takes a number. Watching the count is cheaper than watching every module.
        self.snapshot.add_entries(_reflection.namespace(RemovableHandle), {"next_id"})
        registry = torch.nn.modules.module
        for hooks in registry._global_forward_pre_hooks, registry._global_forward_hooks:
            self.snapshot.add_length(hooks)
            self.add(tuple(hooks.values()))

    def _class(self, kind: type) -> Iterator[Any]:
        yield from (kind.__module__, kind.__qualname__)
        origin = origin_of(kind)
        if origin is Origin.FOUNDATION and not issubclass(kind, torch.nn.Module):
            return
        yield from kind.__bases__
        if origin is Origin.USER:
            if dataclasses.is_dataclass(kind):
                yield tuple(each.name for each in dataclasses.fields(kind))
            members = _reflection.namespace(kind)
            names = [name for name, each in members.items() if _reflection.is_written(name, each)]
            yield from self._entries(members, sorted(names))
            return

        # A library's class is known by name, apart from what has been patched into it. Its
        # `forward` is followed in search of patches too.
        if origin is Origin.LIBRARY:
            yield _code.library_identity(kind.__module__)
        for name, member in _reflection.members_to_follow(kind):
            yield from (name, member)

    def _function(self, function: FunctionType) -> Iterator[Any]:
        code, origin = function.__code__, origin_of(function)
        if origin is Origin.USER:
            yield _code.code_identity(function)
            yield from (function.__defaults__, function.__kwdefaults__)
            yield from map(_code.file_digest, _code.imported_files(function))
            yield from self._attributes(function, set())
        else:
            yield from (_code.home_of(function), code.co_qualname)
            if origin is Origin.LIBRARY:
                yield _code.library_identity(_code.home_of(function))
        for _, cell in sorted(zip(code.co_freevars, function.__closure__ or (), strict=True)):
            yield tuple(gc.get_referents(cell))  # Its contents, if it has any yet.

        for scope, name, is_users in _reflection.globals_named_by(function):
            value = scope[name]
            if isinstance(value, ModuleType):
                yield from [value.__name__] if is_users else []
            elif is_users:
                yield from self._entries(scope, [name])
            elif isinstance(value, FunctionType | BuiltinFunctionType | type):
                yield from [name, value] if origin_of(value) is not Origin.FOUNDATION else []
            else:
                # A library's own data changes as it runs. But users register functions there.
                yield from _reflection.users_callables_in(value)
