"""Prints the median seconds that one peer takes for the block that swiglu.py wrote.

python bench/peers.py PEER FOLDER THREADS
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torchao.float8 import Float8LinearConfig, convert_to_float8_training
from torchao.quantization import Int8WeightOnlyConfig, quantize_

Call = Callable[[], Tensor]


class SwiGLU(nn.Module):
    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        hidden, dim = weights["w1"].shape
        self.w1 = nn.Linear(dim, hidden, bias=False, device="meta")
        self.w2 = nn.Linear(dim, hidden, bias=False, device="meta")
        self.out_proj = nn.Linear(hidden, dim, bias=False, device="meta")
        # Cloning moves the weights from the file's mapping to aligned memory.
        state = {f"{name}.weight": weight.clone() for name, weight in weights.items()}
        self.load_state_dict(state, assign=True)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.out_proj(nn.functional.silu(self.w1(x)) * self.w2(x))
        return y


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
            convert_to_float8_training(model, config=Float8LinearConfig(emulate=True))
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
    model = SwiGLU(load_file(folder / "weights.safetensors"))
    x = load_file(folder / "inputs.safetensors")["x"].clone()
    with torch.no_grad():
        print(median_seconds(prepare(peer, model, x)))


if __name__ == "__main__":
    main()
