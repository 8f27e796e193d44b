"""Runs a model's programs over one batch: the prompts in pieces, then a token at a time."""

import weakref
from dataclasses import dataclass

import torch

from .._options import Options
from .._program import Program
from .._programs import ProgramSet
from .prompts import Prompts
from .step import IMPORTING, Step

Prediction = tuple[torch.Tensor, torch.Tensor]
"""The next token's logits, and their argmax."""


@dataclass
class Kept:
    """What outlives a call of `generate`. It does not refer to the model."""

    programs: ProgramSet
    cache_shape: tuple[int, int] | None = None
    """The batch size and length of the one cache that the loaded programs share."""


_kept = weakref.WeakKeyDictionary[torch.nn.Module, dict[Options, Kept]]()


def kept_for(model: torch.nn.Module, options: Options) -> Kept:
    by_options = _kept.setdefault(model, {})
    if options not in by_options:
        by_options[options] = Kept(ProgramSet(options, importing=IMPORTING, wrap=Step))
    return by_options[options]


class Decoder:
    def __init__(
        self, model: torch.nn.Module, kept: Kept, prompts: Prompts, cache_length: int
    ) -> None:
        if kept.cache_shape != (shape := (len(prompts.ids), cache_length)):
            kept.programs.drop_state()
            kept.cache_shape = shape
        self._model, self._programs, self._cache_length = model, kept.programs, cache_length
        self._device = prompts.ids.device
        self._ids = prompts.ids
        self._padding = prompts.padding if len(prompts.ids) > 1 else None
        self._slot = self._scalar(self._ids.shape[1] - 1)
        self._decode: Program | None = None

    def prefill(self, bucket: int) -> Prediction:
        length = self._ids.shape[1]
        program = None
        for start in range(0, length, bucket):
            # A piece that would overhang the cache moves back, and repeats some tokens.
            start = min(start, self._cache_length - bucket)
            last = min(bucket, length - start) - 1
            ids = self._ids[:, start + torch.arange(bucket, device=self._device).clamp(max=last)]
            arguments = self._arguments(
                ids, self._scalar(start), self._scalar(last) if bucket > 1 else None
            )
            program = program or self._programs.find(self._model, arguments, {})
            prediction: Prediction = program(*arguments)
        return prediction

    def decode(self, tokens: torch.Tensor) -> Prediction:
        arguments = self._arguments(tokens[:, None], self._slot.add_(1), None)
        self._decode = self._decode or self._programs.find(self._model, arguments, {})
        prediction: Prediction = self._decode(*arguments)
        return prediction

    def _arguments(
        self, ids: torch.Tensor, slot: torch.Tensor, last: torch.Tensor | None
    ) -> tuple[object, ...]:
        return ids, slot, last, self._padding, self._cache_length

    def _scalar(self, value: int) -> torch.Tensor:
        return torch.tensor(value, device=self._device)
