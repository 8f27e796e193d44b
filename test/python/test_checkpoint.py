"""`fp8c.checkpoint` in one process, and in eight."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from models import MLP, agrees
from safetensors.torch import load_file
from saving import alter, bits, largest_shard

import fp8c
from fp8c import checkpoint
from fp8c._native import DTYPES
from fp8c.checkpoint import Shard


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a run" / "step 5"


def test_every_bit_of_every_type_comes_back(path):
    noise = torch.randint(256, (3, 40), dtype=torch.uint8)
    state = {name: noise.view(dtype) for name, dtype in DTYPES.items()} | {"bool": noise > 99}
    state |= {"scalar": torch.tensor(2.5), "empty": torch.ones(0, 3), "für/ü": noise.T[::2]}
    saving = checkpoint.save(state, path)
    assert saving.done() and saving.written == sum(each.nbytes for each in state.values())
    assert bits(checkpoint.read(path)) == bits(state)
    loaded = {name: torch.empty_like(each) for name, each in state.items()}
    checkpoint.load(loaded, str(path))
    assert bits(loaded) == bits(state)


def test_a_module_and_its_optimizer(path):
    def trained(lr):
        module = MLP()
        optimizer = torch.optim.AdamW(module.parameters(), lr)
        module(torch.randn(16)).sum().backward()
        optimizer.step()
        return module, {"model": module.state_dict(), "optimizer": optimizer.state_dict()}

    (_, saved), (module, state) = trained(0.1), trained(0.2)
    plain = {"epoch": 3, "seen": ["a", {1: None}], "best": np.float32(0.5)}
    checkpoint.save(saved | plain, path)
    compiled, x = fp8c.compile(module.requires_grad_(False), recipe="none"), torch.randn(2, 16)
    before = compiled(x)
    state |= dict.fromkeys(plain)
    checkpoint.load(state, path)
    assert bits(state) == bits(saved | plain)
    assert agrees(compiled, x) and not torch.equal(compiled(x), before)
    assert list(checkpoint.read(path, "optimizer.state.0.exp_avg")) == ["optimizer.state.0.exp_avg"]


@pytest.mark.parametrize(
    "format, settings",
    [
        ("e4m3", {"block": (-1, -1)}),
        ("e5m2", {"block": (4, 16)}),
        ("e4m3", {"block": (1, 32), "scale": "e8m0"}),
        ("uint8", {"block": (1, -1), "symmetric": False}),
        ("int4", {"block": (1, 8), "symmetric": False}),
    ],
)
def test_quantized_tensors_keep_their_codes_and_scales(path, format, settings):
    saved, other = (fp8c.quantize(torch.randn(6, 35).bfloat16(), format, **settings) for _ in "ab")
    checkpoint.save({"q": saved, "t": saved.t()}, path)
    assert largest_shard(path).stat().st_size < 4000
    assert bits(checkpoint.read(path)) == bits({"q": saved, "t": saved.t()})
    checkpoint.load({"t": other.t()}, path)
    assert bits(other) == bits(saved)
    checkpoint.load({"q": (wide := torch.empty(6, 35, dtype=torch.bfloat16))}, path)
    assert torch.equal(wide, saved.dequantize())


def test_shards_with_scales_of_their_own(path):
    halves = [fp8c.quantize(torch.randn(3, 8) * gain, "e4m3", block=(-1, -1)) for gain in (1, 50)]
    values = torch.cat([each.dequantize() for each in halves])
    checkpoint.save({"w": [Shard(x, [3 * i, 0], [6, 8]) for i, x in enumerate(halves)]}, path)

    def load(rows, start, block):
        target = fp8c.quantize(torch.ones(rows, 8), "e4m3", block=block)
        checkpoint.load({"w": Shard(target, [start, 0], [6, 8])}, path)
        assert torch.equal(target.dequantize(), values[start:][:rows])
        return target

    assert load(2, 4, (-1, -1)).scale == halves[1].scale
    assert load(4, 1, (1, -1)).block == (1, -1)
    with pytest.warns(UserWarning, match=r"'w' has blocks of \(3, -1\) in place of \(-1, -1\)"):
        load(6, 0, (-1, -1))
    assert torch.equal(checkpoint.read(path)["w"].dequantize(), values)


def test_boxes_are_cut_anew_and_converted(path):
    whole = torch.randn(5, 7)
    checkpoint.save(
        {"w": [Shard(whole[:2], [0, 0], [5, 7]), Shard(whole[2:], [2, 0], [5, 7])]}, path
    )
    canvas = torch.zeros(5, 7, dtype=torch.bfloat16)
    checkpoint.load({"w": Shard(canvas[1:4, 3:], [1, 3], [5, 7])}, path)
    assert torch.equal(canvas[1:4, 3:], whole[1:4, 3:].bfloat16()) and canvas.count_nonzero() == 12


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_pytorch_reads_ours_and_we_read_its(path, tmp_path):
    w, q = torch.randn(4, 6), fp8c.quantize(torch.randn(4, 6), "e4m3", block=(1, -1))
    checkpoint.save({"w": [Shard(w[:, i:][:, :3], [0, i], w.shape) for i in (0, 3)], "q": q}, path)
    expected = {"w": w, "q": q.qdata, "q.scale": q.scale}
    theirs = {name: torch.empty_like(each) for name, each in expected.items()}
    dcp.load(theirs, storage_reader=dcp.HuggingFaceStorageReader(str(path)))
    assert bits(theirs) == bits(expected)

    writer = dcp.HuggingFaceStorageWriter(str(tmp_path / "theirs"), save_distributed=True)
    dcp.save({"w": w}, storage_writer=writer)
    assert bits(checkpoint.read(tmp_path / "theirs")) == bits({"w": w})


def test_shards_that_two_of_pytorchs_ranks_wrote():
    folder = Path(__file__).parents[1] / "data" / "checkpoints" / "pytorch"
    expected = load_file(folder / "expected.safetensors")
    assert bits(checkpoint.read(folder / "sharded")) == bits(expected)
    across = torch.empty(3, 11, dtype=torch.float8_e4m3fn)
    checkpoint.load({"e4m3fn.uneven1": Shard(across, [2, 0], [8, 11])}, folder / "sharded")
    assert bits(across) == bits(expected["e4m3fn.uneven1"][2:5])


@pytest.mark.parametrize("fault", ["altered", "cut", "missing", "shape", "tensor", "value"])
def test_a_failed_load_changes_nothing(path, fault):
    checkpoint.save({"a": torch.randn(9), "epoch": 1, "z": torch.randn(9)}, path)
    state, file = {"a": torch.ones(9), "epoch": 0, "z": torch.ones(9)}, largest_shard(path)
    match fault:
        case "altered":
            expected = [alter(path, "z").name, "'z'"]
        case "cut":
            file.write_bytes(file.read_bytes()[:-1])
            expected = [file.name]
        case "missing":
            file.unlink()
            expected = [file.name]
        case "shape":
            state["z"], expected = torch.ones(8), ["'z'"]
        case _:
            state["more"] = torch.ones(1) if fault == "tensor" else 1
            expected = [f"no {fault} 'more'"]
    before = bits(state)
    with pytest.raises(RuntimeError) as error:
        checkpoint.load(state, path)
    assert all(each in str(error.value) for each in expected)
    assert bits(state) == before


def test_what_is_lacking_may_be_left(path):
    checkpoint.save({"a": torch.ones(2), "unwanted": torch.ones(2)}, path)
    state = {"a": torch.zeros(2), "b": torch.zeros(2), "epoch": 7}
    checkpoint.load(state, path, strict=False)
    assert bits(state) == bits({"a": torch.ones(2), "b": torch.zeros(2), "epoch": 7})


def test_a_save_in_the_background_has_its_own_copy(path):
    x = torch.zeros(1 << 22)
    for value in 1, 2, 3:
        saving = checkpoint.save({"x": x.fill_(value)}, path, background=True)
        x.fill_(-1)
    saving.wait()
    assert saving.done() and checkpoint.read(path)["x"].eq(3).all()


def test_a_process_ends_only_after_its_save_and_tells_of_a_failure(path, tmp_path):
    script = """if True:
        import resource, signal, sys, torch, fp8c
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 23, 1 << 23))
        for path, elements in zip(sys.argv[1:], [1 << 22, 1 << 20]):
            fp8c.checkpoint.save({"x": torch.ones(elements)}, path, background=True)
    """
    checkpoint.save({"x": torch.zeros(3)}, path)
    command = [sys.executable, "-c", script, path, tmp_path / "last"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "a save in the background has failed" in process.stderr
    assert checkpoint.read(path)["x"].tolist() == [0, 0, 0]
    assert checkpoint.read(tmp_path / "last")["x"].sum() == 1 << 20


@pytest.mark.parametrize(
    "state, kind, message",
    [
        ([torch.ones(1)], TypeError, "must be a dict"),
        ({"a": {"f": print}}, TypeError, r"cannot save a\['f'\].*could run code"),
        ({"a.b": torch.ones(1), "a": {"b": torch.ones(1)}}, ValueError, "both named 'a.b'"),
        ({"a": torch.ones(1, device="meta")}, ValueError, "'a' is on the meta device"),
        ({"a": torch.ones(1).cfloat()}, RuntimeError, "'a' has an element type"),
        ({"a": Shard(torch.ones(2), [0, 0], [2])}, ValueError, "'a' has 1 dimensions"),
        ({"a": Shard(torch.ones(2), [0.0], [2])}, TypeError, "'a'.*integers"),
        ({"a": Shard(torch.ones(2), [1], [2])}, RuntimeError, "'a'"),
        ({"a": Shard(torch.ones(2), [0], [4])}, RuntimeError, "'a'"),
    ],
)
def test_a_refused_save_keeps_the_old_checkpoint(path, state, kind, message):
    checkpoint.save({"old": torch.ones(1)}, path)
    with pytest.raises(kind, match=message):
        checkpoint.save(state, path)
    assert list(checkpoint.read(path)) == ["old"]


def test_refused_loads(path):
    checkpoint.save({"a": torch.ones(2, 2)}, path)
    with pytest.raises(ValueError, match="unknown exchange 'gather'"):
        checkpoint.load({}, path, exchange="gather")
    with pytest.raises(ValueError, match="'a' is expanded"):
        checkpoint.load({"a": torch.ones(2).expand(2, 2)}, path)
    with pytest.raises(RuntimeError, match="'a'"):
        checkpoint.load({"a": fp8c.quantize(torch.ones(2, 2), "e4m3")}, path)
    checkpoint.save({"adam": {"state": {0: torch.ones(2)}}}, path)
    with pytest.raises(RuntimeError, match="has the tensor 'adam.state.0', but .*'adam' holds no"):
        checkpoint.load({"adam": {"state": {}}}, path)
    with pytest.raises(RuntimeError, match="step 6"):
        checkpoint.load({}, path.with_name("step 6"))


def test_eight_processes(tmp_path):
    command = [sys.executable, Path(__file__).with_name("checkpoint_as_a_rank.py"), tmp_path]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("all checked") == 8
