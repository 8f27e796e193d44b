"""The leaves of a nested state, named as torch.distributed.checkpoint names them."""

from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

import torch

from .shards import Held, Shard


class Leaves:
    def __init__(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping):
            raise TypeError(f"the state must be a dict, not a {type(state).__name__}")
        self.tensors: dict[str, Held] = {}
        self.values: dict[str, Any] = {}
        """A container without tensors is one value, so it may load with other keys or length."""
        self._places: dict[str, tuple[Any, Any]] = {}
        self._visit(state, "")

    def check_replaceable(self, names: Iterable[str]) -> None:
        for name in names:
            if not isinstance(container := self._places[name][0], MutableMapping | list):
                raise TypeError(f"'{name}' cannot be replaced in its {type(container).__name__}")

    def replace(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            container, key = self._places[name]
            container[key] = value

    def _visit(self, container: Any, prefix: str) -> None:
        for key, each in _items(container):
            name = f"{prefix}{key}"
            is_held = isinstance(each, torch.Tensor | Shard) or _is_list_of_shards(each)
            if not is_held and _has_tensors(each):
                self._visit(each, name + ".")
                continue
            if name in self._places:
                raise ValueError(f"two entries of the state are both named '{name}'")
            self._places[name] = container, key
            (self.tensors if is_held else self.values)[name] = each


def _items(container: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(container, Mapping):
        return container.items()
    return enumerate(container) if isinstance(container, list | tuple) else ()


def _has_tensors(value: Any) -> bool:
    return isinstance(value, torch.Tensor | Shard) or any(_has_tensors(x) for _, x in _items(value))


def _is_list_of_shards(value: Any) -> bool:
    return isinstance(value, list | tuple) and {type(each) for each in value} == {Shard}
