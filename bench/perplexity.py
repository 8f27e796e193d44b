"""Measures a language model's perplexity in f32, and under each recipe in fp8c and in torchao.

.venv/bin/python bench/perplexity.py [--model NAME] [--text FILE] [--tokens N]
"""

import argparse
import copy
import math
import pydoc_data.topics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from tables import print_table
from tqdm import tqdm
from train_steps import to_torchao
from transformers import AutoModelForCausalLM, AutoTokenizer

import fp8c

MODEL = "HuggingFaceTB/SmolLM2-135M"
RECIPES = ("tensorwise", "rowwise")
WINDOW = 512
TOLERANCE = 0.01


def python_reference() -> str:
    """The chapters of the language reference that come with Python, for its `help`."""
    return "\n".join(dict.fromkeys(pydoc_data.topics.topics.values()))


def cut_windows(ids: list[int], tokens: int) -> torch.Tensor:
    """Returns [windows, WINDOW], spread evenly over the text and not overlapping."""
    count, available = tokens // WINDOW, len(ids) // WINDOW
    if not 0 < count <= available:
        raise ValueError(f"cannot take {tokens} of {len(ids)} tokens in windows of {WINDOW}")
    windows = torch.tensor(ids[: available * WINDOW]).view(available, WINDOW)
    return windows[torch.arange(count) * available // count]


def with_torchao(model: torch.nn.Module, recipe: str) -> torch.nn.Module:
    """A copy in which every linear layer, the head included, follows the recipe."""
    to_torchao(converted := copy.deepcopy(model), recipe, emulate=True)
    return converted


@torch.no_grad()
def perplexity(model: Callable[..., Any], windows: torch.Tensor, name: str) -> float:
    """Each window is a call of its own, and so has its own scales."""
    losses = [
        torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:]).item()
        for ids in tqdm(windows, name, leave=False, disable=None)
    ]
    return math.exp(sum(losses) / len(losses))


def compare(model: torch.nn.Module, windows: torch.Tensor, recipe: str) -> tuple[float, float]:
    """Returns fp8c's perplexity and torchao's."""
    return (
        perplexity(fp8c.compile(model, recipe=recipe), windows, f"fp8c {recipe}"),
        perplexity(with_torchao(model, recipe), windows, f"torchao {recipe}"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default=MODEL, help="a name or folder for transformers")
    parser.add_argument("--text", type=Path, metavar="FILE", help="default: Python's reference")
    parser.add_argument("--tokens", type=int, default=8192, help="default: %(default)s")
    args = parser.parse_args()

    try:
        text = args.text.read_text() if args.text else python_reference()
        tokenizer = AutoTokenizer.from_pretrained(args.model)
        windows = cut_windows(tokenizer(text, verbose=False).input_ids, args.tokens)
        model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    except (OSError, ValueError) as error:
        sys.exit(f"perplexity.py: {error}")

    rows = [["f32", "", f"{perplexity(model, windows, 'f32'):.3f}", "", "", ""]]
    for recipe in RECIPES:
        ours, theirs = compare(model, windows, recipe)
        excess = ours / theirs - 1
        verdict = "pass" if abs(excess) <= TOLERANCE else "miss"
        figures = f"{ours:.3f}", f"{theirs:.3f}", f"{excess:+.2%}"
        rows.append([recipe, *figures, f"within {TOLERANCE:.0%}", verdict])
    print(f"{args.model}, {len(windows)} windows of {WINDOW} tokens")
    print_table(["Perplexity", "fp8c", "PyTorch, torchao", "Difference", "Target", "Verdict"], rows)


if __name__ == "__main__":
    main()
