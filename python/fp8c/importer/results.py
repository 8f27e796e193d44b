"""Describes a module's nested result in JSON, and builds it again around other tensors."""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .errors import Refusal

Tree = dict[str, Any]
"""One of {"output": name}, {"value": constant}, or a container's {"type", "items"}. The items of
a container that takes keywords or keys come with {"fields"} or {"keys"}."""


def describe(result: Any, add_output: Callable[[str, torch.Tensor], str], path: str = "") -> Tree:
    """`add_output` takes a tensor and the name that its place suggests, and returns its name."""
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
    if _find_type(*tree["type"]) is not kind:
        raise Refusal(
            f"the result's class {kind.__qualname__} must be defined at a file's top level"
        )
    prefix = path and f"{path}."
    tree["items"] = [describe(each, add_output, f"{prefix}{key}") for key, each in children.items()]
    return tree


def rebuild(tree: Tree, outputs: Mapping[str, torch.Tensor]) -> Any:
    if "output" in tree:
        return outputs[tree["output"]]
    if "value" in tree:
        return tree["value"]
    kind = _find_type(*tree["type"])
    items = [rebuild(each, outputs) for each in tree["items"]]
    if "fields" in tree:
        return kind(**dict(zip(tree["fields"], items, strict=True)))
    return kind(zip(tree["keys"], items, strict=True) if "keys" in tree else items)


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, int | float | str)


def is_key_value_cache(value: Any) -> bool:
    caches = sys.modules.get("transformers.cache_utils")
    return caches is not None and isinstance(value, caches.Cache)


def _find_type(module: str, name: str) -> Any:
    """Imports nothing: the model that returns a class has loaded it."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found
