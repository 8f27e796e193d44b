"""Reads from `weights=` those tensors of a module on the meta device that no program changes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open


def read_tensors(
    module: torch.nn.Module, path: Path, wanted: Mapping[torch.Tensor, Sequence[str]]
) -> dict[torch.Tensor, torch.Tensor]:
    """Gives a value for each stand-in. `wanted` has its paths in the module."""
    from ..importer.huggingface import FileNames

    files = [path]
    if path.is_dir():
        files = [*path.glob("model.safetensors")] or [*path.glob("model-*.safetensors")]
    opened: list[Any] = [safe_open(file, "pt") for file in files]
    holders = {name: file for file in opened for name in file.keys()}  # noqa: SIM118
    in_files, values = FileNames(module), {}
    for stand_in, paths in wanted.items():
        names = [*paths, *(name for each in paths for name in in_files(each))]
        name = next(filter(holders.__contains__, names), None)
        if name is None:
            raise KeyError(f"'{paths[0]}' is on the meta device, and is missing from {path}")
        values[stand_in] = holders[name].get_tensor(name).to(stand_in.dtype, copy=True)
    return values
