"""`wire=`, and the runtime's groups beside compiled programs. test_torchrun has the rest."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models import MLP, decibels, tiny, token_ids
from torch import nn

import fp8c
from fp8c import _compiler
from fp8c._native import runtime

WIRES = ["f16", "bf16", "e4m3", "e5m2"]


def test_compile_takes_a_wire():
    module, x = MLP(), torch.randn(8, 16)
    compiled = fp8c.compile(module, recipe="none", mesh={"tp": 2}, wire="f16")
    with torch.no_grad():
        assert 60 < decibels(compiled(x), module(x)) < 100
    assert [each["dtype"] for each in compiled.report()["collectives"]] == ["f16"]
    with pytest.raises(ValueError, match="unknown wire 'fp16'; did you mean 'f16'"):
        fp8c.compile(module, wire="fp16")


@torch.no_grad()
@pytest.mark.parametrize("wire, limit", [("f16", 60), ("e4m3", 20)])
def test_a_norms_sum_of_squares_stays_wide(wire, limit):
    """It passes f16's range, and one token's dwarfs the others'."""
    module = nn.Sequential(nn.Linear(16, 512, bias=False), nn.RMSNorm(512), nn.Linear(512, 8))
    x = torch.randn(4, 16) * torch.tensor([[1], [1], [1], [1000]])
    plan = {"0": "colwise", "2": "rowwise"}
    compiled = fp8c.compile(module, recipe="none", mesh={"tp": 2}, plan=plan, wire=wire)
    assert limit < decibels(compiled(x), module(x)) < 100


@torch.no_grad()
def test_a_split_vocabulary_sums_its_loss_wide():
    model, ids = tiny("llama"), token_ids(2, 16)
    options = {"recipe": "none", "mesh": {"tp": 2}, "plan": {"lm_head": "colwise"}}
    loss = fp8c.compile(model, wire="e5m2", **options)(ids, labels=ids).loss
    assert decibels(loss, model(ids, labels=ids).loss) > 100


@pytest.mark.parametrize("count", [500, 66000], ids=["small", "large"])
def test_groups_give_the_bits_of_compiled_programs(count, tmp_path, monkeypatch):
    row = f"tensor<1x{count}xf32>"
    sums = [f'%{wire} = fp8.all_reduce sum %x over "tp" wire {wire} : {row}' for wire in WIRES]
    rows = ", ".join([row] * len(WIRES))
    source = f"""
        fp8.mesh ["tp"] = [3]
        func.func @main(%x: {row} {{fp8.sharding = #fp8.sharding<[{{tp}}, {{}}]>}}) -> ({rows}) {{
          {" ".join(sums)}
          return %{", %".join(WIRES)} : {rows}
        }}"""
    _compiler.compile_program(source, [], tmp_path / "sums.fp8x")
    session = runtime.Session(runtime.Program(tmp_path / "sums.fp8x"))
    session.load(runtime.Weights())
    x = torch.randn(3, count) * 2.0 ** torch.randint(-20, 17, (count,))
    expected = [torch.empty(1, count) for _ in WIRES]
    session.call(0, [x], expected)

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.HashStore()

    def as_a_rank(rank):
        group = runtime.Group(store=store, rank=rank, world_size=3, timeout=60)
        results = x[rank].repeat(len(WIRES), 1)
        for wire, y in zip(WIRES, results, strict=True):
            options = runtime.CollectiveOptions(runtime.Wire[wire])
            group.all_reduce(y, runtime.Reduction.sum, options)
        return results

    with ThreadPoolExecutor(3) as pool:
        for results in pool.map(as_a_rank, range(3)):
            assert results.view(torch.int32).equal(torch.cat(expected).view(torch.int32))
