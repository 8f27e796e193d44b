"""The weights and moments that a trainer's programs share, and their exchange with the module."""

from collections.abc import Mapping, Set
from dataclasses import replace
from operator import attrgetter

import torch

from .. import _weights
from .._cache import Entry
from .._native import DTYPES, runtime, to_dlpack
from .._options import Options
from .._progress import progress
from .._ranks import Ranks, process_rank
from . import optimizers
from .checksums import checksum
from .interrupts import uninterrupted
from .objective import Objective
from .origin import Origin

_FROZEN_CHANGED, _STALE = 1, 2
"""Votes on what was written in the module. A process adds its rank to the second."""


class State:
    """A family of sessions. Once a step has run, it has the only copy of the trained weights."""

    def __init__(
        self, objective: Objective, options: Options, ranks: Ranks, origin: Origin | None = None
    ) -> None:
        self._objective, self._options, self._ranks = objective, options, ranks
        self.origin = origin
        self._latest: runtime.Session | None = None
        self._holders: dict[str, tuple[runtime.Session, runtime.Tensor]] = {}
        """For each state, a session that has it, and so keeps it alive."""
        self._paths: dict[str, str] = {}
        """Of each weight and state that came from the objective."""
        self._fixed: set[str] = set()
        """Those of them that some program takes for frozen."""
        self._watches: dict[str, tuple[torch.Tensor, _weights.Values]] = {}
        self.buffers: list[str] = []
        """The state that is no parameter, but is the module's."""
        self.is_ahead = False
        """Whether there have been steps whose results the module lacks."""
        self._handed_out: set[tuple[str, int]] = set()
        """Checksums of trained values, which may come back as a checkpoint is restored."""

    def load(
        self, entry: Entry, gpu: int | None, held: Mapping[str, torch.Tensor]
    ) -> runtime.Session:
        """`held` is what the optimizer had before the first step."""
        paths = {each.name: each.path for each in entry.signature.weights}
        buffers = {each.name: each.path for each in entry.signature.state if each.path}
        paths |= buffers
        tensors = {name: attrgetter(path)(self._objective) for name, path in paths.items()}
        states = [each for each in entry.program.tensors if each.role == "state"]
        for each in states:
            if each.name not in self._holders and each.name.endswith(optimizers.MOMENTS):
                optimizers.check_complete(held, each.name)

        with progress("loading weights"), uninterrupted():
            weights = _weights.lend(tensors | self.loaded() | dict(held), self._options)
            if self._latest is None:
                session = self._ranks.open(entry.program, self._options, gpu)
            else:
                session = self._latest.sibling(entry.program, share_state=True)
            if self.origin:
                unread = self.origin.on_disk({*self._holders, *held})
                self.origin.restore(session, unread.keys() & {each.name for each in states})
            session.load(weights)
            self._latest = session
            self._holders |= {each.name: (session, each) for each in states}
            self._paths |= paths
            self._fixed |= paths.keys() - {each.name for each in states}
            self.buffers = list(dict.fromkeys([*self.buffers, *buffers]))
            for name in paths.keys() - self._watches.keys():
                self._watch(name)
        return session

    @property
    def has_ended(self) -> bool:
        return self._latest is not None and self._latest.ended

    @property
    def session(self) -> runtime.Session | None:
        """Any one, since they share their state."""
        return self._latest

    @property
    def held(self) -> Set[str]:
        return self._holders.keys()

    def loaded(self) -> dict[str, torch.Tensor]:
        """The small tensors of a checkpoint that no session has taken over."""
        return self.origin.in_memory(self._holders) if self.origin else {}

    def read_loaded(self) -> dict[torch.Tensor, torch.Tensor]:
        """Copies of the module's tensors that only a loaded checkpoint has in full."""
        if not self.origin:
            return {}
        tensors = _weights.stored_wholes(self._objective.module)
        unread = self.origin.on_disk(self._holders).keys() & tensors.keys()
        small = {tensors[name]: x.clone() for name, x in self.loaded().items() if name in tensors}
        return small | {tensors[name]: self.origin.read(name) for name in unread}

    def note_step(self) -> None:
        self.is_ahead = True
        if self.origin:
            self.origin.release(self._holders)

    def count(self, name: str) -> int | None:
        """One of the optimizer's counters, which every rank has."""
        if name not in self._holders:
            return None
        session, tensor = self._holders[name]
        value = torch.empty((), dtype=torch.int64, device="cpu")
        with uninterrupted():
            session.read(tensor.index, to_dlpack(value))
        return int(value)

    def moving(self) -> dict[str, torch.Tensor]:
        """The objective's tensors whose values programs change, by name."""
        return {name: self._tensor(name) for name in self._paths if name in self._holders}

    def gather(self, name: str) -> torch.Tensor:
        session, tensor = self._holders[name]
        value = torch.empty(tensor.shape, dtype=DTYPES[tensor.dtype], device="cpu")
        with uninterrupted():
            session.gather(tensor.index, to_dlpack(value))
        return value

    def hand_out(self, name: str) -> torch.Tensor:
        value = self.gather(name)
        if self.is_ahead:
            self._handed_out.add((name, checksum(value.to(self._tensor(name).dtype))))
        return value

    def copy_to_module(self, name: str) -> None:
        tensor = self._tensor(name)
        with torch.no_grad():
            tensor.copy_(self.gather(name))
        # Programs that take it for frozen have yet to see the new value.
        if name not in self._fixed:
            self._watch(name)

    def written(self) -> list[str]:
        """The tensors that have changed in the module since we last looked."""
        return [
            name
            for name, (seen, values) in self._watches.items()
            if self._tensor(name) is not seen or not values.are_current()
        ]

    def take_from_module(self, names: list[str]) -> None:
        """All processes take part, each with its own `names`, and an error is one on all."""
        if self._latest is None:
            return
        stale = next(filter(self._is_stale, names), None)
        vote = _STALE + process_rank() if stale else not self._fixed.isdisjoint(names)
        with uninterrupted():
            if (verdict := self._latest.maximum(vote)) >= _STALE:
                change = (
                    f"'{stale}' was changed in the module"
                    if stale
                    else f"a trained weight was changed in the module of process {verdict - _STALE}"
                )
                raise RuntimeError(
                    f"{change}, where its value is older than the trainer's. Call update_module()"
                    " first, and then make the change"
                )
            for name in filter(self._holders.__contains__, names):
                # With `weights=`, it would also write all the state that those files name.
                alone = replace(self._options, weights=None)
                self._holders[name][0].write_state(_weights.lend({name: self._tensor(name)}, alone))
            # Quantizing frozen weights takes all ranks.
            if verdict == _FROZEN_CHANGED:
                fixed = {name: self._tensor(name) for name in self._fixed}
                self._latest.reload(_weights.lend(fixed | self.loaded(), self._options))
            for name in names:
                self._watch(name)

    def _is_stale(self, name: str) -> bool:
        """Whether a write to it may rest on a value that steps have replaced."""
        is_behind = self.is_ahead and name in self._holders and self._holders[name][1].trained
        return is_behind and (name, checksum(self._tensor(name))) not in self._handed_out

    def _tensor(self, name: str) -> torch.Tensor:
        tensor: torch.Tensor = attrgetter(self._paths[name])(self._objective)
        return tensor

    def _watch(self, name: str) -> None:
        tensor = self._tensor(name)
        self._watches[name] = tensor, _weights.Values([tensor])
