"""A compiled module follows what is done to the original, with one copy of its weights."""

import pytest
import torch
from models import MLP, agrees, decibels
from torch import nn

import fp8c


def step(module):
    module(torch.randn(4, 16)).sum().backward()
    torch.optim.AdamW(module.parameters(), lr=0.1).step()


def step_past_the_first_bytes(module):
    module.up.weight.grad = torch.ones(32, 16).tril(-1)
    torch.optim.SGD(module.parameters(), lr=0.1, fused=True).step()


CHANGES = {
    "optimizer": step,
    "fused optimizer": step_past_the_first_bytes,
    "load_state_dict": lambda m: m.load_state_dict(MLP().state_dict()),
    "assign": lambda m: m.load_state_dict(MLP().state_dict(), assign=True),
    "one element": lambda m: m.down.weight.detach()[-1, -1].add_(1),
    "through data": lambda m: m.up.weight.data.mul_(2),
    "new data": lambda m: setattr(m.up.weight, "data", torch.randn(16, 32).T),
    "transposed data": lambda m: setattr(m.up.weight, "data", m.up.weight.data.view(16, 32).T),
    "new parameter": lambda m: setattr(m.up, "bias", nn.Parameter(torch.randn(32))),
    "new layer": lambda m: setattr(m, "down", nn.Linear(32, 16)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_new_values_need_no_compiler(change, target, compilations):
    module, inputs = MLP(), [torch.randn(4, 16), torch.randn(5, 16)]
    compiled = fp8c.compile(module, recipe="none", mesh={"tp": 2}, target=target)
    before = [compiled(x) for x in inputs]
    compilations.clear()
    CHANGES[change](module)
    for x, old in zip(inputs, before, strict=True):
        assert agrees(compiled, x) and decibels(old, module(x)) < 60
    assert not compilations


RESHAPES = {
    "attribute": lambda m: setattr(m, "gain", 3.0),
    "class attribute": lambda m: setattr(type(m), "gain", 4.0),
    "hook": lambda m: m.up.register_forward_hook(lambda _module, _args, y: y + 1),
    "no bias": lambda m: setattr(m.up, "bias", None),
    "wider layer": lambda m: setattr(m, "down", nn.Linear(32, 24)),
    "trimmed": lambda m: [setattr(p, "data", p.data[:8]) for p in m.down.parameters()],
}


@pytest.mark.parametrize("change", RESHAPES)
def test_new_structure_gets_a_new_program(change, monkeypatch):
    monkeypatch.setattr(MLP, "gain", MLP.gain)
    module, x = MLP(), torch.randn(4, 16)
    compiled = fp8c.compile(module, recipe="none")
    compiled(x)
    RESHAPES[change](module)
    assert agrees(compiled, x)


OFFSETS = [1.0]


class Offset(nn.Module):
    def forward(self, x):
        return x + OFFSETS[0]


def test_new_dtype():
    module, x = MLP(), torch.randn(4, 16)
    compiled = fp8c.compile(module, recipe="none")
    compiled(x)
    module.double()
    with pytest.raises(RuntimeError, match="float64"):
        compiled(x)
    assert agrees(compiled, x.double())


def test_global_that_forward_reads(monkeypatch):
    module, x = Offset(), torch.randn(4)
    compiled = fp8c.compile(module)
    assert agrees(compiled, x)
    monkeypatch.setitem(globals(), "OFFSETS", [5.0])
    assert agrees(compiled, x)
    OFFSETS[0] = 6.0
    assert agrees(compiled, x)


def test_refresh_sees_an_uncounted_write():
    module, x = MLP(), torch.randn(4, 16)
    compiled = fp8c.compile(module, recipe="none")
    compiled(x)
    module.up.weight.data[-1] = 1
    compiled.refresh()
    assert agrees(compiled, x)


def test_inference_mode():
    with torch.inference_mode():
        module, x = MLP(), torch.randn(4, 16)
        compiled = fp8c.compile(module, recipe="none")
        assert agrees(compiled, x)
        module.up.weight.mul_(2)
        assert agrees(compiled, x)


class Averaging(nn.Module):
    def __init__(self, persistent):
        super().__init__()
        self.register_buffer("mean", torch.zeros(4), persistent)

    def forward(self, x):
        if self.training:
            self.mean.mul_(0.5).add_(x.mean(0), alpha=0.5)
        return x - self.mean


@pytest.mark.parametrize("persistent", [True, False])
def test_buffers_that_forward_changes(persistent, target):
    module, twin = Averaging(persistent), Averaging(persistent)
    compiled = fp8c.compile(module, target=target)

    def call_both(*rows):
        for x in map(torch.randn, rows, [4] * len(rows)):
            torch.testing.assert_close(compiled(x), twin(x))
            torch.testing.assert_close(module.mean, twin.mean)

    call_both(2, 3, 2, 3)
    assert compiled._programs.loads == 2
    for each in module, twin:
        each.mean.fill_(7)
    call_both(2)
    for each in module, twin:
        each.eval()
    call_both(2)


def memory(compiled):
    return compiled._programs._session.memory()


def test_shapes_share_their_weights(target):
    compiled = fp8c.compile(MLP(256), recipe="rowwise", mesh={"tp": 2}, target=target)
    compiled(torch.randn(16, 256))
    one = memory(compiled)
    compiled(torch.randn(32, 256))
    assert one["prepared"] >= 2 * 256 * 512
    assert all(memory(compiled)[kind] == one[kind] for kind in ("weights", "prepared"))
