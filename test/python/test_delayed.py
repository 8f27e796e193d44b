"""Delayed scaling, which takes several calls to see."""

import pytest
import torch

import fp8c


def identity():
    layer = torch.nn.Linear(16, 16, bias=False)
    torch.nn.init.eye_(layer.weight)
    return torch.nn.Sequential(layer)


def full(value, rows=2):
    return torch.full((rows, 16), float(value))


@torch.no_grad()
def test_the_first_call_is_dynamic_and_later_ones_saturate(target):
    model = fp8c.compile(identity(), recipe="delayed", target=target)
    torch.testing.assert_close(model(full(8)), full(8))
    torch.testing.assert_close(model(full(80)), full(8))
    # Programs for other shapes share the history.
    torch.testing.assert_close(model(full(800, rows=3)), full(80, rows=3))


@torch.no_grad()
def test_an_amax_is_forgotten_after_16_calls():
    for calls, limit in (15, 8), (16, 1):
        model = fp8c.compile(identity(), recipe="delayed")
        for value in [8] + [1] * calls:
            model(full(value))
        torch.testing.assert_close(model(full(80)), full(limit))


@torch.no_grad()
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_what_is_not_finite_shows_and_is_not_recorded(bad):
    model = fp8c.compile(identity(), recipe="delayed")
    model(full(8))
    assert not model(full(bad)).isfinite().any()
    torch.testing.assert_close(model(full(80)), full(8))


def test_backward_has_a_history_of_gradients():
    model = fp8c.compile(identity(), recipe="delayed")
    for given, expected in (2, 2), (20, 2), (200, 20):
        x = full(1).requires_grad_()
        model(x).backward(full(given))
        torch.testing.assert_close(x.grad, full(expected))


@pytest.mark.parametrize(
    "options",
    [
        {"microbatches": 2},
        {"mesh": {"dp": 2}},
        {"mesh": {"tp": 2}, "plan": {"0": "rowwise"}, "microbatches": 2, "recompute": "*"},
    ],
    ids=str,
)
def test_a_step_records_the_maximum_over_ranks_and_microbatches(options, target):
    module = identity()
    optimizer = torch.optim.SGD(module.parameters(), lr=0)
    trainer = fp8c.Trainer(
        module, optimizer, lambda m, x: m(x).sum(), recipe="delayed", target=target, **options
    )
    first = full(1)
    first[0, 0] = 8
    assert trainer.step(first).item() == pytest.approx(39)
    # Evaluating reads the history, and leaves it as it is.
    assert trainer.evaluate(full(80)).item() == pytest.approx(32 * 8)
    assert trainer.step(full(80)).item() == pytest.approx(32 * 8)
    assert trainer.step(full(80)).item() == pytest.approx(32 * 80)
