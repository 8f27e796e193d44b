"""From the things that a state holds to the runtime's shards."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from .._native import runtime, to_dlpack
from ..quantized.tensor import QuantizedTensor, derive, parts_of


@dataclass(eq=False)
class Shard:
    """The box of a larger tensor of `shape` that starts at `offsets`, both in elements.

    Ranks that hold the same box are its replicas. It is written once. If they differ, the one with
    the lowest `replica` counts, and two with one number are an error. A `QuantizedTensor`'s blocks
    count from the box's own start.
    """

    tensor: torch.Tensor
    offsets: Sequence[int]
    shape: Sequence[int]
    replica: int = 0


Held: TypeAlias = torch.Tensor | Shard | Sequence[Shard]


def shards_of(name: str, held: Held, rank: int) -> list[Shard]:
    """A plain tensor is whole on every rank that has it."""
    if not isinstance(held, torch.Tensor):
        return [_checked(name, each) for each in ([held] if isinstance(held, Shard) else held)]
    if hasattr(held, "_local_tensor"):
        return [_checked(name, each) for each in _local_shards(name, held, rank)]
    return [_checked(name, Shard(held, [0] * held.dim(), held.shape, rank))]


def sources_of(tensors: Mapping[str, Held], rank: int) -> list[runtime.Shard]:
    shards = [(name, x) for name, held in tensors.items() for x in shards_of(name, held, rank)]
    described = [describe(name, each, dense(each.tensor)) for name, each in shards]
    finish_work(each.tensor for _, each in shards)
    return described


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """Shares what memory it can with `tensor`."""
    if isinstance(tensor, QuantizedTensor):
        return derive(tensor, dense, strides=None)
    return tensor.detach().resolve_neg().contiguous()


def finish_work(tensors: Iterable[torch.Tensor]) -> None:
    for device in {each.device for each in tensors if each.is_cuda}:
        torch.cuda.synchronize(device)


def describe(name: str, place: Shard, tensor: torch.Tensor) -> runtime.Shard:
    """`tensor` is dense, and stands in for `place.tensor`."""
    where = list(place.offsets), list(place.shape), place.replica
    if not isinstance(tensor, QuantizedTensor):
        return runtime.Shard(name, to_dlpack(tensor), *where)
    parts = {key: to_dlpack(each) for key, each in parts_of(tensor).items()}
    return runtime.Shard(
        name,
        parts.pop("qdata"),
        *where,
        block=list(tensor.block),
        packing=runtime.Packing.none
        if tensor.packed_dim is None
        else runtime.Packing[tensor.format],
        packed_dim=tensor.packed_dim or 0,
        attributes=str(tensor.dtype).removeprefix("torch."),
        **parts,
    )


def _local_shards(name: str, whole: Any, rank: int) -> list[Shard]:
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    mesh, placements = whole.device_mesh, whole.placements
    if any(each.is_partial() for each in placements):
        raise ValueError(f"'{name}' is a DTensor of partial sums; redistribute it first")
    last_cuts = {each.dim: each for each in placements if hasattr(each, "dim")}
    if any(getattr(each, "split_factor", 1) > 1 for each in last_cuts.values()):
        raise ValueError(f"'{name}' is a DTensor with strided shards; redistribute it first")
    if mesh.get_coordinate() is None:
        return []
    shape, offsets = compute_local_shape_and_global_offset(whole.shape, mesh, placements)
    local = whole._local_tensor
    local = local.wait() if hasattr(local, "trigger_wait") else local
    if local.shape != shape:
        raise ValueError(
            f"'{name}' is a DTensor whose placements give this rank {list(shape)}, but it has"
            f" {list(local.shape)}; use a Shard"
        )
    return [Shard(local, offsets, whole.shape, rank)]


def _checked(name: str, shard: Shard) -> Shard:
    """The runtime checks the box itself."""
    tensor = shard.tensor
    is_plain = isinstance(tensor, torch.Tensor) and (
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    )
    if not is_plain and not isinstance(tensor, QuantizedTensor):
        raise TypeError(
            f"'{name}' holds a {type(tensor).__name__}, not a plain or quantized tensor"
        )
    if tensor.is_meta:
        raise ValueError(f"'{name}' is on the meta device, so it has no memory")
    if tensor.layout != torch.strided:
        raise TypeError(f"'{name}' has the layout {tensor.layout}; call to_dense() first")
    try:
        offsets, shape = ([*map(operator.index, each)] for each in (shard.offsets, shard.shape))
        replica = operator.index(shard.replica)
    except TypeError:
        raise TypeError(
            f"'{name}': a Shard's offsets and shape are lists of integers, and its replica is one"
        ) from None
    if not len(offsets) == len(shape) == tensor.dim():
        raise ValueError(
            f"'{name}' has {tensor.dim()} dimensions, but offsets {offsets} and shape {shape}"
        )
    if not 0 <= replica < 2**32 or not all(0 <= each < 2**63 for each in offsets + shape):
        raise ValueError(
            f"'{name}': offsets {offsets}, shape {shape} or replica {replica} is out of range"
        )
    return Shard(tensor, offsets, shape, replica)
