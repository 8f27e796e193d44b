"""The cost model against arithmetic, and what --ranks picks with it. Nothing is timed."""

import json

import pytest
import torch
from decoder import RATE, Decoder
from graph import Graph
from harness import command
from oracle import decibels

# The H100's row of the cost model.
FLOAT8_FLOPS, NEAR_RATE, FAR_RATE = 1300e12, 370e9, 42e9


def layers(*widths, tokens=(8192,)):
    g = Graph()
    x = g.input("x", torch.empty(*tokens, widths[0], dtype=torch.bfloat16, device="meta"))
    for index, shape in enumerate(zip(widths[1:], widths, strict=False)):
        weight = torch.empty(shape, dtype=torch.bfloat16, device="meta")
        x = g.apply("math.tanh", g.linear(x, g.param(f"layers.{index}", weight)))
    return g.function(loss=g.sum(x))


@pytest.fixture
def plan(tmp_path):
    def run(source, flags):
        outputs = ["-o", tmp_path / "model.fp8x", "--report", tmp_path / "report.json"]
        process = command(
            "fp8-compile", "-", "--target=sm_90", *flags.split(), *outputs, stdin=source
        )
        return process.stderr if process.returncode else json.loads(outputs[3].read_text())

    return run


def test_a_large_product_takes_its_arithmetic(plan):
    estimate = plan(layers(32768, 32768), "")["estimate"]
    assert 1 < estimate["seconds"] / (2 * 8192 * 32768**2 / FLOAT8_FLOPS) < 1.1
    assert estimate["communication_seconds"] == estimate["exposed_share"] == 0


@pytest.mark.parametrize("ranks, rate", [(8, NEAR_RATE), (16, FAR_RATE)])
def test_a_sum_over_ranks_takes_its_bytes(plan, ranks, rate):
    estimate = plan(layers(8192, 8192, 8192), f"--mesh tp={ranks} --overlap-pieces 1")["estimate"]
    ring = 2 * (ranks - 1) / ranks * 8192 * 8192 * 2 / rate
    assert 1 < estimate["communication_seconds"] / ring < 1.1
    assert estimate["exposed_share"] > 0.95
    total = estimate["compute_seconds"] + estimate["communication_seconds"]
    assert estimate["seconds"] == pytest.approx(total, rel=0.05)


def test_pieces_are_cut_where_they_gain(plan):
    source = layers(8192, 65536, 8192)
    whole, cut = (
        plan(source, f"--mesh tp=8 {flag}")["estimate"] for flag in ("--overlap-pieces 1", "")
    )
    assert cut["exposed_share"] < 0.6 and cut["seconds"] < 0.9 * whole["seconds"]
    small = plan(layers(64, 64, 64, tokens=(64,)), "--mesh tp=2")
    assert sum(each["dtype"] == "bf16" for each in small["collectives"]) == 1


@pytest.mark.parametrize("count", [1, 4, 12])
def test_a_pipeline_idles_as_it_fills_and_drains(plan, count):
    source = layers(*[32768] * 5, tokens=(count, 16384))
    estimate = plan(source, f"--mesh pp=4 --microbatches {count}")["estimate"]
    waiting = estimate["exposed_share"] * estimate["communication_seconds"]
    busy = estimate["compute_seconds"] + waiting
    assert estimate["seconds"] / busy == pytest.approx(1 + 3 / count, rel=0.15)


def test_small_layers_are_named(plan):
    report = plan(layers(64, 64, 8192, 8192), "--train sgd")
    assert [each["too_small"] for each in report["estimate"]["layers"].values()] == [
        True,
        True,
        False,
    ]


def test_ranks_trade_speed_for_memory(plan):
    source, flags = layers(*[2048] * 9, tokens=(32, 4096)), "--train adamw --ranks 4"
    roomy = plan(source, flags)
    assert (roomy["mesh"], roomy["chosen"]["microbatches"]) == ({"pp": 1, "dp": 4, "tp": 1}, 1)
    limit = roomy["peak_bytes"] // 3
    tight = plan(source, f"{flags} --memory {limit}")
    assert tight["peak_bytes"] <= limit
    assert tight["estimate"]["seconds"] > roomy["estimate"]["seconds"]
    assert "found no way to fit 1000000 bytes a rank on 4 ranks" in plan(
        source, f"{flags} --memory 1MB"
    )


def test_ranks_count_the_backward_entry(plan):
    source = layers(*[2048] * 9, tokens=(4, 4096))
    chosen, plain = (plan(source, f"--backward {x}") for x in ("--ranks 2", "--mesh dp=2"))
    ours, theirs = (
        sum(x["estimate"]["seconds"] for x in (r, r["backward"])) for r in (chosen, plain)
    )
    assert not chosen["chosen"]["recompute"] and ours <= theirs


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--memory 1KB", "and --memory allows 1000"),
        ("--memory lots", "--memory"),
        ("--ranks 2 --mesh tp=2", "excludes"),
        ("--ranks 2 --microbatches 5", "--microbatches 5 does not divide the batch"),
        ("--ranks 2 --skip nothing", "no layer matches 'nothing'"),
    ],
)
def test_refusals(plan, flags, message):
    assert message in plan(layers(64, 64, tokens=(8,)), flags)


@pytest.mark.parametrize("ranks", [1, 6])
def test_the_chosen_arrangement_trains(target, ranks):
    model = Decoder()
    out = model.step(target, f"--recipe none --ranks {ranks}")
    assert model.program.ranks == ranks
    for name, expected in model.expect()[1].items():
        assert decibels(out[name] / -RATE, expected) > 100, name
