"""Expresses an op that the table lacks in other ops."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from .errors import Refusal
from .graph import aten, substitute


def _split(x: torch.Tensor, sizes: int | Sequence[int], dim: int = 0) -> list[torch.Tensor]:
    if isinstance(sizes, int):
        length = x.shape[dim]
        sizes = [min(sizes, length - start) for start in range(0, length, sizes)] or [0]
    return [x.narrow(dim, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


def _dropout(x: torch.Tensor, probability: float, is_training: bool) -> torch.Tensor:
    return torch.native_dropout(x, probability, True)[0] if is_training and probability else x


def _drop_channels(x: torch.Tensor, probability: float, is_training: bool) -> torch.Tensor:
    if not is_training or not probability:
        return x
    return x * _dropout(x.new_ones(x.shape[:2] + (1,) * (x.dim() - 2)), probability, True)


def _alpha_dropout(x: torch.Tensor, probability: float, is_training: bool) -> torch.Tensor:
    if is_training and probability:
        raise Refusal("alpha dropout is not supported; call .eval() on the module")
    return x


def _flat_at_zero(op: Any) -> Callable[..., torch.Tensor]:
    """A root has no slope at 0, where PyTorch gives norms and deviations a gradient of 0."""

    def decompose(*args: Any, **kwargs: Any) -> torch.Tensor:
        root: torch.Tensor = decomposition_table[op](*args, **kwargs)
        return root.masked_fill(root == 0, 0)

    return decompose


def _stack(tensors: Sequence[torch.Tensor], dim: int = 0) -> torch.Tensor:
    return torch.cat([each.unsqueeze(dim) for each in tensors], dim)


def _variance_and_mean(x: torch.Tensor, dims: Any = None, **options: Any) -> Any:
    return torch.var(x, dims, **options), x.mean(dims, options.get("keepdim", False))


def _fill_diagonal(x: torch.Tensor, value: float, wrap: bool = False) -> torch.Tensor:
    if wrap or x.dim() != 2:
        raise Refusal("aten.fill_diagonal_ is supported only on matrices, without wrap")
    return x.masked_fill_(torch.ones_like(x, dtype=torch.bool).tril().triu(), value)


_OURS: dict[Any, Callable[..., Any]] = {
    # PyTorch's go through as_strided, or lose track of what is a view.
    aten.split: _split,
    aten.split_with_sizes: _split,
    aten.unbind: lambda x, dim=0: [x.select(dim, i) for i in range(x.shape[dim])],
    aten.stack: _stack,
    aten.fill_diagonal_: _fill_diagonal,
    aten.select_scatter: lambda x, y, dim, i: x.slice_scatter(
        y.unsqueeze(dim), dim, i % x.shape[dim], i % x.shape[dim] + 1
    ),
    aten.var_mean.correction: _variance_and_mean,
    aten.dropout: _dropout,
    aten.feature_dropout: _drop_channels,
    aten.alpha_dropout: _alpha_dropout,
    aten.feature_alpha_dropout: _alpha_dropout,
    **{op: _flat_at_zero(op) for op in (aten.linalg_vector_norm.default, aten.std.correction)},
}


def find_decomposition(op: Any) -> Callable[..., Any] | None:
    ours = _OURS.get(op) or _OURS.get(op.overloadpacket)
    if ours:
        return ours
    if op.namespace == "prims":
        return getattr(op, "impl_aten", None)
    if op._can_decompose():
        return op.decompose  # type: ignore[no-any-return]
    return decomposition_table.get(op)


class Recorder(TorchDispatchMode):
    """Runs a decomposition on meta tensors, and reports each op that it calls."""

    def __init__(self, report: Callable[[Any, Any, Any, Any], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.report = report

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*substitute(args, torch.Tensor, _on_meta), **on_meta_device(kwargs or {}))
        self.report(op, args, kwargs or {}, result)
        return result


def on_meta_device(kwargs: dict[str, Any]) -> dict[str, Any]:
    return kwargs | {"device": torch.device("meta")} if "device" in kwargs else kwargs


def _on_meta(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to("meta")
