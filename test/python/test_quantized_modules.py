"""`fp8c.quantize_`, and quantized tensors under `fp8c.compile`, `generate` and `Trainer`."""

import copy
import io

import pytest
import torch
from models import MLP, decibels, tiny, token_ids
from test_quantize import values_of
from test_quantized_tensor import SCHEMES, check_everything, everything
from torch import nn

import fp8c

RECIPES = ["fp8_weight", "int8_weight", "uint8_weight", "int4_weight"]


def quantized(module, recipe, **options):
    module = copy.deepcopy(module)
    fp8c.quantize_(module, recipe, **options)
    return module


def widened(module):
    """A plain module, with the values that the codes stand for."""
    module = copy.deepcopy(module)
    for layer in module.modules():
        if isinstance(getattr(layer, "weight", None), fp8c.QuantizedTensor):
            layer.weight = nn.Parameter(values_of(layer.weight), requires_grad=False)
    return module


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@torch.no_grad()
@pytest.mark.parametrize("recipe", RECIPES)
def test_swapped_weights_are_those_of_the_recipe(recipe, target):
    plain, x = MLP(40), torch.randn(3, 40)
    module = quantized(plain, recipe)
    expected = widened(module)(x)
    assert 15 < decibels(expected, plain(x)) < 60
    assert decibels(module(x), expected) > 120
    options = {"mesh": {"tp": 2}, "target": target}
    assert decibels(fp8c.compile(plain, recipe=recipe, **options)(x), expected) > 120
    compiled = fp8c.compile(module, **options)
    assert decibels(compiled(x), expected) > 120
    assert [tuple(layer.values()) for layer in compiled.report()["layers"]] == [
        ("up", "custom", "colwise"),
        ("down", "custom", "rowwise"),
    ]
    assert {each["op"] for each in compiled.report()["collectives"]} == {"all_reduce"}


@torch.no_grad()
@pytest.mark.parametrize("recipe", RECIPES)
def test_tiny_weights_are_not_flushed(recipe):
    plain, x = nn.Linear(40, 8, bias=False), torch.randn(3, 40)
    plain.weight *= 1e-6
    swapped = quantized(plain, recipe)(x)
    assert decibels(swapped, plain(x)) > 15
    assert decibels(fp8c.compile(plain, recipe=recipe)(x), swapped) > 120


def test_swapped_weights_differ_by_layer():
    module = MLP(40)
    fp8c.quantize_(module, "int8_weight,d*=int4_weight", group_size=8)
    forms = [(each.weight.format, each.weight.block) for each in (module.up, module.down)]
    assert forms == [("int8", (1, -1)), ("uint4", (1, 8))]


@torch.no_grad()
@pytest.mark.parametrize(("recipe", "bits"), [("int8_weight", 8), ("int4_weight", 5.25)])
def test_compiled_weights_stay_narrow(recipe, bits, target):
    module = quantized(nn.Linear(1024, 1024, bias=False), recipe)
    compiled = fp8c.compile(module, target=target)
    compiled(torch.ones(1, 1024))
    assert compiled.report()["peak_bytes"] * 8 / 2**20 == pytest.approx(bits, rel=0.04)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_as_inputs_and_outputs(scheme):
    q = fp8c.quantize(torch.randn(6, 32), **SCHEMES[scheme])
    check_everything(fp8c.compile(Function(everything)), q, 2)


@torch.no_grad()
def test_a_saved_state_loads_into_a_compiled_module():
    source, module = (quantized(MLP(), "int4_weight", group_size=8) for _ in range(2))
    compiled, x, file = fp8c.compile(module), torch.randn(2, 16), io.BytesIO()
    compiled(x)
    torch.save(source.state_dict(), file)
    module.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert decibels(compiled(x), widened(source)(x)) > 120


@torch.no_grad()
@pytest.mark.parametrize("family", ["qwen2", "gpt2"])
def test_language_models(family):
    """Both tie their head to the embedding, and GPT-2 stores its other weights transposed."""
    model, ids = quantized(tiny(family), "int4_weight", group_size=8), token_ids(1, 5)
    plain = widened(model)
    assert decibels(model(ids).logits, plain(ids).logits) > 100
    compiled = fp8c.compile(model, mesh={"tp": 2})
    assert decibels(compiled(ids).logits, plain(ids).logits) > 100
    assert compiled.report()["notes"] == []
    options = {"max_new_tokens": 4, "do_sample": False}
    assert fp8c.generate(model, ids, **options).equal(plain.generate(ids, **options))


@pytest.mark.parametrize("mesh", [{}, {"dp": 2, "tp": 2}], ids=str)
def test_training_beside_quantized_weights(mesh):
    module, x = quantized(MLP(32), "int4_weight", skip="up"), torch.randn(4, 32)
    plain = widened(module)
    plain(x).square().sum().backward()
    optimizer = torch.optim.SGD(module.parameters(), lr=1)
    trainer = fp8c.Trainer(
        module, optimizer, lambda m, x: m(x).square().sum(), recipe="none", mesh=mesh
    )
    trainer.step(x)
    state = trainer.state_dict()
    assert decibels(state["up.weight"], plain.up.weight - plain.up.weight.grad) > 100
    module.load_state_dict(state)
    assert values_of(module.down.weight).equal(plain.down.weight)


def test_ties_and_skips():
    module = nn.Sequential(*(nn.Linear(8, 8) for _ in range(3)))
    module[1].weight = module[0].weight
    fp8c.quantize_(module, "int8_weight", skip="2")
    assert module[1].weight is module[0].weight and not module[0].weight.requires_grad
    assert [isinstance(x.weight, fp8c.QuantizedTensor) for x in module] == [True, True, False]


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("rowwise", {}, "takes the recipes fp8_weight, .*not 'rowwise'"),
        ("int8_weight", {"group_size": 8}, "takes no group_size"),
        ("int4_weight", {"group_size": 0}, "expected a positive integer"),
        ("int4_weight", {"skip": "head"}, "'head' matches no linear layer"),
    ],
)
def test_a_refusal_changes_nothing(recipe, options, message):
    module = MLP()
    with pytest.raises(ValueError, match=message):
        fp8c.quantize_(module, recipe, **options)
    assert all(type(each) is nn.Parameter for each in module.parameters())
