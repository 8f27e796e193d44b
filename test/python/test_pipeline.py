"""The pp axis from Python: training, inference and generation."""

import functools

import pytest
import torch
from models import MLP, decibels, gradients, tiny, token_ids
from training import Twins, adamw, next_token

import fp8c

MESHES = {"tp=2,pp=4": 1, "dp=2,tp=2,pp=2": 2}
"""With the replicas of each."""


def llama():
    shape = {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    return tiny("llama", num_hidden_layers=4, tie_word_embeddings=True, **shape).train()


def batches():
    return torch.randint(3, 101, (10, 4, 16), generator=torch.Generator().manual_seed(1))


def train(**options):
    model = llama()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    trainer = fp8c.Trainer(model, optimizer, next_token, **options)
    return torch.stack([trainer.step(ids) for ids in batches()])


@functools.cache
def one_rank(recipe):
    return train(recipe=recipe, microbatches=4)


@pytest.mark.parametrize("mesh", MESHES)
def test_ten_steps_in_f32(mesh, target):
    losses = train(recipe="none", mesh=mesh, microbatches=4 // MESHES[mesh], target=target)
    torch.testing.assert_close(losses, one_rank("none"), rtol=0, atol=1e-5)


def test_one_rank_is_pytorch():
    model, expected = llama(), []
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for ids in batches():
        optimizer.zero_grad()
        expected.append(next_token(model, ids))
        expected[-1].backward()
        optimizer.step()
    torch.testing.assert_close(one_rank("none"), torch.stack(expected), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "mesh, recipe, target",
    [
        ("tp=2,pp=4", "tensorwise", "cpu"),
        ("dp=2,tp=2,pp=2", "tensorwise", "sim_90"),
        ("tp=2,pp=4", "rowwise", "sim_90"),
        ("dp=2,tp=2,pp=2", "rowwise", "cpu"),
    ],
    indirect=["target"],
)
def test_ten_steps_in_float8(mesh, recipe, target):
    losses = train(recipe=recipe, mesh=mesh, microbatches=4 // MESHES[mesh], target=target)
    expected = one_rank(recipe)
    assert abs(losses[0] - expected[0]) < 1e-3
    torch.testing.assert_close(losses, expected, rtol=0.02, atol=0)


def test_shapes_and_evaluation_share_the_stages():
    """With clipping, recomputation, and a model whose positions have a table too."""
    model = tiny("gpt2", resid_pdrop=0, embd_pdrop=0, attn_pdrop=0).train()
    options = {"split_at": "h.1", "microbatches": 2, "recompute": "*.h.*", "clip_grad_norm": 0.5}
    twins = Twins(model, adamw, next_token, mesh={"pp": 2}, **options)
    ids = token_ids(4, 8)
    twins.step(ids)
    twins.step(token_ids(2, 5))
    expected = next_token(twins.twin, ids).item()
    assert twins.trainer.evaluate(ids).item() == pytest.approx(expected, rel=1e-4)
    stages = {layer["name"]: layer["stage"] for layer in twins.trainer.report()["layers"]}
    assert (stages["transformer.h.0.mlp.c_proj"], stages["transformer.h.1.attn.c_attn"]) == (0, 1)


def test_only_the_residual_stream_crosses():
    model, ids = llama().eval(), token_ids(4, 8)
    compiled = fp8c.compile(model, recipe="none", mesh={"pp": 4}, microbatches=2)
    with torch.no_grad():
        assert decibels(compiled(ids).logits, model(ids).logits) > 100
    for stage in compiled.report()["stages"][:-1]:
        sent = [each["bytes"] for each in stage["collectives"] if each["op"] == "send"]
        assert sent == [2 * 8 * 64 * 4] * 2
    with pytest.raises(RuntimeError, match="Train it with fp8c.Trainer"):
        compiled(ids).logits.sum().backward()


def test_backward(target):
    module, x = torch.nn.Sequential(MLP(), MLP()), torch.randn(6, 16)
    module(x).square().sum().backward()
    expected = gradients(module)
    module.zero_grad()
    compiled = fp8c.compile(module, recipe="none", mesh={"tp": 2, "pp": 2}, target=target)
    compiled(x).square().sum().backward()
    assert decibels(gradients(module), expected) > 100


def test_generation(target):
    model, ids = llama().eval(), token_ids(2, 5)
    settings = {"max_new_tokens": 6, "min_new_tokens": 6}
    expected = model.generate(ids, **settings)
    actual = fp8c.generate(model, ids, recipe="none", mesh={"pp": 3}, target=target, **settings)
    assert torch.equal(actual, expected)
