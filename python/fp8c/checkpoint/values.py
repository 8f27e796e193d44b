"""Python values in a checkpoint: a tensor of bytes from each process that has any.

Only PyTorch's restricted unpickler ever reads them, so a checkpoint cannot run code.
"""

import io
import pickle
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch

from .._native import runtime
from .reading import Reader

_PREFIX = "fp8c.values."

# Metrics and generators of NumPy's are common among a run's extras. Arrays of objects stay out.
_NUMPY: list[Any] = [
    np.ndarray,
    np.dtype,
    np.empty(0).__reduce__()[0],
    np.float64().__reduce__()[0],
    *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"},
]


def is_packed(name: str) -> bool:
    return name.startswith(_PREFIX)


def pack(values: Mapping[str, Any], rank: int) -> dict[str, torch.Tensor]:
    """Refuses now what could not be loaded later."""
    if not values:
        return {}
    for name, value in values.items():
        _check(name, value)
    data = bytearray(_encode(dict(values)))
    return {f"{_PREFIX}{rank}": torch.frombuffer(data, dtype=torch.uint8)}


def savers(reader: Reader) -> list[int]:
    """The ranks that saved values."""
    ranks = (name.removeprefix(_PREFIX) for name in reader.tensors if is_packed(name))
    return sorted(int(each) for each in ranks if each.isdecimal())


def unpack(reader: Reader, rank: int) -> dict[str, Any]:
    name = f"{_PREFIX}{rank}"
    data = reader.read(name)
    try:
        return dict(_decode(data.numpy().tobytes()))
    except Exception as error:
        raise ValueError(f"{reader.path}: '{name}' holds more than plain values") from error


def find(reader: Reader, names: Collection[str], rank: int, *, strict: bool) -> dict[str, Any]:
    """Each is the value that this rank saved, or else the lowest rank that saved one."""
    found: dict[str, Any] = {}
    for saver in sorted(savers(reader), key=lambda each: each != rank):
        if len(found) == len(names):
            break
        theirs = unpack(reader, saver)
        found = {name: theirs[name] for name in names if name in theirs} | found
    if strict and (missing := [name for name in names if name not in found]):
        raise _explain_missing(reader, missing[0])
    return found


def _explain_missing(reader: Reader, name: str) -> runtime.Error:
    """The usual cause is an optimizer that has yet to take a step."""
    for each in reader.tensors:
        if each == name or each.startswith(f"{name}."):
            return runtime.Error(
                f"the checkpoint {reader.path} has the tensor '{each}', but the state's '{name}'"
                " holds no tensor to fill. Make one, or use fp8c.checkpoint.read"
            )
    return reader.lacks("value", name)


def _encode(value: Any) -> bytes:
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def _decode(data: bytes) -> Any:
    allowed = torch.serialization.get_safe_globals()
    # Leaving the context forbids what it was given, even if the user had allowed that.
    with torch.serialization.safe_globals([each for each in _NUMPY if each not in allowed]):
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def _check(name: str, value: Any) -> None:
    try:
        _decode(_encode(value))
    except (pickle.PickleError, AttributeError, TypeError) as error:
        if isinstance(value, dict | list | tuple):
            for key, each in value.items() if isinstance(value, dict) else enumerate(value):
                _check(f"{name}[{key!r}]", each)
        raise TypeError(
            f"cannot save {name}, a {type(value).__name__}, since loading it could run code. Save"
            " numbers, strings, tensors and containers of them, such as an object's state_dict()"
        ) from error
