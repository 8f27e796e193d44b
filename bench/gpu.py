"""Times casts against a copy, and attention and a SwiGLU block against peers, on a GPU.

Run it as: scripts/gpu-check --only bench
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import gpu_peers as peers
import torch
from gpu_profile import describe_last_call
from gpu_programs import (
    BLOCK_RECIPES,
    CASTS,
    FULL,
    TINY,
    WEIGHT_RECIPES,
    Cast,
    Sizes,
    compile_programs,
)
from gpus import Gpus, find_gpus
from safetensors.torch import load_file, save_file
from torch import Tensor

# A block in float8 is about 24 dB from f32, and one with 4-bit weights 17 dB. The time of a wrong
# result does not count.
LEAST_DECIBELS, LEAST_DECIBELS_OF_4_BITS = 20, 14
# Two sound attentions in bf16 are each some 45 dB from the exact one.
LEAST_DECIBELS_OF_ATTENTION = 35


def require_decibels(name: str, actual: Tensor, expected: Tensor, least: float) -> None:
    decibels = 20 * (expected.norm() / (actual - expected).norm()).log10()
    if not decibels >= least:
        raise ValueError(f"{name} is {decibels:.1f} dB from PyTorch's")


@dataclass
class Bench:
    gpus: Gpus
    sizes: Sizes
    build: Path
    programs: Path
    scratch: Path
    seconds: dict[str, float] = field(default_factory=dict)
    profiles: list[str] = field(default_factory=list)
    has_failed: bool = False

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Reports the body's failure, or else the time that it recorded under `name`."""
        try:
            yield
        except Exception:
            self.has_failed = True
            print(f"{name}: FAILED\n{traceback.format_exc()}")
        else:
            figure = "rehearsed" if self.gpus.simulator else f"{self.seconds[name] * 1e3:.4f} ms"
            print(f"{name:<56}{figure}")

    def random(self, *shape: int, scale: float = 1) -> Tensor:
        return (torch.randn(shape, device=self.gpus.torch_device) * scale).bfloat16()

    def save(self, name: str, tensors: dict[str, Tensor]) -> str:
        """Gives the option of fp8-run that reads them."""
        save_file({key: value.cpu() for key, value in tensors.items()}, self.scratch / name)
        return f"--{name}={self.scratch / name}"

    def time_ours(self, program: str, *options: str) -> tuple[float, dict[str, Tensor]]:
        folder, outputs = self.sizes.folder(self.programs, program), self.scratch / "outputs"
        command = [str(self.build / "bin" / "fp8-run"), str(folder / "model.fp8x"), *options]
        trace = self.scratch / "trace.json"
        command += ["--bench", "--repeat=3", f"--output={outputs}", f"--trace={trace}"]
        command += ["--iterations=1"] if self.gpus.simulator else []
        environment = os.environ | self.gpus.environment(folder)
        printed = subprocess.check_output(command, env=environment, text=True, timeout=60)
        self.profiles.append(f"\n{program}: {describe_last_call(trace)}")
        return float(printed.split()[-1]) / 1e3, load_file(outputs, self.gpus.torch_device)

    def time_peer(self, call: peers.Call) -> float:
        return peers.median_seconds(call, budget_seconds=0 if self.gpus.simulator else 1)

    def time_cast(self, cast: Cast, x: Tensor) -> float:
        amax = x.abs().amax(1 if cast.by_row else (0, 1), keepdim=True).double()
        scales = (torch.full_like(amax, 448) / amax).float()
        seconds, out = self.time_ours(cast.name, self.save("inputs", {"x": x, "scales": scales}))
        codes = (x.float() * scales).clamp_(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8)
        for index, expected in enumerate([codes, codes.T] if cast.transposes else [codes]):
            if not torch.equal(out[f"out{index}"].view(torch.uint8), expected):
                raise ValueError(f"result {index} differs from PyTorch's")
        return seconds

    def time_casts(self) -> None:
        x = self.random(self.sizes.cast_rows, self.sizes.hidden)
        with self.attempt("copy"):
            copy = torch.empty_like(x)
            self.seconds["copy"] = self.time_peer(lambda: copy.copy_(x))
        for cast in CASTS:
            with self.attempt(name := f"{cast.name} cast"):
                self.seconds[name] = self.time_cast(cast, x)

    def time_attention(self) -> None:
        """Causal, forward and backward. No test has a sequence this long."""
        tokens, heads, key_heads, depth = self.sizes.attention.values()
        counts = {"q": heads, "k": key_heads, "v": key_heads, "g": heads}
        inputs = {name: self.random(1, tokens, count, depth) for name, count in counts.items()}
        with self.attempt(name := f"attention, {peers.BF16}"):
            self.seconds[name] = self.time_peer(lambda: peers.attend(**inputs)[0])
        with self.attempt(name := "attention, fp8c"):
            seconds, outputs = self.time_ours("attention", self.save("inputs", inputs))
            for index, expected in enumerate(peers.attend(**inputs)):
                key = f"out{index}"
                require_decibels(key, outputs[key], expected.float(), LEAST_DECIBELS_OF_ATTENTION)
            self.seconds[name] = seconds

    def time_block(self, tokens: int, contenders: list[str]) -> None:
        """A contender is a peer, or one of our recipes."""
        up, down = (self.sizes.hidden, self.sizes.dim), (self.sizes.dim, self.sizes.hidden)
        shapes = {"w1": up, "w2": up, "out_proj": down}
        torch.manual_seed(0)
        weights = {name: self.random(*s, scale=s[1] ** -0.5) for name, s in shapes.items()}
        x = self.random(tokens, self.sizes.dim)
        expected = peers.SwiGLU({name: w.float() for name, w in weights.items()})(x.float())
        files: list[str] = []
        for contender in contenders:
            with self.attempt(name := f"{tokens} tokens, {contender}"):
                if contender in self.sizes.blocks[tokens]:
                    files = files or [self.save("weights", weights), self.save("inputs", {"x": x})]
                    seconds, outputs = self.time_ours(f"{contender}-{tokens}", *files)
                    y = outputs["y"]
                else:
                    call = peers.prepare(contender, weights, x)
                    seconds, y = self.time_peer(call), call()
                least = LEAST_DECIBELS_OF_4_BITS if contender == "int4_weight" else LEAST_DECIBELS
                require_decibels("the result", y, expected, least)
                self.seconds[name] = seconds

    def print_target(
        self, title: str, ours: str, others: list[str], goal: float, work: float = 1
    ) -> None:
        """Compares with the fastest of `others`, which have 1 / `work` of our work to do."""
        rivals = [self.seconds[name] for name in others if name in self.seconds]
        if ours not in self.seconds or not rivals:
            verdict = "not measured"
        else:
            ratio = work * min(rivals) / self.seconds[ours]
            verdict = f"{ratio:.2f}x: {'pass' if ratio >= goal else 'miss'}"
            verdict = "rehearsed" if self.gpus.simulator else verdict
        print(f"{title:<60}{goal:.2f}x   {verdict}")

    def print_profiles(self) -> None:
        if not self.gpus.simulator:
            print(*self.profiles, sep="\n")

    def print_targets(self) -> None:
        print(f"\n{'Targets, set for an H100':<60}Goal    Measured")
        for cast in CASTS:
            # A copy reads and writes two bytes of each element.
            name, work = f"{cast.name} cast", cast.least_bytes_per_element / 4
            self.print_target(f"{name}, against a copy's bandwidth", name, ["copy"], 0.85, work)
        many, few = self.sizes.many_tokens, self.sizes.few_tokens
        torchao = [peers.TORCHAO_INFERENCE, peers.TORCHAO_TRAINING]
        for tokens, recipes, title, others, goal in [
            (many, ["tensorwise"], peers.BF16, [peers.BF16, peers.BF16_GRAPHS], 1.6),
            (many, ["tensorwise"], "torchao float8", torchao, 1.05),
            (many, BLOCK_RECIPES, "tensorwise", ["tensorwise"], 1 / 1.25),
            (few, ["tensorwise"], peers.BF16_GRAPHS, [peers.BF16_GRAPHS], 1.6),
            (1, WEIGHT_RECIPES, peers.BF16_GRAPHS, [peers.BF16_GRAPHS], 1.6),
        ]:
            for recipe in recipes:
                ours, *names = (f"{tokens} tokens, {name}" for name in [recipe, *others])
                self.print_target(f"{ours}, against {title}", ours, names, goal)


def run_bench(
    usage: str,
    compile_into: Callable[[Path, Path, str, Sizes], None],
    program: str,
    measure: Callable[[Bench], None],
) -> None:
    """A GPU bench's command line. It compiles first if `program` is missing."""
    if len(sys.argv) == 4:  # With a target, only compile.
        for each in FULL, TINY:
            compile_into(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], each)
        return
    gpus = find_gpus()
    if len(sys.argv) != 3 or gpus is None:
        sys.exit(usage)
    build, programs = map(Path, sys.argv[1:])
    sizes = TINY if gpus.simulator else FULL
    if not sizes.folder(programs, program).exists():
        compile_into(build, programs, gpus.arch, sizes)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(gpus, sizes, build, programs, Path(scratch))
        measure(bench)
    sys.exit(int(bench.has_failed))


@torch.no_grad()
def measure(bench: Bench) -> None:
    sizes = bench.sizes
    print(f"SwiGLU block {sizes.dim} -> {sizes.hidden} in bf16;", end=" ")
    print(f"casts of {sizes.cast_rows} x {sizes.hidden} from bf16 to e4m3")
    # Compiling takes longest, and so comes last: at the deadline we are interrupted.
    try:
        for tokens, recipes in sizes.blocks.items():
            bench.time_block(tokens, [*recipes, peers.BF16, peers.BF16_GRAPHS])
        bench.time_casts()
        bench.time_attention()
        bench.time_block(sizes.many_tokens, [peers.TORCHAO_INFERENCE, peers.TORCHAO_TRAINING])
    finally:
        bench.print_profiles()
        bench.print_targets()


if __name__ == "__main__":
    run_bench(__doc__, compile_programs, CASTS[0].name, measure)
