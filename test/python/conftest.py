"""Gives the package's tests a cache of their own, and runs those that take `target` on the CPU
and on a simulated sm_90."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
import torch

import fp8c
from fp8c import _cache, _compiler
from fp8c._native import runtime

SIMULATOR = Path(fp8c.__file__).parents[2] / "simulator"

torch.set_num_threads(1)
# A shell's background jobs start with SIGINT ignored, and the tests of Ctrl-C would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def shared_cache(tmp_path_factory, monkeypatch):
    """One for the whole run. FP8C_CACHE_DIR, if it is set, keeps the programs for another."""
    folder = Path(os.environ.get("FP8C_CACHE_DIR") or tmp_path_factory.getbasetemp() / "cache")
    monkeypatch.setenv("FP8C_CACHE_DIR", str(folder))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@pytest.fixture
def cache(shared_cache, tmp_path, monkeypatch):
    """An empty one, for a test that counts compilations."""
    monkeypatch.setenv("FP8C_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    """The flags of each run of the compiler."""
    runs, compile_program = [], _compiler.compile_program

    def counted(mlir, flags, *rest):
        runs.append(flags)
        return compile_program(mlir, flags, *rest)

    monkeypatch.setattr(_compiler, "compile_program", counted)
    return runs


@pytest.fixture
def simulator(shared_cache, monkeypatch):
    """Makes target="sm_90" run on the simulator, which needs the LLVM IR of each program."""
    if torch.cuda.is_available():
        pytest.skip("a process cannot use both the simulator and a real GPU")
    compile_program, fetch = _compiler.compile_program, _cache.program

    def kernels_of(program):
        """Each has its own folder, since equal PTX may come from IR with other buffer sizes."""
        return shared_cache / "kernels" / f"{program.checksum:x}"

    def keeping_kernels(mlir, flags, output, dump_dir=None):
        with tempfile.TemporaryDirectory() as scratch:
            dump_dir = dump_dir or Path(scratch)
            report = compile_program(mlir, flags, output, dump_dir)
            if report["target"] != "cpu":
                kernels = kernels_of(runtime.Program(output))
                kernels.mkdir(parents=True, exist_ok=True)
                for file in dump_dir.glob("kernels.*"):
                    shutil.copy(file, kernels)
        return report

    def showing_kernels(*args, **kwargs):
        entry = fetch(*args, **kwargs)
        monkeypatch.setenv("FP8SIM_KERNELS", str(kernels_of(entry.program)))
        return entry

    monkeypatch.setattr(_compiler, "compile_program", keeping_kernels)
    monkeypatch.setattr(_cache, "program", showing_kernels)
    monkeypatch.setenv("FP8RT_CUDA_LIBRARIES", str(SIMULATOR))
    return "sm_90"


@pytest.fixture(params=["cpu", "sim_90"])
def target(request):
    """What to pass as `target=`. Tensors stay on the CPU."""
    return "cpu" if request.param == "cpu" else request.getfixturevalue("simulator")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def sigterm(monkeypatch):
    """A function that sends it. The process is spared, and the test fails unless it would end."""
    fatal = []
    monkeypatch.setattr(signal, "raise_signal", fatal.append)

    def send(*_):
        assert signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
        os.kill(os.getpid(), signal.SIGTERM)

    yield send
    assert fatal == [signal.SIGTERM] and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
