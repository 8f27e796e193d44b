"""A compiled module stands in for the original."""

import copy
import gc
import io
import subprocess
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models import MLP, agrees, decibels, tiny, token_ids
from torch import nn
from torchao.float8 import Float8LinearConfig, convert_to_float8_training

import fp8c
from fp8c._native import COMPILER


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 8)

    def forward(self, x, extra=None, *, pair, gain=1.0):
        y = self.layer(x) * gain + pair["a"][0] - pair["b"]
        return {"y": y, "rest": (y.argmax(-1), [x, None], "text")}


def test_keywords_and_nested_values(target):
    module, x = Nested(), torch.randn(3, 8)
    compiled = fp8c.compile(module, recipe="none", target=target)
    for gain in 2.0, 3.0, 2.0:
        pair = {"a": [torch.randn(8)], "b": torch.randn(8, 3).T}
        actual, expected = (each(x, gain=gain, pair=pair) for each in (compiled, module))
        assert actual["rest"][1][1] is None and actual["rest"][2] == "text"
        assert isinstance(actual["rest"], tuple) and isinstance(actual["rest"][1], list)
        torch.testing.assert_close(actual["y"], expected["y"])
        torch.testing.assert_close(actual["rest"][0], expected["rest"][0])
        torch.testing.assert_close(actual["rest"][1][0], x)


class Difference(nn.Module):
    def forward(self, a, b):
        return a - 2 * b


def test_one_tensor_given_twice_and_keywords_in_any_order():
    compiled, (a, b) = fp8c.compile(Difference()), torch.randn(2, 5)
    assert agrees(compiled, a, a) and agrees(compiled, a, b)
    assert agrees(compiled, a=a, b=b) and agrees(compiled, b=a, a=b)


def test_default_recipe_is_torchaos(target):
    module, x = MLP(bias=False), torch.randn(16, 16)
    config = Float8LinearConfig(emulate=True)
    expected = convert_to_float8_training(copy.deepcopy(module), config=config)(x)
    assert decibels(fp8c.compile(module, target=target)(x), expected) > 80
    assert decibels(module(x), expected) < 40


def test_report_is_of_the_last_call():
    module = MLP()
    compiled = fp8c.compile(
        module, recipe={"u*": "rowwise"}, skip=["down"], mesh={"tp": 2}, plan={"down": "colwise"}
    )
    for ask in compiled.report, lambda: fp8c.report(module):
        with pytest.raises(RuntimeError, match="first call"):
            ask()
    sizes = []
    for rows in 4, 400, 4:
        compiled(torch.randn(rows, 16))
        sizes.append(compiled.report()["peak_bytes"])
    assert sizes[0] == sizes[2] < sizes[1]
    compiled.report().clear()
    assert fp8c.report(compiled) == fp8c.report(module) == compiled.report()
    layers = {each["name"]: (each["recipe"], each["style"]) for each in compiled.report()["layers"]}
    assert layers == {"up": ("rowwise", "replicated"), "down": ("none", "colwise")}


def test_stands_in_for_the_original():
    module = MLP()
    compiled = fp8c.compile(module, recipe="none")
    assert dict(compiled.named_parameters()) == dict(module.named_parameters())
    assert compiled.state_dict().keys() == module.state_dict().keys()
    assert compiled.eval() is compiled and not module.training and not compiled.training
    compiled.gain = 3.0
    assert module.gain == 3.0 and compiled.up is module.up
    assert compiled.double().up.weight.dtype == torch.float64 and compiled.float() is compiled

    x = torch.randn(4, 16)
    compiled(x)
    file = io.BytesIO()
    torch.save(compiled, file)
    for other in (
        copy.deepcopy(compiled),
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
    ):
        assert other.original is not module and torch.equal(other(x), compiled(x))


def test_other_methods_do_not_run_in_pytorch_unasked():
    compiled = fp8c.compile(tiny("llama"))
    assert compiled.config.vocab_size == 101
    with pytest.raises(AttributeError, match="fp8c.generate"):
        compiled.generate(token_ids(1, 4))


def test_autocast():
    module, x = MLP(), torch.randn(4, 16)
    compiled = fp8c.compile(module, recipe="none")
    assert compiled(x).dtype == torch.float32
    with torch.autocast("cpu", torch.bfloat16):
        actual, expected = compiled(x), module(x)
    assert actual.dtype == torch.bfloat16 and decibels(actual, expected) > 40


def test_outputs_are_the_callers_and_nothing_leaks():
    module, (a, b) = MLP(), torch.randn(2, 4, 16)
    compiled = fp8c.compile(module, recipe="none")
    with torch.no_grad():
        first, _ = compiled(a), compiled(b)
        assert decibels(first, module(a)) > 100
    weight = weakref.ref(module.up.weight)
    del module, compiled
    gc.collect()
    assert weight() is None


def test_threads_share_a_module():
    compiled, inputs = fp8c.compile(MLP(), recipe="none", threads=2), torch.randn(40, 4, 16)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda x: agrees(compiled, x), inputs))


def test_a_loop_that_keeps_recompiling_is_told():
    compiled, x = fp8c.compile(Difference()), torch.ones(2)
    with warnings.catch_warnings(action="error", category=fp8c.RecompileWarning):
        for number in [*range(7)] * 2:
            compiled(x, number)
    with pytest.warns(fp8c.RecompileWarning, match="8 programs.*as tensors") as caught:
        compiled(x, 7)
    assert __file__ in [each.filename for each in caught]


@pytest.mark.parametrize(
    "x, error, message",
    [
        (torch.ones(4, 15), RuntimeError, r"15.*16"),
        (torch.ones(4, 16).double(), RuntimeError, "(?i)float64|double"),
        (torch.ones(4, 16, device="meta"), ValueError, "argument 0 is on meta"),
        (torch.ones(4, 16).to_sparse(), TypeError, "argument 0 must be a plain, dense tensor"),
    ],
)
def test_wrong_input(x, error, message):
    compiled = fp8c.compile(MLP(), recipe="none")
    assert agrees(compiled, torch.ones(4, 16))
    with pytest.raises(error, match=message):
        compiled(x)
    assert agrees(compiled, torch.ones(4, 16))


@pytest.mark.parametrize("bad", [-1, 10])
def test_token_out_of_range(bad, target):
    module = nn.Sequential(nn.Embedding(10, 8), nn.Linear(8, 8))
    compiled = fp8c.compile(module, recipe="none", mesh={"dp": 2, "tp": 2}, target=target)
    with pytest.raises(IndexError, match="module '0'"):
        compiled(torch.tensor([[0, 1], [9, bad]]))
    assert agrees(compiled, torch.tensor([[0, 1], [9, 5]]))


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_nothing_falls_back_to_pytorch():
    with pytest.raises(fp8c.UnsupportedError, match="test_compile.py"):
        fp8c.compile(nn.Sequential(Branching()))(torch.ones(2))
    with pytest.raises(fp8c.CompileError, match="'lm_haed'"):
        fp8c.compile(MLP(), skip="lm_haed")(torch.ones(4, 16))


def test_check_finite(target):
    module, x = MLP(), torch.randn(4, 16)
    compiled = fp8c.compile(module, recipe="none", check_finite=True, target=target)
    with torch.no_grad():
        module.down.weight[3, 3] = torch.inf
        with pytest.raises(RuntimeError, match="down"):
            compiled(x)
        module.down.weight[3, 3] = 0
    assert agrees(compiled, x)


def test_dump_dir_and_inspect(tmp_path):
    fp8c.compile(MLP())(torch.ones(4, 16))  # A cached program is dumped too.
    compiled = fp8c.compile(MLP(), dump_dir=tmp_path / "a dump")
    for rows, folder in (4, "a dump"), (5, "a dump/program-2"):
        compiled(torch.ones(rows, 16))
        assert f"{rows}x16xf32" in (tmp_path / folder / "0-input.mlir").read_text()
        assert "fp8.scaled_matmul" in (tmp_path / folder / "2-quantize.mlir").read_text()
        command = [COMPILER.with_name("fp8-run"), tmp_path / folder / "model.fp8x", "--inspect"]
        assert "matmul" in compiled.inspect()
        assert compiled.inspect() in subprocess.check_output(command, text=True)
