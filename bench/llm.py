"""Times SmolLM2-135M under fp8c, transformers, torchao and llama.cpp.

.venv/bin/python bench/llm.py [--rounds N] [--only generate|int8|prefill|python]

The int8 part needs llama.cpp's llama-bench on the PATH.
"""

import argparse
import multiprocessing
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import llama_cpp
import llm_calls
from tables import Target, print_table, print_verdicts

SETTLE_SECONDS = 0.25
"""How long an idle process's OpenMP threads may go on spinning."""

Prepare = Callable[[str], None]
Part = Callable[[int], Iterator[Target]]
"""It takes the number of rounds."""


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def time_call(process: ProcessPoolExecutor) -> float:
    time.sleep(SETTLE_SECONDS)
    return process.submit(llm_calls.time_call).result()


def first_call(process: ProcessPoolExecutor, prepare: Prepare, contender: str) -> float:
    print(f"starting {contender}", file=sys.stderr)
    process.submit(prepare, contender).result()
    return time_call(process)


def race(prepare: Prepare, contenders: list[str], rounds: int) -> dict[str, list[float]]:
    """Contenders take turns, so that a slow minute of the machine slows them all."""
    with ExitStack() as stack:
        processes = {name: stack.enter_context(new_process()) for name in contenders}
        for name, process in processes.items():
            first_call(process, prepare, name)
        times = [[time_call(each) for each in processes.values()] for _ in range(rounds)]
    return {name: [each[index] for each in times] for index, name in enumerate(contenders)}


def report(title: str, seconds: dict[str, list[float]], tokens: int) -> dict[str, float]:
    """Prints a race, and returns how many times faster than each contender the first is."""
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    ours = next(iter(medians.values()))
    ratios = {name: median / ours for name, median in medians.items()}
    rows = [
        [
            name,
            f"{medians[name]:.3f} s ({ratios[name]:.2f}×)",
            f"{min(times):.3f}–{max(times):.3f} s",
            f"{tokens / medians[name]:.1f}",
        ]
        for name, times in seconds.items()
    ]
    print_table([title, "Median", "Range", "Tokens a second"], rows)
    return ratios


def start_up(name: str, prepare: Prepare) -> Iterator[Target]:
    """The cache lacks the programs for the first process, and has them for the second."""
    for kind, limit in ("first", 30), ("cached", 3):
        with new_process() as process:
            seconds = first_call(process, prepare, "fp8c")
        yield f"{name}, {kind} call", f"{seconds:.1f} s", f"under {limit} s", seconds < limit


def generate(rounds: int) -> Iterator[Target]:
    yield from start_up("generate", llm_calls.prepare_generate)
    dtypes = ["float32", "bfloat16", "float16"]
    seconds = race(llm_calls.prepare_generate, ["fp8c", *dtypes], rounds)
    title = f"{llm_calls.NEW_TOKENS} tokens after {llm_calls.PROMPT_TOKENS}"
    ratios = report(title, seconds, llm_calls.NEW_TOKENS)
    ratio, best = min((ratios[dtype], dtype) for dtype in dtypes)
    yield "generate", f"{ratio:.2f}× transformers in {best}", "at least 3.5×", ratio >= 3.5


def int8(rounds: int) -> Iterator[Target]:
    figure, ratio = f"not run: no {llama_cpp.PROGRAM} on the PATH", 0.0
    if shutil.which(llama_cpp.PROGRAM):
        seconds = race(llm_calls.prepare_generate, [llm_calls.INT8, llm_calls.LLAMA_CPP], rounds)
        ratio = report("With 8-bit weights", seconds, llm_calls.NEW_TOKENS)[llm_calls.LLAMA_CPP]
        figure = f"{ratio:.2f}× {llm_calls.LLAMA_CPP}"
    yield "generate, int8_weight", figure, "at least 1×", ratio >= 1


def prefill(rounds: int) -> Iterator[Target]:
    yield from start_up("prefill", llm_calls.prepare_prefill)
    seconds = race(llm_calls.prepare_prefill, ["fp8c", "torchao float8", "float32"], rounds)
    tokens = llm_calls.PREFILL_TOKENS
    ratio = report(f"Prefill of {tokens} tokens", seconds, tokens)["torchao float8"]
    yield "prefill", f"{ratio:.2f}× torchao float8", "at least 2×", ratio >= 2


def python(_rounds: int) -> Iterator[Target]:
    with new_process() as process:
        seconds = process.submit(llm_calls.python_seconds).result()
    warm, cold, idle = (each * 1e6 for each in seconds)
    yield "Python in a call, by itself", f"{warm:.0f} µs", "under 100 µs", warm < 100
    figure = f"{cold:.0f} µs; an idle module takes {idle:.0f}"
    yield "Python in a call, after the program", figure, "under 100 µs", cold < 100


def run_parts(doc: str, title: str, parts: Mapping[str, Part], rounds_help: str) -> None:
    """A bench's command line. Its processes share a cache that starts empty."""
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("--only", choices=parts, help="run one part")
    parser.add_argument("--rounds", type=int, default=7, help=rounds_help)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be positive")

    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"FP8C_CACHE_DIR": cache, "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        chosen = [parts[args.only]] if args.only else parts.values()
        targets = [target for part in chosen for target in part(args.rounds)]
    print_verdicts(title, targets)


PARTS: dict[str, Part] = {"generate": generate, "int8": int8, "prefill": prefill, "python": python}

if __name__ == "__main__":
    run_parts(__doc__, f"SmolLM2-135M, {llm_calls.RECIPE}", PARTS, "timed calls of each contender")
