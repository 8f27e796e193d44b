"""A small decoder's gradients, however the step is cut up; and what that saves."""

import re

import pytest
import torch
from graph import Graph
from harness import command
from oracle import assert_same_bits, decibels

RATE = 2.0**30


class Decoder:
    """An embedding, blocks with fused projections and a scale for each feature, and a tied head."""

    def __init__(self, batch=6, tokens=8, width=24, blocks=2):
        shapes = {"table": (50, width)}
        for block in range(blocks):
            parts = {"gain": (width,), "qkv": (64, width), "bias": (64,), "o": (width, 32)}
            parts |= {"gate_up": (44, width), "down": (width, 22)}
            shapes |= {f"blocks.{block}.{name}": shape for name, shape in parts.items()}
        self.weights = {name: torch.randn(shape) / 5 for name, shape in shapes.items()}
        self.ids, self.target = torch.randint(50, (batch, tokens)), torch.randn(batch, tokens, 50)
        self.blocks = blocks

    def build(self, g):
        tokens = self.ids.shape

        def split(x, widths):
            starts = [sum(widths[:index]) for index in range(len(widths))]
            return [
                g.slice(x, (0, 0, a), (*tokens, b)) for a, b in zip(starts, widths, strict=True)
            ]

        table = g.param("table", self.weights["table"])
        x = g.embedding("table", table, g.input("ids", self.ids))
        for block in range(self.blocks):
            prefix = f"blocks.{block}."
            w = {
                name.removeprefix(prefix): g.param(name, value)
                for name, value in self.weights.items()
                if name.startswith(prefix)
            }
            scaled = g.einsum("ijk,k->ijk", [x, w["gain"]], "%r = arith.mulf %a, %b : $E")
            qkv = split(g.linear(scaled, w["qkv"], w["bias"]), [32, 16, 16])
            qkv = [g.reshape(each, *tokens, each.shape[2] // 8, 8) for each in qkv]
            mixed = g.reshape(g.attention(*qkv, 0.25, causal=True), *tokens, 32)
            x = g.apply("arith.addf", x, g.linear(mixed, w["o"]))
            hidden = g.apply("arith.mulf", *split(g.linear(x, w["gate_up"]), [22, 22]))
            x = g.apply("arith.addf", x, g.linear(hidden, w["down"]))
        logits = g.linear(x, table)
        return g.function(loss=g.mean_square(logits, g.input("target", self.target)), logits=logits)

    def expect(self):
        w = {name: value.double().requires_grad_() for name, value in self.weights.items()}
        x = w["table"][self.ids]
        for block in range(self.blocks):
            gain, qkv, bias, o, gate_up, down = (v for k, v in w.items() if f".{block}." in k)
            mixed = torch.nn.functional.scaled_dot_product_attention(
                *(
                    each.unflatten(-1, (-1, 8)).transpose(1, 2)
                    for each in (x * gain @ qkv.T + bias).split([32, 16, 16], -1)
                ),
                is_causal=True,
                scale=0.25,
                enable_gqa=True,
            )
            x = x + mixed.transpose(1, 2).flatten(2) @ o.T
            x = x + torch.mul(*(x @ gate_up.T).chunk(2, -1)) @ down.T
        logits = x @ w["table"].T
        (logits - self.target).square().mean().backward()
        return logits, {name: value.grad for name, value in w.items()}

    def step(self, target, flags):
        g = Graph()
        self.program = target.compile(self.build(g), "--train", "sgd", *flags.split())
        return target.execute(self.program, g.inputs, g.weights, "--steps", 1, "--lr", RATE)[0]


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
    """Of each block: the codes of two layers' inputs, and the f32 input of tanh."""
    depth, width, tokens = 16, 16, 8192
    _, source = stack(depth, width, tokens)

    def get_bytes_each(*flags):
        return get_peak(compiler, source, *flags) / (depth * width * tokens)

    for recipe in "tensorwise", "rowwise":
        assert 6 < get_bytes_each("--recipe", recipe) < 7.5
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
