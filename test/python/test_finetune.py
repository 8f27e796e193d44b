"""The fine-tuning example, on a tiny model."""

import runpy
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from models import tiny, tokenizer
from transformers import AutoModelForCausalLM

EXAMPLE = Path(__file__).parents[2] / "examples" / "finetune.py"
TEXT = "The cat sat on the mat.\n" * 20
STEPS = 30


@pytest.fixture
def finetune(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["finetune.py", *arguments])
        runpy.run_path(str(EXAMPLE), run_name="__main__")

    return run


def test_it_learns_the_text_and_plots_both_runs(finetune):
    words = tokenizer("gpt2")
    for part in words, tiny("gpt2", vocab_size=len(words), n_layer=1):
        part.save_pretrained("base")
    Path("text.txt").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    sizes = f"--steps={STEPS}", "--length=16", "--lr=1e-2"
    finetune("text.txt", "--model=base", "--save=tuned", *sizes)

    ids = words(TEXT, return_tensors="pt").input_ids[:, :16]
    with torch.no_grad():
        before, after = (
            AutoModelForCausalLM.from_pretrained(name)(ids, labels=ids).loss
            for name in ("base", "tuned")
        )
    assert after < before / 2
    curves = ElementTree.parse("losses.svg").findall("{*}polyline")
    assert [len(curve.get("points").split()) for curve in curves] == [STEPS, STEPS]


@pytest.mark.parametrize("name", ["missing.txt", "wide.txt"])
def test_an_unreadable_text_is_named(finetune, capsys, name):
    Path("wide.txt").write_text(TEXT, encoding="utf-16")
    with pytest.raises(SystemExit):
        finetune(name)
    assert f"cannot read '{name}' as UTF-8 text" in capsys.readouterr().err
