"""Float8 folders under `compile`, `generate`, `Trainer` and `fp8-run`."""

import codecs
import json
import shutil

import numpy
import pytest
import torch
from folders import (
    ALL,
    E4M3,
    blocky,
    command,
    edit,
    on_meta,
    reference,
    rounded,
    spread,
    write_compressed,
    write_deepseek,
)
from importing import Function
from models import decibels, tiny, token_ids
from safetensors.torch import load_file, save, save_file
from saving import bits
from torch import nn

import fp8c
from fp8c._native import runtime

UP, DOWN = "model.layers.0.mlp.up_proj", "model.layers.0.mlp.down_proj"
LINEAR = ["Linear"]

# For each: the writer, the weights' block, and what becomes of activations.
SCHEMES = {
    "tensor": (
        lambda path, model: write_compressed(path, model, {"FP8": LINEAR}),
        (ALL, ALL),
        lambda x, scale: rounded(x, scale=scale),
    ),
    "channel": (
        lambda path, model: write_compressed(path, model, {"FP8_DYNAMIC": LINEAR}),
        (1, ALL),
        lambda x, _: rounded(x, (1, ALL)),
    ),
    "block": (
        lambda path, model: write_compressed(path, model, {"FP8_BLOCK": LINEAR}),
        (128, 128),
        lambda x, _: rounded(x, (1, 128)),
    ),
    "mx": (
        lambda path, model: write_compressed(path, model, {"MXFP8": LINEAR}),
        (1, 32),
        lambda x, _: rounded(x, (1, 32), pow2=True),
    ),
    "deepseek": (write_deepseek, (128, 128), lambda x, _: rounded(x, (1, 128))),
    "ue8m0": (
        lambda path, model: write_deepseek(path, model, exponents=True, scale_fmt="ue8m0"),
        (128, 128),
        lambda x, _: rounded(x, (1, 128), pow2=True),
    ),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Their scales are in bf16, as in published models, unless the format has none such."""
    made = {}

    def folder(scheme):
        if scheme not in made:
            model = blocky() if scheme in ("deepseek", "ue8m0") else blocky().bfloat16()
            made[scheme] = SCHEMES[scheme][0](tmp_path_factory.mktemp(scheme), model)
        return made[scheme]

    return folder


def mlp_of(model):
    """Two of the model's layers, each on an input of its own, so that no rounding is passed on."""
    mlp = model.model.layers[0].mlp
    return Function(
        lambda self, x, y: (self.lm.model.layers[0].mlp.up_proj(x), mlp.down_proj(y)), lm=model
    )


@pytest.mark.parametrize("scheme", SCHEMES)
def test_activations_are_quantized_as_the_folder_says(scheme, folders, target):
    folder, (_, block, activations) = folders(scheme), SCHEMES[scheme]
    x, y = torch.randn(2, 8, 256), torch.randn(2, 8, 384)
    plan = {"*.up_proj": "colwise", "*.down_proj": "rowwise"}
    options = {"mesh": {"dp": 2, "tp": 2}, "plan": plan, "target": target}
    fast = fp8c.compile(mlp_of(on_meta(folder)), weights=folder, **options)
    with torch.no_grad():
        expected = mlp_of(reference(folder, block, activations))(x, y)
        for ours, theirs in zip(fast(x, y), expected, strict=True):
            assert decibels(ours, theirs) > 120
    assert not [each for each in fast.report()["notes"] if "widened" in each and scheme != "mx"]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_codes_and_scales_arrive_bit_for_bit(scheme, folders, target, tmp_path):
    """Times the identity, a layer gives each code times its scale; a code of 1 shows the scale."""
    folder, block = shutil.copytree(folders(scheme), tmp_path / "folder"), SCHEMES[scheme][1]
    state, corners = load_file(folder / "model.safetensors"), numpy.s_[:: block[0], :: block[1]]
    stored = []
    for layer in UP, DOWN:
        # Any code but NaN and -0, which a sum loses.
        codes = torch.randint(256, state[f"{layer}.weight"].shape, dtype=torch.uint8)
        codes[(codes % 128 == 127) | (codes == 128)] = 0
        codes[corners] = torch.ones(()).to(E4M3).view(torch.uint8)
        name = next(each for each in state if each.startswith(f"{layer}.weight_scale"))
        edit(folder, {f"{layer}.weight": codes.view(E4M3)})
        stored.append((codes, spread(state[name], codes.shape, block)))

    plan = {"*.up_proj": "colwise", "*.down_proj": "rowwise"}
    options = {"mesh": {"tp": 2}, "plan": plan, "target": target, "recipe": "none"}
    fast = fp8c.compile(mlp_of(on_meta(folder)), weights=folder, **options)
    with torch.no_grad():
        results = fast(torch.eye(256), torch.eye(384))
    for result, (codes, scales) in zip(results, stored, strict=True):
        assert torch.equal(result.T[corners], scales[corners])
        assert torch.equal((result.T / scales).to(E4M3).view(torch.uint8), codes)
        assert torch.equal(result.T, codes.view(E4M3).float() * scales)


def test_a_whole_model_on_a_mesh(folders, target):
    folder, ids = folders("deepseek"), token_ids(2, 8)
    model = on_meta(folder)
    fast = fp8c.compile(model, weights=folder, mesh={"tp": 2}, target=target)
    with torch.no_grad():
        logits = fast(ids).logits
        # A sum's last bit may flip a code in the next layer. Wide activations are 25 dB away.
        assert decibels(logits, reference(folder, *SCHEMES["deepseek"][1:])(ids).logits) > 45
    layers = {each["name"]: (each["recipe"], each["style"]) for each in fast.report()["layers"]}
    assert layers[UP] == ("custom", "colwise") and layers["lm_head"] == ("none", "colwise")
    assert layers["model.layers.0.self_attn.o_proj"] == ("custom", "rowwise")
    assert all(type(each) is nn.Parameter and each.is_meta for each in model.parameters())


def test_short_blocks_and_uneven_shards(tmp_path):
    folder = write_deepseek(tmp_path, tiny("qwen2", hidden_size=144, intermediate_size=300))
    ids = token_ids(2, 5)
    fast = fp8c.compile(on_meta(folder), weights=folder, mesh={"tp": 3}, recipe="none")
    with torch.no_grad():
        assert decibels(fast(ids).logits, reference(folder, (128, 128))(ids).logits) > 100


def test_generate(tmp_path):
    folder = write_compressed(tmp_path, tiny("phi3"), {"FP8_DYNAMIC": LINEAR})
    ids, settings = token_ids(1, 5), {"max_new_tokens": 8, "do_sample": False}
    expected = reference(folder, *SCHEMES["channel"][1:]).generate(ids, **settings)
    model = on_meta(folder)
    text = fp8c.generate(model, ids, weights=folder, mesh={"tp": 2}, buckets=[8], **settings)
    assert text.tolist() == expected.tolist()
    assert {each["recipe"] for each in fp8c.report(model)["layers"]} == {"custom", "none"}


def test_groups_and_recipes_by_layer(tmp_path):
    groups = {"FP8": ["re:.*down_proj"], "FP8_DYNAMIC": LINEAR}
    folder = write_compressed(tmp_path, tiny("llama"), groups)
    state = load_file(folder / "model.safetensors")
    x, y = torch.randn(4, 72), torch.randn(4, 80)
    fast = fp8c.compile(mlp_of(on_meta(folder)), weights=folder, recipe={"*.up_proj": "none"})
    with torch.no_grad():
        results = fast(x, y)
    inputs = x, rounded(y, scale=state[f"{DOWN}.input_scale"])
    for name, ours, each in zip([UP, DOWN], results, inputs, strict=True):
        weight = state[f"{name}.weight"].float() * state[f"{name}.weight_scale"]
        assert decibels(ours, each @ weight.T) > 120


def test_trainer_over_frozen_codes(folders, tmp_path):
    folder, ids = folders("deepseek"), token_ids(2, 8)
    model, expected = on_meta(folder), reference(folder, (128, 128))

    def trainer_of(parameters, weights=folder, **options):
        optimizer = torch.optim.SGD(parameters, lr=0.1)
        return fp8c.Trainer(
            model, optimizer, lambda m, x: m(x, labels=x).loss, weights=weights, **options
        )

    with pytest.raises(ValueError, match="q_proj.weight' is stored as float8 codes.*freeze it"):
        trainer_of(model.parameters()).step(ids)
    name = "model.layers.0.input_layernorm.weight"
    trainer = trainer_of([model.get_parameter(name)])
    trainer.step(ids)
    state, before = trainer.state_dict(), expected.get_parameter(name)
    assert torch.equal(state[f"{UP}.weight"], expected.get_parameter(f"{UP}.weight"))

    def straight_through(x, _):
        return x + (rounded(x, (1, 128)) - x).detach()

    narrow = reference(folder, (128, 128), straight_through)
    narrow(ids, labels=ids).loss.backward()
    assert decibels((before - state[name]) / 0.1, narrow.get_parameter(name).grad) > 40

    trainer.save(run := tmp_path / "run")
    saved, stored = (
        fp8c.checkpoint.read(run)[f"{UP}.weight"],
        load_file(folder / "model.safetensors"),
    )
    assert bits(saved.qdata) == bits(stored[f"{UP}.weight"])
    assert bits(saved.scale) == bits(stored[f"{UP}.weight_scale_inv"])
    loss = trainer.step(ids)
    trainer.load(run)
    assert trainer.step(ids) == loss
    with pytest.raises(ValueError, match="q_proj.weight' is frozen.*would round again"):
        trainer_of([model.get_parameter(name)], run)
    wide = trainer_of([model.get_parameter(name)], run, recipe="none")
    wide.load(run)
    assert bits(wide.state_dict()) == bits(state)


@pytest.mark.parametrize("scheme", ["tensor", "channel", "mx"])
def test_a_trainer_saves_the_codes_of_other_schemes(folders, tmp_path, scheme):
    model, stored = on_meta(folders(scheme)), load_file(folders(scheme) / "model.safetensors")
    optimizer = torch.optim.SGD(model.model.norm.parameters())
    trainer = fp8c.Trainer(model, optimizer, print, weights=folders(scheme))
    trainer.save(tmp_path / "run")
    trainer.load(tmp_path / "run")
    saved, scale = (
        fp8c.checkpoint.read(tmp_path / "run")[f"{UP}.weight"],
        stored[f"{UP}.weight_scale"],
    )
    assert bits(saved.qdata) == bits(stored[f"{UP}.weight"])
    scale = 2 ** (scale.float() - 127) if scheme == "mx" else scale.float()
    assert torch.equal(saved.scale.float().flatten(), scale.flatten())


def build(tmp_path, module, x, *flags, **keywords):
    """Gives a function that runs the exported program on a folder."""
    fp8c.export(module, x, tmp_path / "m.mlir", **keywords)
    compiled = command("fp8-compile", tmp_path / "m.mlir", "-o", tmp_path / "m.fp8x", *flags)
    assert compiled.returncode == 0, compiled.stderr
    save_file({f"arg{i}": each for i, each in enumerate(x)}, tmp_path / "x.safetensors")
    files = "--inputs", tmp_path / "x.safetensors", "-o", tmp_path / "y.safetensors"
    return lambda folder: command("fp8-run", tmp_path / "m.fp8x", "--weights", folder, *files)


def test_fp8_run(folders, tmp_path):
    folder, x = folders("channel"), (torch.randn(4, 256), torch.randn(4, 384))
    flags = "--mesh=tp=2", "--plan=*.up_proj=colwise,*.down_proj=rowwise"
    run = build(tmp_path, mlp_of(on_meta(folder)), x, *flags, weights=folder)
    assert run(folder).returncode == 0
    expected = mlp_of(reference(folder, *SCHEMES["channel"][1:]))(*x)
    for ours, theirs in zip(load_file(tmp_path / "y.safetensors").values(), expected, strict=True):
        assert decibels(ours, theirs) > 120

    # Two ranks together read each code once.
    session = runtime.Session(runtime.Program(tmp_path / "m.fp8x"))
    session.load(runtime.Weights(path=folder))
    assert 0 < session.memory()["loaded"] - 2 * 256 * 384 < 4096


def test_a_program_for_wide_weights_refuses_codes(folders, tmp_path):
    run = build(tmp_path, mlp_of(blocky()), (torch.randn(4, 256), torch.randn(4, 384)))
    failed = run(folders("deepseek"))
    assert failed.returncode == 1
    assert (
        "up_proj.weight' is e4m3[384, 256]" in failed.stderr and "weights=FOLDER" in failed.stderr
    )


def group(**changes):
    weights = {"type": "float", "num_bits": 8, "strategy": "block", "block_structure": [32, 32]}
    return {
        "quant_method": "compressed-tensors",
        "config_groups": {"g": {"weights": weights} | changes},
    }


def two_groups(targets):
    settings = group(targets=targets)
    settings["config_groups"]["other"] = group(targets=LINEAR)["config_groups"]["g"]
    return settings


@pytest.mark.parametrize(
    ("tensors", "settings", "message"),
    [
        ({f"{UP}.weight_scale_inv": None}, {}, f"'{UP}.weight' has no scale"),
        ({f"{UP}.weight_scale_inv": torch.ones(9)}, {}, r"has the shape \[9\].*need \[3, 3\]"),
        ({f"{UP}.weight": torch.ones(80, 72)}, {}, f"'{UP}.weight' has the scale .* is of F32"),
        ({f"{UP}.weight": torch.ones(79, 72).to(E4M3)}, {}, r"\[79, 72\] in its folder"),
        ({}, {"weight_block_size": [32]}, "weight_block_size is .32., and not 2 positive"),
        ({}, {"quant_method": "quark"}, 'quant_method is "quark"'),
        ({}, {"activation_scheme": "static"}, "input_scale' is missing"),
        ({}, group() | {"kv_cache_scheme": {"num_bits": 8}}, "key-value cache.*recipe='none'"),
        ({}, group() | {"transform_config": {"config_groups": {}}}, "rotations"),
        ({}, group(output_activations={"num_bits": 8}), "quantized outputs"),
        ({}, group(input_activations={"type": "int"}), 'input_activations.type is "int"'),
        ({}, group(weights={"type": "float", "symmetric": False}), "symmetric is false"),
        ({}, two_groups(5), "g.targets is 5, and not a list of names"),
        ({}, two_groups([None]), r"g.targets is \[null\], and not a list of names"),
    ],
)
def test_refusals(tensors, settings, message, tmp_path):
    folder = write_deepseek(tmp_path, tiny("llama"), (32, 32))
    model = on_meta(folder)
    edit(folder, tensors, **settings)
    with pytest.raises(ValueError, match=message):
        fp8c.compile(model, weights=folder)(token_ids(1, 4))


def test_a_weight_that_is_used_in_another_way(tmp_path):
    folder = write_deepseek(tmp_path, tiny("llama"), (32, 32))
    state, x = load_file(folder / "model.safetensors"), torch.randn(2, 72)
    module = Function(
        lambda self, x: x @ self.lm.get_submodule(UP).weight[:32].T, lm=on_meta(folder)
    )
    with pytest.raises(fp8c.UnsupportedError, match="activations cannot be quantized"):
        fp8c.compile(module, weights=folder)(x)
    codes = state[f"{UP}.weight"].float()
    weight = codes * spread(state[f"{UP}.weight_scale_inv"], codes.shape, (32, 32))
    assert decibels(fp8c.compile(module, weights=folder, recipe="none")(x), x @ weight[:32].T) > 120


def test_wide_weights_under_a_quantization_config(tmp_path):
    tiny("llama").save_pretrained(tmp_path)
    edit(tmp_path, quant_method="fp8")
    with pytest.warns(UserWarning, match="quantization_config is not followed"):
        fp8c.compile(on_meta(tmp_path), weights=tmp_path)


def as_users_have_it(clean, cache):
    """Links to nameless blobs, JSON from an editor, unaligned data, and a tensor left over."""
    folder, blobs = cache / "snapshots" / "modèle [1] été", cache / "blobs"
    folder.mkdir(parents=True)
    blobs.mkdir()

    def put(name, data):
        blob = len(list(blobs.iterdir()))
        (blobs / str(blob)).write_bytes(data)
        (folder / name).symlink_to(f"../../blobs/{blob}")

    def put_json(name, document):
        text = json.dumps(document, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
        put(name, codecs.BOM_UTF8 + text.encode() + b"\r\n")

    state = load_file(clean / "model.safetensors")
    first = {name: state.pop(name) for name in list(state) if ".mlp." in name or "norm" in name}
    shards = {"à 1.safetensors": first, "à 2.safetensors": state}
    places = {name: file for file, tensors in shards.items() for name in tensors}
    state |= {"model.norm.weight": torch.zeros(72), f"{UP}.weight_scale_inv": torch.ones(2)}
    for file, tensors in shards.items():
        data = save(tensors)
        size = int.from_bytes(data[:8], "little")
        put(file, (size + 1).to_bytes(8, "little") + data[8 : 8 + size] + b" " + data[8 + size :])
    put_json("model.safetensors.index.json", {"weight_map": places})
    put_json("config.json", json.loads((clean / "config.json").read_text()))
    return folder


def test_an_ordinary_folder_gives_what_a_clean_one_does(tmp_path):
    clean = write_deepseek(tmp_path / "clean", tiny("llama"), (32, 32))
    x, y = torch.randn(4, 72), torch.randn(4, 80)

    def results(folder):
        model = on_meta(clean)
        with torch.no_grad():
            outputs = fp8c.compile(mlp_of(model), weights=folder)(x, y)
        optimizer = torch.optim.SGD([model.model.norm.weight])
        return bits([outputs, fp8c.Trainer(model, optimizer, print, weights=folder).state_dict()])

    assert results(as_users_have_it(clean, tmp_path / "hub")) == results(clean)


def test_a_config_that_is_nested_without_end(tmp_path):
    model = on_meta(folder := write_deepseek(tmp_path, tiny("llama"), (32, 32)))
    (folder / "config.json").write_text("[" * 100_000)
    with pytest.raises(RuntimeError, match=r"_proj\.weight'") as refusal:
        fp8c.compile(mlp_of(model), weights=folder)(torch.ones(4, 72), torch.ones(4, 80))
    assert refusal.type is runtime.Error
