"""Runs the conformance suites, the tests and the benchmarks on a GPU."""

import argparse
import contextlib
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import torch
from gpus import Gpus, find_gpus, sharing_environment

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("FP8_BUILD_DIR", ROOT / "build"))
# Each part must end when this share of the time is up. It inherits what the earlier ones left.
PARTS = {"conformance": 0.1, "python": 0.2, "tests": 0.5, "bench": 0.7, "passes": 0.85, "train": 1}
GRACE_SECONDS = 10
LOG_LIMIT = 1 << 20
ONLY_OUR_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


@dataclass
class Command:
    words: list[str | Path]
    environment: dict[str, str] = field(default_factory=dict)


@dataclass
class Outcome:
    name: str
    verdict: str
    seconds: float
    log: str

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    def __str__(self) -> str:
        # The counts in the closing lines of GoogleTest and pytest.
        counts = re.findall(r"^\[ +([A-Z]+) +\] (\d+) test", self.log, re.MULTILINE)
        words = [f"{count} {kind.lower()}" for kind, count in dict(counts).items()]
        words += re.findall(r"\d+ (?:passed|failed|skipped|errors?)", self.log.rstrip()[-100:])
        return f"{self.name:<24}{self.verdict:<12}{self.seconds:4.0f} s  {', '.join(words)}".strip()


def signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def all_end_by(processes: list[subprocess.Popen[bytes]], deadline: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        for process in processes:
            process.wait(max(deadline - time.monotonic(), 0))
        return True
    return False


def run_together(name: str, commands: list[Command], deadline: float) -> Outcome:
    """At the deadline the commands are interrupted, so that they report what they have."""
    start, processes, logs = time.monotonic(), [], []
    with contextlib.ExitStack() as cleanup:
        for command in commands:
            logs.append(cleanup.enter_context(tempfile.TemporaryFile()))
            process = subprocess.Popen(
                command.words,
                cwd=ROOT,
                env=os.environ | command.environment,
                stdin=subprocess.DEVNULL,
                stdout=logs[-1],
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            cleanup.callback(signal_group, process, signal.SIGKILL)
            processes.append(process)
        if all_end_by(processes, deadline):
            verdict = "FAILED" if any(process.returncode for process in processes) else "passed"
        else:
            verdict = "OUT OF TIME"
            for process in processes:
                signal_group(process, signal.SIGINT)
            all_end_by(processes, deadline + GRACE_SECONDS)
        text = ""
        for log in logs:
            log.seek(max(log.seek(0, os.SEEK_END) - LOG_LIMIT, 0))
            text += log.read().decode(errors="replace")
    return Outcome(name, verdict, time.monotonic() - start, text)


@dataclass
class Check:
    gpus: Gpus
    programs: Path
    scratch: Path
    results: Path
    outcomes: list[Outcome] = field(default_factory=list)
    can_share_a_gpu: bool = True

    def run(self, name: str, commands: list[Command], deadline: float) -> Outcome:
        """Rewrites the results each time, so that they outlast a killed run."""
        outcome = run_together(name, commands, deadline)
        if outcome.passed and "[  PASSED  ] 0 tests" in outcome.log:
            outcome.verdict = "RAN NOTHING"
        print(outcome, flush=True)
        self.outcomes.append(outcome)
        summary = "\n".join(map(str, self.outcomes))
        logs = [f"==== {each.name}\n{each.log}" for each in reversed(self.outcomes)]
        self.results.write_text("\n\n".join([describe(self.gpus), summary, *logs]))
        return outcome

    def conformance(self, deadline: float) -> None:
        def suites(names: str, environment: dict[str, str]) -> Command:
            patterns = ":".join(f"*/{name}" for name in names.split())
            environment |= self.gpus.environment(BUILD / "test/runtime/kernels")
            environment |= {"FP8RT_POISON": "1", "NCCL_DEBUG": "WARN"}
            program = BUILD / "test/runtime-test"
            return Command([program, f"--gtest_filter={patterns}"], environment)

        threads = suites("sm_89 sm_89_together Nccl? Collective.*/Nccl", {})
        self.run("conformance", [threads], (time.monotonic() + deadline) / 2)
        meet = {"FP8_TEST_RENDEZVOUS": str(self.scratch / "meet")}
        names = "sm_89_apart Nccl2 Collective.*/Nccl"
        ranks = [suites(names, meet | sharing_environment(r, 2)) for r in range(2)]
        self.can_share_a_gpu = self.run("conformance, shared GPU", ranks, deadline).passed

    def python(self, deadline: float) -> None:
        words: list[str | Path] = [sys.executable, "-m", "pytest", "test/python/test_cuda.py"]
        words += ["--quiet", "-rfEs", "--tb=short", f"--basetemp={self.scratch / 'python'}"]
        self.run("Python package", [Command(words, ONLY_OUR_PLUGINS)], deadline)

    def tests(self, deadline: float) -> None:
        # Starting CUDA takes most of a test's time, and each worker holds a context.
        workers = min(len(os.sched_getaffinity(0)), 12)
        words: list[str | Path] = [sys.executable, "-m", "pytest", "test/e2e", "--targets=gpu"]
        words += ["-p", "xdist", f"--numprocesses={workers}", f"--programs={self.programs}"]
        words += ["--quiet", "-rfEs", "--tb=short", f"--basetemp={self.scratch / 'pytest'}"]
        # Otherwise the tests of two ranks would spend everyone's time on their timeouts.
        words += [] if self.can_share_a_gpu else ["--no-gpu-sharing"]
        self.run("execution tests", [Command(words, ONLY_OUR_PLUGINS)], deadline)

    def benchmark(self, name: str, script: str, deadline: float) -> None:
        """Shows the table of targets, which comes last."""
        words: list[str | Path] = [sys.executable, "-u", f"bench/{script}", BUILD, self.programs]
        print(self.run(name, [Command(words)], deadline).log.rpartition("\n\n")[2][-6000:])

    def bench(self, deadline: float) -> None:
        self.benchmark("benchmarks", "gpu.py", deadline)

    def passes(self, deadline: float) -> None:
        self.benchmark("forward and backward", "gpu_passes.py", deadline)

    def train(self, deadline: float) -> None:
        self.benchmark("training benchmarks", "gpu_train.py", deadline)


def describe(gpus: Gpus) -> str:
    hardware = "a REHEARSAL on the simulator" if gpus.simulator else torch.cuda.get_device_name()
    return (
        f"fp8c gpu-check: {hardware}, {gpus.count} x {gpus.arch}\n"
        f"PyTorch {torch.__version__}, Python {platform.python_version()}, {platform.platform()}"
    )


def main() -> None:
    start = time.monotonic()
    # The commands have sessions of their own, so only our unwinding ends them.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    parser = argparse.ArgumentParser(prog="scripts/gpu-check", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default="gpu-check.txt", metavar="FILE")
    parser.add_argument("--only", choices=PARTS, help="give all the time to one part")
    parser.add_argument("--minutes", type=float, default=9, help="default: %(default)s")
    args = parser.parse_args()

    gpus = find_gpus()
    if gpus is None:
        sys.exit("gpu-check: PyTorch sees no GPU of sm_89 or newer")
    packed = BUILD / "packed"
    if packed.exists() and gpus.arch != "sm_90":
        sys.exit(f"gpu-check: this archive's programs are for sm_90, and the GPU is {gpus.arch}")
    try:
        args.output.write_text("")
    except OSError as error:
        sys.exit(f"gpu-check: {error}")

    print(describe(gpus), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        check = Check(
            gpus, packed if packed.exists() else scratch / "programs", scratch, args.output
        )
        for part, share in ({args.only: 1.0} if args.only else PARTS).items():
            getattr(check, part)(start + share * args.minutes * 60)
    print(*check.outcomes, f"Results are in {args.output}", sep="\n")
    sys.exit(0 if all(outcome.passed for outcome in check.outcomes) else 1)


if __name__ == "__main__":
    main()
