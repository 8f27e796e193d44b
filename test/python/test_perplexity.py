"""On real text, float8 costs a pretrained model what it does in torchao."""

import importlib
from pathlib import Path

import pytest
from models import pretrained, tokenizer

# The order of a sum flips codes, which moves one window's perplexity by about 1.4%, in torchao
# too. With 32 windows, the limit is four standard errors.
TOKENS = 32 * 512


def test_perplexity_is_within_a_hundredth_of_torchaos(monkeypatch):
    """A recipe takes minutes, so the benchmark alone has the others."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    bench = importlib.import_module("perplexity")
    ids = tokenizer("smollm2")(bench.python_reference(), verbose=False).input_ids
    windows = bench.cut_windows(ids, TOKENS)
    ours, theirs = bench.compare(pretrained("smollm2"), windows, "tensorwise")
    assert ours == pytest.approx(theirs, rel=0.01)
