"""Chooses the shapes of programs. Each new shape costs a compilation, so there are few."""

import math
from collections.abc import Iterable

from .settings import integer

BUCKETS = (64, 512)
LEAST_CACHED_TOKENS = 2048
# What a call costs however few its tokens, for reading the weights; in tokens.
CALL_COST = 32


def check_buckets(buckets: Iterable[int] | None) -> list[int]:
    if buckets is None:
        return list(BUCKETS)
    try:
        sizes = [integer(size, 1) for size in buckets]
    except (TypeError, ValueError) as error:
        raise type(error)(f"buckets={buckets!r}: expected a list of positive integers") from None
    if not sizes:
        raise ValueError("buckets is empty")
    return sizes


def choose_bucket(buckets: list[int], prompt: int, cache_length: int) -> int:
    """The size of the pieces that take the prompt in soonest. With 1, decoding does it all."""
    sizes = [min(size, cache_length) for size in (*buckets, 1)]
    return min(sizes, key=lambda size: math.ceil(prompt / size) * (size + CALL_COST))


def choose_cache_length(
    batch: int, prompt: int, new_tokens: int, asked: int | None, positions: float
) -> int:
    needed = prompt + new_tokens
    request = f"a prompt of {prompt} tokens and {new_tokens} new ones"
    if needed > positions:
        raise ValueError(f"{request} are longer than the model's {positions} positions")
    if asked is None:
        least = max(needed, LEAST_CACHED_TOKENS // batch)
        return int(min(1 << (least - 1).bit_length(), positions))
    if needed > asked:
        raise ValueError(f"{request} are longer than the cache (max_cache_len={asked})")
    return asked
