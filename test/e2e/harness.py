"""Compiles and runs programs through the commands, on any target."""

import hashlib
import json
import math
import os
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from gpus import Gpus, sharing_environment
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FP8_BUILD_DIR", ROOT / "build"))


def command(name, *args, env=None, stdin=None):
    return subprocess.run(
        [BUILD / "bin" / name, *map(str, args)],
        env=os.environ | (env or {}),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
    )


def succeed(process, warning=None):
    """Gives what a command printed. Apart from notes, it may say only `warning`, and must."""
    assert process.returncode == 0, process.stderr
    said = [line for line in process.stderr.splitlines() if "fp8-compile: note: " not in line]
    assert [warning in line for line in said] == [True] if warning else not said, said
    return process.stdout


def seeds(count):
    """Of random tests. FP8_SEEDS=100:200 picks others. Every eighth runs on all architectures."""
    start, stop = map(int, os.environ.get("FP8_SEEDS", f"0:{count}").split(":"))
    every_arch = [pytest.mark.every_arch]
    return [pytest.param(n, marks=every_arch * (n % 8 == 7)) for n in range(start, stop)]


def assemble(ptx, arch):
    """Checks that ptxas accepts every kernel, and spills nothing."""
    ptxas = re.search("FP8_PTXAS:.*=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
    arguments = [ptxas, "-v", "-arch", arch, ptx, "-o", os.devnull]
    process = subprocess.run(arguments, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert set(re.findall(r"(\d+) bytes spill", process.stderr)) == {"0"}, process.stderr


def save(tensors, path):
    save_file({name: value.contiguous().clone() for name, value in tensors.items()}, path)
    return path


def tensor_core_decibels(oracle, device):
    """How close `oracle` comes to its exact value when torch._scaled_mm sums the products."""

    def exact(a, a_scale, b, b_scale):
        return ((a.double() * a_scale) @ (b.double() * b_scale).T).float()

    def pad(codes):
        rows, columns = codes.shape
        padded = torch.nn.functional.pad(codes.float(), (0, -columns % 16, 0, -rows % 16))
        return padded.to(codes.dtype).contiguous().to(device)

    def scaled_mm(a, a_scale, b, b_scale):
        # Scaling afterwards works on every architecture, and leaves the sums as they are.
        one = torch.ones((), device=device)
        sums = torch._scaled_mm(pad(a), pad(b).T, one, one, out_dtype=torch.float32)
        return (sums.cpu()[: len(a), : len(b)].double() * a_scale * b_scale.T).float()

    expected, actual = oracle(exact).double(), oracle(scaled_mm).double()
    error = (actual - expected).norm().item()
    return 20 * math.log10(expected.norm().item() / error) if error else math.inf


@dataclass
class Program:
    folder: Path

    @property
    def path(self):
        return self.folder / "model.fp8x"

    @property
    def report(self):
        return json.loads((self.folder / "report.json").read_text())

    @property
    def ranks(self):
        return math.prod(self.report["mesh"].values())


class Compiler:
    """Keeps programs in a folder, by source and flags, so that they can run elsewhere."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def __call__(self, source, *flags):
        key = hashlib.sha256(repr((source, flags)).encode()).hexdigest()[:24]
        program = Program(self.folder / key)
        if not program.folder.exists():
            assert (BUILD / "bin" / "fp8-compile").exists(), f"no compiler, and no program {key}"
            self.folder.mkdir(parents=True, exist_ok=True)
            new = Path(tempfile.mkdtemp(dir=self.folder))
            outputs = ["-o", new / "model.fp8x", "--report", new / "report.json", "--dump-dir", new]
            succeed(command("fp8-compile", "-", *flags, *outputs, stdin=source))
            if (new / "kernels.ptx").exists():
                assemble(new / "kernels.ptx", Program(new).report["target"])
            try:
                new.rename(program.folder)
            except OSError:  # Another worker has just compiled the same.
                shutil.rmtree(new)
        return program


@dataclass
class Target:
    """The CPU, a simulated GPU or a real one, as one test sees it."""

    gpus: Gpus | None
    is_simulated: bool
    compiler: Compiler
    scratch: Path
    may_share_a_gpu: bool = True

    @classmethod
    def named(cls, name, compiler, scratch):
        """The CPU, or a simulated GPU such as sim_90."""
        if name == "cpu":
            return cls(None, False, compiler, scratch)
        return cls(Gpus(name.replace("sim", "sm"), 8, BUILD / "simulator"), True, compiler, scratch)

    @property
    def is_gpu(self):
        return self.gpus is not None

    @property
    def arch(self):
        return self.gpus.arch if self.is_gpu else "cpu"

    def compile(self, source, *flags):
        return self.compiler(source, "--target", self.arch, *flags)

    def cpu_beside(self):
        """The CPU, for a test on any target. gpu-check packs what is compiled through this."""
        return Target(None, False, Compiler(self.compiler.folder / "beside"), self.scratch)

    def environment(self, program):
        # The simulator finds reads of unwritten memory by itself.
        poison = {} if self.is_simulated else {"FP8RT_POISON": "1"}
        return poison | (self.gpus.environment(program.folder) if self.is_gpu else {})

    def launch(self, ranks, args, env, warning=None):
        """Gives what fp8-run printed. Two ranks that have one GPU run as processes on it."""
        if not self.is_gpu or ranks <= self.gpus.count:
            return succeed(command("fp8-run", *args, env=env), warning)
        if ranks > 2 or not self.may_share_a_gpu:
            pytest.skip(f"needs {ranks} GPUs")
        args = [arg for arg in args if arg != "--processes"]
        args += ["--rendezvous", self.scratch / "meet"]

        def run_rank(rank):
            return command("fp8-run", *args, env=env | sharing_environment(rank, ranks))

        with ThreadPoolExecutor(ranks) as pool:
            processes = list(pool.map(run_rank, range(ranks)))
        assert not any(each.returncode for each in processes), [each.stderr for each in processes]
        return succeed(processes[0], warning) + "".join(map(succeed, processes[1:]))

    def execute(self, program, inputs, weights=None, *flags, env=None, warning=None):
        """Gives the outputs by name, and what fp8-run printed."""
        output = self.scratch / "outputs.safetensors"
        output.unlink(missing_ok=True)
        args = [program.path, "-o", output, "--timeout", 60, *flags]
        args += ["--inputs", save(inputs, self.scratch / "inputs.safetensors")]
        args += ["--weights", save(weights or {}, self.scratch / "weights.safetensors")]
        env = self.environment(program) | (env or {})
        printed = self.launch(program.ranks, args, env, warning)
        return {name: value.clone() for name, value in load_file(output).items()}, printed

    def run(self, source, inputs, weights=None, flags=(), run_flags=()):
        return self.execute(self.compile(source, *flags), inputs, weights, *run_flags)[0]

    def limit(self, decibels, oracle):
        """The least accuracy to ask of a result that passed through a float8 matmul.

        `oracle(matmul)` computes the expected tensor with `matmul(a, a_scale, b, b_scale)`, which
        gives a @ b.T in f32 from codes and their dequantization scales, [1, 1] or [rows, 1].
        """
        if not self.is_gpu or self.is_simulated:
            return decibels
        # Tensor cores keep fewer bits of a sum than f32. Allow one bit less than PyTorch gets.
        return min(decibels, tensor_core_decibels(oracle, self.gpus.torch_device) - 6)
