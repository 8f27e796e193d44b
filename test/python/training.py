"""What the tests of `Trainer` share."""

import copy

import pytest
import torch
from models import decibels

import fp8c


def squared_error(module, x, target):
    return (module(x) - target).square().mean()


def next_token(lm, ids):
    return lm(ids, labels=ids).loss


def batch(rows=8, width=16):
    return torch.randn(rows, width), torch.randn(rows, width)


def sgd(module, lr=0.1):
    return torch.optim.SGD(module.parameters(), lr)


def adamw(module):
    return torch.optim.AdamW(module.parameters(), 0.01, weight_decay=0.1)


def flat(tensors):
    return torch.cat([each.detach().flatten().double() for each in tensors.values()])


class Twins:
    """An unquantized trainer, and a copy of its module that PyTorch trains."""

    def __init__(self, module, make_optimizer, loss_fn=squared_error, **options):
        self.module, self.twin, self.loss_fn = module, copy.deepcopy(module), loss_fn
        self.optimizers = make_optimizer(module), make_optimizer(self.twin)
        self.trainer = fp8c.Trainer(module, self.optimizers[0], loss_fn, recipe="none", **options)
        self.limit = options.get("clip_grad_norm", float("inf"))
        self.start = flat(module.state_dict())

    def step_twin(self, *args, **kwargs):
        """Gives the loss, and the norm of the gradients."""
        optimizer = self.optimizers[1]
        optimizer.zero_grad()
        loss = self.loss_fn(self.twin, *args, **kwargs)
        loss.backward()
        trained = [each for group in optimizer.param_groups for each in group["params"]]
        norm = torch.nn.utils.clip_grad_norm_(trained, self.limit)
        optimizer.step()
        return loss.item(), norm.item()

    def step(self, *args, parts=None, **kwargs):
        """`parts` are what the trainer gets in place of `args`."""
        loss = self.trainer.step(*parts or args, **kwargs)
        actual = loss.item(), self.trainer.grad_norm.item()
        assert actual == pytest.approx(self.step_twin(*args, **kwargs), rel=1e-4)

    def check_weights(self, limit=70):
        """Compares how far they have moved, beside which the weights themselves are large."""
        actual, expected = self.trainer.state_dict(), self.twin.state_dict()
        assert list(actual) == list(expected)
        assert not torch.equal(flat(expected), self.start)
        assert decibels(flat(actual) - self.start, flat(expected) - self.start) > limit
