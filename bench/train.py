"""Times an AdamW step under fp8c, torchao and PyTorch: of a SwiGLU block, and of SmolLM2-135M.

.venv/bin/python bench/train.py [--rounds N] [--only block|llama]
"""

from collections.abc import Iterator

import llm_calls
import torch
from llm import first_call, new_process, race, report, run_parts, time_call
from perplexity import MODEL, python_reference
from tables import Target
from train_steps import LEARNING_RATE, NextToken, Regression, to_torchao, torch_step
from transformers import AutoModelForCausalLM, AutoTokenizer

import fp8c

TOKENS, DIM, HIDDEN, SEQUENCES = 256, 1024, 4096, 2
TORCHAO, F32 = "torchao float8", "PyTorch f32"


def prepare(contender: str, model: torch.nn.Module, batch: list[torch.Tensor]) -> None:
    if contender == "fp8c":
        optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE)
        trainer = fp8c.Trainer(model, optimizer, lambda model, *batch: model(*batch))
        llm_calls.repeat(lambda: trainer.step(*batch))
        return
    if contender == TORCHAO:
        to_torchao(model, emulate=True)
        model.compile(fullgraph=True)
    llm_calls.repeat(torch_step(model, batch))


def prepare_block(contender: str) -> None:
    torch.manual_seed(0)
    prepare(contender, Regression(DIM, HIDDEN), [torch.randn(TOKENS, DIM) for _ in range(2)])


def prepare_llama(contender: str) -> None:
    lm = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).train()
    ids = AutoTokenizer.from_pretrained(MODEL)(python_reference()[:8000]).input_ids
    prepare(contender, NextToken(lm), [torch.tensor(ids[:TOKENS]).view(SEQUENCES, -1)])


def block(rounds: int) -> Iterator[Target]:
    seconds = race(prepare_block, ["fp8c", TORCHAO, F32], 5 * rounds)
    ratios = report(f"SwiGLU {DIM} → {HIDDEN}, {TOKENS} tokens", seconds, TOKENS)
    goal = 2.2 if torch.cpu.get_capabilities()["avx512_bf16"] else 1.8
    yield "block", f"{ratios[TORCHAO]:.2f}× {TORCHAO}", f"at least {goal}×", ratios[TORCHAO] >= goal
    yield "block", f"{ratios[F32]:.2f}× {F32}", "above 1×", ratios[F32] > 1


def start(contender: str) -> tuple[float, int]:
    """Returns the time of a process's first step, and its peak memory after two more."""
    with new_process() as process:
        seconds = first_call(process, prepare_llama, contender)
        for _ in range(2):
            time_call(process)
        return seconds, process.submit(llm_calls.peak_bytes).result()


def llama(rounds: int) -> Iterator[Target]:
    first, ours = start("fp8c")
    yield "SmolLM2-135M, first step", f"{first:.1f} s", "under 60 s", first < 60
    seconds = race(prepare_llama, ["fp8c", TORCHAO, F32], rounds)
    ratio = report(f"SmolLM2-135M, {SEQUENCES} × {TOKENS // SEQUENCES}", seconds, TOKENS)[TORCHAO]
    yield "SmolLM2-135M", f"{ratio:.2f}× {TORCHAO}", "at least 2×", ratio >= 2
    _, theirs = start(TORCHAO)
    figure = f"{ours / 1e9:.2f} GB, {ours / theirs:.2f}× {TORCHAO}"
    yield "SmolLM2-135M, memory", figure, "at most 1×", ours <= theirs


PARTS = {"block": block, "llama": llama}

if __name__ == "__main__":
    run_parts(__doc__, "An AdamW step, tensorwise", PARTS, "timed steps; the block takes 5 each")
