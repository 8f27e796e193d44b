"""Layers of a module on the meta device whose folder holds them as float8 codes.

During the import such a weight is a `QuantizedTensor`, so no op can reach its codes without their
scales. The program takes both under the folder's own names and shapes.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .._options import matches
from ..huggingface.folder import FORMATS as FORMAT_NAMES
from ..huggingface.folder import Layer
from ..huggingface.schemes import Inputs
from ..quantized.formats import FORMATS, WIDE_TYPES
from ..quantized.tensor import QuantizedTensor
from .builder import Builder
from .errors import Place, Problem
from .huggingface import FileNames
from .ops import quantized
from .ops.shapes import straight_through
from .options import Options
from .sources import Kind, Source, holding
from .values import Value


class StoredLayers:
    def __init__(self, module: torch.nn.Module, options: Options) -> None:
        self._module, self._options = module, options
        self._layers = dict(self._find()) if options.stored else {}
        """By the path of the weight."""
        self._inputs: dict[str, tuple[str, Inputs]] = {}
        """By the name of the layer: its weight's path, and how to quantize its activations."""
        self._applied: set[str] = set()
        self.arguments: dict[Source, Value] = {}
        """The stored scales of activations that the program has needed."""
        for path, layer in self._layers.items():
            name = path.removeprefix(options.strip_prefix).removesuffix(".weight")
            if path in options.groups:
                raise ValueError(
                    f"'{layer.codes.name}' is stored as float8 codes, which cannot be trained;"
                    " freeze it with requires_grad_(False)"
                )
            if isinstance(inputs := self._wanted_inputs(name, layer), str):
                raise ValueError(
                    f"cannot quantize the activations of '{name}' as its folder asks: {inputs}."
                    " With recipe='none', all activations stay wide"
                )
            if inputs:
                self._inputs[name] = path, inputs

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Meanwhile, the module has the quantized weights."""
        weights: dict[Layer, torch.Tensor] = {}
        with holding(self._module, {}) if self._layers else contextlib.nullcontext():
            for path, layer in self._layers.items():
                owner = self._module.get_submodule(path.rpartition(".")[0])
                if layer not in weights:
                    weights[layer] = _stand_in(layer, owner.get_parameter("weight").dtype)
                owner._parameters["weight"] = weights[layer]  # type: ignore[assignment]
            yield

    def label(self, sources: Sequence[Source]) -> None:
        """Tells the parts of those weights where they are in the folder."""
        for source in sources:
            path, _, part = source.paths[0].rpartition(".")
            if source.whole is not None and (layer := self._layers.get(path)):
                source.stored = path, layer.codes if part == "qdata" else layer.scale

    def linear(self, b: Builder, x: Value, bias: Value | None, qdata: Value, *others: Any) -> Value:
        """The rule for a quantized weight's product, which here may quantize `x` too."""
        wide = quantized.linear(b, x, bias, qdata, *others)
        if qdata.layer is None or qdata.layer not in self._inputs:
            return wide
        path, inputs = self._inputs[qdata.layer]
        self._applied.add(path)
        scale = self._input_scale(b, path) if inputs.rule is None else None
        if not b.wants_gradients:
            return quantized.narrow_linear(b, x, inputs, scale, bias, qdata, *others)
        bias = bias and b.detach(bias)
        narrow = quantized.narrow_linear(b, b.detach(x), inputs, scale, bias, qdata, *others)
        return straight_through(b, wide, narrow)

    def problems(self, used: Sequence[Source]) -> list[Problem]:
        """Layers that went into the program by another way than `linear`."""
        paths = {each.stored[0] for each in used if each.stored} - self._applied
        cause = (
            "the weight is not used whole in a product, so its activations cannot be quantized as"
            " its folder asks; pass recipe='none'"
        )
        return [Problem(cause, Place(x)) for x, (path, _) in self._inputs.items() if path in paths]

    def _input_scale(self, b: Builder, path: str) -> Value:
        entry = self._layers[path].input_scale
        assert entry
        for source, value in self.arguments.items():
            if source.stored and source.stored[1] == entry:
                return value
        blank = torch.empty(entry.shape, dtype=torch.float32, device="meta")
        source = Source(Kind.BUFFER, blank, [path], stored=(path, entry))
        self.arguments[source] = b.argument(entry.shape, torch.float32)
        return self.arguments[source]

    def _wanted_inputs(self, name: str, layer: Layer) -> Inputs | str | None:
        rules = reversed(self._options.wide_inputs)
        is_wide = next((wide for glob, wide in rules if matches(name, glob)), False)
        return None if is_wide else layer.inputs

    def _find(self) -> Iterator[tuple[str, Layer]]:
        layers, in_files = self._options.stored, FileNames(self._module)
        tied: dict[torch.Tensor, list[str]] = {}
        for path, parameter in self._module.named_parameters(remove_duplicate=False):
            if parameter.is_meta and parameter.dtype in WIDE_TYPES and path.endswith(".weight"):
                tied.setdefault(parameter, []).append(path)
        for weight, paths in tied.items():
            for path in paths if type(weight) is torch.nn.Parameter else ():
                owner = self._module.get_submodule(path.rpartition(".")[0])
                is_table = isinstance(owner, torch.nn.Embedding)
                # A table stays wide beside the codes of the head that was tied to it.
                names = [
                    name
                    for each in ([path] if is_table else [path, *paths])
                    for name in [each.removeprefix(self._options.strip_prefix), *in_files(each)]
                ]
                layer = next((layers[name] for name in names if name in layers), None)
                if layer is None:
                    continue
                name, shape = layer.codes.name, list(layer.codes.shape)
                if is_table:
                    raise ValueError(f"'{name}' is a float8 embedding, which fp8c cannot look up")
                if shape != list(weight.shape):
                    raise ValueError(
                        f"'{name}' is {shape} in its folder, but {list(weight.shape)} in the module"
                    )
                yield path, layer


def _stand_in(layer: Layer, dtype: torch.dtype) -> torch.Tensor:
    format = FORMAT_NAMES[layer.codes.dtype]
    codes = torch.empty(layer.codes.shape, dtype=FORMATS[format].codes, device="meta")
    scale = torch.empty(layer.grid, dtype=layer.scale_type, device="meta")
    return QuantizedTensor(codes, scale, None, format, layer.block, dtype)
