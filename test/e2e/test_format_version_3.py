"""A stored training step of format version 3 still runs. Never compile it again.

It is `test_training.block("error")` under `--train sgd --mesh tp=2`, and has a `refresh`.
"""

from harness import ROOT, command, save, succeed
from oracle import decibels, reference
from safetensors.torch import load_file
from test_training import RATES, WEIGHTS, block


def test_it_takes_torchaos_steps(tmp_path):
    g, _ = block("error")
    args = [ROOT / "test/data/version-3.fp8x", "-o", tmp_path / "outputs"]
    args += ["--inputs", save(g.inputs, tmp_path / "inputs")]
    args += ["--weights", save(g.weights, tmp_path / "weights")]
    args += ["--steps", 10, "--lr", RATES["sgd"]]
    succeed(command("fp8-run", *args, env={"FP8RT_POISON": "1"}))
    out, expected = load_file(tmp_path / "outputs"), reference("ffn")
    for name in WEIGHTS:
        assert decibels(out[name], expected[f"tensorwise.sgd.{name}"]) >= 50
