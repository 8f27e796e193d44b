"""Keeps processes in step whose programs differ, as those of replicas with unequal batches do."""

import weakref
import zlib
from typing import Any, Self

import torch
import torch.distributed as dist

from ._cache import Entry
from ._native import runtime
from ._options import Options
from ._ranks import Ranks

_LOADING = 2**32
"""A vote that beats every call's."""


class Replicas:
    """The one family in which a process runs all its `--per-replica` programs for a mesh.

    Those hold no weights, so blocks that were compiled apart can share links and scratch memory.

    Loading a program takes all processes, but only some may have met a new shape. So before each
    call they vote, and if one is loading, the others load theirs once more.
    """

    # Collecting a family whose modules are gone would not happen in all processes at once.
    _known = weakref.WeakKeyDictionary[Any, dict[object, Any]]()

    def __init__(self) -> None:
        self._first: runtime.Session | None = None

    @classmethod
    def of(cls, ranks: Ranks, options: Options, target: str, device: torch.device) -> Self:
        settings = options.threads, options.timeout, options.check_finite
        key = ranks.peers, str(ranks.mesh), target, device, settings
        found: Self = cls._known.setdefault(dist.group.WORLD, {}).setdefault(key, cls())
        return found

    def admit(
        self,
        program: runtime.Program,
        ranks: Ranks,
        options: Options,
        gpu: int | None,
        with_state_of: runtime.Session | None,
    ) -> runtime.Session:
        if self._first is None or self._first.ended:
            self._first = ranks.open(program, options, gpu)
            return self._first
        self._first.maximum(_LOADING)
        return (with_state_of or self._first).sibling(program, share_state=bool(with_state_of))


class Turn:
    """The vote before a call of one entry."""

    def __init__(self, entry: Entry, name: str, session: runtime.Session) -> None:
        self._program, self._session = entry.program, session
        weights = [(each.name, each.shape, each.frozen) for each in entry.signature.weights]
        entries = [each.name for each in entry.program.entries]
        self._vote = zlib.crc32(repr((name, entries, sorted(weights))).encode())

    def take(self) -> None:
        while (verdict := self._session.maximum(self._vote)) == _LOADING:
            self._session.sibling(self._program).load(runtime.Weights())
        if verdict != self._vote:
            reason = (
                "the processes are at different calls. All must call the same compiled modules in"
                " the same order, with the same use of no_grad() and backward()"
            )
            self._session.abort(reason)
            raise RuntimeError(reason)
