"""fp8-run --trace: every step is there once, in its place and in an order that can be."""

import json
from collections import Counter
from itertools import pairwise

import pytest
import torch
from decoder import Decoder
from graph import Graph
from harness import command, save, succeed
from oracle import assert_same_bits


def spans_of(path):
    """By rank and track. Their `ts` and `end` are in whole nanoseconds."""
    events = json.loads(path.read_text())["traceEvents"]
    names = {
        (each["name"], each["pid"], each["tid"]): each["args"].get("name")
        for each in events
        if each["ph"] == "M"
    }
    tracks = {}
    for each in events:
        if each["ph"] == "X":
            rank, track = each["pid"], names["thread_name", each["pid"], each["tid"]]
            assert names["process_name", rank, 0] == f"rank {rank}"
            each["ts"] = round(each["ts"] * 1000)
            each["end"] = each["ts"] + round(each["dur"] * 1000)
            tracks.setdefault((rank, track), []).append(each)
    for spans in tracks.values():
        times = [0] + [time for span in spans for time in (span["ts"], span["end"])]
        assert times == sorted(times)
    return tracks


def in_main(spans):
    return [span for span in spans if span["args"]["function"] == "main"]


def mlp(names=("up", "down")):
    g = Graph()
    x = g.input("x", torch.randn(32, 64))
    x = g.apply("math.tanh", g.linear(x, g.param(names[0], torch.randn(128, 64))))
    return g, g.function(y=g.linear(x, g.param(names[1], torch.randn(64, 128))))


@pytest.mark.parametrize("mode", [[], ["--processes"]], ids=["threads", "processes"])
def test_every_step_of_every_rank(target, tmp_path, mode):
    g, source = mlp()
    program, path = target.compile(source, "--mesh", "tp=2"), tmp_path / "trace.json"
    plain = target.execute(program, g.inputs, g.weights, "--stats", *mode)
    flags = ["--stats", "--repeat", 3, "--trace", path, *mode]
    traced = target.execute(program, g.inputs, g.weights, *flags)
    assert_same_bits(traced[0]["y"], plain[0]["y"])
    assert sorted(traced[1].splitlines()) == sorted(plain[1].splitlines())

    tracks, report = spans_of(path), program.report
    assert len(tracks) == 6
    for rank in 0, 1:
        calls, compute = tracks[rank, "calls"], tracks[rank, "compute"]
        collectives = tracks[rank, "communication"]
        assert [call["name"] for call in calls] == ["main"] * 3
        kinds = Counter(span["cat"] for span in in_main(compute))
        assert kinds["kernel"] + kinds["matmul"] == 3 * report["kernels"]
        matmuls = [span for span in compute if span["cat"] == "matmul"]
        assert [span["name"] for span in matmuls] == ["matmul up", "matmul down"] * 3
        assert {span["args"]["flops"] for span in matmuls} == {2 * 32 * 64 * 128 // 2}
        assert all(span["dur"] > 0 for span in matmuls)
        expected = [f"{each['op']} {each['origin']}" for each in report["collectives"]]
        assert [span["name"] for span in collectives] == expected * 3
        at_load = [span for span in compute if span["cat"] == "collective"]
        assert [span["args"]["function"] for span in at_load] == ["prepare"]

        # The last sum reads the last product, on another stream.
        sums = collectives[len(expected) - 1 :: len(expected)]
        for call, up, down, total in zip(calls, matmuls[::2], matmuls[1::2], sums, strict=True):
            assert call["ts"] <= up["ts"] and down["end"] <= total["ts"]
            assert total["end"] <= call["end"]

    # Neither rank has a sum before the other has brought its part. A GPU's times are only as
    # exact as the host's sight of an event.
    if not target.is_gpu:
        for ours, theirs in zip(*(tracks[r, "communication"] for r in (0, 1)), strict=True):
            assert ours["ts"] <= theirs["end"] and theirs["ts"] <= ours["end"]


def test_a_pipeline_that_trains(target, tmp_path):
    g, path = Graph(), tmp_path / "trace.json"
    flags = ["--train", "adamw", "--mesh", "dp=2,pp=2", "--microbatches", 3]
    flags += ["--split-at", "blocks.1"]
    program = target.compile(Decoder().build(g), *flags)
    target.execute(program, g.inputs, g.weights, "--steps", 2, "--trace", path)
    tracks = spans_of(path)
    assert {rank for rank, _ in tracks} == {0, 1, 2, 3}
    for index, stage in enumerate(program.report["stages"]):
        rank = stage["rank"]
        kinds = Counter(span["cat"] for span in in_main(tracks[rank, "compute"]))
        assert kinds["kernel"] + kinds["matmul"] + kinds["attention"] == 2 * stage["kernels"]
        assert len(tracks[rank, "communication"]) == 2 * len(stage["collectives"])
        seen = {span["args"]["layer"] for span in tracks[rank, "compute"]}
        assert {f"blocks.{index}.{part}" for part in ("qkv", "o", "gate_up", "down")} <= seen
        assert f"blocks.{1 - index}.qkv" not in seen


def test_attention_is_a_step_on_the_cpu(compiler, tmp_path):
    g, path = Graph(), tmp_path / "trace.json"
    program = compiler(Decoder().build(g))
    succeed(command("fp8-run", program.path, *files_of(g, tmp_path), "--trace", path))
    assert [span["cat"] for span in spans_of(path)[0, "compute"]].count("attention") == 2


def test_with_other_options(target, tmp_path):
    """Benchmarked calls are left out, and checked steps run alone."""
    g, source = mlp()
    program, path = target.compile(source), tmp_path / "trace.json"
    for flags, calls in (["--bench", "--iterations", 3], 1), (["--check-finite"], 0):
        target.execute(program, g.inputs, g.weights, "--trace", path, *flags)
        tracks = spans_of(path)
        assert len(tracks.get((0, "calls"), [])) == calls
        matmuls = [span for span in in_main(tracks[0, "compute"]) if span["cat"] == "matmul"]
        assert [(a["name"], b["name"]) for a, b in pairwise(matmuls)] == [
            ("matmul up", "matmul down")
        ]


def files_of(g, folder):
    inputs, weights = save(g.inputs, folder / "x"), save(g.weights, folder / "w")
    return ["--inputs", inputs, "--weights", weights]


def test_names_stay_text(compiler, tmp_path):
    names = ['"}]\\\n\t</script>', "层 {0} %s 🙂"]
    g, source = mlp()
    for old, new in zip(list(g.weights), names, strict=True):
        g.weights[new] = g.weights.pop(old)
        source = source.replace(f'"{old}"', '"' + "".join(f"\\{x:02X}" for x in new.encode()) + '"')
    # A location need not even be UTF-8.
    source = source.replace("} -> tensor<32x128xf32>", '} -> tensor<32x128xf32> loc("a\\FFb")')
    program, path = compiler(source, "--recipe", "none"), tmp_path / "trace.json"
    succeed(command("fp8-run", program.path, *files_of(g, tmp_path), "--trace", path))
    steps = in_main(spans_of(path)[0, "compute"])
    assert [span["args"]["layer"] for span in steps] == [names[0], "a\ufffdb", names[1]]


def test_a_trace_replaces_nothing_of_the_run(compiler, tmp_path):
    g, source = mlp()
    args = [compiler(source).path, *files_of(g, tmp_path), "-o", tmp_path / "y"]
    before = (tmp_path / "w").read_bytes()
    for path, message in [
        (tmp_path / "w", "the trace would replace"),
        (f"{tmp_path}/./y", "-o and --trace both name"),
        (tmp_path, "it is a folder"),
        (tmp_path / "no" / "trace.json", "No such file"),
    ]:
        process = command("fp8-run", *args, "--trace", path)
        assert process.returncode == 1 and message in process.stderr
    assert (tmp_path / "w").read_bytes() == before and not (tmp_path / "y").exists()
