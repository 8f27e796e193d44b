"""Times a forward and a backward pass on a GPU, with no optimizer: a Llama's block, and one layer.

Run it as: scripts/gpu-check --only passes
Or count launches and bytes, without a GPU: python bench/gpu_passes.py BUILD_FOLDER FOLDER sm_90
"""

import copy
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from gpu import Bench, require_decibels, run_bench
from gpu_programs import Sizes, compile_source
from torch import Tensor, nn
from train_steps import to_torchao

BF16, TORCHAO = "PyTorch bf16, compiled", "torchao float8, compiled"
# Gradients travel in e5m2, and through a whole block. The time of a wrong one does not count.
LEAST_DECIBELS = 15

Inputs = dict[str, Tensor]
"""Of these, only `x` needs a gradient."""


class Block(nn.Module):
    """At full size, one of Llama 3 8B's, on a single sequence."""

    def __init__(self, sizes: Sizes) -> None:
        from transformers import AutoConfig, LlamaConfig
        from transformers.models.llama.modeling_llama import LlamaDecoderLayer

        super().__init__()
        config = AutoConfig.for_model(
            "llama",
            hidden_size=sizes.dim,
            intermediate_size=sizes.hidden,
            num_attention_heads=sizes.attention["heads"],
            num_key_value_heads=sizes.attention["key_heads"],
            attn_implementation="sdpa",
        )
        assert isinstance(config, LlamaConfig)
        self.layer = LlamaDecoderLayer(config, 0)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        y: Tensor = self.layer(x, position_embeddings=(cos, sin))
        return y


class Layer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.layer = nn.Linear(sizes.dim, sizes.dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layer(x)
        return y


def block(sizes: Sizes) -> tuple[nn.Module, Inputs]:
    angles = torch.rand(1, sizes.many_tokens, sizes.attention["depth"] // 2).repeat(1, 1, 2) * 6
    x = torch.randn(1, sizes.many_tokens, sizes.dim)
    return Block(sizes), {"x": x, "cos": angles.cos(), "sin": angles.sin()}


def layer(sizes: Sizes) -> tuple[nn.Module, Inputs]:
    return Layer(sizes), {"x": torch.randn(sizes.dim, sizes.dim)}


@dataclass(frozen=True)
class Problem:
    name: str
    recipe: str
    build: Callable[[Sizes], tuple[nn.Module, Inputs]]
    goals: dict[str, float]

    def make(self, sizes: Sizes) -> tuple[nn.Module, Inputs]:
        torch.manual_seed(0)
        model, inputs = self.build(sizes)
        inputs = {name: value.bfloat16() for name, value in inputs.items()}
        inputs["x"].requires_grad_()
        return model.bfloat16(), inputs


PROBLEMS = [
    Problem("block", "tensorwise", block, {BF16: 1.4, TORCHAO: 1.1}),
    Problem("linear", "rowwise", layer, {BF16: 1.2}),
]
MOST_SAVED = 0.75


def compile_passes(build: Path, programs: Path, target: str, sizes: Sizes) -> None:
    from fp8c import importer

    for problem in PROBLEMS:
        with torch.device("meta"):
            model, inputs = problem.make(sizes)
        source = importer.import_module(model, (), inputs, importer.Options(gradients=True)).mlir
        folder = sizes.folder(programs, f"passes-{problem.name}")
        report = folder / "report.json"
        flags = "--backward", f"--recipe={problem.recipe}", f"--report={report}"
        # The last program stays.
        for title, fusion in ("unfused", ["--no-fuse"]), ("fused", []):
            compile_source(build, source, folder, target, *flags, *fusion)
            print(f"{sizes.name} {problem.name}, {title}: {count_work(report)}")


def count_work(report: Path) -> str:
    forward = json.loads(report.read_text())
    passes = forward, forward["backward"]
    launches = sum(each["kernels"] for each in passes)
    moved, seconds = (sum(x["estimate"][key] for x in passes) for key in ("bytes_moved", "seconds"))
    return f"{launches} launches, {moved / 1e9:.2f} GB moved, an estimated {seconds * 1e3:.2f} ms"


@dataclass
class Result:
    seconds: float
    gradients: list[Tensor]
    """Those of `x`, and then of the weights."""
    saved: list[Tensor]
    """What the backward pass keeps, apart from the inputs and the weights as they were given."""

    def count_saved(self) -> tuple[int, int]:
        """The bytes of activations, and those of the weights' codes."""
        weights = {tuple(sorted(each.shape)) for each in self.gradients[1:]}
        codes = sum(x.nbytes for x in self.saved if tuple(sorted(x.shape)) in weights)
        return sum(x.untyped_storage().nbytes() for x in self.saved) - codes, codes


def run_ours(bench: Bench, name: str, model: nn.Module, inputs: Inputs, given: Tensor) -> Result:
    """Each pass is timed by itself, so the host waits twice where the peers wait once."""
    tensors = {key: value.detach() for key, value in inputs.items()} | model.state_dict()
    forward, outputs = bench.time_ours(f"passes-{name}", bench.save("inputs", tensors))
    saved = {key: value for key, value in outputs.items() if key.startswith("saved.")}
    file = bench.save("inputs", tensors | saved | {"out0.grad": given})
    backward, outputs = bench.time_ours(f"passes-{name}", file, "--entry=backward")
    gradients = [outputs[f"{key}.grad"] for key in ["x", *model.state_dict()]]
    return Result(forward + backward, gradients, [x.clone() for x in saved.values()])


def run_peer(bench: Bench, model: nn.Module, inputs: Inputs, given: Tensor) -> Result:
    torch.compiler.reset()
    model.compile(backend="aot_eager" if bench.gpus.simulator else "inductor", dynamic=False)
    leaves = [inputs["x"], *model.parameters()]
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    def differentiate() -> tuple[Tensor, ...]:
        return torch.autograd.grad(model(**inputs), leaves, given)

    gradients = differentiate()
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model(**inputs)
    for tensor in [*leaves, *inputs.values()]:
        kept.pop(tensor.untyped_storage().data_ptr(), None)
    return Result(bench.time_peer(lambda: differentiate()[0]), list(gradients), [*kept.values()])


def time_passes(
    bench: Bench, problem: Problem, contenders: list[str], results: dict[str, Result]
) -> None:
    with torch.device(bench.gpus.torch_device):
        model, inputs = problem.make(bench.sizes)
    given = torch.randn_like(inputs["x"])
    for contender in contenders:
        with bench.attempt(name := f"{problem.name}, {contender}"):
            peer = copy.deepcopy(model)
            if contender == TORCHAO:
                to_torchao(peer, problem.recipe, emulate=bool(bench.gpus.simulator))
            if contender == "fp8c":
                result = run_ours(bench, problem.name, model, inputs, given)
            else:
                result = run_peer(bench, peer, inputs, given)
            expected = results.get(BF16, result).gradients
            for index, (ours, theirs) in enumerate(zip(result.gradients, expected, strict=True)):
                require_decibels(f"gradient {index}", ours, theirs.float(), LEAST_DECIBELS)
            results[contender], bench.seconds[name] = result, result.seconds


def print_targets(bench: Bench, block: dict[str, Result]) -> None:
    saved = {contender: result.count_saved() for contender, result in block.items()}
    for contender, (activations, codes) in saved.items():
        sizes = f"{activations / 2**20:.1f} MiB of activations, {codes / 2**20:.1f} MiB of weights"
        print(f"block, {contender} saves {sizes}")
    print(f"\n{'Targets, set for an H100':<60}Goal    Measured")
    for problem in PROBLEMS:
        for peer, goal in problem.goals.items():
            ours, theirs = f"{problem.name}, fp8c", f"{problem.name}, {peer}"
            bench.print_target(f"{problem.name}, against {peer}", ours, [theirs], goal)
    verdict = "not measured"
    if {"fp8c", BF16} <= saved.keys():
        ratio = saved["fp8c"][0] / saved[BF16][0]
        verdict = f"{ratio:.2f}x: {'pass' if ratio <= MOST_SAVED else 'miss'}"
        verdict = "rehearsed" if bench.gpus.simulator else verdict
    print(f"{'block, saved activations against bf16, at most':<60}{MOST_SAVED}x   {verdict}")


def measure(bench: Bench) -> None:
    results: dict[str, dict[str, Result]] = {problem.name: {} for problem in PROBLEMS}
    # torchao takes longest to compile, and so comes last: at the deadline we are interrupted.
    try:
        for contenders in [BF16, "fp8c"], [TORCHAO]:
            for problem in PROBLEMS:
                time_passes(bench, problem, contenders, results[problem.name])
    finally:
        bench.print_profiles()
        print_targets(bench, results["block"])


if __name__ == "__main__":
    run_bench(__doc__, compile_passes, "passes-block", measure)
