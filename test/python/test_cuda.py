"""Real CUDA tensors and streams.

Without a GPU, the tests that take `place` run on the simulator with tensors on the CPU. That puts
into the cache every program that this file needs, for a GPU machine that has no compiler.
"""

import copy

import pytest
import torch
import torch.distributed as dist
from models import MLP, decibels, tiny, token_ids
from test_quantize import values_of
from torch import nn
from training import adamw, batch, next_token, squared_error

import fp8c
from fp8c import _build

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

WIDTH, ROWS = 64, 32
BUSY_CYCLES = 2_000_000_000


@pytest.fixture
def place(request):
    """The tensors' device, and the target to name."""
    if torch.cuda.is_available():
        return "cuda", None
    return "cpu", request.getfixturevalue("simulator")


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def mlp(device, **options):
    module = MLP(WIDTH).to(device)
    return module, fp8c.compile(module, **{"recipe": "none"} | options)


def lookup(device, **options):
    module = nn.Sequential(nn.Embedding(10, WIDTH), nn.Linear(WIDTH, WIDTH)).to(device)
    return module, fp8c.compile(module, recipe="none", **options)


@pytest.mark.parametrize("recipe, limit", [("none", 100), ("tensorwise", 20), ("rowwise", 20)])
def test_shapes_and_changing_weights(place, recipe, limit):
    device, target = place
    module, compiled = mlp(device, recipe=recipe, target=target)
    for rows in ROWS, 2 * ROWS, ROWS:
        x = torch.randn(WIDTH, rows, device=device).T
        y = compiled(x)
        assert y.device == x.device and decibels(y, module(x)) > limit
        module.up.weight.normal_()
    assert compiled.report()["target"].startswith("sm_")


def test_llama(place):
    device, target = place
    model, ids = tiny("llama"), token_ids(2, 16)
    expected = model(ids, labels=ids)
    compiled = fp8c.compile(model.to(device), recipe="none", target=target)
    actual = compiled(ids.to(device), labels=ids.to(device))
    assert decibels(actual.logits.cpu(), expected.logits) > 80
    assert decibels(actual.loss.cpu(), expected.loss) > 80


@torch.enable_grad()
def test_training(place):
    device, target = place
    eager, x = MLP(WIDTH), torch.randn(ROWS, WIDTH)
    module = copy.deepcopy(eager).to(device)
    compiled = fp8c.compile(module, recipe="none", target=target)
    for each, given in (compiled, x.to(device)), (eager, x):
        optimizer = torch.optim.SGD(each.parameters(), 0.1, fused=True)
        for _ in range(3):
            each(given).square().mean().backward()
            optimizer.step()
            with torch.no_grad():
                each(given)
    with torch.no_grad():
        assert decibels(compiled(x.to(device)).cpu(), eager(x)) > 90


@torch.enable_grad()
def test_trainer(place):
    device, target = place
    eager = tiny("llama", num_hidden_layers=1)
    model, ids = copy.deepcopy(eager).to(device), token_ids(2, 16)
    ours, theirs = (torch.optim.AdamW(each.parameters()) for each in (model, eager))
    trainer = fp8c.Trainer(model, ours, next_token, recipe="none", target=target)
    for _ in range(3):
        loss, expected = trainer.step(ids.to(device)), next_token(eager, ids)
        assert loss.device.type == device and decibels(loss.cpu(), expected) > 80
        theirs.zero_grad()
        expected.backward()
        theirs.step()


@torch.enable_grad()
def test_checkpoints(place, tmp_path):
    device, target = place
    modules = [MLP(WIDTH).to(device) for _ in range(2)]
    first, second = (
        fp8c.Trainer(each, adamw(each), squared_error, recipe="none", target=target)
        for each in modules
    )
    arguments = [each.to(device) for each in batch(ROWS, WIDTH)]
    first.step(*arguments)
    first.save(tmp_path / "run", background=True).wait()
    second.load(tmp_path / "run")
    assert all(second.step(*arguments) == first.step(*arguments) for _ in range(2))

    saved, loaded = ({"w": each.up.weight.detach().T} for each in modules)
    fp8c.checkpoint.save(saved, tmp_path / "tensors")
    fp8c.checkpoint.load(loaded, tmp_path / "tensors")
    assert torch.equal(modules[0].up.weight, modules[1].up.weight)


def test_generate(place):
    device, target = place
    model = tiny("llama", initializer_range=0.3, tie_word_embeddings=False)
    ids, settings = token_ids(2, 11), {"max_new_tokens": 6, "eos_token_id": None}
    expected = model.generate(ids, **settings)
    options = {"recipe": "none", "target": target, "max_cache_len": 32, "buckets": [8]}
    actual = fp8c.generate(model.to(device), ids.to(device), **settings, **options)
    assert actual.device.type == device and actual.tolist() == expected.tolist()


def test_token_out_of_range(place):
    device, target = place
    module, compiled = lookup(device, target=target)
    with pytest.raises(IndexError, match="module '0'"):
        compiled(torch.tensor([1, 10], device=device))
        compiled.synchronize()
    ids = torch.tensor([1, 9], device=device)
    assert decibels(compiled(ids), module(ids)) > 100
    compiled.synchronize()


@pytest.mark.parametrize("on_the_cpu", [True, False])
def test_a_named_target_copies_tensors(place, on_the_cpu):
    gpu_device, simulated = place
    gpu_target = simulated or "sm_{}{}".format(*torch.cuda.get_device_capability())
    device = gpu_device if on_the_cpu else "cpu"
    module, compiled = mlp(device, target="cpu" if on_the_cpu else gpu_target)
    x = torch.randn(ROWS, WIDTH, device=device)
    y = compiled(x)
    assert y.device == x.device and decibels(y, module(x)) > 100


@pytest.mark.parametrize("format, symmetric", [("e4m3", True), ("uint4", False)])
def test_quantized_tensors(place, format, symmetric, monkeypatch):
    device, target = place
    if target:
        monkeypatch.setattr(_build, "target_of", lambda *_: target)
    weight = torch.randn(ROWS, WIDTH)
    q = fp8c.quantize(weight.to(device), format, (1, 32), symmetric=symmetric)
    values = values_of(q.cpu())
    assert q.device.type == device and decibels(values, weight) > 18
    assert q.cpu().to(device).dequantize().cpu().equal(values)
    for rows in 1, ROWS:
        x = torch.randn(rows, WIDTH)
        assert decibels(nn.functional.linear(x.to(device), q).cpu(), x @ values.T) > 100


def test_collectives(place, monkeypatch):
    """One rank is enough to cross the streams, the wire's kernels and NCCL."""
    device, _ = place
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        x = torch.randn(1 << 20, device=device)
        first, second, third = x.clone(), torch.empty_like(x), torch.empty_like(x)
        work = fp8c.distributed.all_reduce(first, async_op=True)
        fp8c.distributed.all_gather_into_tensor(second, first, dist.new_group(), wire=None)
        assert work.wait() and first.equal(x.bfloat16().float())
        assert device == "cpu" or second.equal(first)  # Only on a GPU are groups in one order.
        work = fp8c.distributed.all_to_all_single(third, x, async_op=True, wire="e4m3")
        assert 28 < decibels(work.get_future().wait()[0], x) < 36
    finally:
        dist.destroy_process_group()


@needs_a_gpu
def test_a_moved_module_is_followed():
    module, compiled = mlp("cpu")
    x = torch.randn(ROWS, WIDTH)
    expected = copy.deepcopy(module)(x)
    for device, target in ("cuda", "sm_"), ("cpu", "cpu"), ("cuda", "sm_"):
        module.to(device)
        assert decibels(compiled(x.to(device)).cpu(), expected) > 100
        assert compiled.report()["target"].startswith(target)
    with pytest.raises(ValueError, match="argument 0 is on cpu, but the model is on cuda:0"):
        compiled(x)


@needs_a_gpu
@pytest.mark.parametrize("make_stream", [torch.cuda.default_stream, torch.cuda.Stream])
def test_a_call_is_queued_on_the_current_stream(make_stream):
    module, compiled = lookup("cuda")
    ids, later = torch.tensor([[1, 2], [3, 4]], device="cuda")
    expected, stream = module(later), make_stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        # A first use of a kernel, or of more memory, may wait for the GPU.
        for _ in range(3):
            torch.cuda._sleep(1)
            compiled(ids.copy_(ids.clone())).clone()
        compiled.synchronize()

        torch.cuda._sleep(BUSY_CYCLES)
        actual = compiled(ids.copy_(later)).clone()
        assert not stream.query()
    stream.synchronize()
    assert decibels(actual, expected) > 100


@needs_a_gpu
def test_a_later_call_reports_a_bad_token():
    _, compiled = lookup("cuda")
    compiled(torch.tensor([1, -1], device="cuda"))
    torch.cuda.synchronize()
    with pytest.raises(IndexError, match="in an earlier call"):
        compiled(torch.tensor([1, 2], device="cuda"))
