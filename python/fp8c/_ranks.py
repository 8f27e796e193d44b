"""Which ranks a session has: all in this process, or one in each of torch.distributed's."""

import os
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore

from ._native import runtime
from ._options import AXES, DEFAULT_TIMEOUT, Mesh, Options


@dataclass(frozen=True)
class Ranks:
    mesh: Mesh
    """The one to compile for."""
    peers: tuple[int, ...] = ()
    """The processes that make up the session, if it is more than this one, in mesh order."""

    @classmethod
    def of_all(cls, options: Options) -> Self:
        """One session for the whole mesh."""
        if not is_distributed():
            return cls(options.mesh or Mesh())
        mesh = options.mesh or Mesh(dp=dist.get_world_size())
        if (given := mesh.processes) is not None:
            names = given.mesh_dim_names or ()
            order = [names.index(axis) for axis in AXES if axis in names]
            peers = tuple(given.mesh.permute(order).flatten().tolist())
        elif mesh.size == dist.get_world_size():
            peers = tuple(range(dist.get_world_size()))
        else:
            raise ValueError(
                f"the mesh has {mesh.size} ranks, but torch.distributed has"
                f" {dist.get_world_size()} processes, and each process is one rank"
            )
        return cls(mesh, peers if len(peers) > 1 else ())

    @classmethod
    def of_replica(cls, options: Options) -> Self:
        """Under torch.distributed, a session for each replica, over its `tp` and `pp` ranks.

        Replicas then exchange nothing, so they may differ in their shapes and number of calls.
        """
        everyone = cls.of_all(options)
        if not everyone.spans_replicas:
            return everyone
        if options.global_scales:
            raise ValueError(
                "global_scales needs the dp replicas to run together, but under torch.distributed"
                " each runs on its own with generate or weights="
            )
        own = everyone.dp_rank
        peers = [x for rank, x in enumerate(everyone.peers) if everyone.replica_of(rank) == own]
        mesh = Mesh(tp=everyone.mesh.tp, pp=everyone.mesh.pp)
        return cls(mesh, tuple(peers) if len(peers) > 1 else ())

    @property
    def spans_replicas(self) -> bool:
        """Whether other processes of the session work on other batches."""
        return bool(self.peers) and self.mesh.dp > 1

    @property
    def dp_rank(self) -> int:
        return self.replica_of(self.peers.index(dist.get_rank())) if self.peers else 0

    def replica_of(self, rank: int) -> int:
        return rank // self.mesh.tp % self.mesh.dp

    @property
    def leaders(self) -> slice:
        """The first rank of each replica."""
        return slice(0, self.mesh.dp * self.mesh.tp, self.mesh.tp)

    def open(self, program: runtime.Program, options: Options, gpu: int | None) -> runtime.Session:
        """The first session of a new family."""
        return runtime.Session(
            program,
            threads=options.threads or torch.get_num_threads(),
            timeout=options.timeout or DEFAULT_TIMEOUT,
            gpu=gpu or 0,
            check_finite=options.check_finite,
            **self.meeting(),
        )

    def meeting(self) -> dict[str, Any]:
        """The arguments with which a new session finds its peers."""
        if not self.peers:
            return {}
        # The store outlives sessions, and even processes if torchrun restarts them. Peers make
        # their sessions in the same order, so each can count them by itself.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        store = PrefixStore(
            f"fp8c/{attempt}/{self.peers}", dist.distributed_c10d._get_default_store()
        )
        number = store.add(f"sessions of {dist.get_rank()}", 1)
        return {
            "store": PrefixStore(str(number), store),
            "rank": self.peers.index(dist.get_rank()),
            "world_size": len(self.peers),
        }


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def process_rank() -> int:
    return dist.get_rank() if is_distributed() else 0
