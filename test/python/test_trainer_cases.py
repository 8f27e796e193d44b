"""Faults that other systems have had in training. Expected values come from arithmetic."""

import copy
import math

import pytest
import torch
from models import MLP, tiny, token_ids
from torch import nn
from training import Twins, adamw, batch, flat, next_token, sgd, squared_error

import fp8c


def ones(rows, columns):
    layer = nn.Linear(columns, rows, bias=False)
    nn.init.ones_(layer.weight)
    return layer


def total(module, x):
    y = module(x)
    return y.sum(), y


def assert_all(tensor, value):
    torch.testing.assert_close(tensor, torch.full_like(tensor, value), rtol=1e-6, atol=1e-5)


class Shifted(nn.Module):
    """The gradient of `shift` is that of the layer's input."""

    def __init__(self, layer, rows):
        super().__init__()
        self.layer, self.shift = layer, nn.Parameter(torch.zeros(rows, layer.in_features))

    def forward(self, x):
        return self.layer(x + self.shift)


@pytest.mark.parametrize("options", [{}, {"mesh": {"tp": 3}, "plan": {"layer": "rowwise"}}])
def test_sizes_that_are_no_multiples_of_16(options, target):
    module = Shifted(ones(5, 24), rows=3)
    trainer = fp8c.Trainer(module, sgd(module, 1), total, target=target, **options)
    _, y = trainer.step(torch.ones(3, 24))
    assert y.shape == (3, 5)
    assert_all(y, 24)
    assert_all(trainer.state_dict()["shift"], -5)
    assert_all(trainer.state_dict()["layer.weight"], 1 - 3)


def test_a_rank_with_no_tokens(target):
    module = ones(16, 16)
    trainer = fp8c.Trainer(module, sgd(module, 1), total, mesh={"dp": 2}, target=target)
    trainer.step(torch.ones(1, 16, 16))
    assert_all(trainer.state_dict()["weight"], 1 - 16)


def test_no_stale_copy_of_a_weight():
    module, x = Shifted(ones(16, 16), rows=16), torch.ones(16, 16)
    optimizer = torch.optim.SGD([{"params": [each]} for each in module.parameters()], 0)
    of_shift, of_weight = optimizer.param_groups
    trainer = fp8c.Trainer(module, optimizer, total, mesh={"dp": 2})
    of_weight["lr"] = -1 / 8
    trainer.step(x)
    of_shift["lr"] = -1
    assert_all(trainer.step(x)[1], 48)
    assert_all(trainer.state_dict()["shift"], 48)


@pytest.mark.parametrize("options", [{"mesh": {"dp": 2}}, {"microbatches": 2}])
def test_no_mean_of_means(options):
    def loss_fn(module, x, labels):
        return nn.functional.cross_entropy(module(x).flatten(0, 1), labels.flatten())

    module = nn.Linear(2, 2, bias=False)
    nn.init.eye_(module.weight)
    x = torch.tensor([[[0, math.log(math.e**4 - 1)]] * 3, [[40, 0]] * 3])
    labels = torch.tensor([[0, -100, -100], [0, 0, 0]])
    twins = Twins(module, sgd, loss_fn, **options)
    assert twins.trainer.evaluate(x, labels).item() == pytest.approx(1)
    twins.step(x, labels)
    twins.check_weights()


@pytest.mark.parametrize("ranks", [1, 2])
def test_cross_entropy_holds_no_wide_logits(ranks):
    """A rank needs its share of the logits and of their gradient, at 2 bytes each."""
    classes, tokens = 32768, 128

    def peak_bytes(sequences):
        lm = tiny("llama", vocab_size=classes, num_hidden_layers=1)
        options = {"mesh": {"tp": ranks}, "param_dtype": torch.bfloat16, "recipe": "none"}
        trainer = fp8c.Trainer(lm, sgd(lm), next_token, **options)
        trainer.step(token_ids(sequences, tokens))
        return trainer.report()["peak_bytes"]

    assert peak_bytes(4) - peak_bytes(2) < 4.5 * 2 * tokens * classes / ranks


@pytest.mark.parametrize("how", ["requires_grad", "not in the optimizer"])
def test_frozen_weights_stay_frozen(how):
    module = MLP(bias=False)
    module.down.requires_grad_(how != "requires_grad")
    optimizer = adamw(module if how == "requires_grad" else module.up)
    trainer = fp8c.Trainer(module, optimizer, squared_error, mesh={"dp": 2})
    for _ in range(3):
        trainer.step(*batch())
    weights = trainer.state_dict()
    assert torch.equal(weights["down.weight"], module.down.weight)
    assert not torch.equal(weights["up.weight"], module.up.weight)
    assert [each["op"] for each in trainer.report()["collectives"]].count("reduce_scatter") == 1
    states = [each.name for each in trainer._last_entry.program.tensors if each.role == "state"]
    assert "up.weight.exp_avg" in states and not any("down" in name for name in states)


class Adapted(nn.Module):
    """A frozen weight with a trained product added, behind a table of positions."""

    def __init__(self):
        super().__init__()
        self.base, self.block = nn.Parameter(torch.randn(16, 16) / 4, False), MLP()
        self.a, self.b = (nn.Parameter(torch.randn(each) / 4) for each in [(16, 2), (2, 16)])
        self.positions = nn.Parameter(torch.randn(8, 16))

    def forward(self, x, row):
        x = self.block(x + self.positions[: x.shape[1]] + row)
        return nn.functional.linear(x, self.base + self.a @ self.b).square().mean()


@pytest.mark.parametrize("options", [{"sequence_parallel": True}, {"microbatches": 2}])
def test_weights_that_no_plan_covers(options):
    """The first batch is as long as the table, and `row` is no batch."""
    twins = Twins(Adapted(), sgd, lambda m, *x: m(*x), mesh={"dp": 2, "tp": 2}, **options)
    for length in 8, 6:
        twins.step(torch.randn(4, length, 16), torch.randn(1, 16))
    twins.check_weights()


def test_recomputing_changes_no_bit():
    def block():
        return nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 32), nn.SiLU(), nn.Linear(32, 16))

    original, arguments = nn.Sequential(block(), block()), batch()
    results = []
    for module, recompute in (copy.deepcopy(original), None), (original, ["0", "1"]):
        trainer = fp8c.Trainer(module, sgd(module, 1), squared_error, recompute=recompute)
        trainer.step(*arguments)
        results.append((flat(trainer.state_dict()), trainer.report()["kernels"]))
    (kept, fewer), (recomputed, more) = results
    assert torch.equal(kept, recomputed) and fewer < more


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_gradient_on_one_rank_skips_the_step_on_all(bad, target):
    """Later steps would show moments or a count that had moved."""

    def trainer():
        module = copy.deepcopy(original)
        options = {"mesh": {"dp": 2, "tp": 2}, "target": target}
        return fp8c.Trainer(module, adamw(module), squared_error, **options)

    original, (x, y) = MLP(), batch()
    spoiled = y.clone()
    spoiled[-1, -1] = bad
    steady, troubled = trainer(), trainer()
    for _ in range(2):
        troubled.step(x, spoiled)
        assert not troubled.grad_norm.isfinite()
        assert torch.equal(flat(troubled.state_dict()), flat(steady.state_dict()))
        assert troubled.step(x, y) == steady.step(x, y)
    assert torch.equal(flat(troubled.state_dict()), flat(steady.state_dict()))
    assert (troubled.step_count, troubled.skipped, steady.skipped) == (2, 2, 0)
