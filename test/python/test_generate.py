"""Greedy generation gives transformers' tokens."""

import copy
import functools
import gc
import shutil
import weakref

import pytest
import torch
from models import pretrained, tiny, tokenizer
from transformers import AutoModelForCausalLM

import fp8c

# A short cache keeps the simulator quick. The random models would stop at a chance eos.
EXACT = {"recipe": "none", "max_cache_len": 32, "buckets": [8]}
ENDLESS = {"eos_token_id": None, "pad_token_id": None}


def lively(family, **settings):
    """With small or tied weights, a random model repeats one token whatever came before."""
    return tiny(family, initializer_range=0.3, tie_word_embeddings=False, **settings)


@functools.cache
def llama():
    return lively("llama")


def prompt(length, batch=1, seed=0):
    return torch.randint(3, 64, (batch, length), generator=torch.Generator().manual_seed(seed))


def assert_same_tokens(model, ids, options=EXACT, **settings):
    settings = {"max_new_tokens": 10, **ENDLESS, **settings}
    expected = model.generate(ids, **settings)
    actual = fp8c.generate(model, ids, **settings, **options)
    assert actual.tolist() == expected.tolist()
    return actual


@pytest.mark.parametrize("tp", [1, 2, 3])
@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2"])
def test_small_models(family, tp, target):
    model = lively(family)
    options = EXACT | {"mesh": {"tp": tp}, "target": target}
    text = assert_same_tokens(model, prompt(11), options, max_new_tokens=6)
    assert len(text[0, 11:].unique()) > 3


@pytest.mark.parametrize("tp", [1, 2, 3])
@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_pretrained_models(name, tp):
    ids = tokenizer(name)("Once upon a time, in", return_tensors="pt").input_ids
    options = {"recipe": "none", "mesh": {"tp": tp}}
    assert_same_tokens(pretrained(name), ids, options, max_new_tokens=16)


def test_only_some_layers_slide():
    model = lively("qwen2", use_sliding_window=True, sliding_window=4, max_window_layers=1)
    assert model.config.layer_types == ["full_attention", "sliding_attention"]
    assert_same_tokens(model, prompt(11))


@pytest.mark.parametrize("length", [1, 7, 8, 9, 22])
def test_prompts_around_a_bucket(length):
    assert_same_tokens(llama(), prompt(length))


def test_the_last_piece_would_overhang_the_cache():
    options = EXACT | {"max_cache_len": 21}
    assert_same_tokens(llama(), prompt(19), options, max_new_tokens=2)


def test_text_up_to_the_last_position():
    model = lively("gpt2", n_positions=20)
    text = fp8c.generate(model, prompt(7), recipe="none", **ENDLESS)
    assert text.tolist() == model.generate(prompt(7), max_new_tokens=13, **ENDLESS).tolist()


@pytest.mark.parametrize(
    ("family", "mesh"), [("mistral", {"tp": 2}), ("gpt2", {}), ("llama", {"dp": 3})]
)
def test_padded_batches_equal_single_prompts(family, mesh, target):
    model = lively(family)
    rows = [prompt(length, seed=length) for length in (3, 12, 7)]
    expected = [model.generate(row, max_new_tokens=4, **ENDLESS)[0, -4:].tolist() for row in rows]
    options = EXACT | {"mesh": mesh, "target": target, "max_new_tokens": 4, "eos_token_id": None}
    for side in "left", "right":
        ids = torch.nn.utils.rnn.pad_sequence([row[0] for row in rows], True, 1, side)
        by_mask = fp8c.generate(model, ids, ids != 1, pad_token_id=None, **options)
        assert by_mask[:, :12].equal(ids)
        assert by_mask[:, 12:].tolist() == expected
    assert fp8c.generate(model, ids, pad_token_id=1, **options).equal(by_mask)


def test_a_pad_token_that_also_ends_is_text():
    ids = prompt(7)
    token = int(ids[0, 2])
    assert_same_tokens(llama(), ids, pad_token_id=token, eos_token_id=token)


@pytest.mark.parametrize("pad", [None, 0])
def test_rows_end_on_their_own(pad):
    ids = prompt(6, batch=2)
    endless = llama().generate(ids, max_new_tokens=10, **ENDLESS)
    ends = [int(endless[0, 7]), int(endless[1, 11])]
    text = assert_same_tokens(llama(), ids, eos_token_id=ends, pad_token_id=pad)
    assert text.shape[1] < endless.shape[1]
    assert (ends[0] if pad is None else pad) in text[:, -1]


def test_settings_that_change_the_greedy_choice():
    ids = prompt(7)
    plain = assert_same_tokens(llama(), ids, max_new_tokens=24)
    end = int(plain[0, 8])
    for settings in [
        {"repetition_penalty": 3.0},
        {"no_repeat_ngram_size": 1},
        {"eos_token_id": end, "min_new_tokens": 5},
        {"eos_token_id": end, "min_length": 12},
    ]:
        assert not assert_same_tokens(llama(), ids, max_new_tokens=24, **settings).equal(plain)


@pytest.mark.filterwarnings("ignore:Using the model-agnostic default")
def test_lengths():
    assert assert_same_tokens(llama(), prompt(7), max_new_tokens=None).shape == (1, 27)
    text = assert_same_tokens(llama(), prompt(7), max_new_tokens=None, max_length=9)
    assert text.shape == (1, 9)


def test_streamer_gets_what_transformers_gives_it():
    class Recorder(list):
        def put(self, value):
            self.append(value.tolist())

        def end(self):
            self.append("end")

    expected, actual = Recorder(), Recorder()
    llama().generate(prompt(7), max_new_tokens=3, streamer=expected, **ENDLESS)
    fp8c.generate(llama(), prompt(7), max_new_tokens=3, streamer=actual, **ENDLESS, **EXACT)
    assert actual == expected and len(actual) == 5


def test_calls_reuse_programs_and_see_changed_weights(cache, compilations):
    model = lively("llama")
    before = assert_same_tokens(model, prompt(7))
    with torch.no_grad():
        model.model.layers[0].self_attn.v_proj.weight.neg_()
    shutil.rmtree(cache)
    assert not assert_same_tokens(model, prompt(7)).equal(before)
    assert_same_tokens(model, prompt(15))
    assert len(compilations) == 2


def test_the_model_is_left_alone_and_can_be_dropped(cache):
    model = lively("llama")
    configs = copy.deepcopy([vars(model.config), vars(model.generation_config)])
    fp8c.generate(model, prompt(1), max_new_tokens=2, **EXACT)
    assert [vars(model.config), vars(model.generation_config)] == configs
    references = [weakref.ref(model), weakref.ref(model.lm_head.weight.untyped_storage())]
    del model
    gc.collect()
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_weights_from_a_folder(tmp_path):
    llama().save_pretrained(tmp_path)
    with torch.device("meta"):
        empty = AutoModelForCausalLM.from_config(llama().config).eval()
    settings = {"max_new_tokens": 6, **ENDLESS}
    text = fp8c.generate(empty, prompt(7), weights=tmp_path, device="cpu", **settings, **EXACT)
    assert text.equal(llama().generate(prompt(7), **settings))


def test_quantizes_by_default_and_keeps_the_models_names():
    fp8c.generate(llama(), prompt(1), max_new_tokens=1, skip="lm_head")
    recipes = {layer["name"]: layer["recipe"] for layer in fp8c.report(llama())["layers"]}
    assert recipes["model.layers.0.mlp.up_proj"] == "tensorwise"
    assert recipes["lm_head"] == "none"


def test_a_compiled_model_brings_its_options():
    compiled = fp8c.compile(llama(), recipe="rowwise", mesh={"tp": 2})
    fp8c.generate(compiled, prompt(1), max_new_tokens=1, skip="lm_head")
    layers = {layer["name"]: layer for layer in fp8c.report(compiled)["layers"]}
    up = layers["model.layers.0.mlp.up_proj"]
    assert (up["recipe"], up["style"]) == ("rowwise", "colwise")
    assert layers["lm_head"]["recipe"] == "none"
