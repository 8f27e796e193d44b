"""With the same seed, sampling gives transformers' tokens."""

import copy
import subprocess
import sys

import pytest
import torch
from test_generate import ENDLESS, EXACT, llama, prompt

import fp8c

SAMPLED = {"do_sample": True, "max_new_tokens": 12, **ENDLESS}


def seeded(generate, *args, seed=1, **settings):
    torch.manual_seed(seed)
    return generate(*args, **settings).tolist()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"top_k": None},
        {"temperature": 3.0, "top_k": 0},
        {"top_k": 3},
        {"top_p": 0.6},
        {"min_p": 0.2},
        {"temperature": 2, "top_k": 20, "top_p": 0.8, "repetition_penalty": 1.5},
    ],
    ids=str,
)
def test_settings(settings):
    model, ids = llama(), prompt(6, batch=2)
    floats = {name: float(each) for name, each in settings.items() if name == "temperature"}
    expected = seeded(model.generate, ids, **SAMPLED, **settings | floats)
    assert seeded(fp8c.generate, model, ids, **SAMPLED, **settings, **EXACT) == expected
    assert seeded(fp8c.generate, model, ids, seed=2, **SAMPLED, **settings, **EXACT) != expected


def test_a_generator_stands_in_for_the_global_one():
    model, ids = llama(), prompt(6, batch=2)
    expected = seeded(model.generate, ids, seed=5, **SAMPLED)
    state, generator = torch.get_rng_state(), torch.Generator().manual_seed(5)
    assert fp8c.generate(model, ids, generator=generator, **SAMPLED, **EXACT).tolist() == expected
    assert torch.get_rng_state().equal(state)


def test_defaults_come_from_the_model():
    model, ids = copy.deepcopy(llama()), prompt(6, batch=2)
    model.generation_config.update(temperature=0.7, top_k=4, **SAMPLED)
    assert seeded(fp8c.generate, model, ids, **EXACT) == seeded(model.generate, ids)
    greedy = model.generate(ids, do_sample=False)
    assert fp8c.generate(model, ids, do_sample=False, **EXACT).equal(greedy)


def test_processes_with_different_seeds_follow_the_first():
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    subprocess.run([*command, "--local-addr=127.0.0.1", __file__], check=True, timeout=300)


def sample_as_one_rank():
    torch.distributed.init_process_group("gloo")
    model, ids = llama(), prompt(6, batch=2)
    expected = seeded(model.generate, ids, seed=0, **SAMPLED)
    rank, mesh = torch.distributed.get_rank(), {"tp": 2}
    assert seeded(fp8c.generate, model, ids, seed=rank, mesh=mesh, **SAMPLED, **EXACT) == expected
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    sample_as_one_rank()
