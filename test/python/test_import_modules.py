"""What the importer keeps of a module: names, ties, buffers, state, arguments and results."""

import collections
import contextlib
import copy
import dataclasses
import json
import re
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from importing import Function, mlir_of
from models import decibels
from torch import nn

import fp8c
from fp8c.importer import Options, Signature, import_module


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(7, 4)
        self.block = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4, affine=False))
        self.head = nn.Linear(4, 7, bias=False)
        self.unused = nn.Linear(4, 4)
        self.head.weight = self.embed.weight
        self.block[0].bias.requires_grad_(False)
        self.register_buffer("shift", torch.randn(100, 4), persistent=False)

    def forward(self, ids):
        return self.head(self.block(self.embed(ids)) + self.shift[:3])


def test_weights_keep_their_names_ties_and_flags():
    mlir, signature = import_module(Tied().eval(), (torch.tensor([1, 2, 3]),))
    assert [(each.name, each.aliases, each.frozen) for each in signature.weights] == [
        ("embed.weight", ["head.weight"], False),
        ("block.0.weight", [], False),
        ("block.0.bias", [], True),
        ("block.1.running_mean", [], True),
        ("block.1.running_var", [], True),
    ]
    assert '{fp8.param = "embed.weight", fp8.aliases = ["head.weight"]}' in mlir
    assert '{fp8.param = "block.0.bias", fp8.frozen}' in mlir
    assert re.findall(r'fp8\.(embedding|linear) "(.*?)"', mlir) == [
        ("embedding", "embed"),
        ("linear", "block.0"),
        ("linear", "head"),
    ]
    assert signature.constants == ["shift"]
    assert "100x4" not in mlir
    line = Tied.forward.__code__.co_firstlineno + 1
    assert f'loc("block.0"("test_import_modules.py":{line}:0))' in mlir


def test_options_strip_a_wrapper_and_ask_for_whole_outputs():
    wrapper = Function(lambda self, ids: self.lm(ids), lm=Tied()).eval()
    options = Options(whole_outputs=True, strip_prefix="lm.")
    mlir, signature = import_module(wrapper, (torch.tensor([1, 2, 3]),), options=options)
    assert '"lm' not in mlir
    assert (signature.weights[0].name, signature.weights[0].path) == (
        "embed.weight",
        "lm.embed.weight",
    )
    assert '{fp8.output = "out0", fp8.sharding = #fp8.sharding<[{}, {}]>}' in mlir


def test_names_are_only_text():
    name = 'a "b"\\ é\n%0'
    module = Function(
        lambda self, x: {name: self.all[name](x)}, all=nn.ModuleDict({name: nn.Linear(2, 2)})
    )
    x = torch.randn(3, 2)
    compiled = fp8c.compile(module, recipe="none")
    torch.testing.assert_close(compiled(x), module(x))
    assert compiled.report()["layers"][0]["name"] == f"all.{name}"


@dataclasses.dataclass
class Result:
    first: torch.Tensor
    rest: dict


def test_nested_arguments_and_results():
    Pair = collections.namedtuple("Pair", "low high")

    class Nested(nn.Module):
        def forward(self, x, pair, *, extra, factor=1, unused=None):
            y = x * factor + pair[1] - extra["bias"]
            rest = {"pair": Pair(x, y), 7: [None, 2.5, "text", x.shape], "top": y.max(0)}
            return Result(y, rest), pair[0]

    x, a, b, c = torch.randn(4, 3).unbind()
    args, kwargs = (x, (a, b)), {"factor": 3, "unused": x, "extra": {"bias": c}}
    _, signature = import_module(Nested(), args, kwargs)
    assert [(each.name, each.leaf) for each in signature.inputs] == [
        ("x", 0),
        ("pair.0", 1),
        ("pair.1", 2),
        ("extra.bias", 5),
    ]
    assert Signature.from_json(json.loads(json.dumps(signature.to_json()))) == signature

    (ours, passed), (theirs, _) = fp8c.compile(Nested())(*args, **kwargs), Nested()(*args, **kwargs)
    assert ours.rest.pop(7) == theirs.rest.pop(7)
    assert [type(each) for each in ours.rest.values()] == [Pair, torch.return_types.max]
    torch.testing.assert_close((ours.first, ours.rest, passed), (theirs.first, theirs.rest, a))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)
        self.register_buffer("total", torch.ones(4))
        self.register_buffer("history", torch.zeros(3, 4), persistent=False)
        self.step = torch.zeros(1, dtype=torch.int64)
        self.latest = torch.zeros(0)
        self.listed = [self.total, self.norm.bias]

    def forward(self, x):
        self.listed[0].add_(x.sum(0))
        self.history[self.step % 3] = x[0]
        self.step = self.step + 1
        self.latest = x
        return (
            self.norm(x) + self.total + self.history.sum(0) + self.norm.running_var + self.listed[1]
        )


def test_changed_buffers_are_state():
    module = Stateful()
    eager, compiled = copy.deepcopy(module), fp8c.compile(module)
    _, signature = import_module(module, (torch.ones(5, 4),))
    assert {each.path for each in signature.state} == {
        *(f"norm.{name}" for name in ("running_mean", "running_var", "num_batches_tracked")),
        *("total", "history", "step"),
    }
    assert signature.constants == []
    assert module.step == 0 and module.latest.numel() == 0 and module.total.eq(1).all()
    for x in torch.randn(4, 5, 4):
        torch.testing.assert_close(compiled(x), eager(x))


def test_detach_and_no_grad_leave_their_mark():
    def forward(self, x):
        with torch.no_grad():
            target = self.teacher(x).exp()
            with torch.enable_grad():
                kept = x[:1].sin()
        return target, kept, x[:2].detach(), torch.arange(9.0).detach()

    with torch.inference_mode():
        mlir = mlir_of(forward, torch.ones(3, 4), teacher=nn.Linear(4, 5))
    assert re.findall(r"fp8.detach %\w+ : tensor<(\w+)>", mlir) == ["3x5xf32", "2x4xf32"]


@pytest.mark.parametrize("outer", [False, True])
def test_autocast_is_inlined_with_its_casts(outer):
    def forward(self, x):
        with contextlib.nullcontext() if outer else torch.autocast("cpu", torch.bfloat16):
            y = self.layer(x)
            scores = (y @ x.mT).softmax(-1)
            with torch.autocast("cpu", enabled=False):
                exact = self.layer(x)
            return y, scores, exact, F.mse_loss(y, x), F.scaled_dot_product_attention(y, x, x)

    module, x = Function(forward, layer=nn.Linear(16, 16)), torch.randn(2, 5, 16)
    with torch.autocast("cpu", torch.bfloat16, enabled=outer):
        ours, theirs = fp8c.compile(module, recipe="none")(x), module(x)
    for actual, expected in zip(ours, theirs, strict=True):
        assert actual.dtype == expected.dtype
        assert decibels(actual, expected) > (100 if actual.dtype == torch.float32 else 45)
    assert [each.dtype == torch.bfloat16 for each in ours] == [True, True, False, False, True]


@torch.library.custom_op("fp8c_test::remember", mutates_args=())
def remember(x: torch.Tensor, position: torch.Tensor, length: int = 4) -> torch.Tensor:
    raise NotImplementedError


remember.register_fake(lambda x, position, length=4: x.new_empty(length))


def test_a_custom_rule_keeps_state():
    def lower(b, x, position, length):
        b.set_state("memory", b.overwrite(b.state("memory", [length], x.dtype), x, 0, position))
        return b.state("memory", [length], x.dtype)

    module = Function(lambda _, x, at: (remember(x, at), x)[1])
    args = torch.ones(2), torch.tensor(1)
    options = Options(lowerings={torch.ops.fp8c_test.remember.default: lower})
    mlir, signature = import_module(module, args, options=options)
    assert [(each.name, each.shape, each.path) for each in signature.state] == [
        ("memory", [4], None)
    ]
    assert "fp8.overwrite" in mlir
    with pytest.raises(fp8c.UnsupportedError, match="fp8c_test.remember is not supported"):
        mlir_of(lambda _, x, at: remember(x, at), *args)


def test_a_signature_needs_no_tracer():
    code = "import sys, fp8c.importer; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "fp8c.importer.signature" in loaded
    assert not {"torch._dynamo", "sympy"} & set(loaded)
