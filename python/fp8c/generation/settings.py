"""The settings of transformers' `generate`: the caller's, else the model's, else the defaults."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from transformers import GenerationConfig

from .._options import switch

NAMES = frozenset(name for name in vars(GenerationConfig()) if not name.startswith("_"))
# These cannot change the tokens that follow a prompt.
_IMMATERIAL = {
    "bos_token_id",
    "cache_implementation",
    "compile_config",
    "disable_compile",
    "transformers_version",
    "use_cache",
}
_SAMPLING = ("temperature", "top_k", "top_p", "min_p")


@dataclass(frozen=True)
class Settings:
    max_new_tokens: int | None = None
    max_length: int | None = None
    min_new_tokens: int | None = None
    min_length: int = 0
    max_cache_len: int | None = None
    eos_token_id: tuple[int, ...] = ()
    pad_token_id: int | None = None
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 1.0
    min_p: float = 0.0

    @classmethod
    def merge(cls, config: GenerationConfig, given: Mapping[str, Any]) -> Self:
        """An argument of None takes back what `config` says, as in transformers."""
        neutral = GenerationConfig._get_default_generation_params()
        values, unsupported = {}, []
        for name in sorted(NAMES - _IMMATERIAL):
            value = given.get(name, getattr(config, name, None))
            if value is None:
                continue
            setting = f"{name}={value!r}" + ("" if name in given else " in the generation_config")
            if name in _PARSERS:
                try:
                    values[name] = _PARSERS[name](value)
                except (TypeError, ValueError) as error:
                    raise type(error)(f"{setting}: {error}") from None
            elif value != neutral.get(name, False):
                unsupported.append(setting)
        if unsupported:
            raise NotImplementedError(f"generate does not implement {', '.join(unsupported)}")
        # transformers' default holds only where nobody has spoken.
        if "top_k" in given and given["top_k"] is None:
            values["top_k"] = 0

        settings = cls(**values)
        if settings.do_sample and settings.temperature == 0:
            raise ValueError("temperature=0 cannot be sampled; pass do_sample=False")
        asked = [name for name in _SAMPLING if given.get(name) is not None]
        if asked and not settings.do_sample and "do_sample" not in given:
            raise ValueError(f"{asked[0]} has no effect without do_sample=True")
        return settings

    @property
    def filler(self) -> int:
        """What follows the end of a row while others go on."""
        if self.pad_token_id is not None:
            return self.pad_token_id
        return self.eos_token_id[0] if self.eos_token_id else 0

    def new_tokens(self, prompt: int, room: float) -> int:
        """How many tokens to add at most, given the width of the prompt and the room after it."""
        if self.max_new_tokens is not None:
            return self.max_new_tokens
        if self.max_length is None:
            return int(max(min(20, room), 1))
        if prompt >= self.max_length:
            raise ValueError(
                f"the prompt has {prompt} tokens, and max_length is {self.max_length}; "
                "raise that, or pass max_new_tokens"
            )
        return self.max_length - prompt


def integer(value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError("expected an integer")
    if value < least:
        raise ValueError(f"expected at least {least}")
    return int(value)


def _number(value: Any, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError("expected a number")
    if not 0 <= value <= most or value == math.inf:
        raise ValueError(f"expected a number from 0 {'up' if most == math.inf else f'to {most}'}")
    return float(value)


def _tokens(value: Any) -> tuple[int, ...]:
    value = value.tolist() if isinstance(value, torch.Tensor) else value
    each = value if isinstance(value, list | tuple) else [value]
    return tuple(integer(token, -1) for token in each)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "max_new_tokens": lambda value: integer(value, 1),
    "max_length": lambda value: integer(value, 1),
    "min_new_tokens": lambda value: integer(value, 0),
    "min_length": lambda value: integer(value, 0),
    "max_cache_len": lambda value: integer(value, 1),
    "eos_token_id": _tokens,
    "pad_token_id": lambda value: integer(value, -1),
    "repetition_penalty": _number,
    "no_repeat_ngram_size": lambda value: integer(value, 0),
    "do_sample": switch,
    "temperature": _number,
    "top_k": lambda value: integer(value, 0),
    "top_p": lambda value: _number(value, 1),
    "min_p": lambda value: _number(value, 1),
}
