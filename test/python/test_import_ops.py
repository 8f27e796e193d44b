"""Each row of the importer's table, and a sample of the decompositions, against PyTorch."""

import math

import pytest
import torch
import torch.nn.functional as F
from importing import Function, check_cases

import fp8c


def tensors(dtype=torch.float32):
    floats = {
        "x": torch.randn(2, 3, 5),
        "y": torch.randn(2, 3, 5),
        "row": torch.randn(5),
        "column": torch.randn(3, 1),
        "one": torch.tensor(0.7),
        "unit": torch.rand(3, 5) * 0.8 + 0.1,
        "m": torch.randn(5, 4),
        "ms": torch.randn(2, 5, 4),
        "odd": torch.tensor(
            [[1, math.nan, 3, math.nan], [-math.inf, 2, 2, -0.5], [0, math.inf, 2.5, 1.5]]
        ),
    }
    return {name: each.to(dtype) for name, each in floats.items()} | {
        "i": torch.randint(-9, 10, (3, 5)),
        "j": torch.tensor([3, -2, 1, -7, 4], dtype=torch.int32),
        "p": torch.rand(3, 5) < 0.5,
        "q": torch.tensor([True, False, True, False, False]),
        "at": torch.tensor([[4, 0, 2], [1, 3, 0]]),
        "few": torch.tensor([2, 0]),
    }


ARITHMETIC = [
    lambda x, row: (x + row, x.add(row, alpha=2), x + 3, x.sub(row, alpha=0.5), 1 - x),
    lambda x, column, one: (x * column, x / column, x * one, x / 3, 2 / x, -x, x.abs(), x.sign()),
    lambda x, y: (x % y, x % -0.75, x.fmod(y), x.detach() // y.detach()),
    lambda x, y: [x.div(y, rounding_mode=mode) for mode in ("trunc", "floor")],
    lambda x, y: (x.maximum(y), x.minimum(y), x.clamp(-0.5, 0.5), x.clamp(max=y), x.clamp_min(0)),
    lambda unit, row: [unit**n for n in (2, 3, -1, -2, 0.5, -0.5, 1.7, 0, row)] + [3**unit],
    lambda odd: (odd.floor(), odd.ceil(), odd.trunc(), odd.round(), odd.isnan(), odd.relu()),
    lambda unit: [f(unit) for f in (torch.exp, torch.exp2, torch.expm1, torch.sqrt, torch.rsqrt)],
    lambda unit: [f(unit) for f in (torch.log, torch.log2, torch.log10, torch.log1p, torch.erf)],
    lambda unit: [f(unit) for f in (torch.sin, torch.cos, torch.tan, torch.asin, torch.acos)],
    lambda unit: [f(unit) for f in (torch.sinh, torch.cosh, torch.tanh, torch.asinh, torch.atanh)],
    lambda unit, row: (unit.erfc(), unit.atan(), unit.atan2(row), (unit + 1).acosh()),
    lambda x: (x.sigmoid(), F.silu(x), F.gelu(x), F.gelu(x, approximate="tanh")),
    lambda odd: (odd == 2, odd != 2, odd < 2, odd <= 2, odd > 2, odd >= odd[1]),
    lambda x, y, p: (x.where(p, y), torch.where(p, x, 2), torch.where(p, 1.5, 0), x.clamp_max(0)),
    lambda x, p, one: (x.masked_fill(p, -math.inf), x.masked_fill(p, one), x.tril(), x.triu(-1)),
]

INTEGERS = [
    lambda i, j: (i + j, i - j, i * j, i / j, i // j, i % j, i.fmod(j), -i, i.abs(), i.sign()),
    lambda i, j: (i.div(j, rounding_mode="trunc"), i**2, i**5, 2 ** i.abs(), j ** j.abs(), 7 % j),
    lambda i, j: (i & j, i | 6, i ^ j, ~i, i.maximum(j), i.clamp(-2, 3), i.floor(), i.sin()),
    lambda i, j: (i < j, i == 1, i > 0.5, j >= -2, i * 0.5, j + 1, j.to(torch.int8) * 100),
    lambda p, q: (p & q, p | q, p ^ q, ~p, p + q, p * q, p == q, p < q, p + 1, p * 0.5),
    lambda p, i, x: (p.logical_and(i), p.logical_or(x), i.logical_xor(p), x.logical_not()),
    lambda x, i, p: ((x * 5).long(), x.bool(), i.float(), i.bool(), p.int(), p.half(), i.short()),
    lambda x: (x.bfloat16().half(), x.half().bfloat16(), x.double().exp(), x.type_as(x.half())),
    lambda x, i, one, j: (x.half() * one, x.bfloat16() + i, x.half() + x.bfloat16(), j * one),
    lambda x: (x * 0 + 0.1).bfloat16() > 0.1,
]

SHAPES = [
    lambda x: (x.view(6, 5), x.reshape(5, 6), x.flatten(), x.view(1, 2, 1, 15, 1), x[:1, :1, 0]),
    lambda x, one: (
        x.permute(2, 0, 1),
        x.transpose(0, -1),
        x[0].t(),
        x.mT,
        one.view(1, 1),
        one.t(),
    ),
    lambda x: (x[1], x[..., -1], x[:, 1:], x[..., 1:-1:2], x[:, None], x[1, 2, 3], x[:, 7:]),
    lambda column, one: (column.expand(2, 3, 4), column.squeeze(), one.expand(2, 2)),
    lambda x: (*x.split(2, -1), *x.split([1, 2], 1), *x.chunk(2, 1), *x.unbind(0)),
    lambda x, y, i: (torch.cat([x, y], -1), torch.cat([i, x[0]]), torch.stack([x, y], -2)),
    lambda x: (torch.cat([torch.tensor([]), x], 1), x[:0, 1:], x.diagonal(1, 2, 0), x[0].trace()),
    lambda x, i: (
        F.pad(x, (1, 2)),
        F.pad(x, (-1, 1, 2, -1), value=1.5),
        F.pad(i, (0, 1), value=-100),
    ),
    lambda x: (x.flip(0, -1), x.repeat(2, 1, 2, 1), x.repeat_interleave(2, 1), x.roll(2, -1)),
    lambda x: (x.narrow(2, 1, 3), x.movedim(0, 2), x.view(6, 5).unflatten(0, (3, 2)), x.detach()),
    lambda x, y: (x.slice_scatter(y[..., :2], 2, 1, 5, 2), x.select_scatter(y[0], 0, -1)),
    lambda x, i: (torch.zeros_like(x), x.new_ones(2), torch.full_like(i, 3), x.new_full((2,), 0.1)),
    lambda x: (torch.arange(4), torch.arange(9, 0, -2), torch.arange(0.5, 2, 0.3), x.new_zeros(3)),
    lambda x: x[0, :2, :2] + torch.tensor([[1.0, 2], [3, 4]]) * torch.tensor([True, False]),
    lambda row: row * torch.linspace(0, 1, 5) + torch.eye(5) + torch.hann_window(5).sort().values,
]

REDUCTIONS = [
    lambda x, one: (x.sum(), x.sum(1), x.sum((0, -1), keepdim=True), x.prod(-1), one.sum(0)),
    lambda x: (x.mean(), x.mean(-1, keepdim=True), x.var(-1), x.var((0, 1), correction=0)),
    lambda i, p, j: (i.sum(0), p.sum(), j.sum(), p.sum(1, dtype=torch.float32), i.amin(1)),
    lambda odd: (odd.amax(1), odd.amin(0), odd.max(), odd[2].min(), odd.argmax(), odd.argmin(1)),
    lambda odd, i: (*odd.max(1), *i.min(0, keepdim=True), i.argmax(-1), i.argmax(keepdim=True)),
    lambda p, i: (p.any(), p.any(0), p.all(1, keepdim=True), i.all(), p.amax(0)),
    lambda unit, p, j: (unit.cumsum(-1), p.cumsum(0), j.cumsum(0), j[:1].cumsum(0)),
]

PRODUCTS = [
    lambda x, m, ms, row: (x @ m, x @ ms, x[0] @ ms, x @ row, row @ ms, row @ row, x[:1] @ ms),
    lambda x, m, ms, row: (x[0].mm(m), x.bmm(ms), x[0].mv(row), row.dot(row), row.outer(row)),
    lambda x, m, ms: (m[0].addmm(x[0], m), m[:3].baddbmm(x, ms, beta=0.5, alpha=2)),
    lambda x, m: torch.full((3, 4), math.nan).addmm(x[0], m, beta=0),
    lambda x, m, row: (F.linear(x, m.T), F.linear(x, m.T, m[0]), F.linear(x, row)),
    lambda x, ms: (torch.einsum("bik,bkj->bji", x, ms), torch.einsum("...ik,...kj", x, ms)),
    lambda x, m: (
        torch.einsum("bik->kb", x),
        torch.einsum("ii", m[:4]),
        torch.einsum("ii->i", m[:4]),
    ),
    lambda x, m, y: torch.einsum("bik,kj,bil->jl", x, m, y),
    lambda i: i @ i.T,
    lambda ms: torch.view_as_real(
        torch.view_as_complex(ms.view(2, 5, 2, 2)) * torch.polar(torch.ones(2), torch.arange(2.0))
    ),
]

INDEXING = [
    lambda m, at: (F.embedding(at, m), m.index_select(0, at[0]), m.index_select(-1, at[1])),
    lambda x, at: (x[:, 0].gather(1, at), x.gather(-1, at[..., None]), F.one_hot(at, 6)),
    lambda x, at, few: (x[:, :, at], x[:, few], x[:, few, -few], x[few // 2, :, few], x[[1, 0]]),
    lambda x, few: (x[torch.arange(2), few], x[0][torch.arange(3)[:, None], torch.arange(5)]),
    lambda x, y, at: (x[0].scatter(1, at, y[0].detach()), x[0].scatter(-1, at, 2.0)),
    lambda x, y, at: (x[0].scatter_add(1, at // 2, y[0].detach()), x[0].scatter(1, at[:0], 1.0)),
    lambda x, m, at: (x[0].scatter(1, at, m[:2, :3]), x[0].scatter_add(1, at // 2, m[:2, :3])),
    lambda one, few: (
        one.gather(0, few[1]),
        one.index_select(0, few[1]),
        one.scatter(0, few[1], 2),
    ),
    lambda x, y, few: (x.index_copy(1, few, y[:, :2]), x.index_add(2, few * 0, y[..., :2])),
    lambda x, few, one: (x.index_put((few // 2, few), one), x.index_fill(2, few, 3)),
]

LAYERS = [
    lambda x, row: (F.layer_norm(x, [5], row, row * 2, 1e-3), F.layer_norm(x, [3, 5])),
    lambda x, row: (F.rms_norm(x, [5], row, 1e-3), F.rms_norm(x, [3, 5])),
    lambda x: (x.softmax(-1), x.softmax(0, torch.float32), x.log_softmax(1), (x * 99).softmax(1)),
]

LOSSES = [
    lambda x, at: [F.cross_entropy(x.mT, at, reduction=each) for each in ("mean", "sum", "none")],
    lambda x, at: (
        F.cross_entropy(x[0], at[0], ignore_index=0),
        F.cross_entropy(x[0, 0], at[0, 0]),
    ),
    lambda x, at, unit: F.cross_entropy(
        x.mT, at, unit[0].detach(), ignore_index=4, label_smoothing=0.2
    ),
    lambda x, at: F.cross_entropy(x[0], at[0] * 0 - 100),
    lambda x, at, p: F.cross_entropy(
        x[0].masked_fill(~F.one_hot(at[0], 5).bool() & p, -math.inf), at[0]
    ),
    lambda x, y, unit: F.cross_entropy(
        x[0], y[0].softmax(1), unit[0].detach(), label_smoothing=0.1
    ),
    lambda x, at, unit: (
        F.nll_loss(x[0], at[1]),
        F.nll_loss(x.mT, at, unit[1].detach(), reduction="sum"),
    ),
    lambda x, y: (F.mse_loss(x, y), F.l1_loss(x, y), F.smooth_l1_loss(x, y)),
    lambda x, y: F.binary_cross_entropy_with_logits(x, y.sigmoid()),
]

DECOMPOSED = [
    lambda x: (F.softplus(x), F.leaky_relu(x), F.elu(x), F.mish(x), F.hardswish(x), F.relu6(x)),
    lambda x, y: (F.glu(x, 0), F.logsigmoid(x), x.square(), x.lerp(y, 0.3), x.addcmul(x, y)),
    lambda x, y: (x.logsumexp(-1), x.norm(dim=1), F.normalize(x), F.cosine_similarity(x, y)),
    lambda x: (x.std(-1), *torch.var_mean(x, 1), F.group_norm(x, 3), x.diff(), x.tile(2)),
    lambda x, column: F.batch_norm(x, *column.detach().abs().T.expand(2, 3), column[:, 0]),
    lambda odd, i: (odd.isinf(), odd.isfinite(), odd.nan_to_num(), i.count_nonzero()),
    lambda x, m: (torch.tensordot(x, m, 1), F.dropout(x, 0.5, training=False), F.dropout(x, 0.0)),
]


def through_a_slice(x, y):
    x = x.clone()
    early = x.view(6, 5)
    x[:, 1:3].mul_(2)
    x[0, :, ::2] = y[1, :, ::2]
    x.transpose(0, 2)[4] += 1
    return x, early


def on_a_copy(x):
    x = x.clone()
    copy = x.mT.reshape(-1)
    copy.zero_()
    x.half().add_(1)
    x.float().detach().relu_()
    x.data.neg_()
    return x, copy


def at_indices(x, p, few, row):
    x = x.clone()
    x[:, p] = 0
    x[1, few] = row
    x[0].masked_fill_(~p, 7)
    x[..., 0].fill_(3)
    x[1].fill_diagonal_(5)
    return x


def with_promotion(x, i, p, q):
    narrow, p = x.bfloat16(), p.clone()
    narrow += x
    p |= q
    return narrow, p, torch.empty(2, 3, 5).copy_(i).unsqueeze_(0).clamp_(min=0)


IN_PLACE = [through_a_slice, on_a_copy, at_indices, with_promotion]

GROUPS = {
    "pointwise": ARITHMETIC + INTEGERS,
    "movement": SHAPES + INDEXING + IN_PLACE,
    "sums": REDUCTIONS + PRODUCTS + LAYERS + LOSSES,
    "decomposed": DECOMPOSED,
}


@pytest.mark.parametrize("group", GROUPS)
def test_ops_match_pytorch(group, target):
    check_cases(GROUPS[group], tensors(), target)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_ops_round_once(dtype, target):
    """Each gives what it gives in f32, rounded; a rounding in between would change some bits."""
    ops = [
        lambda x, y: x.add(y, alpha=3),
        lambda x, y: x * 1.2345,
        lambda x, y: F.silu(x),
        lambda x, y: F.gelu(x, approximate="tanh"),
        lambda x, y: x.sum(-1),
        lambda x, y: x.mean(0),
        lambda x, y: x.cumsum(-1),
        lambda x, y: x.softmax(-1),
        lambda x, y: F.layer_norm(x, [5], y[0, 0], y[0, 1]),
        lambda x, y: F.rms_norm(x, [5], y[0, 0], 1e-5),
        lambda x, y: x @ y.mT,
    ]

    def both(x, y):
        return [(op(x, y), op(x.float(), y.float()).to(dtype)) for op in ops]

    given = tensors(dtype)
    pairs = fp8c.compile(Function(lambda _, x, y: both(x, y)), recipe="none", target=target)
    expected = both(given["x"], given["y"])
    for (narrow, wide), (_, theirs) in zip(pairs(given["x"], given["y"]), expected, strict=True):
        assert torch.equal(narrow, wide)
        torch.testing.assert_close(narrow, theirs)
