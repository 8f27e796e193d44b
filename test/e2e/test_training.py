"""Training the SwiGLU block: torchao's results, on every mesh."""

import collections
import re

import pytest
import torch
from graph import Graph
from oracle import assert_same_bits, decibels, reference

WEIGHTS = ["w1", "w2", "out_proj"]
RATES = {"sgd": 1.0, "adamw": 0.01}
MESHES = {
    "one": [],
    "tp2": ["--mesh", "tp=2"],
    "dp2tp2": ["--mesh", "dp=2,tp=2", "--global-scales"],
    "dp3tp2": ["--mesh", "dp=3,tp=2", "--global-scales"],
}

each_recipe = pytest.mark.parametrize("recipe", ["tensorwise", "rowwise"])
each_mesh = pytest.mark.parametrize("mesh", MESHES.values(), ids=MESHES)


def block(loss, data=None):
    """The reference block, under the sum of its outputs or their mean squared error."""
    data, g = data or reference("ffn"), Graph()
    y = g.swiglu(g.input("x", data["x"]), *(g.param(name, data[name]) for name in WEIGHTS))
    if loss == "sum":
        return g, g.function(loss=g.sum(y))
    return g, g.function(loss=g.mean_square(y, g.input("target", data["target"])))


def train(target, flags, *run_flags, loss="error", data=None, warning=None):
    g, source = block(loss, data)
    program = target.compile(source, *flags)
    results = target.execute(program, g.inputs, g.weights, *run_flags, warning=warning)
    return program.report, *results


def require_exact_sums(target):
    if target.is_gpu and not target.is_simulated:
        pytest.skip("the reference's limits are for sums in f32, which tensor cores lack")


@each_recipe
@each_mesh
def test_gradients(target, mesh, recipe):
    require_exact_sums(target)
    # With so large a rate, the step is all that is left of a weight.
    rate = 2.0**30
    flags = ["--train", "sgd", "--recipe", recipe, *mesh]
    _, out, _ = train(target, flags, "--steps", 1, "--lr", rate, loss="sum")
    for name in WEIGHTS:
        assert decibels(out[name] / -rate, reference("ffn")[f"{recipe}.grad_{name}"]) >= 60


def check_ten_steps(target, optimizer, recipe, flags, *launch):
    require_exact_sums(target)
    flags = ["--train", optimizer, "--recipe", recipe, *flags]
    _, out, _ = train(target, flags, "--steps", 10, "--lr", RATES[optimizer], *launch)
    expected = reference("ffn")
    torch.testing.assert_close(
        out["losses"], expected[f"{recipe}.{optimizer}.losses"], rtol=5e-3, atol=0
    )
    for name in WEIGHTS:
        assert decibels(out[name], expected[f"{recipe}.{optimizer}.{name}"]) >= 50


@pytest.mark.parametrize("optimizer", RATES)
@each_recipe
@each_mesh
def test_ten_steps(target, mesh, recipe, optimizer):
    check_ten_steps(target, optimizer, recipe, mesh)


@pytest.mark.cpu_only
@pytest.mark.parametrize("optimizer", RATES)
@each_recipe
@each_mesh
def test_ten_steps_over_gloo(target, mesh, recipe, optimizer):
    check_ten_steps(target, optimizer, recipe, mesh, "--processes")


@pytest.mark.parametrize("flag", ["--no-fsdp", "--sequence-parallel", "--recompute=*", "--no-fuse"])
def test_ten_steps_another_way(target, flag):
    check_ten_steps(target, "adamw", "rowwise", [*MESHES["dp2tp2"], flag])


@pytest.mark.gpu_only
def test_the_loss_falls_as_torchaos_does(target):
    """Unlike the checks above, this one is for real tensor cores too."""
    _, out, _ = train(target, ["--train", "adamw"], "--steps", 10, "--lr", RATES["adamw"])
    expected = reference("ffn")["tensorwise.adamw.losses"]
    torch.testing.assert_close(out["losses"], expected, rtol=0.02, atol=0)


@pytest.mark.cpu_only
@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise", "rowwise_with_gw_hp"])
def test_replicas_and_microbatches_scale_alike(target, recipe):
    """Either way the batch is four groups, so only the order of sums differs."""
    ways = [["--mesh", "dp=4"], ["--microbatches", "4"], ["--mesh", "dp=2", "--microbatches", "2"]]
    flags = ["--train", "sgd", "--recipe", recipe]
    first, *others = (
        train(target, flags + way, "--steps", 1, "--lr", 2.0**30)[1]["w1"] for way in ways
    )
    assert min(decibels(other, first) for other in others) > 120


def by_kind(collectives):
    totals = collections.Counter()
    for each in collectives:
        totals[each["op"]] += each["bytes"]
    return totals


@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise", "rowwise_with_gw_hp"])
@pytest.mark.parametrize("mesh", ["dp=2", "dp=2,tp=2"])
def test_what_fsdp_sends(target, mesh, recipe):
    flags = ["--train", "adamw", "--recipe", recipe, "--mesh", mesh]
    report, _, printed = train(target, flags, "--steps", 1, "--stats")
    counted = re.findall(r"call rank 0 (\w+) calls \d+ bytes (\d+)", printed)
    assert {op: int(count) for op, count in counted} == by_kind(report["collectives"])

    shard = 64 * 32 // (4 if "tp" in mesh else 2)
    over_dp = [
        (c["op"], c["dtype"], c["bytes"]) for c in report["collectives"] if c["axis"] == "dp"
    ]
    # Nothing needs the gradient of x, so the backward pass gathers only out_proj.
    assert [c for c in over_dp if c[0] == "all_gather"] == [("all_gather", "e4m3", shard)] * 4
    assert [c for c in over_dp if c[0] == "reduce_scatter"] == [
        ("reduce_scatter", "f32", 2 * 4 * shard)
    ] * 3
    assert [c[:2] for c in over_dp].count(("all_reduce", "i32")) == 1
    assert report["notes"] == []


@pytest.mark.cpu_only
def test_a_float8_gather_is_half_of_bf16s(target):
    def count(*flags):
        flags = ["--train", "sgd", "--mesh", "dp=2", "--param-dtype", "bf16", *flags]
        printed = train(target, flags, "--steps", 1, "--stats")[2]
        return int(re.search(r"call rank 0 all_gather calls \d+ bytes (\d+)", printed)[1])

    assert count("--recipe", "none") == 2 * count() == 2 * 4 * 64 * 32 // 2


@pytest.mark.parametrize("reduced", ["f32", "bf16"])
def test_mixed_precision(target, reduced):
    flags = ["--train", "sgd", "--recipe", "none", "--mesh", "dp=2", "--param-dtype", "bf16"]
    flags += ["--reduce-dtype", reduced]
    report, out, _ = train(target, flags, "--steps", 1, "--lr", 2.0**30, loss="sum")
    assert [c["dtype"] for c in report["collectives"] if c["op"] == "reduce_scatter"] == [
        reduced
    ] * 3

    data = reference("ffn")
    w = {name: data[name].clone().requires_grad_() for name in WEIGHTS}

    def linear(x, name):
        return (x.bfloat16() @ w[name].bfloat16().T).float()

    gate = torch.nn.functional.silu(linear(data["x"], "w1"))
    linear(gate * linear(data["x"], "w2"), "out_proj").sum().backward()
    for name in WEIGHTS:
        assert out[name].dtype == torch.float32
        assert decibels(out[name] / -(2.0**30), w[name].grad) > 45


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("recipe", ["tensorwise", "none"])
def test_a_non_finite_gradient_on_one_rank_skips_the_step(target, recipe, bad):
    data = dict(reference("ffn"))
    data["target"] = data["target"].clone()
    data["target"][-1, -1, -1] = bad
    flags = ["--train", "adamw", "--recipe", recipe, "--mesh", "dp=2,tp=2"]
    warning = "3 of 3 steps changed nothing: 3 had a gradient that is not finite"
    _, out, _ = train(target, flags, "--steps", 3, data=data, warning=warning)
    assert (out["optimizer.step"], out["optimizer.skipped"]) == (0, 3)
    for name in WEIGHTS:
        assert_same_bits(out[name], data[name])
