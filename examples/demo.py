"""Compiles a SwiGLU block to float8 for two ranks, runs it, and compares it with f32.

python examples/demo.py BIN_FOLDER WORK_FOLDER
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from swiglu import swiglu_mlir

Array = NDArray[np.float32]

TOKENS, DIM, HIDDEN = 128, 1024, 4096
# Three float8 matmuls give about 24 dB. Far more would mean that nothing was quantized.
PLAUSIBLE_DECIBELS = (20, 32)


def run(tools: Path, folder: Path, line: str) -> str:
    print(f"$ {line}", flush=True)
    name, *args = line.split()
    process = subprocess.run([tools / name, *args], cwd=folder, stdout=subprocess.PIPE, text=True)
    if process.returncode:
        sys.exit(f"demo.py: {name} failed")
    return process.stdout


def write_model(folder: Path) -> Array:
    """Writes the block, its weights and its input. Returns its output in f32."""
    random = np.random.default_rng(0)
    x = random.standard_normal((TOKENS, DIM), np.float32)
    w1, w2, out_proj = (
        random.standard_normal(shape, np.float32) * np.float32(shape[1] ** -0.5)
        for shape in [(HIDDEN, DIM), (HIDDEN, DIM), (DIM, HIDDEN)]
    )
    (folder / "model.mlir").write_text(swiglu_mlir(TOKENS, DIM, HIDDEN))
    save_file({"w1": w1, "w2": w2, "out_proj": out_proj}, folder / "weights.safetensors")
    save_file({"x": x}, folder / "x.safetensors")
    gate = x @ w1.T
    y: Array = (gate / (1 + np.exp(-gate)) * (x @ w2.T)) @ out_proj.T
    return y


def print_report(path: Path) -> None:
    report = json.loads(path.read_text())
    print("\nLayers")
    for layer in report["layers"]:
        print("  {name:<12}{recipe:<12}{style}".format_map(layer))
    print("Collectives of one rank in a call")
    for collective in report["collectives"]:
        print("  {op:<12}over {axis:<7}{bytes:,} bytes of {dtype}".format_map(collective))


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    tools, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    expected = write_model(folder)

    print(f"\nA SwiGLU block of {TOKENS} tokens, {DIM} -> {HIDDEN}, in {folder}")
    run(tools, folder, "fp8-compile model.mlir --mesh tp=2 --report report.json -o model.fp8x")
    tensors = "--weights weights.safetensors --inputs x.safetensors -o y.safetensors"
    milliseconds = float(run(tools, folder, f"fp8-run model.fp8x {tensors} --bench").split()[-1])

    error = load_file(folder / "y.safetensors")["y"] - expected
    decibels = 20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(error))
    print_report(folder / "report.json")
    print(f"Accuracy      {decibels:.1f} dB against f32")
    print(f"Time          {milliseconds:.1f} ms a call")
    low, high = PLAUSIBLE_DECIBELS
    if not low <= decibels <= high:
        sys.exit(f"demo.py: float8 should give between {low} and {high} dB")


if __name__ == "__main__":
    main()
