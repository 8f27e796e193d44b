"""Saves tensors from any ranks, and loads them on any others.

fp8c.checkpoint.save({"w": Shard(part, offsets, shape), "epoch": 3}, path)
fp8c.checkpoint.load(state, path)

A state is a dict, which may be nested, of tensors, `QuantizedTensor`s, DTensors, `Shard`s and plain
Python values. Under torch.distributed all processes of the group make the call, and an error on
one is an error on all. docs/saving.md has the rest.
"""

from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

import torch
import torch.distributed as dist

from .._native import runtime
from .._options import PathLike, path_of
from . import values
from .nesting import Leaves
from .parties import Loaded, Party, exchange_of
from .reading import Reader
from .saving import Saving
from .shards import Shard, sources_of
from .targets import Targets

__all__ = ["Loaded", "Saving", "Shard", "exists", "load", "read", "save"]


def save(
    state: Mapping[str, Any],
    path: PathLike,
    *,
    parallel: bool = True,
    background: bool = False,
    group: dist.ProcessGroup | None = None,
) -> Saving:
    """Makes the folder `path`, or replaces the checkpoint there, whole or not at all.

    parallel: replicas share the writing of what they all hold. Otherwise the lowest writes it.
    background: return once the state is copied. `wait()` on the result for the rest.
    """
    party = Party.of(group)

    def collect() -> list[runtime.Shard]:
        leaves = Leaves(state)
        return sources_of(leaves.tensors | values.pack(leaves.values, party.rank), party.rank)

    return party.save(path, collect, parallel=parallel, background=background)


def load(
    state: MutableMapping[str, Any],
    path: PathLike,
    *,
    exchange: str | None = "broadcast",
    strict: bool = True,
    group: dist.ProcessGroup | None = None,
) -> Loaded:
    """Fills the tensors of `state` in place, and replaces its other values. Errors change nothing.

    exchange: how one replica shares what it has read: "broadcast" or "gather_rounds". With None,
        all read.
    strict: if False, what the checkpoint lacks stays as it is.
    """
    party = Party.of(group)
    with party.preparing_to_load():
        how, leaves, reader = exchange_of(exchange), Leaves(state), Reader(path)
        targets = Targets(leaves.tensors, reader, strict=strict)
        found = values.find(reader, leaves.values, party.rank, strict=strict)
        leaves.check_replaceable(found)
    loaded = party.load(reader, targets, how)
    leaves.replace(found)
    return loaded


def exists(path: PathLike) -> bool:
    """Whether `load` would find a checkpoint. Unlike the folder, that outlasts any kill."""
    return runtime.Checkpoint.exists(path_of(path))


def read(path: PathLike, names: Iterable[str] | None = None) -> dict[str, torch.Tensor]:
    """Whole tensors on the CPU, by default all. Other processes take no part."""
    reader = Reader(path)
    if names is None:
        names = [name for name in reader.tensors if not values.is_packed(name)]
    return {name: reader.read(name) for name in ([names] if isinstance(names, str) else names)}
