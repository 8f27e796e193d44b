"""`fp8c.sensitivity`: what quantizing each layer costs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from tqdm import tqdm

from ._module import compile, original_of
from ._options import glob_of
from ._programs import last_entries

_GROUPED = ("uint8_weight", "int4_weight")


@torch.no_grad()
def sensitivity(
    module: torch.nn.Module,
    args: Sequence[Any] | torch.Tensor,
    kwargs: Mapping[str, Any] | None = None,
    *,
    recipe: Any = None,
    skip: Any = None,
    group_size: int | None = None,
) -> dict[str, float]:
    """Quantizes one layer at a time, and ranks the layers by the harm to `module(*args, **kwargs)`.

    Returns the signal-to-noise ratio of the first floating-point output, in dB, by layer. The
    lowest comes first: that layer is the one to `skip`. The options are those of `compile`.

    The layer runs in fp8c, and the rest in PyTorch, in eval mode. So this takes one eager call for
    each layer, and one small program for each of their shapes.
    """
    module = original_of(module)
    args = (args,) if isinstance(args, torch.Tensor) else args
    kwargs = kwargs or {}
    with _evaluating(module):
        expected = _first_floats(module(*args, **kwargs))
        whole = compile(module, recipe=recipe, skip=skip, group_size=group_size)
        whole(*args, **kwargs)
        layers = [x for x in whole.report()["layers"] if x["recipe"] not in ("none", "custom")]
        del whole
        if not layers:
            raise ValueError("no layer to rank: each is skipped, or is quantized already")

        costs = {}
        for layer in tqdm(layers, "fp8c: sensitivity", leave=False, disable=None):
            size = group_size if layer["recipe"] in _GROUPED else None
            outputs = _call_with(module, args, kwargs, layer["name"], layer["recipe"], size)
            costs[layer["name"]] = _decibels(_first_floats(outputs), expected)
    return dict(sorted(costs.items(), key=lambda item: item[1]))


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    try:
        module.eval()
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def _call_with(
    module: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    layer: str,
    recipe: str,
    group_size: int | None,
) -> Any:
    """Calls `module` with `layer` quantized, by compiling the smallest part that computes it."""
    parts = dict(module.named_modules(remove_duplicate=False))
    path = layer
    while path:
        parent, _, name = path.rpartition(".")
        part = parts.get(path)
        if part is not None and type(part).forward is not torch.nn.Module.forward:
            within = glob_of(layer.removeprefix(path).removeprefix(".")) or "*"
            last_entries.pop(part, None)
            compiled = compile(part, recipe=f"none,{within}={recipe}", group_size=group_size)
            setattr(parts[parent], name, compiled)
            try:
                # Its parent may use its weight without calling it, or call its other methods.
                with suppress(AttributeError):
                    outputs = module(*args, **kwargs)
                    if part in last_entries:
                        return outputs
            finally:
                setattr(parts[parent], name, part)
        path = parent
    whole = compile(module, recipe=f"none,{glob_of(layer)}={recipe}", group_size=group_size)
    return whole(*args, **kwargs)


def _first_floats(outputs: Any) -> torch.Tensor:
    for leaf in tree_leaves(outputs):
        if isinstance(leaf, torch.Tensor) and leaf.is_floating_point():
            return leaf.double()
    raise TypeError("the module returns no tensor of floats, so there is nothing to compare")


def _decibels(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """Masked logits, which are infinite in both, do not count."""
    counted = expected.isfinite()
    signal, noise = expected[counted].norm().item(), (actual - expected)[counted].norm().item()
    if noise == 0:
        return math.inf
    return 20 * math.log10(signal / noise) if signal > 0 and math.isfinite(noise) else -math.inf
