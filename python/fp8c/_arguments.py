"""What of a call, besides the values of its tensors, decides which program runs."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ._fingerprint import Fingerprint
from .importer import flatten_arguments
from .quantized import QuantizedTensor

_EXACT = {type(None), bool, int, str, torch.dtype, torch.device}
_FLAT = {torch.Tensor, torch.nn.Parameter, float, *_EXACT}


def flatten(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], Hashable]:
    """The leaves of `flatten_arguments`, and their structure. Most calls have no nesting."""
    leaves = [*args, *kwargs.values()]
    if _FLAT.issuperset(map(type, leaves)):
        return leaves, tuple(kwargs)
    leaves, spec = flatten_arguments(args, kwargs)
    return leaves, repr(spec)


def key_in_memory(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Hashable:
    leaves, structure = flatten(args, kwargs)
    modes = torch.get_default_dtype(), _autocast("cpu"), _autocast("cuda")
    return structure, modes, *map(_leaf_key, leaves)


def wanted_gradients(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[bool, ...]:
    leaves, _ = flatten(args, kwargs)
    return tuple(isinstance(each, torch.Tensor) and each.requires_grad for each in leaves)


class Circumstances:
    """What it takes, besides the leaves, to make a call again with the same key."""

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        _, self._spec = flatten_arguments(args, kwargs)
        self._default_dtype = torch.get_default_dtype()
        self._autocasts = {device: _autocast(device) for device in ("cpu", "cuda")}

    @contextmanager
    def restored(self, leaves: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        """Gives `args` and `kwargs`."""
        with ExitStack() as stack:
            for device, dtype in self._autocasts.items():
                if dtype != _autocast(device):
                    stack.enter_context(torch.autocast(device, dtype, enabled=dtype is not None))
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(self._default_dtype)
            yield self._spec.unflatten(leaves)


def key_on_disk(args: Sequence[Any], kwargs: Mapping[str, Any], device: torch.device) -> list[Any]:
    """Objects for a fingerprint. The device counts only in that it picks the autocast."""
    leaves, spec = flatten_arguments(args, kwargs)
    described = [
        ("tensor", tuple(each.shape), each.dtype) if isinstance(each, torch.Tensor) else [each]
        for each in leaves
    ]
    return [_structure(spec), torch.get_default_dtype(), _autocast(device.type), described]


def _structure(spec: pytree.TreeSpec) -> tuple[Any, ...]:
    return spec.type, spec.context, *map(_structure, spec.children())


def _leaf_key(leaf: Any) -> Hashable:
    if isinstance(leaf, torch.Tensor):
        return type(leaf), leaf.shape, leaf.dtype, leaf.device, leaf.layout
    kind: Any = type(leaf)
    if kind in _EXACT:
        return kind, leaf
    # Equality will not do for floats: 0.0 equals -0.0, and NaN equals nothing.
    return leaf.hex() if kind is float else Fingerprint(leaf).hexdigest()


def _autocast(device_type: str) -> torch.dtype | None:
    return torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else None


def check_devices(
    args: Sequence[Any], kwargs: Mapping[str, Any], device: torch.device | None
) -> torch.device:
    """Returns `device`, or without one that of the arguments."""
    named = {f"argument {index}": each for index, each in enumerate(args)}
    named |= {f"argument '{name}'": each for name, each in kwargs.items()}
    owner = "the model"
    for name, argument in named.items():
        for path, leaf in pytree.tree_leaves_with_path(argument):
            if not isinstance(leaf, torch.Tensor):
                continue
            place = name + pytree.keystr(path)
            leaf = leaf.qdata if isinstance(leaf, QuantizedTensor) else leaf
            is_plain = type(leaf).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
            if not is_plain or leaf.layout != torch.strided or leaf.is_nested:
                raise TypeError(f"{place} must be a plain, dense tensor")
            if leaf.device.type not in ("cpu", "cuda"):
                raise ValueError(f"{place} is on {leaf.device}; fp8c runs on the CPU and on CUDA")
            if leaf.is_cpu and leaf.dim() == 0:
                continue  # As in PyTorch, a scalar on the CPU goes with any device.
            if device is None:
                device, owner = leaf.device, place
            if leaf.device != device:
                raise ValueError(f"{place} is on {leaf.device}, but {owner} is on {device}")
    return device or torch.device("cpu")
