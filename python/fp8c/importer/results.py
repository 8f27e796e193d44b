"""Describes a module's nested result in JSON, and builds it again around other tensors."""

import dataclasses
import operator
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..quantized.tensor import QuantizedTensor, parts_of
from .errors import Refusal

Tree = dict[str, Any]
"""One of {"output": name}, {"value": constant}, {"quantized", "parts"}, or a container's
{"type", "items"}. Those of one that takes keywords or keys come with {"fields"} or {"keys"}."""


def describe(result: Any, add_output: Callable[[str, torch.Tensor], str], path: str = "") -> Tree:
    """`add_output` takes a tensor and the name that its place suggests, and returns its name."""
    if isinstance(result, QuantizedTensor):
        parts = parts_of(result).items()
        format, block, dtype, packed_dim = result.__tensor_flatten__()[1]
        return {
            "quantized": [format, block, str(dtype), packed_dim, list(result.shape)],
            "parts": {name: add_output(f"{path or 'out0'}.{name}", x) for name, x in parts},
        }
    if isinstance(result, torch.Tensor):
        return {"output": add_output(path or "out0", result)}
    if _is_plain(result):
        return {"value": result}
    if is_key_value_cache(result):
        return {"value": None}

    kind = type(result)
    tree: Tree = {"type": [kind.__module__, kind.__qualname__]}
    children: dict[Any, Any]
    if dataclasses.is_dataclass(result):
        fields = [each.name for each in dataclasses.fields(result) if each.init]
        children = {name: getattr(result, name) for name in fields}
        tree["fields"] = fields
    elif isinstance(result, tuple) and hasattr(result, "_asdict"):
        children = result._asdict()
        tree["fields"] = list(children)
    elif isinstance(result, dict) and all(map(_is_plain, result)):
        children = result
        tree["keys"] = list(children)
    elif isinstance(result, tuple | list):
        children = {index if path else f"out{index}": each for index, each in enumerate(result)}
    else:
        raise Refusal(
            f"the result holds a {kind.__qualname__}; return tensors, numbers, strings or None,"
            " in tuples, lists, dicts or dataclasses"
        )
    prefix = path and f"{path}."
    tree["items"] = [describe(each, add_output, f"{prefix}{key}") for key, each in children.items()]
    return tree


def make_rebuilder(tree: Tree) -> Callable[[Mapping[str, torch.Tensor]], Any]:
    """A function from the outputs by name to the result."""
    if "output" in tree:
        return operator.itemgetter(tree["output"])
    if "value" in tree:
        return lambda _: tree["value"]
    if "quantized" in tree:
        format, block, dtype, packed_dim, shape = tree["quantized"]
        form = format, block, getattr(torch, dtype.removeprefix("torch.")), packed_dim
        return lambda outputs: QuantizedTensor.__tensor_unflatten__(
            {part: outputs[name] for part, name in tree["parts"].items()}, form, shape, None
        )
    kind = _find_type(*tree["type"])
    items = [make_rebuilder(each) for each in tree["items"]]
    if "fields" in tree:
        fields = list(zip(tree["fields"], items, strict=True))
        return lambda outputs: kind(**{name: item(outputs) for name, item in fields})
    if "keys" in tree:
        entries = list(zip(tree["keys"], items, strict=True))
        return lambda outputs: kind({key: item(outputs) for key, item in entries})
    return lambda outputs: kind([item(outputs) for item in items])


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, int | float | str)


def is_key_value_cache(value: Any) -> bool:
    caches = sys.modules.get("transformers.cache_utils")
    return caches is not None and isinstance(value, caches.Cache)


def _find_type(module: str, name: str) -> Any:
    """Imports nothing: the model that returns a class has loaded it."""
    if isinstance(found := getattr(sys.modules.get(module), name, None), type):
        return found
    # It is defined in a function or a class, perhaps many times. The latest definition is last.
    kinds: dict[int, type] = {}
    pending: list[type] = [object]
    while pending:
        kind = pending.pop()
        if id(kind) not in kinds:
            kinds[id(kind)] = kind
            pending += reversed(type.__subclasses__(kind))
    for kind in reversed(kinds.values()):
        if kind.__qualname__ == name and kind.__module__ == module:
            return kind
    raise LookupError(f"the class {module}.{name} of the module's result has not been defined")
