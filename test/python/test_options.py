"""Options are checked by `compile` itself, before anything is traced."""

import re
import subprocess

import pytest
import torch

import fp8c
from fp8c._native import COMPILER
from fp8c._options import RECIPES, TARGETS, Mesh, Options


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"recipes": "none"}, TypeError, "unknown option 'recipes'; did you mean 'recipe'"),
        ({"recipe": "rowise"}, ValueError, "did you mean 'rowwise'"),
        ({"recipe": {"*.mlp.*": "int3"}}, ValueError, "unknown recipe 'int3'; choose from"),
        ({"recipe": ["none", "rowwise"]}, ValueError, "GLOB=RECIPE"),
        ({"recipe": 8}, TypeError, "recipe=8: expected a string"),
        ({"skip": ["a,b"]}, ValueError, "without a comma"),
        ({"skip": [0]}, TypeError, "0 is not a string"),
        ({"mesh": {"ep": 2}}, ValueError, "unknown axis 'ep'"),
        ({"mesh": {"tp": 0}}, ValueError, "0 is not positive"),
        ({"mesh": {"tp": 2.0}}, TypeError, "2.0 is not an integer"),
        ({"mesh": "tp=2,tp=3"}, ValueError, "named twice"),
        ({"mesh": 2}, TypeError, "expected a DeviceMesh"),
        ({"plan": {"w1": "columns"}}, ValueError, "unknown style 'columns'"),
        ({"plan": "megatron"}, ValueError, "expected 'auto'"),
        ({"sequence_parallel": "no"}, TypeError, "expected True or False"),
        ({"target": "cuda"}, ValueError, "unknown target 'cuda'"),
        ({"memory": "1.5GB"}, ValueError, "a whole number"),
        ({"overlap_memory": -1}, ValueError, "a whole number"),
        ({"overlap_pieces": 100}, ValueError, "more than 64"),
        ({"threads": -1}, ValueError, "not positive"),
        ({"timeout": float("nan")}, ValueError, "positive number of seconds"),
        ({"dump_dir": 1}, TypeError, "expected a path"),
        ({"weights": "no/such/folder"}, FileNotFoundError, "no/such/folder"),
        ({"weights": "."}, ValueError, "for a module on the meta device"),
        ({"device": "gpu"}, ValueError, "device='gpu'"),
        ({"device": "meta"}, ValueError, "the CPU or a CUDA device"),
    ],
)
def test_bad_option(options, error, message):
    with pytest.raises(error, match=re.escape(message)):
        fp8c.compile(torch.nn.Linear(2, 2), **options)


def test_strings_lists_and_dicts_say_the_same():
    natural = Options.parse(
        {
            "recipe": {"*.mlp.*": "rowwise"},
            "skip": ["head", "*.router"],
            "mesh": {"tp": 3, "dp": 2},
            "plan": {"w1": "colwise", "w2": "rowwise"},
            "fuse": False,
            "threads": None,
        }
    )
    as_flags = Options.parse(
        {
            "recipe": "tensorwise,*.mlp.*=rowwise",
            "skip": "head, *.router",
            "mesh": "dp=2,tp=3",
            "plan": "w1=colwise,w2=rowwise",
            "fuse": False,
        }
    )
    assert {natural} == {as_flags}
    assert natural.flags("cpu", Mesh(dp=2, tp=3)) == [
        "--target=cpu",
        "--recipe=tensorwise,*.mlp.*=rowwise",
        "--skip=head,*.router",
        "--mesh=dp=2,tp=3",
        "--plan=w1=colwise,w2=rowwise",
        "--no-fuse",
    ]


def test_spaces_do_not_count():
    clean = {"recipe": "none,a b=rowwise", "skip": "c,d", "mesh": "dp=2,tp=3", "plan": "e=colwise"}
    spaced = {
        name: f" {text.replace(',', ' , ').replace('=', ' = ')}\n" for name, text in clean.items()
    }
    in_lists = {
        "recipe": [" none", "a b = rowwise "],
        "skip": [" c", "d "],
        "plan": {" e ": "colwise "},
    }
    assert Options.parse(clean).recipe == "none,a b=rowwise"
    assert Options.parse(spaced) == Options.parse(spaced | in_lists) == Options.parse(clean)
    assert Options.parse({"plan": " auto ", "memory": " 8GB "}) == Options(memory="8GB")


@pytest.mark.parametrize("flag, names", [("recipe", RECIPES), ("target", TARGETS)])
def test_names_are_the_compilers(flag, names):
    usage = subprocess.run([COMPILER, "--help"], capture_output=True, text=True).stdout
    listed = re.search(rf"--{flag} TEXT(.*?)(;|\n  -)", usage, re.DOTALL)[1]
    assert set(re.findall(r"\w+", listed)) - {"default", "or"} == set(names)


def test_what_cannot_be_compiled():
    with pytest.raises(TypeError, match="not a builtin_function_or_method"):
        fp8c.compile(torch.relu)
    with pytest.raises(ValueError, match="'weight' is on the meta device.*weights="):
        fp8c.compile(torch.nn.Linear(2, 2, device="meta"))
    with pytest.raises(ValueError, match="'weight' has no shape yet"):
        fp8c.compile(torch.nn.LazyLinear(2))
    with pytest.raises(ValueError, match="'0' is compiled already, with other options"):
        fp8c.compile(torch.nn.Sequential(fp8c.compile(torch.nn.ReLU(), recipe="none")))
    with pytest.raises(TypeError, match="microbatches.*fp8c.Trainer"):
        fp8c.compile(torch.nn.ReLU(), microbatches=2)


def test_a_memory_limit_reaches_the_compiler():
    module, x = torch.nn.Linear(64, 64), torch.randn(4, 64)
    with torch.no_grad():
        with pytest.raises(fp8c.CompileError, match="--memory allows 1000"):
            fp8c.compile(module, memory="1KB")(x)
        fp8c.compile(module, memory=10**6, overlap_memory=0, overlap_pieces=1)(x)
