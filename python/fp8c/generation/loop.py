"""Appends tokens to a batch of prompts until every row has ended."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch
from transformers import PreTrainedModel

from .._options import Options
from .choice import Chooser
from .decoder import Decoder, kept_for
from .prompts import Prompts, check_ids
from .settings import Settings
from .sizes import check_buckets, choose_bucket, choose_cache_length

if TYPE_CHECKING:
    from . import Streamer


def continue_text(
    model: PreTrainedModel,
    ids: torch.Tensor,
    mask: torch.Tensor | None,
    settings: Settings,
    options: Options,
    buckets: Iterable[int] | None,
    generator: torch.Generator | None,
    streamer: "Streamer | None",
) -> torch.Tensor:
    kept = kept_for(model, options)
    check_ids(ids, kept.programs.device(model))
    config = model.config.get_text_config()
    prompts = Prompts.align(ids, mask, settings, config.vocab_size)
    (batch, width), longest = ids.shape, prompts.ids.shape[1]
    positions = getattr(config, "max_position_embeddings", None) or math.inf
    count = settings.new_tokens(width, room=positions - longest)
    cache_length = choose_cache_length(batch, longest, count, settings.max_cache_len, positions)
    bucket = choose_bucket(check_buckets(buckets), longest, cache_length)

    choose = Chooser(settings, width, generator, ids.device)
    text = torch.cat([ids.long(), ids.new_zeros(batch, count)], dim=1)
    has_ended = torch.zeros(batch, dtype=torch.bool, device=ids.device)

    with kept.programs.lock:
        decoder = Decoder(model, kept, prompts, cache_length)
        if streamer is not None:
            streamer.put(ids.cpu())
        prediction = decoder.prefill(bucket)
        for length in range(width, width + count):
            tokens = choose(text[:, :length], *prediction)
            if settings.do_sample:
                tokens = kept.programs.agree(tokens)
            text[:, length] = tokens.masked_fill(has_ended, settings.filler)
            if streamer is not None:
                streamer.put(text[:, length].cpu())
            has_ended |= choose.ends(tokens)
            if length + 1 == width + count or has_ended.all():
                break
            prediction = decoder.decode(tokens)
        kept.programs.check()
    if streamer is not None:
        streamer.end()
    return text[:, : length + 1].contiguous()
