"""Float8 folders from writers other than ours, and in PyTorch what their layers must compute."""

import json
import subprocess
from pathlib import Path

import torch
import transformers
from models import tiny
from safetensors.torch import load_file, save_file

import fp8c

ALL = 2**20
"""In a block: the whole dimension."""
E4M3 = torch.float8_e4m3fn
# Whole blocks of 128, with enough of them for two ranks.
BLOCKY = {
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
}


def command(name, *args):
    program = Path(fp8c.__file__).parent / "bin" / name
    return subprocess.run([program, *args], capture_output=True, text=True)


def on_meta(folder, dtype=torch.float32):
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def spread(scale, shape, block):
    """A scale for each element."""
    if scale.dtype == torch.uint8:
        scale = scale.view(torch.float8_e8m0fnu)
    scale = scale.float().reshape(-(-shape[0] // block[0]), -1)
    for dim in 0, 1:
        scale = scale.repeat_interleave(min(block[dim], shape[dim]), dim)
    return scale[: shape[0], : shape[1]]


def amax(matrix, block):
    rows = matrix.abs().split(block[0])
    return torch.stack([torch.stack([x.max() for x in row.split(block[1], 1)]) for row in rows])


def rounded(x, block=None, *, scale=None, pow2=False):
    """`x` after a trip through e4m3, with a scale for each block of tokens and features."""
    matrix = x.flatten(0, -2).float()
    if scale is None:
        factor = torch.tensor(448.0) / amax(matrix, block).clamp(min=1e-12)
        factor = spread(factor.log2().floor().exp2() if pow2 else factor, matrix.shape, block)
        scale = 1 / factor
    else:
        factor = 1 / scale.float()
    return ((matrix * factor).clamp(-448, 448).to(E4M3).float() * scale).view_as(x)


def edit(folder, tensors=None, **settings):
    """Changes a folder's tensors and quantization_config. None removes a tensor."""
    config = json.loads((folder / "config.json").read_text())
    config.setdefault("quantization_config", {}).update(settings)
    (folder / "config.json").write_text(json.dumps(config))
    state = load_file(folder / "model.safetensors") | (tensors or {})
    state = {name: each.clone() for name, each in state.items() if each is not None}
    save_file(state, folder / "model.safetensors", {"format": "pt"})


def write_deepseek(folder, model, block=(128, 128), exponents=False, **settings):
    """By arithmetic. Its scales are not the ones that a recipe would choose."""
    model.save_pretrained(folder)
    tensors = {}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear) and name != "lm_head":
            scale = amax(layer.weight.detach(), block) / 448
            scale *= 1 + 3 * torch.rand_like(scale)
            scale = scale.log2().ceil().exp2().to(torch.float8_e8m0fnu) if exponents else scale
            codes = (layer.weight / spread(scale, layer.weight.shape, block)).to(E4M3)
            tensors |= {f"{name}.weight": codes.detach(), f"{name}.weight_scale_inv": scale}
    usual = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": block}
    edit(folder, tensors, **usual | settings)
    return folder


def write_compressed(folder, model, groups, ignore=("lm_head",)):
    """With the package compressed-tensors. `groups` maps its presets to their targets."""
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
    from compressed_tensors.quantization.utils import calculate_qparams

    config = QuantizationConfig(config_groups=groups, ignore=list(ignore))
    apply_quantization_config(model, config, show_progress=False)
    for layer in model.modules():
        if scheme := getattr(layer, "quantization_scheme", None):
            most = amax(layer.weight.detach(), block_of(scheme.weights.model_dump()))
            scale, _ = calculate_qparams(-most, most, scheme.weights)
            layer.weight_scale.data.copy_(scale.reshape(layer.weight_scale.shape))
            if hasattr(layer, "input_scale"):
                layer.input_scale.data.uniform_(0.005, 0.02)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return folder


def block_of(arguments):
    return {
        "tensor": (ALL, ALL),
        "channel": (1, ALL),
        "token": (1, ALL),
        "group": (1, arguments.get("group_size")),
        "block": arguments.get("block_structure"),
    }[arguments["strategy"]]


def reference(folder, block, activations=None):
    """The folder's model in f32. `activations(x, stored scale)` is what a layer makes of `x`."""
    state = {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}
    config = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for name, weight in model.named_parameters():
        weight.data = state[name].float()
        if state[name].dtype == E4M3:
            layer = name.removesuffix(".weight")
            scale = state.get(f"{name}_scale", state.get(f"{name}_scale_inv"))
            weight.data *= spread(scale, weight.shape, block)
            if activations:
                model.get_submodule(layer).register_forward_pre_hook(
                    lambda _, args, scale=state.get(f"{layer}.input_scale"): activations(  # noqa: B008
                        *args, scale
                    )
                )
    return model


def blocky(**settings):
    return tiny("llama", **BLOCKY | settings)
