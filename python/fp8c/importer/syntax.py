"""How MLIR spells types, numbers, strings and locations."""

import math
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from .errors import Place, Refusal

_ELEMENT_TYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.bool: "i1",
}
_STORED_TYPES = {
    torch.uint8: "i8",
    torch.float8_e4m3fn: "f8E4M3FN",
    torch.float8_e5m2: "f8E5M2",
    torch.float8_e4m3fnuz: "f8E4M3FNUZ",
    torch.float8_e5m2fnuz: "f8E5M2FNUZ",
    torch.float8_e8m0fnu: "f8E8M0FNU",
}
_BITS_OF_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}

Number = bool | int | float
Shape = tuple[int, ...]


class Type(NamedTuple):
    shape: Shape
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Type":
        return cls(tuple(tensor.shape), tensor.dtype)

    def __str__(self) -> str:
        return f"tensor<{''.join(f'{size}x' for size in self.shape)}{element_type(self.dtype)}>"


def is_supported(dtype: torch.dtype) -> bool:
    return dtype in _ELEMENT_TYPES


def is_stored(dtype: torch.dtype) -> bool:
    """Whether it is a type of codes or scales, which can be moved but not computed on."""
    return dtype in _STORED_TYPES


def element_type(dtype: torch.dtype) -> str:
    if is_stored(dtype):
        return _STORED_TYPES[dtype]
    if not is_supported(dtype):
        raise Refusal(f"tensors of {dtype} are not supported")
    return _ELEMENT_TYPES[dtype]


def wide(dtype: torch.dtype) -> torch.dtype:
    """The type in which PyTorch computes on values of `dtype`."""
    return torch.float32 if dtype in (torch.bfloat16, torch.float16) else dtype


def number(value: Number, dtype: torch.dtype) -> str:
    if dtype == torch.bool:
        return "1" if value else "0"
    if not dtype.is_floating_point:
        half = 1 << (8 * dtype.itemsize - 1)
        return str((int(value) + half) % (2 * half) - half)
    rounded = torch.tensor(value, dtype=torch.float64, device="cpu").to(dtype)
    if math.isfinite(rounded.item()):
        return f"{rounded.item():.{16 if dtype == torch.float64 else 8}e}"
    bits = int(rounded.view(_BITS_OF_SIZE[dtype.itemsize]))
    return f"0x{bits % (1 << 8 * dtype.itemsize):X}"


def elements(tensor: torch.Tensor) -> str:
    """What goes between the brackets of `dense<>`."""
    if tensor.dtype == torch.bool:  # The layout of i1 in hex differs between MLIR's releases.
        return str(tensor.int().tolist())
    raw = tensor.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
    return f'"0x{bytes(raw.tolist()).hex()}"'


def string(text: str) -> str:
    plain = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:02X}"
        for byte in os.fsencode(text)
    )
    return f'"{"".join(plain)}"'


def location(place: Place) -> str:
    """Has no folder, so that the text is the same wherever the model's code is installed."""
    line = f"{string(os.path.basename(place.file))}:{place.line}:0" if place.file else "unknown"
    return f"loc({string(place.module)}({line}))" if place.module else f"loc({line})"


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def affine_map(loops: int, dims: Sequence[int | None]) -> str:
    """`dims` gives the loop of each dimension; None reads element 0."""
    results = listed("0" if dim is None else f"d{dim}" for dim in dims)
    return f"affine_map<({listed(f'd{loop}' for loop in range(loops))}) -> ({results})>"
