"""A stored attention gradient of format version 2 still runs. Never compile it again."""

import torch
from graph import Graph
from harness import ROOT, command, save, succeed
from safetensors.torch import load_file
from test_attention import heads
from test_attention_gradients import check, differentiate


def describe():
    """The program's source, with new values for its inputs."""
    g = Graph()
    operands = [g.input(name, each) for name, each in zip("qkv", heads(7, 7), strict=True)]
    seed = g.input("seed", torch.randn(2, 7, 6, 24))
    return g, g.function(**differentiate(g, "d", operands, seed, causal=True))


def test_it_gives_pytorchs_gradients(tmp_path):
    g, _ = describe()
    args = [ROOT / "test/data/version-2.fp8x", "-o", tmp_path / "outputs"]
    args += ["--inputs", save(g.inputs, tmp_path / "inputs")]
    succeed(command("fp8-run", *args, env={"FP8RT_POISON": "1"}))
    *operands, seed = g.inputs.values()
    check(load_file(tmp_path / "outputs"), "d", operands, seed, causal=True)
