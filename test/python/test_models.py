"""Hugging Face models give PyTorch's results on every mesh, under Megatron's plan."""

import copy
from collections import Counter
from pathlib import Path

import pytest
import torch
import transformers
from models import decibels, pretrained, tiny, token_ids, tokenizer

import fp8c

BATCH, TOKENS = 4, 12


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def padded_batch():
    """One row is padded on the left, and one on the right."""
    ids, mask = token_ids(BATCH, TOKENS), torch.ones(BATCH, TOKENS, dtype=torch.int64)
    mask[1, :3] = mask[2, -5:] = 0
    # Nor does the last pad on the left predict anything.
    labels = ids.masked_fill((mask & mask.roll(1, 1)) == 0, -100)
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}


def compare(model, batch, **options):
    compiled = fp8c.compile(model, recipe="none", **options)
    actual, expected = compiled(**batch), model(**batch)
    assert type(actual) is type(expected)
    real = batch.get("attention_mask", torch.ones_like(batch["input_ids"])).bool()
    assert decibels(actual.logits[real], expected.logits[real]) > 80
    if "labels" in batch:
        assert decibels(actual.loss, expected.loss) > 80
    return compiled.report()


@pytest.mark.parametrize("name", ["gpt2", "smollm2", "bert"])
def test_pretrained(name):
    words = tokenizer(name)
    words.pad_token = words.pad_token or words.eos_token
    texts = ["The tide rose over the flats, and the boats swung round.", "Paris is a city."]
    batch = dict(words(texts, padding=True, padding_side="right", return_tensors="pt"))
    batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    model = pretrained(name)
    for tp in 1, 2, 3:
        compare(model, batch, mesh={"tp": tp})


@pytest.mark.parametrize("tp", [1, 2, 3])
@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2"])
def test_small(family, tp, target):
    compare(tiny(family), padded_batch(), mesh={"tp": tp}, target=target)


@pytest.mark.parametrize(
    "options",
    [
        {"mesh": {"tp": 4}},
        {"mesh": {"dp": 3}},
        {"mesh": {"tp": 2}, "sequence_parallel": True},
        {"mesh": {"dp": 2, "tp": 2}, "sequence_parallel": True},
    ],
    ids=["tp4", "dp3", "sequence", "dp2-sequence"],
)
def test_llama_on_other_meshes(options, target):
    compare(tiny("llama"), padded_batch(), target=target, **options)


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_without_a_mask(family, target):
    compare(tiny(family), {"input_ids": token_ids(2, 11)}, mesh={"tp": 2}, target=target)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "f16"])
@pytest.mark.parametrize("family, tp", [("llama", 1), ("llama", 2), ("gpt2", 2)])
def test_16_bits(family, tp, dtype, target):
    model, ids = tiny(family).to(dtype), token_ids(BATCH, TOKENS)
    exact = copy.deepcopy(model).double()(ids).logits
    actual = fp8c.compile(model, recipe="none", mesh={"tp": tp}, target=target)(ids).logits
    assert actual.dtype == dtype
    assert decibels(actual, exact) > decibels(model(ids).logits, exact) - 3


@pytest.mark.parametrize("recipe", ["none", "tensorwise", "rowwise"])
@pytest.mark.parametrize(
    "sequence_parallel, expected",
    [(False, ["all_reduce"] * 2), (True, ["all_gather"] * 2 + ["reduce_scatter"] * 2)],
)
def test_large_collectives_of_a_llama_block(recipe, sequence_parallel, expected):
    options = {"recipe": recipe, "mesh": {"tp": 2}, "sequence_parallel": sequence_parallel}
    counts = []
    for layers in 2, 3:
        compiled = fp8c.compile(tiny("llama", num_hidden_layers=layers), **options)
        compiled(**padded_batch())
        # Large is a byte or more for each feature of a rank's tokens.
        least = BATCH * TOKENS // 2 * compiled.config.hidden_size
        collectives = compiled.report()["collectives"]
        counts.append(Counter(each["op"] for each in collectives if each["bytes"] >= least))
    assert counts[1] == counts[0] + Counter(expected)


LLAMA = {"q_proj k_proj v_proj gate_proj up_proj lm_head": "colwise", "o_proj down_proj": "rowwise"}
MEGATRON = {
    "llama": LLAMA,
    "gpt2": {"c_attn c_fc lm_head": "colwise", "c_proj": "rowwise"},
    "phi3": {"qkv_proj gate_up_proj lm_head": "colwise", "o_proj down_proj": "rowwise"},
    "bert": {"query key value intermediate.dense decoder": "colwise", "output.dense": "rowwise"},
}


@pytest.mark.parametrize("family", MEGATRON)
def test_plan_is_megatrons(family):
    model = tiny(family)
    report = compare(model, padded_batch(), mesh={"tp": 2})
    for endings, style in MEGATRON[family].items():
        for ending in endings.split():
            found = {each["style"] for each in report["layers"] if each["name"].endswith(ending)}
            assert found == {style}, ending

    tokens = model.get_input_embeddings()
    (name,) = [name for name, each in model.named_modules() if each is tokens]
    assert {"name": name, "style": "rowwise"} in report["embeddings"]
    # The loss is taken from split logits: nothing travels that is larger than a hidden state.
    hidden_bytes = BATCH * TOKENS * model.config.hidden_size * 4
    # Only BERT gathers, after the lone layer that precedes its head.
    others = [each["op"] for each in report["collectives"] if each["op"] != "all_reduce"]
    assert others == (["all_gather"] if family == "bert" else [])
    assert max(each["bytes"] for each in report["collectives"]) == hidden_bytes
    assert report["notes"] == []


@pytest.mark.parametrize("family, shard", [("qwen2", "40KB"), ("gpt2", "1GB"), ("bert", "1GB")])
def test_weights_from_a_folder(family, shard, tmp_path):
    model, batch = tiny(family), padded_batch()
    model.save_pretrained(tmp_path, max_shard_size=shard)
    with torch.device("meta"):
        empty = type(model)(transformers.AutoConfig.from_pretrained(tmp_path)).eval()
    compiled = fp8c.compile(empty, recipe="none", mesh={"tp": 2}, weights=tmp_path, device="cpu")
    real = batch["attention_mask"].bool()
    assert decibels(compiled(**batch).logits[real], model(**batch).logits[real]) > 80


def test_pretrained_weights_from_a_folder():
    """GPT-2's file names its weights without the prefix that the model has."""
    model, ids = pretrained("gpt2"), token_ids(1, 8)
    folder = Path(transformers.utils.cached_file(model.name_or_path, "config.json")).parent
    with torch.device("meta"):
        empty = type(model)(model.config).eval()
    compiled = fp8c.compile(empty, recipe="none", weights=folder)
    assert decibels(compiled(ids).logits, model(ids).logits) > 80


def test_folder_of_another_model(tmp_path):
    tiny("llama", intermediate_size=64).save_pretrained(tmp_path)
    with torch.device("meta"):
        empty = transformers.AutoModelForCausalLM.from_config(tiny("llama").config).eval()
    with pytest.raises(RuntimeError, match="mlp.*64"):
        fp8c.compile(empty, weights=tmp_path)(token_ids(1, 4))
