"""Checks prompts, and moves all their padding to the left, so that the rows end together."""

from dataclasses import dataclass
from typing import Self

import torch

from .settings import Settings


@dataclass(frozen=True)
class Prompts:
    ids: torch.Tensor
    """[batch, tokens of the longest prompt]"""
    padding: torch.Tensor
    """[batch]: how many ids at the start of each row are padding."""

    @classmethod
    def align(
        cls, ids: torch.Tensor, mask: torch.Tensor | None, settings: Settings, vocabulary: int
    ) -> Self:
        is_token = _find_tokens(ids, mask, settings)
        counts = is_token.sum(1)
        if not counts.all():
            raise ValueError(f"prompt {int(counts.argmin())} is all padding")
        if len(unknown := ids[is_token & ((ids < 0) | (ids >= vocabulary))]):
            raise IndexError(f"token {int(unknown[0])} is outside the vocabulary of {vocabulary}")

        longest = int(counts.max())
        order = is_token.to(torch.uint8).argsort(dim=1, stable=True)[:, -longest:]
        # A pad token need not have an embedding.
        return cls(torch.where(is_token, ids, 0).long().gather(1, order), longest - counts)


def check_ids(ids: object, device: torch.device) -> None:
    if not isinstance(ids, torch.Tensor):
        raise TypeError(f"input_ids must be a tensor, not a {type(ids).__name__}")
    if ids.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"input_ids must be int64 or int32, not {ids.dtype}")
    if ids.dim() != 2 or not ids.numel():
        raise ValueError(
            f"input_ids must be [batch, tokens], and not empty; its shape is {list(ids.shape)}"
        )
    if ids.device != device:
        raise ValueError(f"input_ids is on {ids.device}, and the model is on {device}")


def _find_tokens(ids: torch.Tensor, mask: object, settings: Settings) -> torch.Tensor:
    if mask is None:
        # A pad token that also ends a text can stand inside a prompt, as it does in a chat.
        if settings.pad_token_id is None or settings.pad_token_id in settings.eos_token_id:
            return torch.ones_like(ids, dtype=torch.bool)
        return ids != settings.pad_token_id
    if not isinstance(mask, torch.Tensor):
        raise TypeError(f"attention_mask must be a tensor, not a {type(mask).__name__}")
    if mask.shape != ids.shape:
        raise ValueError(
            f"attention_mask has shape {list(mask.shape)}, and input_ids has {list(ids.shape)}"
        )
    if ((mask != 0) & (mask != 1)).any():
        raise ValueError("attention_mask must hold only 0 and 1")
    return mask.to(ids.device, torch.bool)
