"""The processes that save or load together."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Self

import torch.distributed as dist

from .._native import runtime
from .._options import PathLike, path_of
from .._ranks import is_distributed
from ..distributed.links import Link
from .reading import Reader
from .saving import Saving, finish_earlier
from .targets import Targets


class Loaded(NamedTuple):
    """This process's bytes of tensors."""

    read: int
    received: int
    """From other ranks."""


class Party:
    def __init__(self, link: Link | None, session: runtime.Session | None = None) -> None:
        """A save with a `session` of the same processes also holds its state."""
        self._link, self._session = link, session
        self.rank = link.ranks.index(dist.get_rank()) if link else 0
        self.size = link.size if link else 1

    @classmethod
    def of(cls, group: dist.ProcessGroup | None) -> Self:
        if not is_distributed():
            return cls(None)
        if (link := Link.of(group)) is None:
            raise ValueError(f"rank {dist.get_rank()} is not in the group")
        return cls(link if link.size > 1 else None)

    def save(
        self,
        path: PathLike,
        collect: Callable[[], list[runtime.Shard]],
        *,
        parallel: bool,
        background: bool,
    ) -> Saving:
        """If `collect` raises, the peers' calls fail too."""
        with _refusing(lambda reason: self._save(runtime.Save("", [], refusal=reason))):
            finish_earlier()
            options = {"serial": not parallel, "background": bool(background)}
            request = runtime.Save(path_of(path), collect(), refusal=None, **options)
        return Saving(self._save(request))

    def preparing_to_load(self) -> contextlib.AbstractContextManager[None]:
        """Around what comes before `load`. If that raises, the peers' loads fail too."""
        return _refusing(lambda reason: self._load(runtime.Load(None, [], refusal=reason)))

    def load(self, reader: Reader, targets: Targets, exchange: runtime.Exchange) -> Loaded:
        loaded = self._load(runtime.Load(reader.checkpoint, targets.shards, exchange=exchange))
        targets.commit()
        return Loaded(loaded.read, loaded.received)

    def share(self, sizes: Mapping[str, int]) -> list[str]:
        """This process's names. The largest go first, each to the process that has least."""
        loads, own = [0] * self.size, []
        for name in sorted(sizes, key=lambda each: (-sizes[each], each)):
            rank = loads.index(min(loads))
            loads[rank] += sizes[name]
            if rank == self.rank:
                own.append(name)
        return own

    def _save(self, request: runtime.Save) -> runtime.Saved:
        if self._session:
            return self._session.save(request)
        return self._link.run(lambda group: group.save(request)) if self._link else request.run()

    def _load(self, request: runtime.Load) -> runtime.Loaded:
        return self._link.run(lambda group: group.load(request)) if self._link else request.run()


@contextlib.contextmanager
def _refusing(refuse: Callable[[str], object]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with contextlib.suppress(runtime.Error):
            refuse(str(error) or type(error).__name__)
        raise


def exchange_of(name: str | None) -> runtime.Exchange:
    if name not in ("broadcast", "gather_rounds", None):
        raise ValueError(f"unknown exchange {name!r}; choose 'broadcast', 'gather_rounds' or None")
    return runtime.Exchange[name or "none"]
