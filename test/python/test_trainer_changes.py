"""What happens around a `Trainer`: changes to its module, Ctrl-C, and mistakes."""

import os
import signal

import pytest
import torch
from models import MLP
from torch import nn, optim
from training import Twins, adamw, batch, flat, sgd, squared_error

import fp8c
from fp8c._native import runtime


def test_the_module_is_updated_on_request_and_can_then_be_changed():
    twins = Twins(MLP(), lambda module: adamw(module.up))
    module, trainer = twins.module, twins.trainer
    twins.step(*batch())
    assert torch.equal(flat(module.state_dict()), twins.start)

    with torch.no_grad():
        module.up.weight.clamp_(-0.1, 0.1)
    with pytest.raises(RuntimeError, match=r"'up.weight' was changed.*update_module\(\)"):
        trainer.step(*batch())
    trainer.update_module()
    assert torch.equal(flat(module.state_dict()), flat(trainer.state_dict()))
    for each in module, twins.twin:
        each.up.weight.detach().clamp_(-0.1, 0.1)
        each.down.weight.detach().mul_(2)
    twins.step(*batch())

    module.load_state_dict(trainer.state_dict())
    module.gain = twins.twin.gain = 3.0
    twins.step(*batch())
    twins.check_weights()


@pytest.mark.parametrize("mesh", [{}, {"dp": 2}])
def test_scales_follow_the_weights_whatever_changed_them(target, mesh, tmp_path):
    """A step leaves its weights' maxima for the next. A new trainer has none to inherit."""

    def make(module):
        return fp8c.Trainer(module, sgd(module, 0.5), squared_error, target=target, mesh=mesh)

    def step_like_a_new_trainer(rows=8):
        twin, data = MLP(), batch(rows)
        twin.load_state_dict(trainer.state_dict())
        fresh = make(twin)
        assert trainer.step(*data) == fresh.step(*data)
        assert torch.equal(flat(trainer.state_dict()), flat(fresh.state_dict()))

    trainer = make(module := MLP())
    trainer.step(*batch())
    step_like_a_new_trainer()
    trainer.save(tmp_path / "early")
    # Another program trains the same weights.
    step_like_a_new_trainer(rows=4)
    step_like_a_new_trainer()
    trainer.update_module()
    module.up.weight.detach().mul_(3)
    trainer.evaluate(*batch())
    step_like_a_new_trainer()
    trainer.update_module()
    module.up.weight.detach().mul_(3)
    trainer.state_dict()
    step_like_a_new_trainer()
    trainer.load(tmp_path / "early")
    step_like_a_new_trainer()


def test_a_checkpoint_can_be_restored_but_excuses_no_other_write():
    twins, held_out = Twins(MLP(), sgd), batch()
    twins.step(*batch())
    checkpoint, loss = twins.trainer.state_dict(), twins.trainer.evaluate(*held_out)
    twins.module.up.weight.detach().clamp_(-100, 100)
    with pytest.raises(RuntimeError, match="'up.weight' was changed"):
        twins.trainer.step(*batch())
    twins.module.load_state_dict(checkpoint)
    twins.step(*batch())
    twins.module.load_state_dict(checkpoint)
    assert twins.trainer.evaluate(*held_out) == loss


def test_evaluation_sees_the_buffers_that_steps_change():
    class Centered(MLP):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(16))

        def forward(self, x):
            if self.training:
                self.mean.copy_(0.5 * self.mean + x.mean(0))
            return super().forward(x - self.mean)

    twins, held_out = Twins(Centered(), sgd), batch()
    for _ in range(3):
        twins.step(*batch())
        twins.step(*batch())
        expected = squared_error(twins.twin.eval(), *held_out).item()
        assert twins.trainer.evaluate(*held_out).item() == pytest.approx(expected, rel=1e-5)
        twins.twin.train()
    twins.check_weights()


def test_ctrl_c_waits_for_the_step(monkeypatch):
    twins, arguments, call = Twins(MLP(), sgd), batch(), runtime.Session.call

    def interrupted(*args):
        os.kill(os.getpid(), signal.SIGINT)
        return call(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runtime.Session, "call", interrupted)
        twins.trainer.step(*arguments)
    twins.step_twin(*arguments)
    twins.step(*arguments)
    assert twins.trainer.step_count == 2


def test_what_is_trained_is_fixed_by_the_first_step():
    twins = Twins(MLP(), sgd)
    for each in twins.module, twins.twin:
        each.down.requires_grad_(False)
    twins.step(*batch())
    twins.module.down.requires_grad_(True)
    with pytest.raises(RuntimeError, match="the set of trained parameters has changed"):
        twins.trainer.step(*batch())
    twins.module.down.requires_grad_(False)
    twins.step(*batch())
    twins.optimizers[0].load_state_dict(twins.optimizers[0].state_dict())
    with pytest.raises(RuntimeError, match="the optimizer's state has changed"):
        twins.trainer.step(*batch())
    twins.check_weights()


class Cautious(optim.AdamW):
    pass


@pytest.mark.parametrize(
    "kind, settings, name",
    [
        (optim.RMSprop, {}, "RMSprop"),
        (Cautious, {}, "Cautious"),
        (optim.Adam, {"amsgrad": True}, "amsgrad"),
        (optim.SGD, {"maximize": True}, "maximize"),
    ],
)
def test_other_optimizers_are_refused(kind, settings, name):
    module = MLP()
    with pytest.raises(NotImplementedError, match=f"{name}.*fp8c.compile"):
        fp8c.Trainer(module, kind(module.parameters(), **settings), squared_error)


def test_parameters_at_different_steps_are_refused():
    module = MLP()
    optimizer = adamw(module)
    module.up(torch.ones(16)).sum().backward()
    optimizer.step()
    with pytest.raises(NotImplementedError, match="state for some parameters, but no 'down"):
        fp8c.Trainer(module, optimizer, squared_error, recipe="none").step(*batch())
    module(torch.ones(16)).sum().backward()
    optimizer.step()
    with pytest.raises(NotImplementedError, match="differ in their number of steps"):
        fp8c.Trainer(module, optimizer, squared_error)


def test_mistakes():
    module = nn.Linear(16, 16)
    with pytest.raises(ValueError, match="not one of the module's parameters"):
        fp8c.Trainer(module, sgd(MLP()), squared_error)
    with pytest.raises(TypeError, match="did you mean 'microbatches'"):
        fp8c.Trainer(module, sgd(module), squared_error, microbatch=2)
    trainer = fp8c.Trainer(module, sgd(module), lambda m, x: m(x))
    with pytest.raises(ValueError, match=r"scalar, not torch.float32 of shape \[16\]"):
        trainer.step(torch.ones(16))
    with pytest.raises(RuntimeError, match="no program yet"):
        trainer.report()
    with pytest.raises(fp8c.CompileError, match="loss"):
        fp8c.Trainer(module, sgd(module), lambda m, x: m(x).detach().sum()).step(torch.ones(16))
    with pytest.raises(ValueError, match="requires a gradient"):
        fp8c.Trainer(module.requires_grad_(False), sgd(module), squared_error)
