"""The gradient of each op that the importer emits, against PyTorch's."""

import math

import pytest
import test_import_attention as attention
import test_import_ops as ops
import torch
import torch.nn.functional as F
from importing import Function, check_gradients
from torch import nn

import fp8c


def corners():
    return {
        "ties": torch.tensor([[0, 1, 1, -1], [6, 0, 0, 6], [0, 0, 0, 0], [2, -3, 0.5, 3.0]]),
        "other": torch.tensor([0.0, 1, 2, -1]),
        "far": torch.tensor([-1e9, -1e4, -200, -89, -50, -20, 20, 50, 89, 200, 1e4, 1e9]),
        "holes": torch.tensor([[1, math.nan, 3], [-math.inf, 2, 2], [-math.inf] * 3]),
        "ids": torch.tensor([[1, 3, 1], [0, 1, 1]]),
    }


def written_unseen(ties):
    y, z, w = ties * 2, ties * 3, ties * 5
    y.detach().round_()
    z.data[1:].clamp_(-1, 1)
    with torch.no_grad():
        w.mul_(ties)
    return y * y, z * ties, w * ties


CORNERS = [
    lambda ties: (ties.relu(), ties.abs(), F.leaky_relu(ties), F.elu(ties), F.relu6(ties)),
    lambda ties: (ties.clamp(0, 1), ties.clamp_min(-1), ties.clamp_max(6), ties.clamp(2, 1)),
    lambda ties, other: (ties.maximum(other), ties.minimum(other), ties.clamp(min=other)),
    lambda ties: (ties.amax(1), ties.amin(0), ties.max(), ties.max(1)[0], ties.min(0)[0]),
    lambda ties: (ties.prod(0), ties.prod(1), ties.norm(dim=1), ties.std(1)),
    lambda ties: F.normalize(ties, eps=0.1),
    lambda ties, other: (ties.abs() ** other.abs(), ties.atan2(other)),
    lambda ties: (F.logsigmoid(ties), F.l1_loss(ties, ties.T), F.smooth_l1_loss(ties, ties.T)),
    lambda far: (far.sigmoid(), F.silu(far), far.tanh(), F.softplus(far), F.logsigmoid(far)),
    lambda far: (F.gelu(far), F.gelu(far, approximate="tanh"), F.elu(far), F.mish(far)),
    lambda far: (far.softmax(0), far.log_softmax(0)),
    lambda holes: (holes.relu(), holes.nan_to_num(), holes.max(1)[0], holes.max()),
    lambda holes: (holes[1].softmax(0), holes[1:].amax(1)),
    lambda ties, ids: (F.embedding(ids, ties, padding_idx=1), ties[ids], ties.gather(1, ids)),
    lambda ties: (ties + (ties.round() - ties).detach()) * ties,
    written_unseen,
]


def without_nan():
    """PyTorch's `amax` and `max` disagree on the gradient of a NaN. CORNERS has that of `max`."""
    tensors = ops.tensors()
    return tensors | {"odd": tensors["odd"].nan_to_num(0, math.inf, -math.inf)}


TABLES = {
    "pointwise": (ops.ARITHMETIC + ops.DECOMPOSED, ops.tensors),
    "movement": (ops.SHAPES + ops.INDEXING + ops.IN_PLACE, ops.tensors),
    "sums": (ops.REDUCTIONS + ops.PRODUCTS + ops.LAYERS + ops.LOSSES, without_nan),
    "attention": (attention.CASES, attention.tensors),
    "corners": (CORNERS, corners),
}


@pytest.mark.parametrize("table", TABLES)
def test_gradients_match_pytorch(table, target):
    cases, tensors = TABLES[table]
    check_gradients(cases, tensors(), target)


def test_narrow_gradients_are_computed_in_f32(target):
    x, seed = torch.linspace(-4, 4, 64).bfloat16().requires_grad_(), torch.randn(64).bfloat16()
    module = Function(lambda _, x: F.gelu(x, approximate="tanh"))
    fp8c.compile(module, recipe="none", target=target)(x).backward(seed)
    wide = x.detach().double().requires_grad_()
    module(wide).backward(seed.double())
    torch.testing.assert_close(x.grad.double(), wide.grad, rtol=2**-8, atol=1e-5)


@pytest.mark.parametrize("mesh", ["dp=2", "tp=2"])
def test_gradients_on_a_mesh(mesh):
    """The layers split the features, and with them every op in between."""

    def forward(self, ids):
        y = self.up(self.table(ids))
        between = y.softmax(-1) + y.amax(-1, True) * y.cumsum(-1) + y.flip(-1) * y.mean(0)
        return self.down(F.layer_norm(between, [12]) + y.max(-1, True)[0] * y[:, :1])

    layers = {"up": nn.Linear(8, 12), "down": nn.Linear(12, 8)}
    module = Function(forward, table=nn.Embedding(9, 8, padding_idx=2), **layers)
    ids, seed = torch.randint(9, (3, 5)), torch.randn(3, 5, 8)
    expected = torch.autograd.grad(module(ids), list(module.parameters()), seed)
    plan = {"plan": {"up": "colwise", "down": "rowwise"}} if "tp" in mesh else {}
    fp8c.compile(module, recipe="none", mesh=mesh, **plan)(ids).backward(seed)
    actual = tuple(each.grad for each in module.parameters())
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_dropout_drops_the_same_gradients(target):
    def forward(_, x, y, z):
        return F.dropout(x, 0.25), F.dropout2d(y, 0.5), F.dropout(z.clone(), 0.5, inplace=True)

    compiled = fp8c.compile(Function(forward), recipe="none", target=target)
    ones = [torch.ones(4, 8, 3, 3, requires_grad=True) for _ in range(3)]
    results = compiled(*ones)
    assert not torch.equal(compiled(*ones)[0], results[0])
    sum(results).sum().backward()
    for x, y, gain in zip(ones, results, [1 / 0.75, 2, 2], strict=True):
        assert y.unique().tolist() == pytest.approx([0, gain])
        assert torch.equal(x.grad, y)
    assert torch.equal(results[1].amin((2, 3)), results[1].amax((2, 3)))


def test_attention_with_dropout(target):
    """The values include an identity, whose part of the result shows what was dropped."""

    def attend(_, q, k, v, real, rate):
        mask = attention.band(offset=1, window=3) & real
        return attention.sdpa(q, attention.repeated(k), v.repeat_interleave(3, 1), mask, rate)

    q, k, v, real, _ = attention.tensors().values()
    v = torch.cat([torch.eye(6).expand(2, 2, 6, 6), v], -1)
    operands = [each.requires_grad_() for each in (q, k, v)]
    y = fp8c.compile(Function(attend), recipe="none", target=target)(*operands, real, 0.5)
    weights, is_kept = attend(None, q, k, v.detach(), real, 0.0)[..., :6], y[..., :6] != 0
    assert 0.35 < is_kept.sum() / weights.count_nonzero() < 0.65
    expected, seed = (weights * is_kept * 2) @ v.repeat_interleave(3, 1), torch.randn_like(y)
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, operands, seed) for x in (y, expected)))
