"""Which ranks a session has: all in this process, or one in each of torch.distributed's."""

import os
from dataclasses import dataclass
from typing import Any, Self

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore

from ._options import Mesh, Options


@dataclass(frozen=True)
class Ranks:
    mesh: Mesh
    """The one to compile for."""
    peers: tuple[int, ...] = ()
    """The processes that make up the session, if it is more than this one."""

    @classmethod
    def choose(cls, options: Options) -> Self:
        if not (dist.is_available() and dist.is_initialized()):
            return cls(options.mesh or Mesh())

        # In inference, replicas exchange nothing. So each is a session of its own, over its `tp`
        # ranks, and is free to differ from the others in its shapes and its number of calls.
        mesh = options.mesh or Mesh(dp=dist.get_world_size())
        if mesh.tp_group is None and mesh.dp * mesh.tp != dist.get_world_size():
            raise ValueError(
                f"the mesh has {mesh.dp * mesh.tp} ranks, but torch.distributed has"
                f" {dist.get_world_size()} processes, and each process is one rank"
            )
        if options.global_scales and mesh.dp > 1:
            raise ValueError(
                "global_scales needs all dp replicas in one process; under torch.distributed each"
                " replica runs on its own"
            )
        first = dist.get_rank() - dist.get_rank() % mesh.tp
        peers = mesh.tp_group or tuple(range(first, first + mesh.tp))
        return cls(Mesh(tp=mesh.tp), peers if mesh.tp > 1 else ())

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


def process_rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0
