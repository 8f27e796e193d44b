"""Whatever changes what a module computes changes its fingerprint, and little else does."""

import functools
import importlib
import sys
import textwrap
import types

import numpy
import pytest
import torch
import transformers
from models import tiny, token_ids
from torch import nn
from transformers.models.llama import modeling_llama

from fp8c._fingerprint import Fingerprint

SOURCE = """
import dataclasses, enum
import torch
import helpers
from torch.nn.functional import relu as activate

GAIN = 2.0

class Mode(enum.Enum):
    FAST = 1

@dataclasses.dataclass
class Settings:
    offset: float = 0.5

def shift(x, by=1):
    return x + by

pair = (lambda x: x + 1, lambda x: x + 2)

class Base(torch.nn.Module):
    def inherited(self, x):
        return x * 3

class Net(Base):
    limit = 6

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)
        self.settings, self.mode, self.last = Settings(), Mode.FAST, pair[0]

    @property
    def floor(self):
        return -7

    @torch.autocast("cpu", enabled=False)
    def forward(self, x):
        import lazy
        x = [shift(helpers.scale(each)) for each in (self.layer(x),)][0]
        return self.last(activate(x).clamp(self.floor, self.limit) * GAIN + lazy.BIAS)

def unrelated():
    return 8
"""
FILES = {
    "usernet": SOURCE,
    "helpers": "FACTOR = 9\ndef scale(x):\n    return x * FACTOR\n",
    "lazy": "BIAS = 10\n",
}


def digest(module):
    return Fingerprint(module).hexdigest()


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports FILES from a new folder, after one replacement."""

    def load(old="", new=""):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        for name, text in FILES.items():
            (folder / f"{name}.py").write_text(text.replace(old, new) if old else text)
            sys.modules.pop(name, None)
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module("usernet")

    yield load
    for name in FILES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "old, new",
    [
        ("* GAIN", "/ GAIN"),
        ("GAIN = 2.0", "GAIN = 2"),
        ("x + by", "x - by"),
        ("by=1", "by=2"),
        ("x * 3", "x * 4"),
        ("limit = 6", "limit = 5"),
        ("-7", "-6"),
        ("0.5", "0.25"),
        ("FAST = 1", "FAST = 2"),
        ("pair[0]", "pair[1]"),
        ("x + 1,", "x - 1,"),
        ("import relu as", "import gelu as"),
        ("enabled=False", "enabled=True"),
        ("x * FACTOR", "x + FACTOR"),
        ("FACTOR = 9", "FACTOR = 8"),
        ("BIAS = 10", "BIAS = 11"),
    ],
)
def test_edited_source(load, old, new):
    assert digest(load().Net()) != digest(load(old, new).Net())


@pytest.mark.parametrize("old, new", [("", ""), ("return 8", "return 9"), ("\nGAIN", "\n\n\nGAIN")])
def test_other_paths_weights_and_unrelated_code_do_not_count(load, old, new):
    assert digest(load().Net()) == digest(load(old, new).Net())


def test_source_does_not_depend_on_the_interpreter(load, monkeypatch):
    before = digest(load().Net())
    monkeypatch.setattr(sys.implementation, "cache_tag", "cpython-399")
    assert digest(load().Net()) == before


def test_file_edited_after_its_import(load):
    """The old code runs, so it must not be filed under the new text."""
    running = load()
    with open(running.__file__, "w") as file:
        file.write(SOURCE.replace("* GAIN", "/ GAIN"))
    assert digest(running.Net()) != digest(load("* GAIN", "/ GAIN").Net())


def test_code_without_a_file():
    def define(body):
        scope = {"__name__": "typed_in", "torch": torch}
        text = f"""
        class Net(torch.nn.Module):
            def forward(self, x):
                return {body}
        """
        exec(textwrap.dedent(text), scope)
        return digest(scope["Net"]())

    assert define("x + 1") == define("x + 1")
    assert len({define(body) for body in ["x + 1", "x + 1.0", "x - 1", "x.sin()", "x.cos()"]}) == 5


class Slotted:
    __slots__ = ["size"]

    def __init__(self, size):
        self.size = size


def adder(amount):
    return lambda x: x + amount


@pytest.mark.parametrize(
    "one, other",
    [
        (1, 1.0),
        (1, True),
        (0.0, -0.0),
        ("1", 1),
        ([1, [2]], [[1], 2]),
        ([1], (1,)),
        ({"a": 1}, {"b": 1}),
        ({"a", "b"}, {"a", "c"}),
        (slice(1, 2), slice(1, 3)),
        (range(2), range(3)),
        (torch.float16, torch.bfloat16),
        (torch.tensor([1.0, 2.0]), torch.tensor([1.0, 3.0])),
        (torch.ones(()).bfloat16(), torch.zeros(()).bfloat16()),
        (numpy.arange(3), numpy.ones(3, int)),
        (numpy.float32(1), numpy.float32(2)),
        (types.SimpleNamespace(a=1), types.SimpleNamespace(a=2)),
        (Slotted(1), Slotted(2)),
        (adder(1), adder(2)),
        (functools.partial(torch.sum, dim=0), functools.partial(torch.sum, dim=1)),
        (functools.cache(adder(1)), functools.cache(adder(2))),
        (torch.sin, torch.cos),
        (torch.Tensor.sin, torch.Tensor.cos),
        (torch.ops.aten.sin.default, torch.ops.aten.cos.default),
        (nn.ReLU(), nn.SiLU()),
        (nn.GELU(), nn.GELU("tanh")),
    ],
)
def test_attribute(one, other):
    module = nn.Module()
    module.value = one
    before = Fingerprint(module)
    assert digest(module) == before.hexdigest() and before.snapshot.is_current()
    module.value = other
    assert digest(module) != before.hexdigest() and not before.snapshot.is_current()


def test_a_single_element_of_a_column():
    columns = torch.tensor([[1.0, 2.0]]).unbind(1)
    first, second, dense = (Fingerprint(x).hexdigest() for x in (*columns, torch.ones(1)))
    assert first == dense != second


def twice(_module, _args, output):
    return 2 * output


CHANGES = {
    "train": lambda m: m.model.layers[1].self_attn.train(),
    "dtype": lambda m: m.lm_head.half(),
    "frozen": lambda m: m.lm_head.requires_grad_(False),
    "tie": lambda m: setattr(m.lm_head, "weight", m.model.embed_tokens.weight),
    "bias": lambda m: setattr(m.lm_head, "bias", nn.Parameter(torch.zeros(101))),
    "shared layer": lambda m: m.model.layers.__setitem__(1, m.model.layers[0]),
    "fewer layers": lambda m: m.model.layers.pop(1),
    "config": lambda m: setattr(m.config, "output_hidden_states", True),
    "nested config": lambda m: m.config.rope_parameters.update(rope_theta=5.0),
    "attention": lambda m: m.set_attn_implementation("eager"),
    "attribute": lambda m: setattr(m.model.norm, "variance_epsilon", 1.0),
    "constant buffer": lambda m: m.model.rotary_emb.inv_freq.mul_(2),
    "hook": lambda m: m.model.norm.register_forward_hook(twice),
    "own forward": lambda m: setattr(m.model.norm, "forward", torch.tanh),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changed_model(change):
    model = tiny("llama")
    before = digest(model)
    CHANGES[change](model)
    assert digest(model) != before


@pytest.mark.parametrize(
    "owner, name",
    [
        (modeling_llama.LlamaMLP, "forward"),
        (modeling_llama.LlamaDecoderLayer, "__call__"),
        (modeling_llama, "rotate_half"),
        (nn.Linear, "forward"),
        (nn.functional, "silu"),
        (nn.functional, "linear"),
    ],
)
def test_patched_library(owner, name, monkeypatch):
    model = tiny("llama")
    digests = {digest(model)}
    for amount in 1, 2:
        monkeypatch.setattr(owner, name, adder(amount))
        digests.add(digest(model))
    assert len(digests) == 3


def test_registered_attention_function(monkeypatch):
    model, digests = tiny("llama"), set()
    for amount in 1, 2:
        monkeypatch.setitem(transformers.AttentionInterface._global_mapping, "mine", adder(amount))
        digests.add(digest(model))
    assert len(digests) == 2


def test_what_a_model_has_been_through_does_not_count(tmp_path):
    model = tiny("llama")
    before = digest(model)
    model(token_ids(1, 4), labels=token_ids(1, 4)).loss.backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    model.model.norm.register_forward_hook(twice).remove()
    assert digest(model) == before

    for name in "one", "other":
        model.save_pretrained(tmp_path / name)
    one, other = (type(model).from_pretrained(tmp_path / name) for name in ("one", "other"))
    assert digest(one) == digest(other)
