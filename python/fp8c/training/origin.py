"""What a trainer has loaded from a checkpoint, but its module cannot hold.

A rank learns which parts it needs from a program, and the first is compiled for the first batch. So
the checkpoint stays open, and each new program restores from it the state that the trainer lacks.
"""

from collections.abc import Collection, Container, Mapping
from operator import attrgetter

import torch

from .. import _weights
from .._native import runtime
from ..checkpoint.reading import Reader
from ..importer.sources import Kind, find_held_tensors


def transients_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Non-persistent buffers and tensor attributes. A program that only reads one has its value."""
    return {x.paths[0]: x.tensor for x in find_held_tensors(module) if x.kind is Kind.CONSTANT}


class Origin:
    def __init__(
        self,
        reader: Reader,
        exchange: runtime.Exchange,
        module: torch.nn.Module,
        small: Mapping[str, torch.Tensor],
        large: Mapping[str, runtime.SavedTensor],
    ) -> None:
        """`small` tensors have been read, and `large` ones only checked."""
        self._reader: Reader | None = reader
        self._exchange, self._module, self._small, self._large = exchange, module, small, large
        self._watches = {
            name: (each, _weights.Values([each]))
            for name, each in (_weights.stored_wholes(module) | transients_of(module)).items()
            if name in small or name in large
        }

    def in_memory(self, taken: Container[str]) -> dict[str, torch.Tensor]:
        return {name: x for name, x in self._small.items() if self._counts(name, taken)}

    def on_disk(self, taken: Container[str]) -> dict[str, int]:
        """The bytes of each."""
        return {name: x.bytes for name, x in self._large.items() if self._counts(name, taken)}

    def read(self, name: str) -> torch.Tensor:
        assert self._reader
        return self._reader.read(self._large[name].name)

    def restore(self, session: runtime.Session, names: Collection[str]) -> None:
        """Before the session's first load."""
        if names:
            assert self._reader
            session.restore(self._reader.checkpoint, sorted(names), self._exchange)

    def release(self, taken: Container[str]) -> None:
        """Closes the files if no more is needed of them, since they hold on to their space."""
        if self._reader and not self.on_disk(taken):
            self._reader, self._large = None, {}

    def _counts(self, name: str, taken: Container[str]) -> bool:
        """A write in the module after the load goes first."""
        if name in taken or name not in self._watches:
            return name not in taken
        seen, values = self._watches[name]
        return attrgetter(name)(self._module) is seen and values.are_current()
