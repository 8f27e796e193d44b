"""An open checkpoint, for one process."""

from collections.abc import Sequence

import torch

from .._native import DTYPES, runtime
from .._options import PathLike, path_of
from ..quantized.formats import FORMATS, WIDE_TYPES, codes_shape, scales_shape
from ..quantized.tensor import QuantizedTensor
from .shards import Shard, describe

_UNPACKED = {each.codes: name for name, each in FORMATS.items() if not each.is_packed}
_WIDE = {str(each).removeprefix("torch."): each for each in WIDE_TYPES}


class Reader:
    """It keeps its files open, and so outlasts a save over them."""

    def __init__(self, path: PathLike) -> None:
        self.path = path_of(path)
        self.checkpoint = runtime.Checkpoint(self.path)
        self.tensors = {each.name: each for each in self.checkpoint.tensors}

    def lacks(self, kind: str, name: str) -> runtime.Error:
        return runtime.Error(f"the checkpoint {self.path} has no {kind} '{name}'")

    def find(self, name: str) -> runtime.SavedTensor:
        if name not in self.tensors:
            raise self.lacks("tensor", name)
        return self.tensors[name]

    def read(self, name: str, wide: torch.dtype | None = None) -> torch.Tensor:
        """Whole, and as it was saved. With `wide`, codes come as values of that type."""
        saved = self.find(name)
        if wide and saved.block is not None:
            tensor = torch.empty(saved.shape, dtype=wide, device="cpu")
        else:
            tensor = _allocate(saved)
        whole = Shard(tensor, [0] * tensor.dim(), tensor.shape)
        runtime.Load(self.checkpoint, [describe(name, whole, tensor)]).run()
        return tensor


def _allocate(saved: runtime.SavedTensor) -> torch.Tensor:
    def empty(shape: Sequence[int], dtype: str) -> torch.Tensor:
        return torch.empty(shape, dtype=DTYPES[dtype], device="cpu")

    if saved.block is None:
        return empty(saved.shape, saved.dtype)
    packed_dim = None if saved.packing == runtime.Packing.none else saved.packed_dim
    format = _UNPACKED[DTYPES[saved.dtype]] if packed_dim is None else saved.packing.name
    scales = scales_shape(saved.shape, saved.block)
    return QuantizedTensor(
        empty(codes_shape(saved.shape, packed_dim), saved.dtype),
        empty(scales, "e8m0" if saved.scale_dtype == "e8m0" else "f32"),
        empty(scales, saved.zero_point_dtype) if saved.zero_point_dtype else None,
        format,
        saved.block,
        _WIDE.get(saved.attributes, torch.float32),
        saved.shape,
        packed_dim,
    )
