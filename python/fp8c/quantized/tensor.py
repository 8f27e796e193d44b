"""The tensor subclass, and the tables through which PyTorch's ops reach it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing

from .formats import (
    SCALE_TYPES,
    WIDE_TYPES,
    check_block,
    codes_shape,
    find_format,
    scales_shape,
)

_F = TypeVar("_F", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""What is computed above autograd, before PyTorch can take it apart."""
_OPS: dict[Any, Callable[..., Any]] = {}


def implements(*ops: Any) -> Callable[[_F], _F]:
    """The function takes the arguments of the ATen overloads `ops`."""

    def register(function: _F) -> _F:
        _OPS.update(dict.fromkeys(ops, function))
        return function

    return register


def unsupported(what: object) -> NotImplementedError:
    return NotImplementedError(
        f"{what} is not supported on a QuantizedTensor; call .dequantize() first"
    )


class QuantizedTensor(torch.Tensor):
    """Stands for `(codes - zero_point) * scale`, with a scale for each block.

    `fp8c.quantize` makes one from values, and the constructor from its parts. `shape` and `dtype`
    are those of the values.
    """

    __module__ = "fp8c"  # Saved files name the class.

    qdata: torch.Tensor
    """The codes. Those of 4 bits are packed two to a byte along `packed_dim`, low half first."""
    scale: torch.Tensor
    zero_point: torch.Tensor | None
    format: str
    block: tuple[int, ...]
    packed_dim: int | None

    shares_blocks = False
    """Whether it is a slice whose scales or bytes also serve elements outside it."""

    def __new__(
        cls,
        qdata: torch.Tensor,
        scale: torch.Tensor,
        zero_point: torch.Tensor | None,
        format: str,
        block: Sequence[int],
        dtype: torch.dtype = torch.float32,
        shape: Sequence[int] | None = None,
        packed_dim: int | None = None,
        strides: Sequence[int] | None = None,
    ) -> Self:
        """4-bit codes are by default packed along the last dimension, and fill their bytes."""
        if not find_format(format).is_packed:
            packed_dim = None
        elif packed_dim is None:
            packed_dim = qdata.dim() - 1
        if shape is None:
            shape = [size * (1 + (dim == packed_dim)) for dim, size in enumerate(qdata.shape)]
        if dtype not in WIDE_TYPES:
            raise TypeError(
                f"a QuantizedTensor stands for float32, bfloat16 or float16, not {dtype}"
            )
        self: Self = torch.Tensor._make_wrapper_subclass(
            cls, shape, strides, dtype=dtype, device=qdata.device
        )
        self.qdata, self.scale, self.zero_point = qdata, scale, zero_point
        self.format, self.block, self.packed_dim = format, check_block(block, shape), packed_dim
        with torch._C.DisableTorchFunctionSubclass():
            _check_parts(self)
        return self

    def __init__(self, *_: Any, **__: Any) -> None:
        """`__new__` has done it all."""

    def __repr__(self) -> str:  # type: ignore[override]
        return (
            f"QuantizedTensor({self.format}, shape={list(self.shape)}, block={self.block},"
            f" dtype={self.dtype}, device='{self.device}')"
        )

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        names = ["qdata", "scale"] + ["zero_point"] * (self.zero_point is not None)
        return names, (self.format, self.block, self.dtype, self.packed_dim)

    def _stable_hash_for_caching(self) -> str:
        """What torch.compile's cache tells such tensors apart by."""
        tensors = self, *parts_of(self).values()
        layouts = [(x.shape, x.stride(), x.storage_offset(), x.dtype, x.device) for x in tensors]
        return repr((layouts, self.requires_grad, self.__tensor_flatten__()))

    @staticmethod
    def __tensor_unflatten__(
        parts: Mapping[str, torch.Tensor],
        context: Any,
        shape: Sequence[int] | None,
        strides: Sequence[int] | None,
    ) -> "QuantizedTensor":
        format, block, dtype, packed_dim = context
        tensors = parts["qdata"], parts["scale"], parts.get("zero_point")
        return QuantizedTensor(*tensors, format, block, dtype, shape, packed_dim, strides)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            return FUNCTIONS.get(func, func)(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        handler = _OPS.get(func)
        if handler is None:
            # Under inference_mode, ops arrive that autograd would have taken apart.
            if (result := func.decompose(*args, **kwargs)) is NotImplemented:
                raise unsupported(func)
            return result
        if not func.is_view and not func._schema.is_mutable:
            return handler(*args, **kwargs)
        # The parts count their writes, and share the count with their views, as the whole does.
        with (
            torch.inference_mode(args[0].is_inference()),
            torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False),
        ):
            result = handler(*args, **kwargs)
        return return_and_correct_aliasing(func, args, kwargs, result)  # type: ignore[no-untyped-call]


torch.serialization.add_safe_globals([QuantizedTensor])


def parts_of(tensor: QuantizedTensor) -> dict[str, torch.Tensor]:
    return {name: getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]}


def named_parts(name: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    """A plain tensor as it is, and a quantized one as `name.qdata` and so on."""
    if not isinstance(tensor, QuantizedTensor):
        return {name: tensor}
    return {f"{name}.{key}": part for key, part in parts_of(tensor).items()}


def derive(
    x: QuantizedTensor, change: Callable[[torch.Tensor], torch.Tensor], **changed: Any
) -> QuantizedTensor:
    """`x`, with `change` applied to each part. `changed` are arguments of the constructor."""
    parts = {name: change(each) for name, each in parts_of(x).items() if name not in changed}
    kept = {"format": x.format, "block": x.block, "packed_dim": x.packed_dim, "zero_point": None}
    layout = {"dtype": x.dtype, "shape": x.shape, "strides": x.stride()}
    return QuantizedTensor(**(kept | layout | parts | changed))


def _check_parts(x: QuantizedTensor) -> None:
    format, scales = find_format(x.format), scales_shape(x.shape, x.block)
    if x.packed_dim is not None and not 0 <= x.packed_dim < x.dim():
        raise ValueError(f"{x.format} codes cannot be packed along dimension {x.packed_dim}")
    if x.zero_point is not None and not format.zero_points:
        raise ValueError(f"{x.format} has no zero points")
    expected: dict[str, tuple[list[int], Any]] = {
        "qdata": (codes_shape(x.shape, x.packed_dim), [format.codes]),
        "scale": (scales, [torch.float32] if format.zero_points else SCALE_TYPES.values()),
        "zero_point": (scales, [format.zero_points]),
    }
    for name, part in parts_of(x).items():
        shape, dtypes = expected[name]
        if list(part.shape) != shape or part.dtype not in dtypes or part.device != x.device:
            raise ValueError(
                f"{x.format} of shape {list(x.shape)} in blocks of {x.block} needs {name} of"
                f" {' or '.join(map(str, dict.fromkeys(dtypes)))} {shape} on {x.device}, not"
                f" {part.dtype} {list(part.shape)} on {part.device}"
            )
