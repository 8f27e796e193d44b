"""Fine-tunes a small language model on a text file, in float8 and in f32, and plots the losses.

python examples/finetune.py                      # on the language reference that comes with Python
python examples/finetune.py book.txt --save tuned
"""

import argparse
import copy
import pydoc_data.topics
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer, get_cosine_schedule_with_warmup

import fp8c

MAX_NORM = 1.0
WINDOW = 20
"""Each batch has its own difficulty, so losses are shown as means over this many steps."""


def loss_fn(model: torch.nn.Module, ids: torch.Tensor) -> Any:
    return model(ids, labels=ids).loss


def train(
    name: str, model: torch.nn.Module, batches: torch.Tensor, args: argparse.Namespace
) -> list[float]:
    optimizer = torch.optim.AdamW(model.parameters(), args.lr, fused=True)
    scheduler = get_cosine_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))

    def step_in_pytorch(ids: torch.Tensor) -> Any:
        optimizer.zero_grad()
        loss = loss_fn(model, ids)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
        optimizer.step()
        return loss

    step: Callable[[torch.Tensor], Any] = step_in_pytorch
    if name == "float8":
        options = {"recipe": args.recipe, "skip": args.skip, "mesh": args.mesh}
        trainer = fp8c.Trainer(model, optimizer, loss_fn, clip_grad_norm=MAX_NORM, **options)
        step = trainer.step

    losses, start = [], time.perf_counter()
    for ids in (bar := tqdm(batches, name, leave=False, disable=None)):
        losses.append(step(ids).item())
        scheduler.step()
        bar.set_postfix(loss=f"{smooth(losses)[-1]:.3f}", refresh=False)
    print(f"{name}: loss {smooth(losses)[-1]:.4f} after {time.perf_counter() - start:.0f} s")
    if name == "float8":
        trainer.update_module()
    return losses


def smooth(losses: list[float]) -> list[float]:
    return [statistics.mean(losses[: end + 1][-WINDOW:]) for end in range(len(losses))]


def plot(curves: dict[str, list[float]], path: Path) -> None:
    """Writes an SVG."""
    low, high = min(map(min, curves.values())) - 0.05, max(map(max, curves.values())) + 0.05
    steps = max(map(len, curves.values()))

    def text(x: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y + 4:.0f}" text-anchor="middle" {style}>{words}</text>'

    shapes = ['<rect width="640" height="360" fill="white"/>', text(335, 348, "step")]
    shapes.append(text(335, 14, f"loss, as the mean of the last {WINDOW} steps"))
    for share in 0, 0.25, 0.5, 0.75, 1:
        y = 310 - 280 * share
        shapes.append(f'<path d="M50 {y}h570" stroke="#ddd"/>')
        shapes.append(text(25, y, f"{low + share * (high - low):.2f}"))
        shapes.append(text(50 + 570 * share, 326, f"{share * steps:g}"))
    for index, (name, losses) in enumerate(curves.items()):
        color = ("#d55e00", "#0072b2")[index]
        points = " ".join(
            f"{50 + 570 * step / steps:.1f},{310 - 280 * (loss - low) / (high - low):.1f}"
            for step, loss in enumerate(losses, 1)
        )
        shapes.append(f'<polyline points="{points}" fill="none" stroke="{color}"/>')
        shapes.append(text(590, 46 + 18 * index, name, f'fill="{color}"'))
    frame = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 360" font-family="sans-serif"'
    path.write_text("\n".join([f'<svg {frame} font-size="12">', *shapes, "</svg>\n"]))


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tunes a language model in float8.")
    parser.add_argument("text", nargs="?", type=Path, help="by default, Python's reference")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--recipe", default="rowwise")
    # A float8 head makes the gradients of all layers below it much noisier.
    parser.add_argument("--skip", default="lm_head", help="layers to keep out of float8")
    parser.add_argument("--mesh", help="such as dp=2,tp=2")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=2, help="sequences in a step")
    parser.add_argument("--length", type=int, default=64, help="tokens in a sequence")
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--plot", type=Path, default="losses.svg")
    parser.add_argument("--save", type=Path, help="a folder for the model tuned in float8")
    args = parser.parse_args()
    if min(args.steps, args.batch, args.length - 1) < 1:
        parser.error("it takes at least one step, on one sequence of two tokens")

    reference = "\n".join(dict.fromkeys(pydoc_data.topics.topics.values()))
    try:
        text = args.text.read_text(encoding="utf-8-sig") if args.text else reference
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read '{args.text}' as UTF-8 text: {error}")
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    ids = torch.tensor(tokenizer(text, verbose=False).input_ids)
    if len(ids) < args.length:
        parser.error(f"the text has only {len(ids)} tokens")
    torch.manual_seed(0)
    sequences = ids.unfold(0, args.length, 1)
    batches = sequences[torch.randint(len(sequences), (args.steps, args.batch))].to(args.device)

    # As loaded, it is in eval mode. Without dropout, the two runs differ only in their arithmetic.
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).to(args.device)
    models = {"float8": model, "f32": copy.deepcopy(model)}
    curves = {name: smooth(train(name, each, batches, args)) for name, each in models.items()}
    plot(curves, args.plot)
    print(f"float8 ends {curves['float8'][-1] / curves['f32'][-1] - 1:+.2%} from f32: {args.plot}")
    if args.save:
        model.save_pretrained(args.save)
        tokenizer.save_pretrained(args.save)


if __name__ == "__main__":
    main()
