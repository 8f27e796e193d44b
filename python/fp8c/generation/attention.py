"""Attention over a key-value cache that is the program's state.

While a model is traced, transformers hands its masks and its attention to `describe_mask` and
`attend`. They leave one `fp8c::cached_attention` in the graph for each layer, and `lower` turns
that into the compiler's ops. So no model's code is known here.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig

if TYPE_CHECKING:
    from ..importer.builder import Builder, Value

IMPLEMENTATION = "fp8c_cached"
# What models pass to attention that does not change its result. The mask has the window too.
BYSTANDERS = {"cache_position", "output_attentions", "position_ids", "sliding_window", "use_cache"}
FEATURES = {
    "alibi": "ALiBi",
    "position_bias": "a position bias",
    "s_aux": "attention sinks",
    "softcap": "a soft cap on the scores",
}


@dataclass
class Cache:
    """The cache as one call of the model sees it."""

    length: int
    slot: torch.Tensor
    """Where the call's first token goes."""
    is_token: torch.Tensor | None
    """[batch, 1, 1, length]: false for the slots of padding."""
    layers: int = 0


@dataclass(frozen=True)
class Mask:
    """Goes through the model in place of a mask."""

    window: int | None = None
    unsupported: str | None = None
    """Models also make masks that no layer uses, so only a use is an error."""


_cache = contextvars.ContextVar[Cache]("cache")


@contextlib.contextmanager
def attending_to(cache: Cache, config: PreTrainedConfig) -> Iterator[None]:
    AttentionInterface.register(IMPLEMENTATION, attend)
    AttentionMaskInterface.register(IMPLEMENTATION, describe_mask)
    implementation, config._attn_implementation = config._attn_implementation, IMPLEMENTATION
    token = _cache.set(cache)
    try:
        yield
    except AttributeError as error:
        if not isinstance(error.obj, Mask):
            raise
        raise NotImplementedError(
            f"{config.model_type} computes with its attention mask, which generate lacks"
        ) from error
    finally:
        _cache.reset(token)
        config._attn_implementation = implementation


def describe_mask(
    config: PreTrainedConfig, use_vmap: bool, local_size: int | None = None, **details: Any
) -> Mask:
    if "allow_is_bidirectional_skip" in details:
        return Mask(unsupported="bidirectional attention")
    if use_vmap:
        return Mask(unsupported="a mask function of its own")
    if local_size not in (None, getattr(config, "sliding_window", None)):
        return Mask(unsupported="chunked attention")
    return Mask(local_size)


def attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: object,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **extras: Any,
) -> tuple[torch.Tensor, None]:
    mask = attention_mask
    if not isinstance(mask, Mask):
        mask = Mask(unsupported="a mask of its own")
    unsupported = [
        FEATURES.get(name, f"the argument {name}")
        for name, extra in extras.items()
        if extra is not None and extra is not False and name not in BYSTANDERS
    ]
    if mask.unsupported:
        unsupported.append(mask.unsupported)
    elif not (getattr(module, "is_causal", True) if is_causal is None else is_causal):
        unsupported.append("bidirectional attention")
    if dropout:
        unsupported.append("dropout (call eval() on the model)")
    if unsupported:
        raise NotImplementedError(
            f"{type(module).__name__} uses {' and '.join(unsupported)}, which generate lacks"
        )

    cache = _cache.get()
    name = f"cache.{cache.layers}"
    cache.layers += 1
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    query, key, value = (each.transpose(1, 2) for each in (query, key, value))
    result = torch.ops.fp8c.cached_attention(
        query, key, value, cache.slot, cache.is_token, name, cache.length, scale, mask.window
    )
    return result, None


torch.library.define(
    "fp8c::cached_attention",
    "(Tensor query, Tensor key, Tensor value, Tensor slot, Tensor? is_token,"
    " str name, int length, float scale, int? window) -> Tensor",
)


def _result(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any) -> torch.Tensor:
    return query.new_empty(*query.shape[:-1], value.shape[-1])


torch.library.register_fake("fp8c::cached_attention", _result)


def lower(
    builder: "Builder",
    query: "Value",
    key: "Value",
    value: "Value",
    slot: "Value",
    is_token: "Value | None",
    name: str,
    length: int,
    scale: float,
    window: int | None,
) -> "Value":
    def store(part: str, new: "Value") -> "Value":
        batch, _, heads, size = new.shape
        state = builder.state(f"{name}.{part}", (batch, length, heads, size), new.dtype)
        state = builder.overwrite(state, new, 1, slot)
        builder.set_state(f"{name}.{part}", state)
        return state

    keys, values = store("keys", key), store("values", value)
    return builder.attention(
        query, keys, values, scale=scale, mask=is_token, position=slot, causal=True, window=window
    )
