"""The calls that llm.py times. A process prepares one of them, and then repeats it on request."""

import os
import resource
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import llama_cpp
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
INT8, LLAMA_CPP = "fp8c int8_weight", "llama.cpp Q8_0"

_timer: Callable[[], float]


def repeat(call: Callable[[], object]) -> None:
    """Makes it the one that `time_call` times."""
    global _timer
    _timer = partial(_seconds, call)


def _load(tokens: int, dtype: str = "float32") -> tuple[Any, torch.Tensor]:
    torch.set_grad_enabled(False)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, dtype))
    # Every contender then makes the same number of tokens, whichever they are.
    model.generation_config.eos_token_id = None
    ids = AutoTokenizer.from_pretrained(MODEL)(python_reference()[:8000]).input_ids
    return model, torch.tensor([ids[:tokens]])


def prepare_generate(contender: str) -> None:
    """`contender` is fp8c, `INT8`, `LLAMA_CPP`, or the dtype in which transformers runs."""
    if contender == LLAMA_CPP:
        _prepare_llama_cpp()
    elif recipe := {"fp8c": RECIPE, INT8: "int8_weight"}.get(contender):
        model, ids = _load(PROMPT_TOKENS)
        repeat(lambda: fp8c.generate(model, ids, max_new_tokens=NEW_TOKENS, recipe=recipe))
    else:
        model, ids = _load(PROMPT_TOKENS, contender)
        repeat(lambda: model.generate(ids, max_new_tokens=NEW_TOKENS, do_sample=False))


def _prepare_llama_cpp() -> None:
    global _timer
    path = Path(os.environ["FP8C_CACHE_DIR"], "model.gguf")
    llama_cpp.write_model(_load(0)[0], path)
    _timer = partial(llama_cpp.time_generation, path, PROMPT_TOKENS, NEW_TOKENS)


def prepare_prefill(contender: str) -> None:
    model, ids = _load(PREFILL_TOKENS)
    if contender == "fp8c":
        model = fp8c.compile(model, recipe=RECIPE)
    elif contender == "torchao float8":
        model = torch.compile(with_torchao(model, RECIPE), fullgraph=True)
    repeat(lambda: model(ids, use_cache=False).logits)


def time_call() -> float:
    return _timer()


def peak_bytes() -> int:
    """The most that this process has had resident."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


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
