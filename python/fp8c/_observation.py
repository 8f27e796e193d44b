"""A module as it was at one moment, and quick ways to tell whether it still is."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Self

import torch

from . import _weights
from ._fingerprint import Fingerprint
from ._options import Options

wants_gradient = attrgetter("requires_grad")
_form = attrgetter("requires_grad", "dtype", "shape", "device")


class Observation:
    """It does not refer to the module itself."""

    def __init__(self, module: torch.nn.Module, options: Options, *, sharded: bool) -> None:
        self.device = _weights.device_of(module, options, sharded=sharded)
        fingerprint = Fingerprint(module)
        self.digest, self.snapshot = fingerprint.hexdigest(), fingerprint.snapshot
        self.tensors = fingerprint.tensors
        """Weights and constants."""
        self.stored = _weights.stored_tensors(module)
        self.weights = list(dict.fromkeys(self.stored.values()))
        self._forms = list(map(_form, self.weights))
        self._modes = [each.training for each in module.modules()]

    def has_same_programs(self, other: Self) -> bool:
        return (self.digest, self.device) == (other.digest, other.device)

    def forms_are_current(self) -> bool:
        """Whether the weights are what they were, apart from their values."""
        return list(map(_form, self.weights)) == self._forms

    def still_describes(self, module: torch.nn.Module, options: Options, *, sharded: bool) -> bool:
        """Whether the module has changed in no more than values and what `restored` undoes."""
        with self.restored(module, [wanted for wanted, *_ in self._forms]):
            now = Observation(module, options, sharded=sharded)
        are_same = list(map(id, self.weights)) == list(map(id, now.weights))
        return are_same and self.has_same_programs(now)

    @contextmanager
    def restored(self, module: torch.nn.Module, wanted: Sequence[bool]) -> Iterator[None]:
        """Meanwhile, `training` is as it was, and the weights' `requires_grad` is `wanted`."""
        modes = zip(module.modules(), self._modes, strict=False)
        settings: list[tuple[object, str, bool]] = [(x, "training", mode) for x, mode in modes]
        settings += [(x, "requires_grad", on) for x, on in zip(self.weights, wanted, strict=True)]
        flipped = [(x, name, value) for x, name, value in settings if getattr(x, name) != value]
        try:
            for owner, name, value in flipped:
                setattr(owner, name, value)
            yield
        finally:
            for owner, name, value in flipped:
                setattr(owner, name, not value)
