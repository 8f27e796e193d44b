"""Measures a language model's perplexity, size and speed under each recipe.

.venv/bin/python bench/recipes.py [--model NAME] [--tokens N] [RECIPE ...]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from perplexity import MODEL, cut_windows, perplexity, python_reference
from tables import print_table
from transformers import AutoModelForCausalLM, AutoTokenizer

import fp8c

RECIPES = [
    "none",
    "tensorwise",
    "delayed",
    "rowwise",
    "blockwise",
    "mxfp8",
    "fp8_weight",
    "int8_weight",
    "uint8_weight",
    "int4_weight",
]
PROMPT_TOKENS, NEW_TOKENS, ROUNDS = 32, 64, 5


def tokens_a_second(call: Callable[[], object], tokens: int) -> str:
    """The first call, which compiles, is left out."""
    times = []
    for _ in range(ROUNDS + 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return f"{tokens / statistics.median(times[1:]):,.0f}"


@torch.no_grad()
def measure(model: Any, windows: torch.Tensor, recipe: str, exact: float) -> list[str]:
    compiled, window = fp8c.compile(model, recipe=recipe), windows[:1]
    score = perplexity(compiled, windows, recipe)
    prefill = tokens_a_second(lambda: compiled(window), window.numel())
    prompt = window[:, :PROMPT_TOKENS]
    decode = tokens_a_second(
        lambda: fp8c.generate(compiled, prompt, max_new_tokens=NEW_TOKENS), NEW_TOKENS
    )
    compiled(window[:, :1])
    size = compiled.report()["peak_bytes"]
    quality = f"{score:.3f} ({score / exact - 1:+.1%})"
    return [f"`{recipe}`", quality, f"{size / 1e6:.0f} MB", decode, prefill]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipes", nargs="*", metavar="RECIPE", default=RECIPES)
    parser.add_argument("--model", default=MODEL, help="a name or folder for transformers")
    parser.add_argument("--tokens", type=int, default=8192, help="default: %(default)s")
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    windows = cut_windows(tokenizer(python_reference(), verbose=False).input_ids, args.tokens)
    model: Any = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    model.generation_config.eos_token_id = None
    exact = perplexity(model, windows, "PyTorch")
    rows = [measure(model, windows, recipe, exact) for recipe in args.recipes]
    print(f"{args.model}: PyTorch's perplexity in f32 is {exact:.3f}")
    print_table(["Recipe", "Perplexity", "Memory", "Generated tokens/s", "Prompt tokens/s"], rows)


if __name__ == "__main__":
    main()
