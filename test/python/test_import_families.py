"""Models for which the importer has no code of their own."""

import pytest
import torch
import transformers
from models import VOCABULARY, decibels, tiny, token_ids
from torch import nn

import fp8c

SIZES = {
    "vocab_size": VOCABULARY,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "hidden_size": 48,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 6,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
FAMILIES = {
    "gemma2": GROUPED | {"sliding_window": 4, "attn_implementation": "eager"},
    "qwen3": GROUPED,
    "gpt_neox": {},
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 48},
    "bloom": {},
    "roberta": {"is_decoder": True},
}


def perturbed(model):
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.1)
    return model.eval()


def padded_batch():
    ids, mask = token_ids(2, 9), torch.ones(2, 9, dtype=torch.int64)
    mask[1, 6:] = 0
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


@pytest.mark.parametrize("family", FAMILIES)
def test_other_families_of_transformers(family):
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES[family])
    model = perturbed(transformers.AutoModelForCausalLM.from_config(config))
    batch = padded_batch()
    ours, theirs = fp8c.compile(model, recipe="none")(**batch), model(**batch)
    assert type(ours) is type(theirs)
    assert decibels(ours.logits, theirs.logits) > 100
    torch.testing.assert_close(ours.loss, theirs.loss)


def test_transformers_options():
    model, batch = tiny("llama", attn_implementation="eager"), padded_batch()
    batch |= {"position_ids": batch["attention_mask"].cumsum(1) - 1, "use_cache": True}
    batch |= {"output_hidden_states": True, "output_attentions": True, "return_dict": False}
    ours, theirs = list(fp8c.compile(model, recipe="none")(**batch)), list(model(**batch))
    assert ours.pop(2) is None
    assert isinstance(theirs.pop(2), transformers.Cache)
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_narrow_model_is_as_close_to_f32_as_pytorchs(dtype):
    model, ids = tiny("gpt2").to(dtype), token_ids(2, 9)
    ours, theirs = fp8c.compile(model, recipe="none")(ids).logits, model(ids).logits
    exact = model.float()(ids).logits
    assert ours.dtype == dtype
    assert decibels(ours, exact) > decibels(theirs, exact) - 1


def test_pytorchs_own_transformer():
    model = nn.Transformer(16, 4, 1, 1, dim_feedforward=32, batch_first=True)
    args = torch.randn(2, 7, 16), torch.randn(2, 5, 16)
    padding = torch.arange(7) >= torch.tensor([[7], [4]])
    kwargs = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
    kwargs |= {"tgt_mask": model.generate_square_subsequent_mask(5), "tgt_is_causal": True}
    ours = fp8c.compile(perturbed(model), recipe="none")(*args, **kwargs)
    assert decibels(ours, model(*args, **kwargs)) > 100
