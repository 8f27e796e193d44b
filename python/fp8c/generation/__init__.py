"""Text generation with a key-value cache that lives in the programs."""

import dataclasses
import difflib
from collections.abc import Iterable
from typing import Any, Protocol

import torch

from .._module import CompiledModule
from .._options import Options

_OPTIONS = {field.name for field in dataclasses.fields(Options)}


class Streamer(Protocol):
    """As transformers' streamers: `put` gets the prompts, then each step's tokens."""

    def put(self, value: torch.Tensor, /) -> None: ...
    def end(self) -> None: ...


def generate(
    model: torch.nn.Module,
    input_ids: torch.Tensor,
    attention_mask: torch.Tensor | None = None,
    *,
    buckets: Iterable[int] | None = None,
    generator: torch.Generator | None = None,
    streamer: Streamer | None = None,
    **keywords: Any,
) -> torch.Tensor:
    """Continues `input_ids` [batch, tokens], and returns them with the new tokens appended.

    `model` is a causal language model of transformers. The keywords are settings of its
    `generate`, such as `max_new_tokens` and `do_sample`, and options of `fp8c.compile`, such as
    `recipe` and `mesh`. A setting that is not implemented is an error. If `model` came from
    `fp8c.compile`, its options are the defaults.

    Prompts are taken in pieces of one of the sizes in `buckets`. Programs and weights are kept for
    the next call, for as long as the model lives.
    """
    # These load transformers, which takes seconds that `import fp8c` should not.
    from .loop import continue_text
    from .settings import NAMES, Settings
    from .step import check_model

    options, is_compiled = Options(), isinstance(model, CompiledModule)
    if isinstance(model, CompiledModule):
        options, model = model._options, model.original
    lm = check_model(model)
    for name in keywords.keys() - NAMES - _OPTIONS:
        close = difflib.get_close_matches(name, NAMES | _OPTIONS, n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise TypeError(f"generate has no setting or option {name!r}{hint}")
    given = {name: keywords.pop(name) for name in NAMES & keywords.keys()}
    settings = Settings.merge(lm.generation_config, given)
    if "recipe" in keywords or not is_compiled:  # The default recipe depends on the weights.
        keywords = {"recipe": None, "weights": options.weights} | keywords
    parsed = Options.parse(keywords)
    options = dataclasses.replace(options, **{name: getattr(parsed, name) for name in keywords})
    return continue_text(
        lm, input_ids, attention_mask, settings, options, buckets, generator, streamer
    )
