"""`Trainer.export_hf` and `fp8-ckpt export`, with transformers as the reader."""

import json
import math
import re
import resource
import shutil

import numpy
import pytest
import torch
import transformers
from folders import ALL, E4M3, amax, blocky, command, edit, on_meta, rounded, spread, write_deepseek
from importing import Function
from models import MLP, VOCABULARY, decibels, tiny, token_ids
from safetensors.torch import load_file
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from transformers.quantizers import AutoHfQuantizer

import fp8c
from fp8c._native import runtime

UP = "model.layers.0.mlp.up_proj"


def write_base(folder, model):
    """Saves the model with a tokenizer, and loads it again as a user would."""
    model.save_pretrained(folder)
    words = WordLevel({f"w{index}": index for index in range(VOCABULARY)}, unk_token="w0")
    transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words)).save_pretrained(folder)
    return type(model).from_pretrained(folder)


def trainer_of(model, parameters=None, **options):
    optimizer = torch.optim.AdamW(parameters or model.parameters(), 1e-2)
    return fp8c.Trainer(model, optimizer, lambda m, ids: m(ids, labels=ids).loss, **options)


def export(checkpoint, base, output, *flags, recipe="fp8_weight"):
    flags = "--base", base, "--recipe", recipe, "-o", output, *flags
    return command("fp8-ckpt", "export", checkpoint, *flags)


def load(folder, dtype=torch.float32):
    """transformers fills what it misses with random numbers, so nothing may be missing."""
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, output_loading_info=True
    )
    assert not any(found.values()), found
    return model


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def assert_equal_tensors(*folders):
    first, second = (
        {k: v for file in each.glob("*.safetensors") for k, v in load_file(file).items()}
        for each in folders
    )
    assert first and first.keys() == second.keys()
    for name, each in first.items():
        assert each.dtype == second[name].dtype, name
        assert torch.equal(each.float(), second[name].float()), name


@pytest.fixture
def saved(tmp_path):
    """A base, and the checkpoint of a model that has since changed."""
    model = write_base(tmp_path / "base", tiny("llama"))
    with torch.no_grad():
        model.get_parameter(f"{UP}.weight").mul_(1.5)
    fp8c.checkpoint.save(model.state_dict(), tmp_path / "saved")
    return model, tmp_path / "saved", tmp_path / "base"


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"mesh": {"dp": 2}, "recipe": "delayed"}),
        ("qwen2", {"mesh": {"tp": 2, "pp": 2}, "microbatches": 2}),  # Tied across stages.
        ("gpt2", {"recipe": "none"}),  # Tied, and its layers are transposed.
    ],
)
def test_transformers_gives_our_logits(family, options, tmp_path):
    base, ids = tmp_path / "base", token_ids(4, 8)
    model = write_base(base, tiny(family))
    trainer = trainer_of(model.train(), **options)
    trainer.step(ids)
    trainer.save(tmp_path / "saved", extra={"epoch": 1})
    trainer.export_hf(tmp_path / "trainer", recipe="fp8_weight")
    done = export(tmp_path / "saved", base, tmp_path / "command", "--max-shard-size=30KB")
    assert (done.returncode, done.stderr) == (0, "")
    assert len(list((tmp_path / "command").glob("model-*.safetensors"))) > 2
    assert_equal_tensors(tmp_path / "trainer", tmp_path / "command")

    trainer.update_module()
    with torch.no_grad():
        ours = fp8c.compile(model.eval(), recipe="fp8_weight")(ids).logits
        assert decibels(model(ids).logits, ours) < 40
        for folder in tmp_path / "trainer", tmp_path / "command":
            assert decibels(load(folder)(ids).logits, ours) > 80
            tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
            assert tokenizer.convert_tokens_to_ids("w7") == 7
        assert decibels(fp8c.compile(on_meta(folder), weights=folder)(ids).logits, ours) > 120


@pytest.mark.parametrize(
    ("recipe", "format", "block", "is_pow2"),
    [
        ("tensorwise", "fp8", (ALL, ALL), False),
        ("tensorwise", "compressed-tensors", (ALL, ALL), False),
        ("rowwise", "compressed-tensors", (1, ALL), True),
        ("blockwise", "fp8", (128, 128), False),
        ("blockwise", "compressed-tensors", (128, 128), False),
        ("mxfp8", "compressed-tensors", (1, 32), True),
        ("fp8_weight", "compressed-tensors", (1, ALL), False),
    ],
)
def test_each_recipe(recipe, format, block, is_pow2, tmp_path):
    model, folder = write_base(tmp_path / "base", blocky()), tmp_path / "export"
    trainer_of(model, skip="lm_head").export_hf(folder, recipe=recipe, format=format)
    weight = model.get_parameter(f"{UP}.weight").detach()
    factor = torch.tensor(448.0) / amax(weight, block)
    factor = spread(factor.log2().floor().exp2() if is_pow2 else factor, weight.shape, block)
    codes = (weight * factor).clamp(-448, 448).to(E4M3).float()
    assert torch.equal(load_file(folder / "model.safetensors")[f"{UP}.weight"].float(), codes)

    # compressed-tensors widens MX to bf16 only, which holds its values exactly.
    theirs = load(folder, torch.bfloat16 if recipe == "mxfp8" else torch.float32)
    with torch.no_grad():
        theirs(token_ids(1, 4))  # compressed-tensors widens at the first call.
    assert torch.equal(theirs.get_submodule(UP).weight.float(), codes * (1 / factor))
    assert torch.equal(theirs.lm_head.weight, model.lm_head.weight.to(theirs.dtype))

    def layer_of(lm):
        return Function(lambda self, x: self.lm.get_submodule(UP)(x), lm=lm)

    x = torch.randn(8, 256)
    with torch.no_grad():
        read_back = fp8c.compile(layer_of(on_meta(folder)), weights=folder)(x)
        # These two folders cannot state the recipe's activations, and mean exact scales by token.
        if recipe == "rowwise" or (recipe, format) == ("tensorwise", "fp8"):
            expected = rounded(x, (1, ALL)) @ (codes / factor).T
        else:
            expected = fp8c.compile(layer_of(model), recipe=recipe)(x)
    assert decibels(read_back, expected) > 120


def test_short_blocks_are_refused(saved, tmp_path):
    model, checkpoint, base = saved
    before, message = set(tmp_path.iterdir()), "72 is no multiple of 128.*Use row scales"
    with pytest.raises(RuntimeError, match=f"q_proj.*{message}"):
        trainer_of(model, recipe="blockwise").export_hf(tmp_path / "export")
    failed = export(checkpoint, base, tmp_path / "export", recipe="blockwise")
    assert failed.returncode == 1 and "Use row scales" in failed.stderr
    assert set(tmp_path.iterdir()) == before


def exports_of(model, tmp_path, recipe, skip=""):
    """By both ways, after all weights have moved away from the base's."""
    model = write_base(tmp_path / "base", model)
    with torch.no_grad():
        for each in model.parameters():
            each.add_(torch.randn_like(each), alpha=0.1)
    trainer = trainer_of(model)
    trainer.export_hf(tmp_path / "trainer", recipe=recipe, skip=skip or None)
    trainer.save(tmp_path / "saved")
    folders = tmp_path / "saved", tmp_path / "base", tmp_path / "command"
    done = export(*folders, "--skip", skip, recipe=recipe)
    assert done.returncode == 0, done.stderr
    assert_equal_tensors(tmp_path / "trainer", tmp_path / "command")
    return model, [tmp_path / "trainer", tmp_path / "command"]


def small(family, auto=transformers.AutoModelForCausalLM, **settings):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(family, vocab_size=VOCABULARY, **sizes | settings)
    return auto.from_config(config)


def scales_on_a_gpu(folder, model):
    """Those that transformers takes there. On a CPU it widens every layer of the format fp8."""
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        empty = type(model)(config)
    AutoHfQuantizer.from_config(config.quantization_config).preprocess_model(empty)
    return {name: each.shape for name, each in empty.state_dict().items() if "_scale" in name}


def test_a_head_that_files_call_by_another_name(tmp_path):
    model, folders = exports_of(small("gpt_neox", intermediate_size=64), tmp_path, "none")
    assert "embed_out.weight" in load_file(tmp_path / "base" / "model.safetensors")
    assert torch.equal(load(folders[1]).lm_head.weight, model.lm_head.weight)

    renamed = {"embed_out.weight": None, "output.weight": model.lm_head.weight.detach()}
    edit(tmp_path / "base", renamed)
    failed = export(tmp_path / "saved", tmp_path / "base", tmp_path / "other", recipe="none")
    assert failed.returncode == 1 and "has 'lm_head.weight', which the model in" in failed.stderr


def test_a_skipped_name_that_ends_another(tmp_path):
    model = small("distilbert", transformers.AutoModelForSequenceClassification, hidden_dim=64)
    for folder in exports_of(model, tmp_path, "tensorwise", skip="classifier")[1]:
        stored = load_file(folder / "model.safetensors")
        scales = {name: each.shape for name, each in stored.items() if "_scale" in name}
        assert "pre_classifier.weight_scale_inv" in scales
        assert scales_on_a_gpu(folder, model) == scales


def test_stacked_experts_stay_wide(tmp_path):
    model = small("mixtral", intermediate_size=64, num_key_value_heads=2)
    trainer_of(write_base(tmp_path / "base", model)).export_hf(tmp_path / "export")
    stored = load_file(tmp_path / "export" / "model.safetensors")
    scales = {name: each.shape for name, each in stored.items() if "_scale" in name}
    assert scales and scales_on_a_gpu(tmp_path / "export", model) == scales


@pytest.mark.parametrize("family", ["falcon", "t5"])
def test_layers_that_the_format_fp8_does_not_reach(family, tmp_path):
    auto = transformers.AutoModelForTextEncoding if family == "t5" else transformers.AutoModel
    model, folders = exports_of(small(family, auto), tmp_path, "tensorwise")
    for folder in folders:
        config = json.loads((folder / "config.json").read_text())
        assert config["quantization_config"]["quant_method"] == "compressed-tensors"
    with pytest.raises(RuntimeError, match="whose scale transformers would drop"):
        trainer_of(model).export_hf(tmp_path / "other", format="fp8")


def test_a_wide_head_stays_tied(tmp_path):
    model = write_base(tmp_path / "base", tiny("qwen2"))
    trainer = trainer_of(model, skip="lm_head")
    trainer.export_hf(tmp_path / "trainer")
    trainer.save(tmp_path / "saved")
    flags = tmp_path / "saved", tmp_path / "base", tmp_path / "command", "--skip=lm_head"
    assert export(*flags, recipe="tensorwise").returncode == 0
    for folder in tmp_path / "trainer", tmp_path / "command":
        assert "lm_head.weight" not in load_file(folder / "model.safetensors")
        theirs = load(folder)
        assert theirs.lm_head.weight is theirs.model.embed_tokens.weight
        assert torch.equal(theirs.lm_head.weight, model.lm_head.weight)


def test_several_recipes_and_a_narrower_type(saved, tmp_path):
    model, checkpoint, base = saved
    recipe, folder = "fp8_weight,*.mlp.*=tensorwise,*.q_proj=none", tmp_path / "export"
    assert export(checkpoint, base, folder, "--dtype=bf16", recipe=recipe).returncode == 0
    assert json.loads((folder / "config.json").read_text())["dtype"] == "bfloat16"
    layer, wide = load(folder).model.layers[0], model.model.layers[0].self_attn.q_proj.weight
    assert torch.equal(layer.self_attn.q_proj.weight, wide.bfloat16().float())
    assert layer.self_attn.k_proj.quantization_scheme.input_activations is None
    assert layer.mlp.up_proj.quantization_scheme.input_activations.strategy == "tensor"


def test_a_model_on_the_meta_device_after_a_load(saved, tmp_path):
    """The trained weight is only in the checkpoint, and the others are only in the base."""
    changed, _, base = saved
    name, model = f"{UP}.weight", on_meta(base)
    trainer_of(changed, [changed.get_parameter(name)]).save(tmp_path / "run")
    trainer = trainer_of(model, [model.get_parameter(name)], weights=base, recipe="none")
    trainer.load(tmp_path / "run")
    trainer.export_hf(tmp_path / "export")
    changed.save_pretrained(tmp_path / "expected")
    assert_equal_tensors(tmp_path / "export", tmp_path / "expected")
    assert "quantization_config" not in (tmp_path / "export" / "config.json").read_text()
    assert (tmp_path / "export" / "tokenizer.json").exists()


def test_where_a_checkpoint_keeps_the_model(saved, tmp_path):
    model, checkpoint, base = saved
    state, bare = model.state_dict(), tmp_path / "bare"
    model.config.save_pretrained(bare)
    assert export(checkpoint, base, tmp_path / "expected").returncode == 0
    for tensors, folder, *flags in [
        ({f"{UP}.weight": state[f"{UP}.weight"]}, base),
        (model.model.state_dict(), base),
        ({"model": state, "epoch": 3}, base),
        ({"net": {"lm": state}, "ema": torch.ones(3)}, bare, "--drop=ema"),
    ]:
        fp8c.checkpoint.save(tensors, tmp_path / "other")
        done = export(tmp_path / "other", folder, tmp_path / "export", *flags)
        assert done.returncode == 0, done.stderr
        assert ("has no tokenizer" in done.stderr) == (folder is bare)
        assert_equal_tensors(tmp_path / "export", tmp_path / "expected")
        shutil.rmtree(tmp_path / "export")


def test_a_base_that_is_tied_otherwise(saved, tmp_path):
    model, checkpoint, base = saved
    state, tied, folder = model.state_dict(), tmp_path / "tied", tmp_path / "export"
    tiny("llama", tie_word_embeddings=True).save_pretrained(tied)
    failed = export(checkpoint, tied, folder)
    assert failed.returncode == 1 and "ties them" in failed.stderr and not folder.exists()

    state["lm_head.weight"] = state["model.embed_tokens.weight"]
    fp8c.checkpoint.save(state, checkpoint)
    assert export(checkpoint, tied, folder).returncode == 0

    del state["lm_head.weight"]
    fp8c.checkpoint.save(state, checkpoint)
    done = export(checkpoint, base, folder)
    assert done.returncode == 0 and done.stderr.endswith(f"from '{base}': lm_head.weight\n")


@pytest.mark.parametrize(
    ("tensors", "flags", "message"),
    [
        ({"head.bias": torch.ones(2)}, [], "has 'head.bias', which the model in"),
        ({f"{UP}.weight": torch.ones(2, 72)}, [], "is f32[2, 72] in the checkpoint, but f32[80, "),
        ({f"{UP}.weight": torch.full((80, 72), math.nan)}, [], "up_proj.weight': it holds NaN"),
        ({f"{UP}.weight": torch.full((80, 72), 1e6)}, ["--dtype=f16"], "an infinity as f16"),
        ({f"{UP}.weight": torch.ones(80, 72).to(E4M3)}, [], "holds codes already"),
        ({}, ["--skip=head"], "no layer matches 'head'"),
        ({}, ["--format=gguf"], "unknown format 'gguf'"),
    ],
)
def test_a_failure_leaves_the_old_export(tensors, flags, message, saved, tmp_path):
    model, checkpoint, base = saved
    folder = tmp_path / "export"
    assert export(checkpoint, base, folder).returncode == 0
    before = contents(folder), set(tmp_path.iterdir())
    fp8c.checkpoint.save(model.state_dict() | tensors, checkpoint)
    failed = export(checkpoint, base, folder, *flags)
    assert failed.returncode == 1 and message in failed.stderr
    assert (contents(folder), set(tmp_path.iterdir())) == before


def test_a_full_disk_leaves_the_old_export(saved, tmp_path):
    _, checkpoint, base = saved
    folder = tmp_path / "export"
    assert export(checkpoint, base, folder).returncode == 0
    before = contents(folder), set(tmp_path.iterdir())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
        failed = export(checkpoint, base, folder, recipe="none")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failed.returncode == 1 and re.search("tensor '.*File too large", failed.stderr)
    assert (contents(folder), set(tmp_path.iterdir())) == before


def test_the_writer_takes_what_was_announced(saved, tmp_path):
    """As through the C API."""
    before, ones = set(tmp_path.iterdir()), numpy.ones(2, "f")
    tensors = [(name, "f32", [2], 0, None) for name in "ab"]
    writer = runtime.Export(tmp_path / "export", tensors, base=saved[2], recipe="none")
    writer.write("a", ones)
    for name in "a", "c":
        with pytest.raises(RuntimeError, match=f"'{name}': it was not announced.*written already"):
            writer.write(name, ones)
    with pytest.raises(RuntimeError, match=r"'b': it is f32\[1\], but was announced as f32\[2\]"):
        writer.write("b", ones[:1])
    with pytest.raises(RuntimeError, match="'b' has not been written"):
        writer.finish()
    writer.close()
    assert set(tmp_path.iterdir()) == before


def test_only_an_export_is_replaced(saved, tmp_path):
    _, checkpoint, base = saved
    folder = tmp_path / "export"
    assert export(checkpoint, base, folder, "--max-shard-size=30KB").returncode == 0
    assert export(checkpoint, base, folder).returncode == 0
    assert [each.name for each in folder.glob("model*")] == ["model.safetensors"]
    assert {each.name for each in tmp_path.iterdir()} == {"base", "saved", "export"}

    for name in "model.safetensors.bak", "model-best.safetensors":
        (folder / name).write_text("mine")
        assert f"'{name}', which would be lost" in export(checkpoint, base, folder).stderr
        (folder / name).unlink()

    (folder / "notes.md").write_text("mine")
    for target in folder, base, checkpoint:
        before, failed = contents(target), export(checkpoint, base, target)
        assert failed.returncode == 1 and "would be lost" in failed.stderr
        assert contents(target) == before


def test_no_source_of_the_model_is_replaced(saved, tmp_path):
    base = saved[2]
    copy = shutil.copytree(base, tmp_path / "copy")
    before = contents(base)
    for weights, target in (copy / "model.safetensors", copy), (copy, base):
        with pytest.raises(ValueError, match="is where the model came from"):
            trainer_of(on_meta(base), weights=weights).export_hf(target)
        assert contents(target) == before


def test_sigterm_leaves_no_draft(saved, tmp_path, monkeypatch, sigterm):
    before = set(tmp_path.iterdir())
    monkeypatch.setattr("fp8c.huggingface.export.to_dlpack", sigterm)
    with pytest.raises(SystemExit):
        trainer_of(saved[0]).export_hf(tmp_path / "export")
    assert set(tmp_path.iterdir()) == before


def test_what_a_trainer_refuses(saved, tmp_path):
    model, _, base = saved
    folder, trainer = tmp_path / "export", trainer_of(model)
    with pytest.raises(RuntimeError, match="'int4_weight' is not a recipe that can be exported"):
        trainer.export_hf(folder, recipe="int4_weight")
    with pytest.raises(RuntimeError, match="fp8 cannot state this recipe's scales"):
        trainer.export_hf(folder, recipe="rowwise", format="fp8")
    with pytest.raises(ValueError, match="is where the model came from"):
        trainer.export_hf(base)
    with pytest.raises(TypeError, match="MLP holds no model of transformers"):
        trainer_of(MLP()).export_hf(folder)
    with pytest.raises(RuntimeError, match="it is a Conv1D"):
        trainer_of(write_base(tmp_path / "gpt2", tiny("gpt2"))).export_hf(folder)

    coded = write_deepseek(tmp_path / "coded", tiny("llama"), (8, 8))
    over_codes = on_meta(coded)
    with pytest.raises(ValueError, match="holds codes already"):
        trainer_of(over_codes, [over_codes.model.norm.weight], weights=coded).export_hf(folder)
    model.lm_head = torch.nn.Linear(72, 5, bias=False)
    with pytest.raises(ValueError, match=r"'lm_head.weight' is \[5, 72\], but is \[101, 72\]"):
        trainer_of(model).export_hf(folder)
    assert not folder.exists()


def test_a_model_without_a_tokenizer(saved, tmp_path):
    trainer = trainer_of(tiny("llama"))
    with pytest.warns(UserWarning, match="no tokenizer was found"):
        trainer.export_hf(tmp_path / "export")
    trainer.module.save_pretrained(bare := tmp_path / "bare")
    with pytest.warns(UserWarning, match=f"no tokenizer was found in '{re.escape(str(bare))}'"):
        trainer_of(load(bare)).export_hf(tmp_path / "export")
    trainer.export_hf(tmp_path / "export", tokenizer=saved[2])
    assert contents(tmp_path / "export")["tokenizer.json"] == contents(saved[2])["tokenizer.json"]
