"""Picks the next token with transformers' own processors, so that a seed gives the same text."""

import torch
from transformers.generation import logits_process

from .settings import Settings


class Chooser:
    def __init__(
        self,
        settings: Settings,
        prompt: int,
        generator: torch.Generator | None,
        device: torch.device,
    ) -> None:
        if not isinstance(generator, torch.Generator | None):
            raise TypeError(f"generator must be a torch.Generator, not {type(generator).__name__}")
        self._samples = settings.do_sample
        self._generator = generator
        self._ends = torch.tensor(settings.eos_token_id, dtype=torch.int64, device=device)
        self._least_length = settings.min_length
        if settings.min_new_tokens is not None:
            self._least_length = prompt + settings.min_new_tokens
        self._processors = _processors(settings)

    def __call__(
        self, text: torch.Tensor, logits: torch.Tensor, argmax: torch.Tensor
    ) -> torch.Tensor:
        may_end = text.shape[1] >= self._least_length
        is_greedy = not self._samples and not self._processors
        if is_greedy and (may_end or not self.ends(argmax).any()):
            return argmax
        if not may_end:
            is_end = self.ends(torch.arange(logits.shape[1], device=logits.device))
            logits = logits.masked_fill(is_end, -torch.inf)
        for processor in self._processors:
            logits = processor(text, logits)
        if not self._samples:
            return logits.argmax(-1)
        return torch.multinomial(logits.softmax(-1), 1, generator=self._generator)[:, 0]

    def ends(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.isin(tokens, self._ends)


def _processors(settings: Settings) -> list[logits_process.LogitsProcessor]:
    """In transformers' order. Each row ends with the value that changes nothing."""
    rows = [
        (logits_process.RepetitionPenaltyLogitsProcessor, settings.repetition_penalty, 1),
        (logits_process.NoRepeatNGramLogitsProcessor, settings.no_repeat_ngram_size, 0),
    ]
    if settings.do_sample:
        rows += [
            (logits_process.TemperatureLogitsWarper, settings.temperature, 1),
            (logits_process.TopKLogitsWarper, settings.top_k, 0),
            (logits_process.TopPLogitsWarper, settings.top_p, 1),
            (logits_process.MinPLogitsWarper, settings.min_p, 0),
        ]
    return [processor(value) for processor, value, neutral in rows if value != neutral]
