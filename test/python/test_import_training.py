"""What the importer says of gradients, and what it refuses to lose."""

import re

import pytest
import torch
import torch.nn.functional as F
from importing import Function
from models import tiny, token_ids
from torch import nn
from torch.utils.checkpoint import checkpoint

import fp8c
from fp8c.importer import Options, Signature, import_module

TRAINING = Options(gradients=True)


def ports(mlir):
    """The attributes of each argument and result, by its name."""
    return dict(re.findall(r'\{fp8\.\w+ = "([^"]+)"(?:, )?(.*)\},?\n', mlir))


def test_options_become_attributes():
    module = Function(
        lambda self, ids, x, y: (self.a(self.table(ids) + x), self.b(y)),
        table=nn.Embedding(5, 4),
        a=nn.Linear(4, 4),
        b=nn.Linear(4, 4, bias=False),
    )
    args = torch.tensor([1]), torch.ones(4, requires_grad=True), torch.ones(4)
    options = Options(
        gradients=True, frozen=["table.weight"], groups={"a.bias": 2}, param_dtype=torch.bfloat16
    )
    mlir, signature = import_module(module, args, options=options)
    assert {name: text for name, text in ports(mlir).items() if text} == {
        "arg1": "fp8.requires_grad",
        "table.weight": "fp8.frozen",
        "a.bias": "fp8.group = 2",
        "out_of_range": "fp8.fault",
    }
    assert [each.dtype for each in signature.inputs] == ["int64", "bfloat16", "bfloat16"]
    assert {each.dtype for each in signature.weights + signature.outputs} == {"bfloat16"}
    assert signature.reaches == {"out0": ["arg1", "a.weight", "a.bias"], "out1": ["b.weight"]}
    assert Signature.from_json(signature.to_json()) == signature
    assert all(each.dtype == torch.float32 and each.requires_grad for each in module.parameters())

    with pytest.raises(ValueError, match=r"no parameter 'c\.weight'"):
        import_module(module, args, options=Options(frozen=["c.weight"]))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpoints_are_traced_through_and_named(use_reentrant):
    def forward(self, x, call):
        return self.last(call(torch.sin, call(self.block, x)))

    def checkpointed(*args):
        return checkpoint(*args, use_reentrant=use_reentrant)

    module = Function(forward, block=nn.Sequential(nn.Linear(4, 4)), last=nn.Linear(4, 4))
    x = torch.ones(2, 4)
    mlir, signature = import_module(module, (x, checkpointed), options=TRAINING)
    plain = import_module(module, (x, lambda run, x: run(x)), options=TRAINING).mlir
    assert re.sub(r"loc\(.*", "", mlir) == re.sub(r"loc\(.*", "", plain)
    assert signature.recompute == ["block"]


def test_gradient_checkpointing_of_transformers_is_reported():
    model = tiny("llama").train()
    model.gradient_checkpointing_enable()
    signature = import_module(model, (token_ids(1, 4),), options=TRAINING).signature
    assert signature.recompute == ["model.layers.0", "model.layers.1"]


class Rounding(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        with torch.no_grad():
            return x.round()


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x


@pytest.mark.parametrize("function", [Rounding, Reversal])
def test_a_custom_backward_is_refused_where_it_would_run(function):
    apply, x = function.apply, torch.ones(2, 4)
    after = Function(lambda self, x: apply(self.layer(x)), layer=nn.Linear(4, 4))
    with pytest.raises(fp8c.UnsupportedError, match=rf"autograd\.Function {function.__name__} "):
        import_module(after, (x,), options=TRAINING)
    import_module(after, (x,))
    before = Function(lambda self, x: self.layer(apply(x)), layer=nn.Linear(4, 4))
    signature = import_module(before, (x,), options=TRAINING).signature
    assert signature.reaches == {"out0": ["layer.weight", "layer.bias"]}


def test_backward_hooks_are_refused():
    def forward(self, x):
        y = self.layer(x)
        y.register_hook(torch.neg)
        return y

    module = Function(forward, layer=nn.Linear(4, 4))
    module.layer.register_full_backward_hook(print)
    with pytest.raises(fp8c.UnsupportedError) as raised:
        import_module(module, (torch.ones(2, 4),), options=TRAINING)
    raised.match("the backward hook print would never run.*\n.*module 'layer'")
    raised.match("a hook on a tensor's gradient would never run")


def test_dropout_takes_a_seed():
    module, x = Function(lambda self, x: F.dropout(x, 0.5, self.training)), torch.ones(4)
    assert import_module(module, (x,)).signature.seed == Signature.SEED
    signature = import_module(module, (x,), options=Options(seed_is_state=True)).signature
    assert (signature.seed, [each.name for each in signature.state]) == (None, [Signature.SEED])
    assert import_module(module.eval(), (x,)).signature.seed is None
