"""Quantized tensors in a trace. A program knows only their parts, as tensors of their own.

While the module runs, it holds a `QuantizedTensor` whose parts are the trace's. So the trace
records just what that class does to them.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ..quantized.tensor import FUNCTIONS, QuantizedTensor, parts_of


class _Apart:
    """A container of a tensor's parts, which unflattens to a quantized tensor again."""

    def __init__(self, tensor: QuantizedTensor) -> None:
        self.parts = parts_of(tensor)
        self.context = tuple(self.parts), tensor.__tensor_flatten__()[1], tuple(tensor.shape)

    @staticmethod
    def join(parts: Any, context: Any) -> QuantizedTensor:
        names, form, shape = context
        named = dict(zip(names, parts, strict=True))
        return QuantizedTensor.__tensor_unflatten__(named, form, shape, None)


pytree.register_pytree_node(
    _Apart,
    lambda x: (list(x.parts.values()), x.context),
    _Apart.join,
    flatten_with_keys_fn=lambda x: (
        [(pytree.GetAttrKey(name), part) for name, part in x.parts.items()],
        x.context,
    ),
)


def taken_apart(arguments: Any) -> Any:
    """`arguments`, such that the parts of quantized tensors are leaves."""
    if not any(isinstance(each, QuantizedTensor) for each in pytree.tree_leaves(arguments)):
        return arguments
    return pytree.tree_map_only(QuantizedTensor, _Apart, arguments)


def _recording(is_on: bool) -> Any:
    return torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.PreDispatch, not is_on)


class _RecordParts(TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with _recording(True):
            if QuantizedTensor in types:
                return QuantizedTensor.__torch_dispatch__(op, types, args, kwargs)
            return op(*args, **(kwargs or {}))


@contextlib.contextmanager
def recording_parts(func: Any, types: Any) -> Iterator[None]:
    """Around a call of `func`. Export would record its ops before the subclass had seen them."""
    if QuantizedTensor not in types or func in FUNCTIONS:
        yield
        return
    with _RecordParts(), _recording(False):  # type: ignore[no-untyped-call]
        yield
