"""fp8c.sensitivity, against rounding one weight at a time in PyTorch."""

import copy

import pytest
import torch
from models import tiny

import fp8c


def as_int8(weight):
    scale = weight.abs().amax(1, keepdim=True) / 127.5
    return (weight * (1 / scale)).round().clamp(-128, 127) * scale


@torch.no_grad()
def cost(module, x, path, transposed=False):
    changed = copy.deepcopy(module).eval()
    expected = changed(x)[0].double()
    owner, _, name = path.rpartition(".")
    weight = changed.get_parameter(path)
    weight = as_int8(weight.T).T if transposed else as_int8(weight)
    setattr(changed.get_submodule(owner), name, torch.nn.Parameter(weight))
    noise = changed(x)[0] - expected
    return pytest.approx(20 * (expected.norm() / noise.norm()).log10().item(), abs=0.1)


class Mixed(torch.nn.Module):
    """Has a layer that is called, one whose weight is borrowed, and a bare matrix."""

    def __init__(self):
        super().__init__()
        self.called = torch.nn.ModuleList([torch.nn.Linear(32, 32)])
        self.borrowed = torch.nn.Linear(32, 32, bias=False)
        self.bare = torch.nn.Parameter(torch.randn(32, 32))
        self.dropout = torch.nn.Dropout()

    def forward(self, x):
        return (self.dropout(self.called[0](x)) @ self.borrowed.weight.T @ self.bare.T,)


def test_it_ranks_layers_however_they_are_held():
    module, x = Mixed(), torch.randn(8, 32)
    # An outlier that meets only zeros costs the rest of its row their digits.
    x[:, 0], module.called[0].weight.data[:, 0] = 0, 10
    costs = fp8c.sensitivity(module, (x,), recipe="int8_weight")
    paths = ["called.0.weight", "borrowed.weight", "bare"]
    assert costs == {path.removesuffix(".weight"): cost(module, x, path) for path in paths}
    assert next(iter(costs)) == "called.0"
    assert list(costs.values()) == sorted(costs.values())
    assert module.training
    assert type(module.called[0]) is torch.nn.Linear


def test_a_language_model_with_a_tied_head():
    model, ids = tiny("gpt2", n_layer=1), torch.randint(50, (1, 12))
    costs = fp8c.sensitivity(model, (ids,), recipe="int8_weight", skip="*.attn.*")
    assert costs == {
        name: cost(model, ids, f"{name}.weight", transposed=name != "lm_head")
        for name in ["lm_head", "transformer.h.0.mlp.c_fc", "transformer.h.0.mlp.c_proj"]
    }


def test_a_parent_that_calls_other_methods_of_a_layer():
    module = torch.nn.TransformerEncoderLayer(32, 2, 64, 0.0, batch_first=True)
    costs = fp8c.sensitivity(module, torch.randn(2, 4, 32), recipe="int8_weight")
    assert len(costs) == 4 and all(40 < each < 90 for each in costs.values())


def test_nothing_to_rank():
    with pytest.raises(ValueError, match="no layer to rank"):
        fp8c.sensitivity(torch.nn.Linear(4, 4), torch.ones(1, 4), recipe="none")
