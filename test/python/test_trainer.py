"""`Trainer` against PyTorch and the reference data."""

import copy
import warnings
from pathlib import Path

import pytest
import torch
import transformers
from models import MLP, decibels, tiny, token_ids
from safetensors.torch import load_file
from torch import nn, optim
from training import Twins, adamw, batch, flat, next_token, sgd, squared_error

import fp8c

LAYERS = "w1", "w2", "out_proj"


class FFN(nn.ParameterDict):
    def __call__(self, x):
        return (nn.functional.silu(x @ self["w1"].T) * (x @ self["w2"].T)) @ self["out_proj"].T


@pytest.mark.parametrize(
    "recipe, optimizer, target, options",
    [
        ("tensorwise", "adamw", "cpu", {}),
        ("rowwise", "sgd", "cpu", {"mesh": {"tp": 2}}),
        ("rowwise", "adamw", "sim_90", {"mesh": {"dp": 2, "tp": 2}, "global_scales": True}),
    ],
    indirect=["target"],
)
def test_ten_steps_follow_torchao(recipe, optimizer, target, options):
    data = load_file(Path(__file__).parents[1] / "data/ffn.safetensors")
    module = FFN({name: data[name].clone() for name in LAYERS})
    chosen = sgd(module, 1) if optimizer == "sgd" else optim.AdamW(module.parameters(), 0.01)
    trainer = fp8c.Trainer(module, chosen, squared_error, recipe=recipe, target=target, **options)
    losses = torch.stack([trainer.step(data["x"], data["target"]) for _ in range(10)])
    torch.testing.assert_close(losses, data[f"{recipe}.{optimizer}.losses"], rtol=5e-3, atol=0)
    for name, weight in trainer.state_dict().items():
        assert decibels(weight, data[f"{recipe}.{optimizer}.{name}"]) > 50
    assert (trainer.step_count, trainer.skipped, trainer.dp_rank, trainer.dp_size) == (10, 0, 0, 1)
    assert {layer["recipe"] for layer in trainer.report()["layers"]} == {recipe}


def in_groups(kind, first, second, **common):
    return lambda m: kind(
        [{"params": m.up.parameters(), **first}, {"params": m.down.parameters(), **second}],
        **common,
    )


OPTIMIZERS = {
    "sgd": in_groups(optim.SGD, {"weight_decay": 0.1}, {"lr": 0.02}, lr=0.1),
    "momentum": in_groups(optim.SGD, {"dampening": 0.3}, {"nesterov": True}, lr=0.1, momentum=0.8),
    "some momentum": in_groups(optim.SGD, {"dampening": 0.3}, {"momentum": 0.5}, lr=0.1),
    "adam": in_groups(optim.Adam, {"weight_decay": 0.1}, {"betas": (0.5, 0.8)}, lr=0.01),
    "adamw": in_groups(optim.AdamW, {"weight_decay": 0.5}, {"eps": 1e-2}, lr=torch.tensor(0.01)),
    "decoupled": in_groups(optim.Adam, {}, {}, weight_decay=0.5, decoupled_weight_decay=True),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers_with_groups(name):
    twins = Twins(MLP(), OPTIMIZERS[name])
    for _ in range(5):
        twins.step(*batch())
    twins.check_weights()


def set_momenta(twins, *momenta):
    for optimizer in twins.optimizers:
        for group, momentum in zip(optimizer.param_groups, momenta, strict=True):
            group["momentum"] = momentum


def test_momentum_that_comes_and_goes():
    twins = Twins(MLP(), OPTIMIZERS["sgd"])
    for momenta in (0, 0), (0, 0.9), (0.9, 0.9), (0, 0.9), (0, 0), (0.9, 0.5), (0.9, 0.5):
        set_momenta(twins, *momenta)
        twins.step(*batch())
    twins.check_weights()


def test_a_late_start_of_dampened_momentum_is_refused():
    twins = Twins(MLP(), OPTIMIZERS["some momentum"])
    twins.step(*batch())
    set_momenta(twins, 0.5, 0.5)
    with pytest.raises(NotImplementedError, match="momentum was 0 at the first step"):
        twins.trainer.step(*batch())
    twins.check_weights()


def test_a_scheduler_with_clipping_and_changing_shapes(target, compilations):
    twins = Twins(MLP(), adamw, clip_grad_norm=0.05, mesh={"dp": 2, "tp": 2}, target=target)
    schedulers = [optim.lr_scheduler.OneCycleLR(each, 0.05, 8) for each in twins.optimizers]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*lr_scheduler.*")
        for rows in 8, 3, 8, 3, 8:
            twins.step(*batch(rows))
            assert twins.trainer.grad_norm > 0.05
            for each in schedulers:
                each.step()
    twins.check_weights()
    assert len(compilations) <= 2


@pytest.mark.parametrize("name", ["momentum", "adamw"])
def test_an_optimizer_with_state_is_taken_over(name):
    twins = Twins(MLP(), OPTIMIZERS[name])
    for _ in range(2):
        twins.step_twin(*batch())
    twins.module.load_state_dict(twins.twin.state_dict())
    twins.optimizers[0].load_state_dict(copy.deepcopy(twins.optimizers[1].state_dict()))
    twins.step(*batch())
    twins.check_weights()
    assert twins.trainer.step_count == (3 if name == "adamw" else 1)


@pytest.mark.parametrize("name", ["momentum", "adamw"])
def test_a_weight_counts_only_the_steps_that_reach_it(name):
    def loss_fn(module, x, *, trains_up):
        with torch.set_grad_enabled(trains_up):
            hidden = module.up(x)
        return module.down(hidden.tanh()).square().mean()

    twins = Twins(MLP(), OPTIMIZERS[name], loss_fn)
    for trains_up in False, False, True, False, True, True, False:
        twins.step(batch()[0], trains_up=trains_up)
    twins.check_weights()


def test_a_batch_that_does_not_divide_runs_as_fewer_microbatches():
    twins = Twins(MLP(), sgd, mesh={"dp": 2}, microbatches=4)
    twins.step(*batch(8))
    for rows, count in (4, 2), (3, 1):
        with pytest.warns(UserWarning, match=f"{rows} rows do not divide.*run as {count}"):
            twins.step(*batch(rows))
    twins.check_weights()


def test_every_gradient_is_scattered_in_the_reduce_dtype():
    lm = tiny("llama", tie_word_embeddings=True, num_hidden_layers=1)
    twins = Twins(lm, sgd, next_token, mesh={"dp": 2}, param_dtype="bf16", reduce_dtype="bf16")
    twins.trainer.step(ids := token_ids(2, 6))
    twins.step_twin(ids)
    twins.check_weights(limit=25)
    sums = [each for each in twins.trainer.report()["collectives"] if each["op"] != "all_gather"]
    assert [x["dtype"] for x in sums if x["op"] == "reduce_scatter"] == ["bf16"] * 11
    assert max(x["bytes"] for x in sums if x["op"] == "all_reduce") < 64


def test_extras_keywords_and_evaluation():
    def loss_fn(module, x, *, target, scale):
        y = module(x)
        return scale * (y - target).square().mean(), {"y": y, "mode": module.training}

    module, (x, target) = MLP(), batch()
    twin = copy.deepcopy(module)
    trainer = fp8c.Trainer(module, sgd(module), loss_fn, recipe="none", mesh={"dp": 2, "tp": 2})
    for call in trainer.evaluate, trainer.step, trainer.evaluate, trainer.evaluate:
        twin.load_state_dict(trainer.state_dict())
        loss, extras = call(x, target=target, scale=2)
        assert loss.item() == pytest.approx(2 * squared_error(twin, x, target).item(), rel=1e-5)
        assert decibels(extras["y"], twin(x)) > 100
        assert extras["mode"] == (call == trainer.step) and module.training
    assert trainer.step_count == 1
    assert not torch.equal(twin.up.weight, module.up.weight)


def test_llama_with_tied_weights_from_a_folder(tmp_path, compilations, cache):
    lm = tiny("llama", tie_word_embeddings=True, num_hidden_layers=1).train()
    lm.model.norm.requires_grad_(False)
    lm.save_pretrained(tmp_path)
    with torch.device("meta"):
        empty = transformers.AutoModelForCausalLM.from_config(lm.config).train()
    empty.model.norm.requires_grad_(False)
    empty.gradient_checkpointing_enable()

    twins = Twins(lm, sgd, next_token)
    options = {"recipe": "none", "mesh": {"dp": 2, "tp": 3}, "weights": tmp_path, "device": "cpu"}
    trainer = twins.trainer = fp8c.Trainer(empty, sgd(empty), next_token, **options)
    assert torch.equal(flat(trainer.state_dict()), twins.start)
    for _ in range(3):
        twins.step(token_ids(2, 6))
    twins.check_weights()
    assert any(flag.startswith("--recompute=") for flag in compilations[0])

    with pytest.raises(IndexError):
        trainer.step(token_ids(2, 6) + lm.config.vocab_size)
    assert (trainer.step_count, trainer.skipped) == (3, 0)
    twins.check_weights()
    with pytest.raises(ValueError, match="meta device"):
        trainer.update_module()


def test_dropout_follows_the_seed_and_not_the_mesh():
    def losses(seed, **options):
        module = copy.deepcopy(original)
        trainer = fp8c.Trainer(module, sgd(module, 0), squared_error, recipe="none", **options)
        torch.manual_seed(seed)
        return [trainer.step(x, target).item() for _ in range(3)]

    original, (x, target) = nn.Sequential(MLP(), nn.Dropout(0.5)), batch()
    first = losses(1)
    assert len(set(first)) == 3
    assert losses(1, mesh={"dp": 2}) == pytest.approx(first, rel=1e-5)
    assert set(losses(2)).isdisjoint(first)


def test_small_updates_add_up_in_f32():
    module = nn.Linear(16, 16, bias=False, dtype=torch.bfloat16)
    nn.init.ones_(module.weight)
    trainer = fp8c.Trainer(module, sgd(module, 2**-12), lambda m, x: m(x).sum())
    for _ in range(4):
        trainer.step(torch.ones(1, 16, dtype=torch.bfloat16))
        trainer.update_module()
    assert trainer.state_dict()["weight"].unique().tolist() == [1 - 2**-10]


def test_mixed_precision_casts_inputs_and_keeps_masters():
    twins, (x, target) = Twins(MLP(), sgd, param_dtype=torch.bfloat16, mesh={"dp": 2}), batch()
    expected, _ = twins.step_twin(x, target)
    assert twins.trainer.step(x, target).item() == pytest.approx(expected, rel=0.02)
    twins.check_weights(limit=25)
    gathers = [each for each in twins.trainer.report()["collectives"] if each["op"] == "all_gather"]
    assert {each["dtype"] for each in gathers} == {"bf16"}


@pytest.mark.parametrize("mesh", [{"dp": 2}, {"dp": 3}, {"dp": 2, "tp": 2}], ids=str)
@pytest.mark.parametrize(("recipe", "width"), [("mxfp8", 96), ("mxfp8", 200), ("blockwise", 300)])
def test_evaluating_shares_weights_that_are_cut_between_blocks(recipe, width, mesh):
    layers = [torch.nn.Linear(width, width) for _ in range(3)]
    module, x = torch.nn.Sequential(*layers), torch.randn(6, width)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    trainer = fp8c.Trainer(
        module, optimizer, lambda m, x: m(x).square().mean(), recipe=recipe, mesh=mesh
    )
    before = trainer.evaluate(x).item()
    assert trainer.step(x).item() == pytest.approx(before, rel=1e-5)
    assert trainer.evaluate(x).item() < before
