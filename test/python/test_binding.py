"""fp8c._runtime and fp8-run by themselves, on programs compiled from MLIR."""

import ctypes
import gc
import os
import signal
import subprocess
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.utils.dlpack import to_dlpack

import fp8c
from fp8c._runtime import Error, Program, Session, Weights

BIN = Path(fp8c.__file__).parent / "bin"

# y = x w^T, and total += bias.
LAYER = """
!x = tensor<ROWSx32xf32>
!y = tensor<ROWSx16xf32>
func.func @main(%x: !x {fp8.input = "x"},
                %w: tensor<16x32xf32> {fp8.param = "fc.weight", fp8.aliases = ["tied"]},
                %bias: tensor<16xf32> {fp8.param = "bias"},
                %total: tensor<16xf32> {fp8.state = "total"})
    -> (!y {fp8.output = "y", fp8.sharding = #fp8.sharding<[{}, {}]>},
        tensor<16xf32> {fp8.state = "total"}) {
  %y = fp8.linear "fc" forward %x, %w : (!x, tensor<16x32xf32>) -> !y
  %next = arith.addf %total, %bias : tensor<16xf32>
  return %y, %next : !y, tensor<16xf32>
}
"""


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Compiles LAYER, with its kernels where the simulator looks, and returns the file."""
    monkeypatch.setenv("FP8SIM_KERNELS", str(tmp_path))

    def build(rows=8, target="cpu", tp=1, recipe="none"):
        name = f"{rows}-{target}-{tp}-{recipe}"
        source, output = tmp_path / f"{name}.mlir", tmp_path / f"{name}.fp8x"
        source.write_text(LAYER.replace("ROWS", str(rows)))
        kernels = tmp_path / name
        flags = ["--target", target, "--recipe", recipe, "--mesh", f"tp={tp}", "--plan=fc=rowwise"]
        subprocess.run(
            [BIN / "fp8-compile", source, "-o", output, "--dump-dir", kernels, *flags], check=True
        )
        return output

    return build


def integers(*shape):
    """Their sums of products are exact in any order."""
    return torch.randint(-8, 9, shape).float()


@pytest.fixture
def weights():
    return {"fc.weight": integers(16, 32), "bias": integers(16)}


def start(path, weights, **options):
    session = Session(Program(path), threads=1, **options)
    session.load(Weights(weights))
    return session


def apply(session, x):
    y = torch.empty(len(x), 16)
    session.call(0, [x], [y])
    return y


def total(session, path):
    [state] = (tensor for tensor in Program(path).tensors if tensor.role == "state")
    values = torch.empty(session.local_shape(state.index))
    session.read(state.index, values)
    return values


def test_a_program_describes_itself(build):
    program = Program(build(tp=2))
    [entry] = program.entries
    [x], [y] = entry.inputs, entry.outputs
    assert (program.target, program.mesh, entry.name) == ("cpu", {"tp": 2}, "main")
    assert (x.name, x.role, x.dtype, x.shape) == ("x", "input", "f32", [8, 32])
    assert program.tensors[y.index].name == "y"
    assert {t.name: t.aliases for t in program.tensors if t.role == "weight"} == {
        "fc.weight": ["tied"],
        "bias": [],
    }
    assert "all_reduce over tp" in program.listing


def test_tensors_are_used_in_place_where_they_can_be(build, weights, target):
    session, x = start(build(target=target), weights), integers(8, 32)
    expected = x @ weights["fc.weight"].T
    misaligned = torch.empty(1 + x.numel())[1:].view_as(x).copy_(x)
    on_host = 0 if target == "cpu" else x.nbytes + expected.nbytes
    for given, copied in [(x, 0), (to_dlpack(x), 0), (x.numpy(), 0), (misaligned, x.nbytes)]:
        y = torch.empty(8, 16)
        assert session.call(0, [given], [y]) == max(copied, on_host)
        assert torch.equal(y, expected)


def test_cuda_tensors_and_the_default_stream(build, weights, simulator):
    """PyTorch cannot allocate on the simulator, so its capsules are made to point there."""
    session = start(build(target=simulator), weights, gpu=1)
    driver = ctypes.CDLL(f"{os.environ['FP8RT_CUDA_LIBRARIES']}/libcuda.so.1")
    context = ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 1) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0

    class Head(ctypes.Structure):
        _fields_ = ("data", ctypes.c_void_p), ("kind", ctypes.c_int), ("gpu", ctypes.c_int)

    def on_gpu(tensor):
        capsule, address = to_dlpack(tensor), ctypes.c_void_p()
        assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(tensor.nbytes)) == 0
        unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(Head), ctypes.py_object, ctypes.c_char_p)
        unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")[0] = address, 2, 1
        return capsule, address

    def span(tensor):
        return ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.nbytes)

    x, y = integers(8, 32), torch.empty(8, 16)
    (x_capsule, x_address), (y_capsule, y_address) = on_gpu(x), on_gpu(y)
    assert driver.cuMemcpyHtoDAsync_v2(x_address, *span(x), None) == 0
    assert session.call(0, [x_capsule], [y_capsule], stream=0) == 0
    assert driver.cuMemcpyDtoHAsync_v2(span(y)[0], y_address, span(y)[1], None) == 0
    assert torch.equal(y, x @ weights["fc.weight"].T)
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    driver.cuDevicePrimaryCtxRelease_v2(1)


def test_wrong_tensors_are_refused_and_change_nothing(build, weights):
    path = build()
    session, x, y = start(path, weights), integers(8, 32), torch.empty(8, 16)
    frozen = np.zeros((8, 16), np.float32)
    frozen.flags.writeable = False
    for inputs, outputs, message in [
        ([x.bfloat16()], [y], r"input 'x' is bf16\[8, 32\], but the program needs f32\[8, 32\]"),
        ([x.to(torch.float8_e4m3fn)], [y], r"input 'x' is e4m3\["),
        ([x.bool()], [y], r"input 'x' is bool\["),
        ([x.cfloat()], [y], "input 'x' has an element type that the runtime lacks"),
        ([x[:4]], [y], r"input 'x' is f32\[4, 32\]"),
        ([x.T.contiguous().T], [y], "input 'x' is not contiguous"),
        (["x"], [y], "input 'x' is not a tensor"),
        ([None], [y], "input 'x' is not a tensor"),
        ([x], [frozen], "output 'y' is not a writable tensor"),
        ([x], [x.view(16, 16)[:8]], "output 'y' overlaps"),
        ([x], [], "has 1 inputs and 1 outputs, not 1 and 0"),
    ]:
        with pytest.raises(Error, match=message):
            session.call(0, inputs, outputs)
    assert not session.ended
    assert not total(session, path).any()


@pytest.mark.parametrize("tp", [1, 2])
def test_shapes_share_weights_and_state(build, weights, target, tp):
    path = build(8, target, tp)
    first = start(path, weights)
    before = first.memory()
    second = first.sibling(Program(build(16, target, tp)), share_state=True)
    second.load(Weights())
    assert second.memory() | {"scratch": 0} == before | {"scratch": 0}

    x, changed = integers(16, 32), weights | {"fc.weight": integers(16, 32)}
    assert torch.equal(apply(second, x), x @ weights["fc.weight"].T)
    first.reload(Weights(changed))
    assert torch.equal(apply(second, x), x @ changed["fc.weight"].T)
    assert torch.equal(total(first, path), 2 * weights["bias"])
    second.reset_state()
    assert not total(first, path).any()
    assert second.traffic(0, 0) == ({"all_reduce": (1, 16 * 16 * 4)} if tp == 2 else {})


def test_only_a_weight_that_calls_read_stays_lent(build, weights):
    session = Session(Program(build(recipe="tensorwise")), threads=1)
    alive = {name: weakref.ref(tensor) for name, tensor in weights.items()}
    session.load(Weights(weights, lend=True))
    weights.clear()
    assert [name for name, tensor in alive.items() if tensor() is not None] == ["bias"]
    assert session.memory()["borrowed"] == 16 * 4
    del session
    gc.collect()
    assert alive["bias"]() is None


def test_given_tensors_hide_those_of_a_folder(build, weights, tmp_path):
    stored = {"tied": weights["fc.weight"].bfloat16(), "bias": torch.zeros(16)}
    save_file(stored, tmp_path / "model.safetensors")
    mixed = Weights({"bias": weights["bias"]}, tmp_path)
    assert "tied" in mixed
    assert "fc.weight" not in mixed
    path, x = build(), integers(8, 32)
    session = Session(Program(path), threads=1)
    session.load(mixed)
    assert torch.equal(apply(session, x), x @ weights["fc.weight"].T)
    assert torch.equal(total(session, path), weights["bias"])


def test_a_failed_check_names_the_layer_and_ends_the_family(build, weights, target):
    session = start(build(target=target), weights, check_finite=True)
    with pytest.raises(Error, match=r"non-finite value: fc\b.* gives"):
        apply(session, torch.full((8, 32), 3e38))
    assert session.ended


def test_ranks_meet_in_a_torch_store(build, weights, target):
    path, store, x = build(target=target, tp=2), torch.distributed.HashStore(), integers(8, 32)

    def rank(number):
        session = start(path, weights, store=store, rank=number, world_size=2, gpu=number)
        assert session.maximum(number) == 1
        return apply(session, x)

    with ThreadPoolExecutor(2) as threads:
        for y in threads.map(rank, range(2)):
            assert torch.equal(y, x @ weights["fc.weight"].T)


def test_a_stores_failure_reaches_the_caller(build):
    class Full:
        def set(self, key, value):
            raise OSError("the store is full")

    program = Program(build(tp=2))
    with pytest.raises(OSError, match="the store is full"):
        Session(program, store=Full(), world_size=2)
    with pytest.raises(TimeoutError, match="'rank-1'"):
        Session(program, store=torch.distributed.HashStore(), world_size=2, timeout=0.05)


def test_ctrl_c_ends_the_wait_for_a_peer(build, weights):
    """The other threads can only act while the waiting one has let go of the GIL."""
    path, store = build(tp=2), torch.distributed.HashStore()

    def press_ctrl_c():
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()

    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c()
        start(path, weights, store=torch.distributed.HashStore(), world_size=2)

    with ThreadPoolExecutor(1) as thread:
        idle = thread.submit(start, path, weights, store=store, rank=1, world_size=2)
        session, peer = start(path, weights, store=store, world_size=2), idle.result()
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c()
        apply(session, integers(8, 32))
    assert session.ended
    with pytest.raises(Error, match="rank 0 failed: interrupted"):
        peer.maximum(0)


def test_threads_take_turns(build, weights):
    path, inputs = build(tp=2), [integers(8, 32) for _ in range(200)]
    session = start(path, weights)
    with ThreadPoolExecutor(4) as threads:
        outputs = list(threads.map(lambda x: apply(session, x), inputs))
    assert torch.equal(torch.cat(outputs), torch.cat(inputs) @ weights["fc.weight"].T)
    assert torch.equal(total(session, path), 200 * weights["bias"])


def test_the_command_line(build, weights, tmp_path):
    path, x, folder = build(tp=2), integers(8, 32), tmp_path / "model"
    folder.mkdir()
    save_file(weights, folder / "model.safetensors")

    def run(x, *flags, output=tmp_path / "y"):
        save_file({"x": x}, tmp_path / "x")
        files = ["--weights", folder, "--inputs", tmp_path / "x", "-o", output]
        return subprocess.run(
            [BIN / "fp8-run", path, *files, *flags], capture_output=True, text=True
        )

    assert "weight fc.weight f32[16, 32], also named tied\n" in run(x, "--inspect").stdout
    assert "would replace" in run(x, output=folder / "model.safetensors").stderr
    failed = run(x * torch.nan, "--check-finite", "--processes")
    assert failed.returncode == 1
    assert "input 'x' holds NaN" in failed.stderr
    assert not (tmp_path / "y").exists()
    assert run(x, "--check-finite").returncode == 0
    assert torch.equal(load_file(tmp_path / "y")["y"], x @ weights["fc.weight"].T)
