"""Times a SwiGLU block against the CPU's ceilings and against PyTorch.

.venv/bin/python bench/swiglu.py [--bin build/bin] [--no-peers]
"""

import argparse
import json
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tables import Target, print_table, print_verdicts

ROOT = Path(__file__).resolve().parent.parent
SHARDED = "fp8c, tp=2"
PEERS = ["torch f32", "torch bf16", "torchao int8 weights", "torchao float8"]


@dataclass(frozen=True)
class Block:
    tokens: int
    dim: int
    hidden: int

    @property
    def weights(self) -> int:
        return 3 * self.dim * self.hidden

    @property
    def flops(self) -> int:
        return 2 * self.tokens * self.weights

    def __str__(self) -> str:
        return f"{self.tokens} token{'s' * (self.tokens != 1)}, {self.dim}→{self.hidden}"


PREFILL = Block(512, 2048, 8192)
DECODE = Block(1, 4096, 14336)


@dataclass(frozen=True)
class Measurement:
    compile_seconds: float
    call_seconds: float
    resident_bytes: int


def run(*command: str | Path) -> str:
    """Returns the command's output. Its errors go straight to the user."""
    try:
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"{Path(sys.argv[0]).name}: {error}")


def write_model(block: Block, folder: Path) -> None:
    swiglu_mlir = runpy.run_path(str(ROOT / "examples" / "swiglu.py"))["swiglu_mlir"]
    (folder / "model.mlir").write_text(swiglu_mlir(block.tokens, block.dim, block.hidden))

    random = np.random.default_rng(0)
    up, down = (block.hidden, block.dim), (block.dim, block.hidden)
    weights = {
        name: random.standard_normal(shape, np.float32) * shape[1] ** -0.5
        for name, shape in {"w1": up, "w2": up, "out_proj": down}.items()
    }
    save_file(weights, folder / "weights.safetensors")
    x = random.standard_normal((block.tokens, block.dim), np.float32)
    save_file({"x": x}, folder / "inputs.safetensors")


def measure_fp8c(folder: Path, programs: Path, threads: int, *flags: str) -> Measurement:
    program = folder / "model.fp8x"
    start = time.perf_counter()
    run(programs / "fp8-compile", folder / "model.mlir", *flags, "-o", program)
    compile_seconds = time.perf_counter() - start

    output = run(
        programs / "fp8-run",
        program,
        f"--weights={folder / 'weights.safetensors'}",
        f"--inputs={folder / 'inputs.safetensors'}",
        f"--threads={threads}",
        "--bench",
    )
    figures = dict(line.split(maxsplit=1) for line in output.splitlines())
    return Measurement(
        compile_seconds, float(figures["median_ms"]) / 1e3, int(figures["resident_bytes"])
    )


def measure_peer(peer: str, folder: Path, threads: int) -> float:
    """Each peer has its own process, so that none inherits threads or compiler settings."""
    return float(run(sys.executable, ROOT / "bench" / "peers.py", peer, folder, str(threads)))


def print_times(seconds: dict[str, dict[Block, float]], peak: float) -> None:
    def describe(name: str, block: Block) -> str:
        taken = seconds[name][block]
        return f"{taken * 1e3:.1f} ms ({taken / seconds['fp8c'][block]:.2f}×)"

    print_table(
        ["Time of a call", str(PREFILL), "Of peak", str(DECODE)],
        [
            [
                name,
                describe(name, PREFILL),
                f"{PREFILL.flops / times[PREFILL] / peak:.0%}",
                describe(name, DECODE),
            ]
            for name, times in seconds.items()
        ],
    )


def compare_with_ceilings(
    ours: dict[Block, Measurement], peak: float, bandwidth: float
) -> list[Target]:
    of_peak = PREFILL.flops / ours[PREFILL].call_seconds / peak
    of_bandwidth = DECODE.weights / ours[DECODE].call_seconds / bandwidth
    memory = ours[DECODE].resident_bytes / DECODE.weights
    compiling = max(measurement.compile_seconds for measurement in ours.values())
    return [
        (str(PREFILL), f"{of_peak:.0%} of peak", "at least 85%", of_peak >= 0.85),
        (str(DECODE), f"{of_bandwidth:.0%} of bandwidth", "at least 80%", of_bandwidth >= 0.8),
        ("its memory after load", f"{memory:.2f}× the fp8 weights", "at most 1.3×", memory <= 1.3),
        ("fp8-compile", f"{compiling:.2f} s", "under 2 s", compiling < 2),
    ]


def compare_with_contenders(seconds: dict[str, dict[Block, float]]) -> Iterator[Target]:
    ours = seconds["fp8c"]
    if dtypes := [name for name in seconds if name.startswith("torch ")]:
        lead, best = min((seconds[name][PREFILL] / ours[PREFILL], name) for name in dtypes)
        yield str(PREFILL), f"{lead:.2f}× as fast as {best}", "at least 1×", lead >= 1
    for block, taken in seconds[SHARDED].items():
        cost = taken / ours[block]
        yield f"{block}, tp=2", f"{cost:.2f}× one rank's time", "at most 1.1×", cost <= 1.1


def parse_arguments(doc: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument(
        "--bin", type=Path, default=ROOT / "build" / "bin", metavar="DIR", help="the built programs"
    )
    parser.add_argument("--no-peers", action="store_true", help="leave out PyTorch and torchao")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments(__doc__)
    programs: Path = args.bin.resolve()

    # A ceiling measured in a slow moment would flatter every ratio, so keep the best of several.
    ceilings = [json.loads(run(programs / "fp8-bench-ceilings"))]
    threads, instruction = ceilings[0]["threads"], ceilings[0]["instruction"]

    with tempfile.TemporaryDirectory() as prefill, tempfile.TemporaryDirectory() as decode:
        folders = {PREFILL: Path(prefill), DECODE: Path(decode)}
        ours, sharded = {}, {}
        for block, folder in folders.items():
            write_model(block, folder)
            ours[block] = measure_fp8c(folder, programs, threads)
            sharded[block] = measure_fp8c(folder, programs, threads, "--mesh=tp=2").call_seconds
            ceilings.append(json.loads(run(programs / "fp8-bench-ceilings")))

        seconds = {"fp8c": {block: ours[block].call_seconds for block in folders}, SHARDED: sharded}
        for peer in [] if args.no_peers else PEERS:
            print(f"timing {peer}", file=sys.stderr)
            seconds[peer] = {
                block: measure_peer(peer, folders[block], threads) for block in folders
            }

    peak, bandwidth = (max(each[name] for each in ceilings) for name in ("flops", "bandwidth"))
    print(f"{threads} threads: peak {peak / 1e9:.0f} GFLOP/s ({instruction}),", end=" ")
    print(f"memory read at {bandwidth / 1e9:.1f} GB/s")
    print_times(seconds, peak)
    targets = [*compare_with_ceilings(ours, peak, bandwidth), *compare_with_contenders(seconds)]
    print_verdicts("SwiGLU block, tensorwise", targets)


if __name__ == "__main__":
    main()
