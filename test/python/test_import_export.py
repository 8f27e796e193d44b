"""`fp8c.export`, and its files in the hands of `fp8-compile` and `fp8-run`."""

import json
import subprocess
from pathlib import Path

import pytest
import torch
import transformers
from importing import Function
from models import decibels, tiny, token_ids
from safetensors.torch import load_file, save_file
from torch import nn

import fp8c

BIN = Path(fp8c.__file__).parent / "bin"


def run(folder, weights, **inputs):
    """Compiles and runs the folder's model.mlir. Gives the outputs and the report."""
    save_file(inputs, folder / "inputs.safetensors")
    for command, *flags in (
        [
            "fp8-compile",
            "model.mlir",
            "--recipe",
            "none",
            "--report",
            "report.json",
            "-o",
            "p.fp8x",
        ],
        ["fp8-run", "p.fp8x", "--weights", weights, "--inputs", "inputs.safetensors", "-o", "out"],
    ):
        subprocess.run([BIN / command, *flags], cwd=folder, check=True)
    return load_file(folder / "out"), json.loads((folder / "report.json").read_text())


def test_exported_files_run(tmp_path):
    both = torch.randn(2, 4, 4)
    module = Function(
        lambda self, x: self.total.add_(x @ self.first @ self.second),
        first=nn.Parameter(both[0]),
        second=nn.Parameter(both[1].T),
        total=nn.Buffer(torch.randn(3, 4)),
    )
    x = torch.randn(3, 4)
    fp8c.export(module, (x,), tmp_path / "model.mlir")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["model.mlir", "model.safetensors"]
    outputs, _ = run(tmp_path, "model.safetensors", arg0=x)
    torch.testing.assert_close(outputs, {"out0": module(x)})


def test_a_compiled_module_exports_as_its_original(tmp_path):
    module, x = nn.Linear(2, 2), torch.ones(1, 2)
    fp8c.export(module, (x,), tmp_path / "plain.mlir")
    fp8c.export(fp8c.compile(module), (x,), tmp_path / "compiled.mlir")
    assert (tmp_path / "plain.mlir").read_text() == (tmp_path / "compiled.mlir").read_text()
    with pytest.raises(ValueError, match="'1' is compiled already"):
        fp8c.export(nn.Sequential(nn.ReLU(), fp8c.compile(module)), (x,), tmp_path / "part.mlir")


def as_gpt2_is_published(name):
    return name.removeprefix("transformer.")


def as_bert_is_published(name):
    return name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("Norm.bias", "Norm.beta")


@pytest.mark.parametrize(
    ("family", "rename", "is_base"),
    [
        ("qwen2", str, False),
        ("gpt2", as_gpt2_is_published, False),
        ("bert", as_bert_is_published, True),
    ],
)
def test_a_meta_model_runs_on_a_hugging_face_folder(family, rename, is_base, tmp_path):
    model, ids = tiny(family), token_ids(2, 7)
    model.save_pretrained(tmp_path / "hub")
    file = tmp_path / "hub" / "model.safetensors"
    save_file({rename(name): each.clone() for name, each in load_file(file).items()}, file)
    with torch.device("meta"):
        blank = type(model)(model.config).eval()
    if is_base:
        model, blank = model.base_model, blank.base_model

    with pytest.warns(UserWarning, match="meta device, so .*model.safetensors' is not written"):
        signature = fp8c.export(blank, (), tmp_path / "model.mlir", kwargs={"input_ids": ids})
    assert not (tmp_path / "model.safetensors").exists()
    assert all(each.is_meta for each in blank.buffers())
    outputs, report = run(tmp_path, "hub", input_ids=ids)
    assert decibels(outputs[signature.outputs[0].name], model(ids)[0]) > 100
    assert outputs["out_of_range"].tolist() == [False]
    kinds = nn.Linear, transformers.pytorch_utils.Conv1D
    layers = {name for name, each in model.named_modules() if isinstance(each, kinds)}
    assert {each["name"] for each in report["layers"]} == layers


def test_a_meta_module_fills_its_buffers_in_reset_parameters(tmp_path):
    class Ramp(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("ramp", torch.empty(3, device="meta"), persistent=False)

        def reset_parameters(self):
            self.ramp.copy_(torch.arange(3))

        def forward(self, x):
            return x + self.ramp

    fp8c.export(Ramp(), torch.ones(3, device="meta"), tmp_path / "model.mlir")
    outputs, _ = run(tmp_path, "model.safetensors", x=torch.ones(3))
    assert outputs["out0"].tolist() == [1, 2, 3]


def test_a_failed_export_loses_nothing(tmp_path):
    x = torch.ones(2, 2)
    fp8c.export(nn.Linear(2, 2), (x,), tmp_path / "model.mlir")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    with pytest.raises(fp8c.UnsupportedError):
        fp8c.export(nn.AlphaDropout(), (x,), tmp_path / "model.mlir")
    with pytest.raises(ValueError, match="where the weights would go"):
        fp8c.export(nn.ReLU(), (x,), tmp_path / "model.safetensors")
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        fp8c.export(nn.ReLU(), (x,), tmp_path / "absent" / "model.mlir")
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


def test_sigterm_leaves_no_draft(tmp_path, monkeypatch, sigterm):
    monkeypatch.setattr(fp8c._export, "save_file", sigterm)
    with pytest.raises(SystemExit):
        fp8c.export(nn.Linear(2, 2), torch.ones(1, 2), tmp_path / "model.mlir")
    assert not list(tmp_path.iterdir())


def test_a_folder_in_the_programs_place_costs_no_weights(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model.safetensors").write_text("mine")
    with pytest.raises(IsADirectoryError):
        fp8c.export(nn.Linear(2, 2), torch.ones(1, 2), tmp_path / "model")
    assert (tmp_path / "model.safetensors").read_bytes() == b"mine"
