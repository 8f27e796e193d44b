"""fp8c.trace."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
import torch
from models import MLP, tiny, token_ids
from training import adamw, batch, squared_error

import fp8c


def spans(path, category):
    events = json.loads(path.read_text())["traceEvents"]
    return [each for each in events if each.get("cat") == category]


@torch.no_grad()
def test_only_the_calls_in_the_block(target, tmp_path):
    """On a GPU, the calls around it are those of a graph."""
    compiled, x = fp8c.compile(MLP(), target=target), torch.randn(8, 16)
    expected = [compiled(x) for _ in range(3)][-1]
    with fp8c.trace(path := tmp_path / "trace.json"):
        assert torch.equal(compiled(x), expected) and torch.equal(compiled(x), expected)
    assert torch.equal(compiled(x), expected)
    assert [each["args"]["layer"] for each in spans(path, "matmul")] == ["up", "down"] * 2


def test_programs_that_come_and_go_within_it(tmp_path):
    with fp8c.trace(path := tmp_path / "trace.json"):
        module = MLP()
        trainer = fp8c.Trainer(module, adamw(module), squared_error, mesh={"dp": 2})
        trainer.step(*batch())
        del trainer
        fp8c.generate(tiny("llama"), token_ids(1, 4), max_new_tokens=3, min_new_tokens=3)
    layers = [(each["pid"], each["args"]["layer"]) for each in spans(path, "matmul")]
    # The input needs no gradient.
    assert [layers.count((1, name)) for name in ("up", "down")] == [2, 3]
    assert layers.count((0, "lm_head")) == 3
    assert len(spans(path, "attention")) == 3 * 2


def test_threads_get_tracks_of_their_own(tmp_path):
    modules, x = [fp8c.compile(MLP(256).requires_grad_(False)) for _ in "ab"], torch.randn(256, 256)
    for module in modules:
        module(x)
    with fp8c.trace(path := tmp_path / "trace.json"), ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda module: [module(x) for _ in range(50)], modules))
    calls = sorted(spans(path, "call"), key=lambda each: (each["tid"], each["ts"]))
    assert len(calls) == 100
    for a, b in pairwise(calls):
        assert a["tid"] != b["tid"] or round(a["ts"] + a["dur"], 3) <= b["ts"]


@torch.no_grad()
def test_a_full_trace_keeps_its_first_calls(tmp_path):
    compiled, x = fp8c.compile(MLP()), torch.randn(8, 16)
    compiled(x)
    steps, path = fp8c.report(compiled)["kernels"], tmp_path / "trace.json"
    warned = pytest.warns(UserWarning, match=f"lacks the last {3 * steps} steps")
    with warned, fp8c.trace(path, max_steps=3 * steps - 1):
        for _ in range(5):
            compiled(x)
    assert len(spans(path, "call")) == 2


def test_errors_write_nothing(tmp_path):
    path = tmp_path / "trace.json"
    for wrong, options, error in [
        (tmp_path, {}, IsADirectoryError),
        (tmp_path / "no" / "trace.json", {}, FileNotFoundError),
        (path, {"max_steps": 0}, ValueError),
    ]:
        with pytest.raises(error), fp8c.trace(wrong, **options):
            pytest.fail("the block ran")
    with pytest.raises(RuntimeError, match="another trace"), fp8c.trace(path), fp8c.trace(path):
        pass
    assert not path.exists()
    with fp8c.trace(path):
        pass
    assert json.loads(path.read_text())["traceEvents"] == []
