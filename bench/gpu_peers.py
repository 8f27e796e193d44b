"""PyTorch's and torchao's SwiGLU block and attention, timed as fp8-run --bench times a call."""

import contextlib
import statistics
import time
from collections.abc import Callable
from unittest import mock

import torch
from torch import Tensor, nn

Call = Callable[[], Tensor]

BF16 = "PyTorch bf16"
BF16_GRAPHS = "PyTorch bf16, CUDA graphs"
# The first casts its weights once, as fp8c does. The second casts them in each call.
TORCHAO_INFERENCE = "torchao float8 inference, compiled"
TORCHAO_TRAINING = "torchao float8 training, compiled"


class SwiGLU(nn.ModuleDict):
    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        for name, weight in weights.items():
            layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
            layer.weight = nn.Parameter(weight)
            self[name] = layer

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self["out_proj"](nn.functional.silu(self["w1"](x)) * self["w2"](x))
        return y


def as_graph(call: Call) -> Call:
    side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()

    # The graph reads what `call` holds, which must therefore stay alive.
    def replay(_: Call = call) -> Tensor:
        graph.replay()
        return result

    return replay


def prepare(peer: str, weights: dict[str, Tensor], x: Tensor) -> Call:
    """On the CPU, in a rehearsal, nothing is captured, and torch.compile only traces."""
    model = SwiGLU(weights)
    # Imported late, so that a torchao that does not suit this PyTorch loses only its own rows.
    if peer == TORCHAO_INFERENCE:
        from torchao import quantization as q

        config = q.Float8DynamicActivationFloat8WeightConfig(granularity=q.PerTensor())
        # torchao insists on a GPU here, although the CPU can run what it makes.
        on_cpu = mock.patch.object(q.quant_api, "_check_hardware_support")
        with contextlib.nullcontext() if x.is_cuda else on_cpu:
            q.quantize_(model, config)
    elif peer == TORCHAO_TRAINING:
        from torchao.float8 import convert_to_float8_training

        convert_to_float8_training(model)
    if peer in (TORCHAO_INFERENCE, TORCHAO_TRAINING):
        torch.compiler.reset()
        model.compile(backend="inductor" if x.is_cuda else "aot_eager", dynamic=False)

    def call() -> Tensor:
        y: Tensor = model(x)
        return y

    return as_graph(call) if peer == BF16_GRAPHS and x.is_cuda else call


def attend(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> list[Tensor]:
    """Causal attention, and its three gradients given `g`. Tokens come before heads."""
    with torch.enable_grad():
        leaves = [x.detach().requires_grad_() for x in (q, k, v)]
        q, k, v = (x.transpose(1, 2) for x in leaves)
        y = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        y = y.transpose(1, 2)
        return [y.detach(), *torch.autograd.grad(y, leaves, g)]


def median_seconds(call: Call, budget_seconds: float) -> float:
    """Each time includes the host's wait for the result."""
    synchronize = torch.get_device_module(call().device).synchronize
    call()
    synchronize()
    times: list[float] = []
    end = time.perf_counter() + budget_seconds
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
