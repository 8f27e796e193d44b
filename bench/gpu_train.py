"""Times an AdamW step of a SwiGLU block and of a Llama against PyTorch and torchao, on a GPU.

Run it as: scripts/gpu-check --only train
"""

import copy
import time
from collections.abc import Callable
from pathlib import Path

import torch
from gpu import Bench, run_bench
from gpu_programs import Sizes, compile_source
from torch import Tensor, nn
from train_steps import LEARNING_RATE, NextToken, Regression, to_torchao, torch_step

BF16, TORCHAO = "PyTorch bf16", "torchao float8, compiled"
LLAMA_LAYERS = 2
# The time of a wrong step does not count. This compares the third loss with PyTorch's.
LOSS_TOLERANCE = 0.05

Problem = tuple[nn.Module, dict[str, Tensor]]
"""A model that returns its loss, and its arguments."""


def block(sizes: Sizes) -> Problem:
    x, target = torch.randn(2, sizes.many_tokens, sizes.dim, dtype=torch.bfloat16)
    return Regression(sizes.dim, sizes.hidden), {"x": x.clone(), "target": target.clone()}


def llama(sizes: Sizes) -> Problem:
    """At full size, the layers are those of Llama 3 8B."""
    from transformers import AutoConfig, AutoModelForCausalLM

    heads = max(sizes.dim // 128, 4)
    config = AutoConfig.for_model(
        "llama",
        hidden_size=sizes.dim,
        intermediate_size=sizes.hidden,
        num_hidden_layers=LLAMA_LAYERS,
        num_attention_heads=heads,
        num_key_value_heads=heads // 4,
        vocab_size=4 * sizes.dim,
    )
    ids = torch.randint(config.vocab_size, (4, sizes.many_tokens // 4))
    return NextToken(AutoModelForCausalLM.from_config(config)), {"ids": ids}


PROBLEMS: dict[str, Callable[[Sizes], Problem]] = {"block": block, "llama": llama}
GOALS = {"block": {TORCHAO: 1.8, BF16: 1.0}, "llama": {TORCHAO: 1.5}}


def compile_steps(build: Path, programs: Path, target: str, sizes: Sizes) -> None:
    from fp8c import importer

    for name, make in PROBLEMS.items():
        start = time.perf_counter()
        with torch.device("meta"):
            model, batch = make(sizes)
        options = importer.Options(gradients=True, param_dtype=torch.bfloat16)
        source = importer.import_module(model, (), batch, options).mlir
        folder = sizes.folder(programs, f"train-{name}")
        compile_source(build, source, folder, target, "--train=adamw")
        print(f"compiled the {sizes.name} {name}'s step in {time.perf_counter() - start:.1f} s")


def time_steps(bench: Bench, problem: str, contenders: list[str], losses: dict[str, float]) -> None:
    """All keep f32 weights, and compute in bf16 where not in float8."""
    torch.manual_seed(0)
    with torch.device(bench.gpus.torch_device):
        model, batch = PROBLEMS[problem](bench.sizes)
    for contender in contenders:
        with bench.attempt(name := f"{problem}, {contender}"):
            if contender == "fp8c":
                files = bench.save("weights", model.state_dict()), bench.save("inputs", batch)
                rate = f"--lr={LEARNING_RATE}"
                seconds, outputs = bench.time_ours(f"train-{problem}", *files, rate)
                loss = outputs["losses"][2].item()
            else:
                peer = copy.deepcopy(model)
                if contender == TORCHAO:
                    to_torchao(peer, emulate=bool(bench.gpus.simulator))
                    backend = "aot_eager" if bench.gpus.simulator else "inductor"
                    peer.compile(backend=backend, dynamic=False)
                step = torch_step(peer, list(batch.values()), in_bf16=True)
                loss = [step() for _ in range(3)][2].item()
                seconds = bench.time_peer(step)
            expected = losses.setdefault(problem, loss)
            if not abs(loss - expected) <= LOSS_TOLERANCE * expected:
                raise ValueError(f"the third loss is {loss:.4f}, and PyTorch's is {expected:.4f}")
            bench.seconds[name] = seconds


def measure(bench: Bench) -> None:
    sizes = bench.sizes
    print(f"AdamW steps on {sizes.many_tokens} tokens, {sizes.dim} -> {sizes.hidden}, tensorwise")
    losses: dict[str, float] = {}
    # Compiling takes longest, and so comes last: at the deadline we are interrupted.
    try:
        for contenders in [BF16, "fp8c"], [TORCHAO]:
            for problem in PROBLEMS:
                time_steps(bench, problem, contenders, losses)
    finally:
        bench.print_profiles()
        print(f"\n{'Targets':<60}Goal    Measured")
        for problem, goals in GOALS.items():
            for peer, goal in goals.items():
                ours, theirs = f"{problem}, fp8c", f"{problem}, {peer}"
                bench.print_target(f"{problem}, against {peer}", ours, [theirs], goal)


if __name__ == "__main__":
    run_bench(__doc__, compile_steps, "train-llama", measure)
