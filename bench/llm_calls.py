"""The calls that llm.py times. A process prepares one of them, and then repeats it on request."""

import statistics
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from perplexity import MODEL, python_reference, with_torchao
from transformers import AutoModelForCausalLM, AutoTokenizer

import fp8c
from fp8c._native import runtime

PREFILL_TOKENS = 512
PROMPT_TOKENS = 32
NEW_TOKENS = 64
RECIPE = "tensorwise"

_call: Callable[[], object]


def _load(tokens: int, dtype: str = "float32") -> tuple[Any, torch.Tensor]:
    torch.set_grad_enabled(False)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, dtype))
    # Every contender then makes the same number of tokens, whichever they are.
    model.generation_config.eos_token_id = None
    ids = AutoTokenizer.from_pretrained(MODEL)(python_reference()[:8000]).input_ids
    return model, torch.tensor([ids[:tokens]])


def prepare_generate(contender: str) -> None:
    """`contender` is fp8c, or the dtype in which transformers runs."""
    global _call
    if contender == "fp8c":
        model, ids = _load(PROMPT_TOKENS)
        _call = lambda: fp8c.generate(model, ids, max_new_tokens=NEW_TOKENS, recipe=RECIPE)  # noqa: E731
    else:
        model, ids = _load(PROMPT_TOKENS, contender)
        _call = lambda: model.generate(ids, max_new_tokens=NEW_TOKENS, do_sample=False)  # noqa: E731


def prepare_prefill(contender: str) -> None:
    global _call
    model, ids = _load(PREFILL_TOKENS)
    if contender == "fp8c":
        model = fp8c.compile(model, recipe=RECIPE)
    elif contender == "torchao float8":
        model = torch.compile(with_torchao(model, RECIPE), fullgraph=True)
    _call = lambda: model(ids, use_cache=False).logits  # noqa: E731


def time_call() -> float:
    start = time.perf_counter()
    _call()
    return time.perf_counter() - start


def python_seconds() -> float:
    """The median time that a call of the compiled model spends outside the runtime."""
    model, ids = _load(1)
    compiled = fp8c.compile(model, recipe=RECIPE)
    compiled(ids)
    native_call = runtime.Session.call
    native: list[float] = []
    whole: list[float] = []

    def timed_call(*args: Any) -> None:
        start = time.perf_counter()
        native_call(*args)
        native.append(time.perf_counter() - start)

    with mock.patch.object(runtime.Session, "call", timed_call):
        for _ in range(200):
            start = time.perf_counter()
            compiled(ids)
            whole.append(time.perf_counter() - start)
    return statistics.median(total - inner for total, inner in zip(whole, native, strict=True))
