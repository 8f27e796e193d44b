"""The calls that llm.py times. A process prepares one of them, and then repeats it on request."""

import statistics
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from perplexity import MODEL, python_reference, with_torchao
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.modeling_outputs import CausalLMOutputWithPast

import fp8c
from fp8c._native import runtime

PREFILL_TOKENS = 512
PROMPT_TOKENS = 32
NEW_TOKENS = 64
RECIPE = "tensorwise"
CALLS = 200

_call: Callable[[], object]


def repeat(call: Callable[[], object]) -> None:
    """Makes it the one that `time_call` times."""
    global _call
    _call = call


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
    return _seconds(_call)


class _Idle(torch.nn.Module):
    """The least that a language model can do: allocate its logits, and wrap them."""

    def forward(self, vocabulary: int) -> CausalLMOutputWithPast:
        logits: Any = torch.empty(1, 1, vocabulary)
        return CausalLMOutputWithPast(logits=logits)


def _seconds(call: Callable[..., object], *args: Any) -> float:
    start = time.perf_counter()
    call(*args)
    return time.perf_counter() - start


def _outside(native_call: Callable[..., object], call: Callable[[], object]) -> float:
    """The median time of `call`, less that of what stands for the runtime."""
    native: list[float] = []
    with mock.patch.object(
        runtime.Session, "call", lambda *args: native.append(_seconds(native_call, *args))
    ):
        whole = [_seconds(call) for _ in range(CALLS)]
    return statistics.median(total - inner for total, inner in zip(whole, native, strict=True))


def _give_zeros(_session: Any, _entry: int, _inputs: Any, outputs: Any, *_: Any) -> None:
    for each in outputs:
        torch.utils.dlpack.from_dlpack(each).zero_()


def python_seconds() -> tuple[float, float, float]:
    """Python's time in a call without the program, with it, and in a call of `_Idle` after it.

    The program's weights push Python and PyTorch out of the CPU's caches.
    """
    model, ids = _load(1)
    compiled, idle = fp8c.compile(model, recipe=RECIPE), _Idle()
    compiled(ids)
    warm = _outside(_give_zeros, lambda: compiled(ids))
    cold = _outside(runtime.Session.call, lambda: compiled(ids))
    floors = []
    for _ in range(CALLS):
        compiled(ids)
        floors.append(_seconds(idle, model.config.vocab_size))
    return warm, cold, statistics.median(floors)
