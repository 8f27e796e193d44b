"""A small decoder's gradients, however the step is cut up; and what that saves."""

import re

import pytest
import torch
from decoder import RATE, Decoder
from graph import Graph
from harness import command
from oracle import assert_same_bits, decibels


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--mesh tp=2",
        "--mesh dp=4",
        "--mesh dp=2,tp=3 --no-fsdp",
        "--mesh dp=3,tp=2 --sequence-parallel",
        "--microbatches 3",
        "--mesh dp=2 --microbatches 3 --no-fsdp",
        "--mesh dp=3,tp=2 --microbatches 2 --sequence-parallel --recompute blocks.*",
        "--mesh dp=2,tp=2 --plan *.qkv=rowwise,*.o=colwise,table=colwise",
        "--mesh pp=2",
        "--mesh pp=3 --microbatches 6",
        "--mesh tp=2,pp=4 --microbatches 2 --recompute blocks.*",
        "--mesh dp=2,tp=2,pp=2 --microbatches 3 --sequence-parallel",
        "--mesh dp=4,pp=2 --split-at blocks.1.down",
        "--mesh tp=3,pp=2 --microbatches 2 --split-at blocks.0.o",
    ],
)
def test_gradients(target, flags):
    model = Decoder()
    out = model.step(target, f"--recipe none {flags}")
    logits, gradients = model.expect()
    assert decibels(out["logits"], logits) > 110
    for name, expected in gradients.items():
        assert decibels(out[name] / -RATE, expected) > 100, name
    norm = torch.cat([each.flatten() for each in gradients.values()]).norm()
    assert decibels(out["optimizer.grad_norm"], norm) > 100


def over(program, axis):
    return [
        c["op"] for c in program.report["collectives"] if c["axis"] == axis and c["bytes"] > 400
    ]


@pytest.mark.cpu_only
@pytest.mark.parametrize("recipe", ["none", "tensorwise"])
def test_the_backward_pass_mirrors_megatrons_plan(target, recipe):
    """Four pairs of layers, and the embedding with the head."""
    model = Decoder()
    model.step(target, f"--recipe {recipe} --mesh dp=2,tp=2")
    assert over(model.program, "tp") == ["all_reduce"] * 10
    assert model.program.report["notes"] == []
    model.step(target, f"--recipe {recipe} --mesh dp=2,tp=2 --sequence-parallel")
    assert over(model.program, "tp").count("reduce_scatter") == 10
    assert set(over(model.program, "tp")) == {"reduce_scatter", "all_gather"}


@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise"])
def test_recomputing_changes_no_bit(target, recipe):
    model = Decoder()
    kept = model.step(target, f"--recipe {recipe}")
    matmuls = model.program.report["matmuls"]
    recomputed = model.step(target, f"--recipe {recipe} --recompute blocks.*")
    assert model.program.report["matmuls"] > matmuls
    for name in model.weights:
        assert_same_bits(recomputed[name], kept[name])


def stack(depth, width, tokens):
    g = Graph()
    x = g.input("x", torch.randn(tokens, width))
    for index in range(depth):
        up, down = torch.randn(2, width, width) / width**0.5
        hidden = g.apply("math.tanh", g.linear(x, g.param(f"blocks.{index}.up", up)))
        x = g.apply("arith.addf", x, g.linear(hidden, g.param(f"blocks.{index}.down", down)))
    return g, g.function(loss=g.sum(x))


def get_peak(compiler, source, *flags):
    return compiler(source, "--train", "adamw", *flags).report["peak_bytes"]


def test_fsdp_divides_a_deep_models_memory(compiler):
    _, source = stack(16, 256, 64)
    whole = get_peak(compiler, source)
    assert whole > 3 * get_peak(compiler, source, "--mesh", "dp=4")
    assert whole > 2.5 * get_peak(compiler, source, "--mesh", "dp=4", "--microbatches", "2")
    assert whole < 1.2 * get_peak(compiler, source, "--mesh", "dp=4", "--no-fsdp")


def test_what_the_backward_pass_keeps(compiler):
    """Of each block: the codes of its input, and the f32 input of tanh, whose codes are remade."""
    depth, width, tokens = 16, 16, 8192
    _, source = stack(depth, width, tokens)

    def get_bytes_each(*flags):
        return get_peak(compiler, source, *flags) / (depth * width * tokens)

    for recipe in "tensorwise", "rowwise":
        assert 5 < get_bytes_each("--recipe", recipe) < 6.5
    assert get_bytes_each("--recipe", "none") > 11.9
    assert get_bytes_each("--recompute", "blocks.*") < 3
    assert get_bytes_each("--microbatches", "4") < 2.2


@pytest.mark.cpu_only
def test_peak_bytes_is_the_memory_used(target):
    def measure(width):
        g, source = stack(8, width, 64)
        program = target.compile(source, "--train", "adamw", "--mesh", "dp=2")
        flags = ["--processes", "--bench", "--iterations", 1]
        printed = target.execute(program, g.inputs, g.weights, *flags)[1]
        return program.report["peak_bytes"], int(re.search(r"\bresident_bytes (\d+)", printed)[1])

    # The small program measures what a process takes by itself.
    (_, idle), (reported, used) = measure(16), measure(1024)
    assert reported == pytest.approx(used - idle, rel=0.1)


def refusal(source, *flags):
    process = command("fp8-compile", "-", "-o", "/dev/null", *flags, stdin=source)
    assert process.returncode in (1, 2)
    return process.stderr


def test_microbatches_need_a_loss_that_is_a_sum():
    g = Graph()
    y = g.linear(g.input("x", torch.randn(4, 8)), g.param("w", torch.randn(8, 8)))
    source = g.function(loss=g.apply("math.tanh", g.sum(y)))
    assert "a sum over examples" in refusal(source, "--train", "sgd", "--microbatches", "2")
    assert "'x' has a batch of 4" in refusal(source, "--train", "sgd", "--microbatches", "3")
    shifted = g.concat(0, g.slice(y, (1, 0), (3, 8)), g.slice(y, (0, 0), (1, 8)))
    source = g.function(loss=g.sum(g.apply("arith.mulf", y, shifted)))
    assert "the whole batch at once" in refusal(source, "--train", "sgd", "--microbatches", "2")


def test_what_cannot_be_trained():
    g = Graph()
    y = g.linear(g.input("x", torch.randn(4, 8)), g.param("w", torch.randn(8, 8)))
    assert "must return the loss first" in refusal(g.function(y=y), "--train", "sgd")
    source = g.function(loss=g.sum(y))
    assert "unknown optimizer 'lion'" in refusal(source, "--train", "lion")
    assert "matches 'layers.*'" in refusal(source, "--train", "sgd", "--recompute", "layers.*")
    assert "requires --train" in refusal(source, "--recompute", "*")
    assert "'f8' is not" in refusal(source, "--train", "sgd", "--param-dtype", "f8")
    assert "positive number" in refusal(source, "--train", "sgd", "--clip-grad-norm", "nan")
    faulty = source.replace('fp8.output = "loss"', 'fp8.output = "loss", fp8.fault')
    assert "must hold i1" in refusal(faulty, "--train", "sgd")
    for name in "w", "w.grad", "optimizer.grad_norm":
        clashing = g.function(**{"loss": g.sum(y), name: y})
        assert f"'{name}' " in refusal(clashing, "--train", "sgd")
    frozen = source.replace('fp8.param = "w"', 'fp8.param = "w", fp8.frozen')
    assert "nothing to train" in refusal(frozen, "--train", "sgd")
