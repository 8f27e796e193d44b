"""The formats of codes, and the shapes and types of a quantized tensor's parts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

WIDE_TYPES = (torch.float32, torch.bfloat16, torch.float16)
WHOLE = -1
"""In a block: the whole dimension."""


class Format(NamedTuple):
    mlir: str
    codes: torch.dtype
    """The type of `qdata`."""
    zero_points: torch.dtype | None = None
    """None for floats, which have none."""
    is_packed: bool = False
    """Whether a byte holds two codes, the first in its low half."""


FORMATS = {
    "e4m3": Format("f8E4M3FN", torch.float8_e4m3fn),
    "e5m2": Format("f8E5M2", torch.float8_e5m2),
    "e4m3fnuz": Format("f8E4M3FNUZ", torch.float8_e4m3fnuz),
    "e5m2fnuz": Format("f8E5M2FNUZ", torch.float8_e5m2fnuz),
    "int8": Format("si8", torch.int8, torch.int8),
    "uint8": Format("ui8", torch.uint8, torch.uint8),
    "int4": Format("si4", torch.uint8, torch.int8, is_packed=True),
    "uint4": Format("ui4", torch.uint8, torch.uint8, is_packed=True),
}

SCALE_TYPES = {
    "exact": torch.float32,
    "pow2": torch.float32,
    "e8m0": torch.float8_e8m0fnu,
    "e8m0_floor": torch.float8_e8m0fnu,
}
"""For each rule."""


def find_format(name: Any) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise ValueError(f"unknown format {name!r}; choose from {', '.join(FORMATS)}")
    return FORMATS[name]


def check_block(block: Any, shape: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(block, tuple | list) or not all(type(each) is int for each in block):
        raise TypeError(f"block={block!r}: expected a tuple of integers")
    if len(block) != len(shape):
        raise ValueError(f"block={block}: a tensor of shape {list(shape)} needs {len(shape)} sizes")
    if not all(0 < each < 2**31 or each == WHOLE for each in block):
        raise ValueError(f"block={block}: each size must be positive, or -1 for a whole dimension")
    return tuple(block)


def has_zero_points(format: str, symmetric: bool) -> bool:
    """Symmetric unsigned codes have them too, all in the middle of the range."""
    return not symmetric or FORMATS[format].zero_points == torch.uint8


def scales_shape(shape: Sequence[int], block: Sequence[int]) -> list[int]:
    pairs = zip(shape, block, strict=True)
    return [1 if size == WHOLE else (extent + size - 1) // size for extent, size in pairs]


def codes_shape(shape: Sequence[int], packed_dim: int | None) -> list[int]:
    return [(extent + 1) // 2 if dim == packed_dim else extent for dim, extent in enumerate(shape)]
