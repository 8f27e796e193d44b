"""What generate refuses, and how it says so."""

import copy

import pytest
import torch
import transformers
from models import tiny
from test_generate import EXACT, assert_same_tokens, llama, prompt

import fp8c

IDS = prompt(7)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"max_new_tokens": 26, "max_cache_len": 32}, ValueError, "7 tokens and 26 new.*cache.*32"),
        ({"max_new_tokens": 10**6}, ValueError, r"longer than the model's \d+ positions"),
        ({"max_length": 7}, ValueError, "7 tokens, and max_length is 7"),
        ({"max_new_tokens": 0}, ValueError, "max_new_tokens=0: expected at least 1"),
        ({"max_new_tokens": 2.5}, TypeError, "max_new_tokens=2.5: expected an integer"),
        ({"max_tokens": 5}, TypeError, "'max_tokens'; did you mean 'max_new_tokens'"),
        ({"num_beams": 4}, NotImplementedError, "num_beams=4"),
        ({"stop_strings": ["."]}, NotImplementedError, "stop_strings"),
        ({"return_dict_in_generate": True}, NotImplementedError, "return_dict_in_generate"),
        ({"temperature": 0.5}, ValueError, "temperature has no effect without do_sample"),
        ({"do_sample": True, "temperature": 0}, ValueError, "temperature=0"),
        ({"do_sample": True, "top_p": 1.5}, ValueError, "top_p=1.5.*from 0 to 1"),
        ({"do_sample": True, "generator": 3}, TypeError, "generator must be a torch.Generator"),
        ({"buckets": []}, ValueError, "buckets is empty"),
        ({"buckets": [8, 0]}, ValueError, "buckets=.*positive"),
        ({"buckets": 8}, TypeError, "buckets=8.*list"),
        ({"recipe": "rowise"}, ValueError, "rowwise"),
        ({"input_ids": [[1, 2]]}, TypeError, "input_ids must be a tensor"),
        ({"input_ids": IDS.float()}, TypeError, "int64 or int32, not torch.float32"),
        ({"input_ids": IDS[0]}, ValueError, r"\[batch, tokens\].*\[7\]"),
        ({"input_ids": IDS[:, :0]}, ValueError, "not empty"),
        ({"input_ids": IDS.to("meta")}, ValueError, "on meta, and the model is on cpu"),
        ({"input_ids": torch.tensor([[5, 70000]])}, IndexError, "token 70000 is outside"),
        ({"attention_mask": torch.ones(1, 6)}, ValueError, r"\[1, 6\], and input_ids has \[1, 7\]"),
        ({"attention_mask": torch.zeros(1, 7)}, ValueError, "prompt 0 is all padding"),
        ({"attention_mask": IDS}, ValueError, "only 0 and 1"),
        ({"model": torch.nn.Linear(2, 2)}, TypeError, "Linear is not a causal language model"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        fp8c.generate(**{"model": llama(), "input_ids": IDS} | arguments)


def test_a_setting_of_the_model_is_not_ignored():
    model = copy.deepcopy(llama())
    model.generation_config.num_beams = 2
    with pytest.raises(NotImplementedError, match="num_beams=2 in the generation_config"):
        fp8c.generate(model, IDS)
    assert_same_tokens(model, IDS, num_beams=1)


SIZES = {"vocab_size": 64, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
GATED = {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 16}


@pytest.mark.parametrize(
    ("family", "config", "message"),
    [
        ("gemma2", GATED, "Gemma2Attention uses a soft cap"),
        ("gpt_oss", GATED | {"num_local_experts": 4}, "GptOssAttention uses attention sinks"),
        ("llama", {"is_causal": False}, "LlamaAttention uses bidirectional attention"),
        ("doge", {}, "doge computes with its attention mask"),
        ("bloom", {}, "BloomForCausalLM, which bypasses transformers' AttentionInterface"),
        ("lfm2", GATED | {"layer_types": ["conv"]}, "has layers of type conv"),
        ("mamba", {}, "has recurrent state"),
    ],
)
def test_attention_that_the_compiler_lacks(family, config, message):
    config = transformers.AutoConfig.for_model(family, **SIZES, **config)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    implementation = model.config._attn_implementation
    with pytest.raises(NotImplementedError, match=message):
        fp8c.generate(model, IDS, **EXACT)
    assert model.config._attn_implementation == implementation


def test_dropout():
    with pytest.raises(NotImplementedError, match=r"dropout \(call eval\(\)"):
        fp8c.generate(tiny("llama", attention_dropout=0.1).train(), IDS, **EXACT)


def test_an_interrupted_call_does_not_spoil_the_next():
    class Impatient:
        def put(self, value):
            if value.dim() == 1:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fp8c.generate(llama(), prompt(20, seed=1), max_new_tokens=5, streamer=Impatient(), **EXACT)
    assert_same_tokens(llama(), IDS)
