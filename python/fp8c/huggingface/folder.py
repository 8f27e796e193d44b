"""Finds which layers of a folder are float8 codes, and how. Only headers are read."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from .._native import runtime
from .schemes import WHOLE, Config, Inputs, Scheme, find_schemes

FORMATS = {
    "F8_E4M3": "e4m3",
    "F8_E5M2": "e5m2",
    "F8_E4M3FNUZ": "e4m3fnuz",
    "F8_E5M2FNUZ": "e5m2fnuz",
}
_SINGLE_FILE = "model.safetensors"
_WIDE = "F32", "BF16", "F16"
_EXPONENTS = "F8_E8M0", "U8"
# What follows a layer's name. runtime/huggingface/StoredCodes.cpp knows the same.
_WEIGHT_SCALES = ".weight_scale", ".weight_scale_inv"
_INPUT_SCALES = ".input_scale", ".activation_scale"


@dataclass(frozen=True)
class Entry:
    """A tensor in the folder."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    """As safetensors spells it."""


@dataclass(frozen=True)
class Layer:
    """It holds no path, so that all fine-tunes of a model share their programs."""

    codes: Entry
    scale: Entry
    """It multiplies to dequantize, whatever its name."""
    block: tuple[int, int]
    inputs: Inputs | str | None
    """How its activations are quantized, or why that cannot be done here."""
    input_scale: Entry | None

    @property
    def grid(self) -> list[int]:
        pairs = zip(self.codes.shape, self.block, strict=True)
        return [1 if size == WHOLE else -(-extent // size) for extent, size in pairs]

    @property
    def scale_type(self) -> torch.dtype:
        """The runtime widens a 16-bit scale, which is exact."""
        return torch.float8_e8m0fnu if self.scale.dtype in _EXPONENTS else torch.float32


def find_layers(path: Path | None) -> dict[str, Layer]:
    """A folder's float8 layers, by the name of their codes. Raises if they cannot be used."""
    config = Config.of(path) if path else None
    if path is None or config is None or runtime.Checkpoint.exists(path):
        return {}
    entries = _list_tensors(path)
    coded = [x for x in entries.values() if x.dtype in FORMATS and x.name.endswith(".weight")]
    try:
        if not coded:
            _check_wide(path, config, entries)
            return {}
        scheme_of = find_schemes(config)
        layers = {
            x.name: _layer(x, scheme_of(x.name.removesuffix(".weight")), entries) for x in coded
        }
        _check_no_widened_codes(entries)
    except ValueError as error:
        raise ValueError(f"cannot load the quantized model in '{path}': {error}") from None
    return layers


def files_of(path: Path) -> list[Path]:
    """The safetensors files that the runtime reads. It also has the words for a broken folder."""
    runtime.Weights({}, path)
    if (index := _index_of(path)) is None:
        return [path / _SINGLE_FILE if path.is_dir() else path]
    return sorted(set(index.values()))


def open_tensors(path: Path) -> dict[str, Any]:
    """For each tensor of a folder or a file, its open file. Only what an index lists counts."""
    opened: dict[Path, Any] = {file: safe_open(file, "pt") for file in files_of(path)}
    if (index := _index_of(path)) is None:
        return {name: file for file in opened.values() for name in file.keys()}  # noqa: SIM118
    return {name: opened[file] for name, file in index.items()}


def _index_of(path: Path) -> dict[str, Path] | None:
    if not path.is_dir() or (path / _SINGLE_FILE).exists():
        return None
    index = json.loads((path / f"{_SINGLE_FILE}.index.json").read_bytes())
    return {name: path / file for name, file in index["weight_map"].items()}


def typed_scale(layer: Layer, scale: torch.Tensor) -> torch.Tensor:
    """A layer's stored scale, as a `QuantizedTensor` has it."""
    if scale.dtype == torch.uint8:
        scale = scale.view(torch.float8_e8m0fnu)
    return scale.to(layer.scale_type, copy=True).reshape(layer.grid)


def widen(layer: Layer, codes: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    """The values of a layer's weight, in f32."""
    scale = typed_scale(layer, scale).float()
    for dim, size in enumerate(layer.block):
        if size != WHOLE:
            scale = scale.repeat_interleave(size, dim).narrow(dim, 0, codes.shape[dim])
    return codes.float() * scale


def _list_tensors(path: Path) -> dict[str, Entry]:
    headers = {name: file.get_slice(name) for name, file in open_tensors(path).items()}
    return {name: Entry(name, tuple(x.get_shape()), x.get_dtype()) for name, x in headers.items()}


def _beside(name: str, suffixes: tuple[str, ...], entries: Mapping[str, Entry]) -> Entry | None:
    stem = name.removesuffix(".weight")
    return next((entries[stem + each] for each in suffixes if stem + each in entries), None)


def _layer(codes: Entry, scheme: Scheme, entries: Mapping[str, Entry]) -> Layer:
    name, stem = codes.name, codes.name.removesuffix(".weight")
    if len(codes.shape) != 2:
        raise ValueError(f"'{name}' has the shape {list(codes.shape)}, and is no matrix")
    if f"{stem}.weight_g_idx" in entries:
        raise ValueError(f"'{stem}.weight_g_idx' reorders the groups of '{name}'")
    scale = _beside(name, _WEIGHT_SCALES, entries)
    if scale is None:
        raise ValueError(f"'{name}' has no scale: neither '{name}_scale' nor '{name}_scale_inv'")
    if scale.dtype not in (*_WIDE, *_EXPONENTS):
        raise ValueError(f"the scale '{scale.name}' is of {scale.dtype}")

    inputs, input_scale = scheme.inputs, None
    if isinstance(inputs, Inputs) and inputs.rule is None:
        input_scale = _beside(name, _INPUT_SCALES, entries)
        if input_scale is None or _squeezed(input_scale.shape) or input_scale.dtype not in _WIDE:
            inputs = f"its activations are static, but '{stem}.input_scale' is missing or no number"
    block = scheme.block or _block_by_shape(scale.shape)
    layer = Layer(codes, scale, block, inputs, input_scale)
    is_grid = list(scale.shape) == layer.grid
    if not is_grid and (len(scale.shape) > 1 or _squeezed(scale.shape) != _squeezed(layer.grid)):
        raise ValueError(
            f"'{scale.name}' has the shape {list(scale.shape)}, but {list(codes.shape)} codes in"
            f" blocks of {list(block)} need {layer.grid}"
        )
    return layer


def _block_by_shape(scales: tuple[int, ...]) -> tuple[int, int]:
    """One scale for the tensor, or one for each output. A Conv1D has its outputs in columns."""
    if not _squeezed(scales):
        return WHOLE, WHOLE
    return (WHOLE, 1) if scales[0] == 1 else (1, WHOLE)


def _squeezed(shape: Any) -> list[int]:
    return [each for each in shape if each != 1]


def _scaled_weights(entries: Mapping[str, Entry]) -> list[tuple[Entry, Entry]]:
    """Those that have a scale, but are not float8."""
    others = [x for x in entries.values() if x.name.endswith(".weight") and x.dtype not in FORMATS]
    return [(x, scale) for x in others if (scale := _beside(x.name, _WEIGHT_SCALES, entries))]


def _check_no_widened_codes(entries: Mapping[str, Entry]) -> None:
    """Nothing tells whether such a weight holds values, or codes that still need the scale."""
    for weight, scale in _scaled_weights(entries):
        raise ValueError(f"'{weight.name}' has the scale '{scale.name}', but is of {weight.dtype}")


def _check_wide(path: Path, config: Config, entries: Mapping[str, Entry]) -> None:
    """For a folder that has a quantization_config, and no float8 layer."""
    if config.get("quantization_status") in (None, "compressed"):
        if _scaled_weights(entries) or any(x.endswith(("_packed", ".qweight")) for x in entries):
            find_schemes(config)(None)
        _check_no_widened_codes(entries)
    warnings.warn(
        f"'{path}' has no float8 weights, so its quantization_config is not followed: the recipe"
        " decides what is quantized",
        stacklevel=1,
    )
