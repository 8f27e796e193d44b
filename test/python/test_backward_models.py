"""The gradients of `fp8c.compile` against PyTorch's, and against torchao's stored ones."""

import copy
from pathlib import Path

import pytest
import torch
from models import FFN, decibels, gradients, tiny, token_ids
from safetensors.torch import load_file
from torch import nn

import fp8c

DATA = Path(__file__).parents[1] / "data"
RECIPES = "tensorwise", "rowwise", "rowwise_with_gw_hp"


@pytest.mark.parametrize(
    "mesh, target",
    [("", "sim_90"), *((mesh, "cpu") for mesh in ("", "tp=2", "dp=2,tp=2", "dp=3,tp=2"))],
    indirect=["target"],
)
@pytest.mark.parametrize("family", ["llama", "gpt2", "bert"])
def test_language_models(family, mesh, target):
    layers = "n_layer" if family == "gpt2" else "num_hidden_layers"
    model, ids = tiny(family, **{layers: 1}), token_ids(4, 7)
    mask = torch.ones_like(ids).tril(3)
    eager = copy.deepcopy(model)
    compiled = fp8c.compile(model, recipe="none", mesh=mesh, target=target)
    for each in compiled, eager:
        each(ids, attention_mask=mask, labels=ids.where(mask == 1, -100)).loss.backward()
    assert decibels(gradients(model), gradients(eager)) > 80


def test_gradient_checkpointing_becomes_recompute(cache, compilations):
    model, ids = tiny("llama").train(), token_ids(2, 7)
    eager = copy.deepcopy(model)
    model.gradient_checkpointing_enable()
    for each in fp8c.compile(model, recipe="none", recompute="model.norm").train(), eager:
        each(ids, labels=ids).loss.backward()
    (flags,) = compilations
    assert "--recompute=model.norm,model.layers.0,model.layers.1" in flags
    assert decibels(gradients(model), gradients(eager)) > 80


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("wide, limit", [("f32", 120), ("bf16", 60)])
def test_linear(recipe, wide, limit):
    data = {
        k.removeprefix(f"{wide}."): v for k, v in load_file(DATA / "linear.safetensors").items()
    }
    layer, x = nn.Linear(64, 80), data["x"].requires_grad_()
    layer.load_state_dict({name: data[name] for name in ("weight", "bias")}, assign=True)
    fp8c.compile(layer, recipe=recipe).train()(x).backward(data["grad_out"])
    for name, tensor in ("x", x), *layer.named_parameters():
        assert decibels(tensor.grad, data[f"{recipe}.bias.grad_{name}"]) > limit


@pytest.mark.parametrize(
    "recipe, mesh, target",
    [
        ("tensorwise", "", "cpu"),
        ("rowwise", "tp=2", "cpu"),
        ("tensorwise", "dp=2,tp=2", "sim_90"),
        ("rowwise", "dp=3,tp=2", "cpu"),
    ],
    indirect=["target"],
)
def test_ffn(recipe, mesh, target):
    data = load_file(DATA / "ffn.safetensors")
    module, x = FFN(), data["x"].requires_grad_()
    module.load_state_dict({f"{name}.weight": data[name].clone() for name in FFN.LAYERS})
    options = {"mesh": mesh, "target": target, "global_scales": "dp" in mesh}
    compiled = fp8c.compile(module, recipe=recipe, **options).train()
    compiled(x).sum().backward()
    assert decibels(x.grad, data[f"{recipe}.grad_x"]) > 60
    for name, layer in module.named_children():
        assert decibels(layer.weight.grad, data[f"{recipe}.grad_{name}"]) > 60

    optimizer = torch.optim.AdamW(module.parameters(), 0.01)
    for expected in data[f"{recipe}.adamw.losses"]:
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(compiled(x), data["target"])
        loss.backward()
        optimizer.step()
        assert loss.item() == pytest.approx(expected.item(), rel=5e-3)
    for name, layer in module.named_children():
        assert decibels(layer.weight, data[f"{recipe}.adamw.{name}"]) > 50
