"""A stored program of the first format version still runs.

It pins what the runtime owes to files that exist already: the schema, how kernels are called, and
the sizes of packed weights. So never compile it again.
"""

import recipes
import torch
from graph import Graph
from harness import ROOT, command, save, succeed
from oracle import decibels, linear
from safetensors.torch import load_file
from test_attention import attend, heads

LAYERS = ["none", "tensorwise", "rowwise", *recipes.WEIGHT_ONLY]
"""Each layer is named after its recipe. All are colwise on tp=2, but `tensorwise` is rowwise."""


def describe():
    """The program's source, with new values for its inputs and weights."""
    g = Graph()
    x = g.input("x", torch.randn(3, 128))
    outputs = {name: g.linear(x, g.param(name, torch.randn(40, 128))) for name in LAYERS}
    operands = [g.input(name, each) for name, each in zip("qkv", heads(5, 7), strict=True)]
    return g, g.function(**outputs, attention=g.attention(*operands, 0.25, causal=True))


def test_it_gives_pytorchs_results(tmp_path):
    g, _ = describe()
    args = [ROOT / "test/data/version-1.fp8x", "-o", tmp_path / "outputs"]
    args += ["--inputs", save(g.inputs, tmp_path / "inputs")]
    args += ["--weights", save(g.weights, tmp_path / "weights")]
    succeed(command("fp8-run", *args, env={"FP8RT_POISON": "1"}))
    x, out = g.inputs["x"], load_file(tmp_path / "outputs")
    for name, w in zip(LAYERS, g.weights.values(), strict=True):
        if name in recipes.WEIGHT_ONLY:
            expected = x.double() @ recipes.stored_weight(w, name).T
        else:
            expected = linear(x, w, recipe=name)
        assert decibels(out[name], expected) > 100, name
    expected = attend(*(g.inputs[name] for name in "qkv"), causal=True)
    assert decibels(out["attention"], expected) > 110
