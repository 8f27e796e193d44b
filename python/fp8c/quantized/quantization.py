"""`fp8c.quantize` and `fp8c.quantize_`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from .._nesting import StandIn
from .._options import Options, matches
from .formats import SCALE_TYPES, WHOLE, WIDE_TYPES, check_block, find_format
from .operators import ops
from .tensor import QuantizedTensor

_SMALLEST_NORMAL = torch.finfo(torch.float32).tiny
_LARGEST = torch.finfo(torch.float32).max
_GROUP_SIZE = 32

# As in lib/Quantize/Recipe.cpp. The asymmetric ones have groups, and the others a scale a row.
_RECIPES: dict[str, dict[str, Any]] = {
    "fp8_weight": {"format": "e4m3", "symmetric": True},
    "int8_weight": {"format": "int8", "symmetric": True},
    "uint8_weight": {"format": "uint8", "symmetric": False},
    "int4_weight": {"format": "uint4", "symmetric": False},
}


def quantize(
    tensor: torch.Tensor,
    format: str = "e4m3",
    block: Sequence[int] | None = None,
    scale: str = "exact",
    symmetric: bool = True,
    eps: float | None = None,
) -> QuantizedTensor:
    """Rounds a tensor of float32, bfloat16 or float16 to codes, with a scale for each block.

    format: "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "int8", "uint8", "int4" or "uint4".
    block: for each dimension, how many elements share a scale; -1 is the whole dimension. A last
        block may be short. By default, each row is a block.
    scale: for float8, "exact", "pow2", or MX's "e8m0" (which rounds up) or "e8m0_floor".
    symmetric: for integers, False fits each block's range with a zero point.
    eps: for integers, the least scale; by default, float32's smallest normal number.
    """
    codes = find_format(format)
    _check_tensor(tensor)
    if block is None:
        block = [1 if dim + 1 < tensor.dim() else WHOLE for dim in range(tensor.dim())]
    block = check_block(block, tensor.shape)
    if not isinstance(scale, str) or scale not in SCALE_TYPES:
        raise ValueError(f"unknown scale rule {scale!r}; choose from {', '.join(SCALE_TYPES)}")
    if not isinstance(symmetric, bool):
        raise TypeError(f"symmetric={symmetric!r}: expected True or False")
    if codes.zero_points is None and (not symmetric or eps is not None):
        raise ValueError(
            f"{'eps' if symmetric else 'symmetric=False'} is for integers, not {format}"
        )
    if codes.zero_points is not None and scale != "exact":
        raise ValueError(f"scale={scale!r} is for float8 formats, not {format}")
    if codes.is_packed and not tensor.dim():
        raise ValueError(f"{format} needs a dimension along which to pack its codes")
    eps = _SMALLEST_NORMAL if eps is None else eps
    if not isinstance(eps, int | float) or not _SMALLEST_NORMAL <= eps <= _LARGEST:
        raise ValueError(f"eps={eps!r}: expected a positive, normal number of float32")

    parts = ops.quantize(tensor.detach(), format, block, scale, symmetric, float(eps))
    zero_point = parts[2] if len(parts) > 2 else None
    return QuantizedTensor(
        parts[0], parts[1], zero_point, format, block, tensor.dtype, tuple(tensor.shape)
    )


def _check_tensor(tensor: Any) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"fp8c.quantize takes a tensor, not a {type(tensor).__name__}")
    if isinstance(tensor, QuantizedTensor):
        raise TypeError("the tensor is quantized already; call .dequantize() first")
    if hasattr(tensor, "_local_tensor"):
        raise TypeError("quantize the whole tensor, and give its slices to DTensor.from_local")
    if tensor.dtype not in WIDE_TYPES or tensor.layout != torch.strided:
        kind = tensor.dtype if tensor.layout == torch.strided else tensor.layout
        raise TypeError(f"fp8c.quantize takes dense float32, bfloat16 or float16, not {kind}")


def quantize_(
    module: torch.nn.Module,
    recipe: str | Mapping[str, str],
    *,
    skip: str | Collection[str] = (),
    group_size: int | None = None,
) -> None:
    """Replaces the weight of each linear layer by a frozen `QuantizedTensor`.

    recipe: "fp8_weight", "int8_weight", "uint8_weight" or "int4_weight"; then any overrides by
        layer, as in `compile`.
    skip: globs of layers to leave as they are. Those that are quantized already are left too.
    group_size: for the last two recipes, how many input features share a scale; by default, 32.

    Layers that shared a weight still do. An embedding keeps the table that it shared with a layer.
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"fp8c.quantize_ takes a torch.nn.Module, not a {type(module).__name__}")
    if group_size is not None and (type(group_size) is not int or group_size < 1):
        raise ValueError(f"group_size={group_size!r}: expected a positive integer")
    original = module.original if isinstance(module, StandIn) else module
    chosen = _choose_recipes(original, Options.parse({"recipe": recipe, "skip": skip}))
    if group_size and chosen and all(_RECIPES[each]["symmetric"] for each in chosen.values()):
        raise ValueError(f"{recipe} has a scale for each row, and takes no group_size")

    users: dict[tuple[int, bool, str], list[Any]] = {}
    for layer, name in chosen.items():
        users.setdefault((id(layer.weight), _is_transposed(layer), name), []).append(layer)
    # One at a time, so that each wide weight is freed before the next one's codes are made.
    for (_, is_transposed, name), tied in users.items():
        how = _RECIPES[name]
        block = 1, WHOLE if how["symmetric"] else group_size or _GROUP_SIZE
        wide = tied[0].weight.detach()
        narrow = quantize(wide.t() if is_transposed else wide, block=block, **how)
        weight = torch.nn.Parameter(narrow.t() if is_transposed else narrow, requires_grad=False)
        for layer in tied:
            layer.weight = weight


def _is_transposed(layer: torch.nn.Module) -> bool:
    """GPT-2's layers store [in, out]."""
    kind = type(layer)
    return kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")


def _choose_recipes(module: torch.nn.Module, options: Options) -> dict[Any, str]:
    """Checks them all first, so that an error leaves the module as it was."""
    layers: Mapping[str, Any] = {
        path: each
        for path, each in module.named_modules(remove_duplicate=False)
        if isinstance(each, torch.nn.Linear) or _is_transposed(each)
    }
    if not layers:
        raise ValueError(f"{type(module).__name__} has no linear layer")
    default, *overrides = options.recipe.split(",")
    rules = [("recipe", *each.rsplit("=", 1)) for each in overrides]
    rules += [("skip", glob, "none") for glob in filter(None, options.skip.split(","))]
    recipes = dict.fromkeys(layers.values(), default)
    for option, glob, name in rules:
        if not (named := [layers[path] for path in layers if matches(path, glob)]):
            raise ValueError(f"{option}: '{glob}' matches no linear layer")
        recipes |= dict.fromkeys(named, name)

    chosen = {}
    for path, layer in layers.items():
        if recipes[layer] not in (*_RECIPES, "none"):
            raise ValueError(
                f"quantize_ takes the recipes {', '.join(_RECIPES)}, not {recipes[layer]!r}"
            )
        if recipes[layer] == "none" or isinstance(layer.weight, QuantizedTensor):
            continue
        if type(layer.weight) is not torch.nn.Parameter or layer.weight.dtype not in WIDE_TYPES:
            raise TypeError(
                f"the weight of '{path}' is no plain parameter of float32, bfloat16 or float16;"
                " leave it out with skip="
            )
        chosen[layer] = recipes[layer]
    return chosen
