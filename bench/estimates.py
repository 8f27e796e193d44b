"""Checks the cost model's estimates against runs on this CPU, with one thread for each rank.

.venv/bin/python bench/estimates.py
"""

import json
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from tables import print_table
from train_steps import NextToken, Regression
from transformers import AutoConfig, AutoModelForCausalLM

import fp8c
from fp8c._native import COMPILER

TRAIN = "--train adamw"
CASES = {
    "block, 1 token": [""],
    "block, 256 tokens": ["", "--mesh tp=2", TRAIN, f"{TRAIN} --mesh dp=2"],
    "Llama, 8 × 64 tokens": [
        "",
        TRAIN,
        f"{TRAIN} --recompute lm.model.layers.*",
        f"{TRAIN} --mesh tp=2",
        f"{TRAIN} --mesh dp=2",
        f"{TRAIN} --mesh pp=2",
        f"{TRAIN} --mesh pp=2 --microbatches 4",
    ],
}


def make(name: str) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    if name.startswith("block"):
        tokens = int(name.split()[1])
        dim = 1024 if tokens > 1 else 4096
        return Regression(dim, 4 * dim), {key: torch.randn(tokens, dim) for key in ("x", "target")}
    sizes = {"hidden_size": 512, "intermediate_size": 1536, "num_attention_heads": 8}
    config = AutoConfig.for_model("llama", num_hidden_layers=4, vocab_size=4096, **sizes)
    return NextToken(AutoModelForCausalLM.from_config(config)), {
        "ids": torch.randint(4096, (8, 64))
    }


def compare(folder: Path, flags: str) -> list[str]:
    def run(*command: str | Path) -> str:
        return subprocess.run(
            command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    run(COMPILER, "model.mlir", "-o", "model.fp8x", "--report", "report.json", *flags.split())
    report = json.loads((folder / "report.json").read_text())
    files = ["--weights", "model.safetensors", "--inputs", "inputs.safetensors", "-o", "out"]
    threads = f"--threads={2 if '--mesh' in flags else 1}"
    printed = run(COMPILER.with_name("fp8-run"), "model.fp8x", *files, threads, "--bench")
    estimate, measured = 1e3 * report["estimate"]["seconds"], float(printed.split()[-1])
    return [f"{estimate:.1f} ms", f"{measured:.1f} ms", f"{estimate / measured:.2f}"]


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, variants in CASES.items():
            model, inputs = make(name)
            fp8c.export(model, (), folder / "model.mlir", inputs)
            save_file(inputs, folder / "inputs.safetensors")
            rows += [[name, flags, *compare(folder, flags)] for flags in variants]
    print_table(["Model", "Flags", "Estimate", "Measured", "Ratio"], rows)


if __name__ == "__main__":
    main()
