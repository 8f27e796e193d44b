"""Compiles training steps of large Llamas for sm_90, without weights or a GPU, and times that.

.venv/bin/python bench/scale.py [--only 8b|405b|growth] [--sources FOLDER]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from tables import Target, print_verdicts
from train_steps import NextToken
from transformers import AutoConfig, AutoModelForCausalLM

from fp8c import importer
from fp8c._native import COMPILER

TOKENS, VOCABULARY, KEY_HEADS = 8192, 128256, 8
FLAGS = ["--target=sm_90", "--train=adamw", "--sequence-parallel", "--skip=*lm_head"]
GB = 1e9


@dataclass(frozen=True)
class Llama:
    dim: int
    hidden: int
    layers: int
    sequences: int

    def source(self, folder: Path) -> Path:
        """Traces it, unless the folder has it already."""
        path = folder / f"llama-{self.dim}-{self.layers}-{self.sequences}.mlir"
        if path.exists():
            return path
        start = time.perf_counter()
        config = AutoConfig.for_model(
            "llama",
            hidden_size=self.dim,
            intermediate_size=self.hidden,
            num_hidden_layers=self.layers,
            num_attention_heads=self.dim // 128,
            num_key_value_heads=KEY_HEADS,
            vocab_size=VOCABULARY,
            max_position_embeddings=TOKENS,
        )
        with torch.device("meta"):
            model = NextToken(AutoModelForCausalLM.from_config(config))
            ids = torch.empty(self.sequences, TOKENS, dtype=torch.int64)
        options = importer.Options(gradients=True, param_dtype=torch.bfloat16)
        path.write_text(importer.import_module(model, (), {"ids": ids}, options).mlir)
        print(f"traced {self.layers} layers in {time.perf_counter() - start:.0f} s", flush=True)
        return path


LLAMA_8B = Llama(4096, 14336, layers=32, sequences=8)
LLAMA_405B = Llama(16384, 53248, layers=126, sequences=128)


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    report: dict[str, Any]


def compile_step(source: Path, *flags: str) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        outputs = [f"--output={folder}/step.fp8x", f"--report={report}"]
        start = time.perf_counter()
        process = subprocess.Popen([COMPILER, source, *FLAGS, *flags, *outputs])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"fp8-compile failed on {source}")
        return Run(
            time.perf_counter() - start, usage.ru_maxrss * 1024, json.loads(report.read_text())
        )


def judge(name: str, run: Run, seconds: float, gigabytes: float) -> Iterator[Target]:
    yield f"{name}, time", f"{run.seconds:.0f} s", f"{seconds} s", run.seconds <= seconds
    used = run.peak_bytes / GB
    yield f"{name}, memory", f"{used:.1f} GB", f"{gigabytes} GB", used <= gigabytes
    rank = run.report["peak_bytes"] / GB
    yield f"{name}, a rank's plan", f"{rank:.1f} GB", "80 GB", rank <= 80


def llama_8b(sources: Path) -> Iterator[Target]:
    yield from judge("8B", compile_step(LLAMA_8B.source(sources), "--mesh=dp=8,tp=8"), 30, 2)


def llama_405b(sources: Path) -> Iterator[Target]:
    flags = ["--mesh=pp=16,dp=8,tp=8", "--microbatches=16", "--recompute=lm.model.layers.*"]
    yield from judge("405B", compile_step(LLAMA_405B.source(sources), *flags), 300, 8)


def growth(sources: Path) -> Iterator[Target]:
    def seconds(layers: int, replicas: int) -> float:
        source = replace(LLAMA_8B, layers=layers, sequences=replicas).source(sources)
        return min(compile_step(source, f"--mesh=dp={replicas},tp=8").seconds for _ in range(3))

    base = seconds(8, 8)
    # No weight divides by 80, so those ranks fall into seven classes, each with its own program.
    for name, ratio, most in [
        ("ten times the layers", seconds(80, 8) / base, 12),
        ("ten times the ranks, in uneven shards", seconds(8, 80) / base, 1.5),
        ("16 times the ranks, in even shards", seconds(8, 32) / seconds(8, 2), 1.5),
    ]:
        yield name, f"{ratio:.2f}×", f"{most}×", ratio <= most


PARTS = {"8b": llama_8b, "405b": llama_405b, "growth": growth}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=PARTS, help="run one part")
    parser.add_argument("--sources", type=Path, help="keep the traced models here, and reuse them")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sources = args.sources or Path(scratch)
        sources.mkdir(parents=True, exist_ok=True)
        parts = [PARTS[args.only]] if args.only else PARTS.values()
        print_verdicts("fp8-compile", [target for part in parts for target in part(sources)])


if __name__ == "__main__":
    main()
