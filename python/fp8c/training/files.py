"""Reads from `weights=` those tensors of a module on the meta device that no program changes."""

from collections.abc import Container, Mapping, Sequence
from pathlib import Path

import torch

from .. import checkpoint
from .._options import Options
from ..checkpoint.reading import Reader
from ..huggingface.folder import FORMATS, find_layers, open_tensors, typed_scale, widen
from ..quantized.formats import WIDE_TYPES
from ..quantized.tensor import QuantizedTensor, derive, parts_of


def read_tensors(
    module: torch.nn.Module,
    path: Path,
    wanted: Mapping[torch.Tensor, Sequence[str]],
    *,
    keep_codes: bool = False,
) -> dict[torch.Tensor, torch.Tensor]:
    """Gives a value for each stand-in. `wanted` has its paths in the module."""
    from ..importer.huggingface import FileNames

    holders, in_files, coded = open_tensors(path), FileNames(module), find_layers(path)
    values: dict[torch.Tensor, torch.Tensor] = {}
    for stand_in, paths in wanted.items():
        names = [*paths, *(name for each in paths for name in in_files(each))]
        name = next(filter(holders.__contains__, names), None)
        if name is None:
            raise KeyError(f"'{paths[0]}' is on the meta device, and is missing from {path}")
        value = holders[name].get_tensor(name)
        if layer := coded.get(name):
            scale = holders[layer.scale.name].get_tensor(layer.scale.name)
            if keep_codes and stand_in.dtype in WIDE_TYPES:
                form = FORMATS[layer.codes.dtype], layer.block, stand_in.dtype
                values[stand_in] = QuantizedTensor(
                    value.clone(), typed_scale(layer, scale), None, *form
                )
                continue
            value = widen(layer, value, scale)
        elif value.is_floating_point() and value.itemsize == 1 and value.dtype != stand_in.dtype:
            raise ValueError(f"'{name}' is float8 in {path}, and no config.json tells its scales")
        values[stand_in] = value.to(stand_in.dtype, copy=True)
    return values


def read_whole(
    module: torch.nn.Module,
    path: Path,
    stand_in: torch.Tensor,
    paths: Sequence[str],
    *,
    keep_codes: bool = False,
) -> torch.Tensor:
    """One of them, from a checkpoint too. It is quantized if the stand-in is, or with `keep_codes`
    if it is stored so."""
    if checkpoint.exists(path):
        return _read_saved(Reader(path), stand_in, paths, keep_codes)
    if not isinstance(stand_in, QuantizedTensor):
        return read_tensors(module, path, {stand_in: paths}, keep_codes=keep_codes)[stand_in]
    parts = {x: [f"{each}.{key}" for each in paths] for key, x in parts_of(stand_in).items()}
    return derive(stand_in, read_tensors(module, path, parts).__getitem__)


def check_not_requantized(
    module: torch.nn.Module, trained: Container[str], options: Options
) -> None:
    """A checkpoint gives a wide module the values of its codes, and not how a folder used them."""
    if not options.weights or not checkpoint.exists(options.weights):
        return
    saved = Reader(options.weights).tensors
    for path, each in module.named_parameters():
        is_coded = path in saved and saved[path].block is not None
        is_widened = is_coded and each.is_meta and not isinstance(each, QuantizedTensor)
        if is_widened and path not in trained and not options.leaves_wide(path):
            raise ValueError(
                f"'{path}' is frozen, and {options.weights} holds it as codes that the recipe would"
                " round again. Pass the float8 folder that it came from as weights=, or quantize"
                " the module as it was; or pass recipe='none' to use its values"
            )


def _read_saved(
    reader: Reader, stand_in: torch.Tensor, paths: Sequence[str], keep_codes: bool = False
) -> torch.Tensor:
    name = next(filter(reader.tensors.__contains__, paths), None)
    if name is None and isinstance(stand_in, QuantizedTensor):
        # fp8-run saves the parts one by one, and bytes as i8.
        keys = {part: key for key, part in parts_of(stand_in).items()}
        return derive(
            stand_in, lambda x: _read_saved(reader, x, [f"{at}.{keys[x]}" for at in paths])
        )
    keep_codes |= isinstance(stand_in, QuantizedTensor)
    value = reader.read(name or paths[0], None if keep_codes else stand_in.dtype)
    return value if isinstance(value, QuantizedTensor) else value.to(stand_in.dtype)
