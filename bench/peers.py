"""Prints the median seconds that one peer takes for the block that swiglu.py wrote.

python bench/peers.py PEER FOLDER THREADS
"""

import statistics
import sys
import time
from pathlib import Path

import torch
from gpu_peers import Call, SwiGLU
from safetensors.torch import load_file
from torch import Tensor, nn
from torchao.quantization import Int8WeightOnlyConfig, quantize_
from train_steps import to_torchao


def prepare(peer: str, model: nn.Module, x: Tensor) -> Call:
    match peer:
        case "torch f32":
            pass
        case "torch bf16":
            model, x = model.bfloat16(), x.bfloat16()
        case "torchao int8 weights":
            # Inductor multiplies int8 weights directly only by bf16 activations. That pays when
            # memory is the limit; with many tokens, a CPU without bf16 arithmetic prefers f32.
            if len(x) == 1 or torch.cpu.get_capabilities()["avx512_bf16"]:
                model, x = model.bfloat16(), x.bfloat16()
            quantize_(model, Int8WeightOnlyConfig())
            model.compile()
        case "torchao float8":
            to_torchao(model, emulate=True)
            model.compile()
        case _:
            sys.exit(f"peers.py: unknown peer '{peer}'")
    return lambda: model(x)


def median_seconds(call: Call, budget_seconds: float = 2) -> float:
    """Warms up once, then calls until the budget is spent: a slow peer is timed just once."""
    call()
    times: list[float] = []
    while sum(times) < budget_seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    peer, folder, threads = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    torch.set_num_threads(threads)
    # Cloning moves tensors from the file's mapping to aligned memory.
    weights = load_file(folder / "weights.safetensors")
    model = SwiGLU({name: weight.clone() for name, weight in weights.items()})
    del weights
    x = load_file(folder / "inputs.safetensors")["x"].clone()
    with torch.no_grad():
        print(median_seconds(prepare(peer, model, x)))


if __name__ == "__main__":
    main()
