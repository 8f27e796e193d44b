"""The module that is exported: some tokens go into the cache, and the next one comes out."""

import inspect

import torch
from transformers import PreTrainedModel

from .. import importer
from .attention import Cache, attending_to, lower

IMPORTING = importer.Options(
    whole_outputs=True,
    strip_prefix="lm.",
    lowerings={torch.ops.fp8c.cached_attention.default: lower},
)


class Step(torch.nn.Module):
    def __init__(self, lm: torch.nn.Module) -> None:
        super().__init__()
        self.lm = check_model(lm)

    def forward(
        self,
        ids: torch.Tensor,
        slot: torch.Tensor,
        last: torch.Tensor | None,
        padding: torch.Tensor | None,
        cache_length: int,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the logits [batch, vocabulary] that follow a token, and their argmax.

        `ids` [batch, tokens] go into the cache from `slot` on. `last` is the index of that token;
        the ids after it only fill a bucket, and later calls overwrite their slots. It is None for
        a single token. `padding` [batch] counts the slots before each row's first token.
        """
        offsets = torch.arange(ids.shape[1], device=ids.device)
        positions = (slot + (offsets if last is None else torch.minimum(offsets, last)))[None]
        is_token = None
        if padding is not None:
            positions = (positions - padding[:, None]).clamp(min=0)
            is_token = torch.arange(cache_length, device=ids.device) >= padding[:, None, None, None]

        cache = Cache(cache_length, slot, is_token)
        with attending_to(cache, self.lm.config):
            output = self.lm(
                input_ids=ids,
                position_ids=positions,
                use_cache=False,
                logits_to_keep=1 if last is None else last[None],
                return_dict=True,
            )
        if cache.layers < self.lm.config.get_text_config().num_hidden_layers:
            raise _refusal(self.lm, "has layers that bypass transformers' AttentionInterface")
        logits = output.logits[:, 0].float()
        return logits, logits.argmax(-1)


def check_model(model: object) -> PreTrainedModel:
    """Refuses a model whose past is more than the keys and values of its attention."""
    if not isinstance(model, PreTrainedModel) or not model.can_generate():
        raise TypeError(
            f"{type(model).__name__} is not a causal language model of transformers, such as "
            "AutoModelForCausalLM gives"
        )
    config = model.config.get_text_config()
    if model.config.is_encoder_decoder:
        raise _refusal(model, "has an encoder")
    if model._is_stateful:
        raise _refusal(model, "has recurrent state")
    kinds = set(getattr(config, "layer_types", None) or ())
    if others := kinds - {"full_attention", "sliding_attention"}:
        raise _refusal(model, f"has layers of type {', '.join(sorted(others))}")
    if not model._can_set_attn_implementation():
        raise _refusal(model, "bypasses transformers' AttentionInterface")
    for name in "position_ids", "logits_to_keep":
        if name not in inspect.signature(model.forward).parameters:
            raise _refusal(model, f"takes no {name}")
    return model


def _refusal(model: PreTrainedModel, reason: str) -> NotImplementedError:
    return NotImplementedError(f"generate cannot run {type(model).__name__}, which {reason}")
