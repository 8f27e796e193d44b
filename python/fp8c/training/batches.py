"""Under torch.distributed each process has a part of the batch, and programs are for all of it."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .._fingerprint import Fingerprint
from .._ranks import Ranks
from ..quantized.tensor import named_parts
from .checksums import checksum

_T = TypeVar("_T")

Rows = tuple[tuple[int, ...] | None, ...]
"""For each leaf of a call, the rows of each replica; or None if the leaf is the same in all."""


class Replicas:
    """All processes make the same calls, and all get the same errors."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        peers = sorted(ranks.peers)
        # Shapes are on the host, and sending them through a GPU would make each step wait for it.
        is_usable = len(peers) == dist.get_world_size() and "gloo" in dist.get_backend()
        self._group = (
            dist.group.WORLD
            if is_usable
            else dist.new_group(peers, backend="gloo", use_local_synchronization=True)
        )

    def exchange(self, value: _T) -> list[_T]:
        """Each rank's, in the order of the mesh."""
        peers = self._ranks.peers
        values = [value] * len(peers)
        dist.all_gather_object(values, value, self._group)
        by_process = dict(zip(sorted(peers), values, strict=True))
        return [by_process[peer] for peer in peers]

    def check_equal_weights(self, module: torch.nn.Module) -> None:
        own = {
            name: checksum(part)
            for path, each in module.named_parameters()
            for name, part in named_parts(path, each).items()
            if not part.is_meta
        }
        first, *others = self.exchange(own)
        for rank, theirs in enumerate(others, 1):
            if differing := [path for path in first if theirs.get(path) != first[path]]:
                raise ValueError(
                    f"'{differing[0]}' differs between ranks 0 and {rank}. All processes must start"
                    " from the same weights: load them, or call torch.manual_seed() first"
                )

    def count_rows(self, leaves: Sequence[Any], *must_agree: Any) -> Rows:
        calls = self.exchange([*map(_describe, leaves), *map(_describe, must_agree)])
        ranks = self._ranks
        for rank, call in enumerate(calls):
            # Replicas may differ in their rows, but the ranks within one may not.
            for other, skipped in (0, 1), (ranks.replica_of(rank) * ranks.mesh.tp, 0):
                if [each[skipped:] for each in call] != [each[skipped:] for each in calls[other]]:
                    raise ValueError(
                        f"ranks {other} and {rank} make different calls, on {_shapes(calls[other])}"
                        f" and on {_shapes(call)}. Only dimension 0 of tensors may differ, and only"
                        " between dp replicas; Python values may not"
                    )
        rows = [
            tuple(call[leaf][0] for call in calls[ranks.leaders]) for leaf in range(len(leaves))
        ]
        # Beside a larger batch, a single row that all have is there to be broadcast.
        least = 1 if any(count > 1 for each in rows for count in each) else -1
        shared = {index for index, each in enumerate(rows) if set(each) in ({-1}, {least})}
        for index in self._find_differing(leaves, shared):
            if not leaves[index].dim():
                raise ValueError(
                    f"argument {index} is a scalar that differs between processes, but the loss is"
                    " the whole batch's. Compute it in loss_fn, or give it a dimension"
                )
            shared.remove(index)
        return tuple(None if index in shared else each for index, each in enumerate(rows))

    def _find_differing(self, leaves: Sequence[Any], indices: set[int]) -> list[int]:
        own = {i: checksum(leaves[i]) for i in sorted(indices) if torch.is_tensor(leaves[i])}
        everyone = self.exchange(own) if own else []
        return [index for index in own if any(each[index] != own[index] for each in everyone)]

    def join(self, part: torch.Tensor) -> torch.Tensor:
        parts = self.exchange(part.to("cpu", copy=True))[self._ranks.leaders]
        return torch.cat(parts).to(part.device)


def stand_ins(leaves: Sequence[Any], rows: Rows) -> list[Any]:
    """The leaves of the whole batch, as far as shapes go."""
    return [
        leaf.new_empty(()).expand(sum(counts), *leaf.shape[1:]) if counts else leaf
        for leaf, counts in zip(leaves, rows, strict=True)
    ]


def _describe(leaf: Any) -> tuple[Any, ...]:
    """Its rows or else -1, and then all the rest."""
    if not isinstance(leaf, torch.Tensor):
        return -1, Fingerprint(leaf).hexdigest()
    return len(leaf) if leaf.dim() else -1, leaf.dim(), leaf.dtype, *leaf.shape[1:]


def _shapes(call: Sequence[tuple[Any, ...]]) -> list[list[int]]:
    return [[each[0], *each[3:]][: each[1]] for each in call if len(each) > 2]
