"""Reads from `weights=` those tensors of a module on the meta device that no program changes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from .. import checkpoint
from ..checkpoint.reading import Reader
from ..huggingface.folder import files_of, find_layers, widen
from ..quantized.tensor import QuantizedTensor, derive, parts_of


def read_tensors(
    module: torch.nn.Module, path: Path, wanted: Mapping[torch.Tensor, Sequence[str]]
) -> dict[torch.Tensor, torch.Tensor]:
    """Gives a value for each stand-in. `wanted` has its paths in the module."""
    from ..importer.huggingface import FileNames

    files = files_of(path) if path.is_dir() else [path]
    opened: list[Any] = [safe_open(file, "pt") for file in files]
    holders = {name: file for file in opened for name in file.keys()}  # noqa: SIM118
    in_files, values = FileNames(module), {}
    coded = find_layers(path)
    for stand_in, paths in wanted.items():
        names = [*paths, *(name for each in paths for name in in_files(each))]
        name = next(filter(holders.__contains__, names), None)
        if name is None:
            raise KeyError(f"'{paths[0]}' is on the meta device, and is missing from {path}")
        value = holders[name].get_tensor(name)
        if layer := coded.get(name):
            value = widen(layer, value, holders[layer.scale.name].get_tensor(layer.scale.name))
        elif value.is_floating_point() and value.itemsize == 1 and value.dtype != stand_in.dtype:
            raise ValueError(f"'{name}' is float8 in {path}, and no config.json tells its scales")
        values[stand_in] = value.to(stand_in.dtype, copy=True)
    return values


def read_whole(
    module: torch.nn.Module, path: Path, stand_in: torch.Tensor, paths: Sequence[str]
) -> torch.Tensor:
    """One of them, which may be quantized. `path` may be a checkpoint."""
    if checkpoint.exists(path):
        return _read_saved(Reader(path), stand_in, paths)
    if not isinstance(stand_in, QuantizedTensor):
        return read_tensors(module, path, {stand_in: paths})[stand_in]
    parts = {x: [f"{each}.{key}" for each in paths] for key, x in parts_of(stand_in).items()}
    return derive(stand_in, read_tensors(module, path, parts).__getitem__)


def _read_saved(reader: Reader, stand_in: torch.Tensor, paths: Sequence[str]) -> torch.Tensor:
    name = next(filter(reader.tensors.__contains__, paths), None)
    if name is None and isinstance(stand_in, QuantizedTensor):
        # fp8-run saves the parts one by one, and bytes as i8.
        keys = {part: key for key, part in parts_of(stand_in).items()}
        return derive(
            stand_in, lambda x: _read_saved(reader, x, [f"{at}.{keys[x]}" for at in paths])
        )
    value = reader.read(name or paths[0])
    return value if isinstance(value, QuantizedTensor) else value.to(stand_in.dtype)
