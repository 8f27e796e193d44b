"""A module's names are only text, wherever they go."""

import copy
import json

import pytest
import torch
from models import decibels
from torch import nn
from torch.utils.checkpoint import checkpoint
from training import Twins, adamw, batch

import fp8c

NAMES = 'a "b"\\ é', "(3, 3)", "x=[0]*"
LAYERS = [f"layers.{name}" for name in NAMES]


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({name: nn.Linear(16, 16) for name in NAMES})

    def forward(self, x):
        for layer in self.layers.values():
            x = checkpoint(layer, x, use_reentrant=False)
        return x


def test_in_training_traces_and_checkpoints(tmp_path):
    twins, folder = Twins(Named(), adamw), tmp_path / "l'été 1"
    with fp8c.trace(tmp_path / "trace.json"):
        twins.step(*batch())
    events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    assert {each.get("args", {}).get("layer") for each in events} >= set(LAYERS)
    twins.trainer.save(folder)
    twins.trainer = Twins(Named(), adamw).trainer
    twins.trainer.load(folder)
    twins.step(*batch())
    twins.check_weights()


def test_in_sensitivity():
    module, x = Named(), torch.randn(4, 16)
    plain = nn.Sequential(*module.layers.values())
    costs, expected = (fp8c.sensitivity(each, x, recipe="int8_weight") for each in (module, plain))
    assert costs == {name: expected[str(index)] for index, name in enumerate(LAYERS)}


def test_in_the_name_of_a_bare_weight():
    class Bare(nn.ParameterDict):
        __call__ = nn.Module.__call__

        def forward(self, x):
            return x @ next(iter(self.values())).T

    weight, x = torch.randn(16, 16), torch.randn(4, 16)
    odd, plain = (fp8c.sensitivity(Bare({name: weight}), x) for name in (NAMES[1], "w"))
    assert odd == {NAMES[1]: pytest.approx(plain["w"])}


@torch.no_grad()
def test_as_globs_they_match_themselves():
    module, x = Named(), torch.randn(4, 16)
    recipe, skip = "int8_weight", [LAYERS[0], LAYERS[2]]
    fp8c.quantize_(eager := copy.deepcopy(module), recipe, skip=skip)
    are_quantized = [isinstance(x.weight, fp8c.QuantizedTensor) for x in eager.layers.values()]
    assert are_quantized == [False, True, False]
    assert decibels(fp8c.compile(module, recipe=recipe, skip=skip)(x), eager(x)) > 100
