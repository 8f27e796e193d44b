"""What the quantization_config of a model's config.json says about a layer."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

WHOLE = -1
_PLACES = ["quantization_config"], ["compression_config"], ["text_config", "quantization_config"]


@dataclass(frozen=True)
class Inputs:
    """How a layer's activations become e4m3."""

    tokens: int
    features: int
    """With `tokens`, the block that shares a scale."""
    rule: str | None
    """That of `fp8.scale`; or None if the folder holds the scale."""


_STATIC = Inputs(WHOLE, WHOLE, None)


@dataclass(frozen=True)
class Scheme:
    block: tuple[int, int] | None
    """The weight's. If None, the scale's shape tells one for the tensor from one for each row."""
    inputs: Inputs | str | None
    """A string says why they cannot be quantized as the folder asks."""


class Config:
    """A quantization_config, or a part of one, which knows its place for the sake of errors."""

    def __init__(self, document: Any, place: list[str]) -> None:
        self._document, self._place = document, place

    @classmethod
    def of(cls, folder: Path) -> Self | None:
        """Without a readable one, the runtime refuses any codes that the folder holds."""
        try:
            document = json.loads((folder / "config.json").read_bytes())
        except (OSError, ValueError, RecursionError):
            return None
        configs = (cls(document, place) for place in _PLACES)
        return next((each for each in configs if each.keys()), None)

    def __getitem__(self, key: str) -> "Config":
        return Config(self._document, [*self._place, key])

    def __str__(self) -> str:
        return ".".join(self._place)

    def keys(self) -> list[str]:
        return list(value) if isinstance(value := self._value(), dict) else []

    def get(self, key: str) -> Any:
        return self[key]._value()

    def require(self, key: str, *allowed: Any) -> Any:
        if (value := self.get(key)) not in allowed:
            choices = " or ".join(json.dumps(each) for each in allowed if each is not None)
            raise ValueError(f"{self[key]} is {json.dumps(value)}, and fp8c takes {choices}")
        return value

    def sizes(self, key: str, count: int) -> list[int]:
        sizes = value if isinstance(value := self.get(key), list) else [value]
        if len(sizes) != count or not all(type(x) is int and 0 < x < 2**31 for x in sizes):
            expected = "a positive integer" if count == 1 else f"{count} positive integers"
            raise ValueError(f"{self[key]} is {json.dumps(value)}, and not {expected}")
        return sizes

    def names(self, key: str) -> list[str]:
        names = self.get(key) or []
        if not isinstance(names, list) or not all(isinstance(each, str) for each in names):
            raise ValueError(f"{self[key]} is {json.dumps(names)}, and not a list of names")
        return names

    def _value(self) -> Any:
        value = self._document
        for key in self._place:
            value = value.get(key) if isinstance(value, dict) else None
        return value


def find_schemes(config: Config) -> Callable[[str | None], Scheme]:
    """The function takes a layer's name. Both raise ValueError for what fp8c cannot load."""
    if config.require("quant_method", "fp8", "compressed-tensors") == "fp8":
        scheme = _fp8_scheme(config)
        return lambda _: scheme

    if config["transform_config"].keys():
        raise ValueError(f"{config['transform_config']} asks for rotations, which fp8c lacks")
    config["sparsity_config"].require("format", None, "dense")
    groups = config["config_groups"]
    schemes = {name: _group_scheme(config, groups[name]) for name in groups.keys()}  # noqa: SIM118
    if len(schemes) == 1:
        return lambda _: next(iter(schemes.values()))
    targets = {x: name for name in schemes for x in groups[name].names("targets")}

    def find(layer: str | None) -> Scheme:
        # As in compressed-tensors: a name wins over a pattern, and that over a class.
        patterns = [x for x in sorted(targets) if x.startswith("re:")]
        try:
            matches = [x for x in patterns if re.match(x.removeprefix("re:"), layer or "")]
        except re.error as error:
            raise ValueError(f"{groups} has the bad pattern {error.pattern!r}: {error}") from None
        target = next((x for x in [layer, *matches, "Linear"] if x in targets), None)
        if target is None:
            raise ValueError(f"no group of {groups} has '{layer}' among its targets")
        return schemes[targets[target]]

    return find


def _fp8_scheme(config: Config) -> Scheme:
    """DeepSeek's format, which is also transformers' own and vLLM's. Both scale by token."""
    rows, features = WHOLE, WHOLE
    has_blocks = config.get("weight_block_size") is not None
    if has_blocks:
        rows, features = config.sizes("weight_block_size", 2)
    block = (rows, features) if has_blocks else None
    if config.get("dequantize"):
        return Scheme(block, None)
    try:
        for key in "kv_cache_scheme", "kv_cache_quant_algo":
            if config.get(key):
                raise ValueError(f"{config[key]} asks for a quantized key-value cache")
        if config.require("activation_scheme", None, "dynamic", "static") == "static":
            return Scheme(block, _STATIC)
        is_pow2 = config.require("scale_fmt", None, "float", "ue8m0") == "ue8m0"
        return Scheme(block, Inputs(1, features, "pow2" if is_pow2 else "exact"))
    except ValueError as error:
        return Scheme(block, str(error))


def _group_scheme(config: Config, group: Config) -> Scheme:
    weights = group["weights"]
    _require_float8(weights)
    strategy = weights.require("strategy", "tensor", "channel", "group", "block")
    block = (WHOLE if strategy == "tensor" else 1), WHOLE
    if strategy == "group":
        block = 1, weights.sizes("group_size", 1)[0]
    elif strategy == "block":
        rows, features = weights.sizes("block_structure", 2)
        block = rows, features
    try:
        if config.get("kv_cache_scheme"):
            raise ValueError(f"{config['kv_cache_scheme']} asks for a quantized key-value cache")
        if group.get("output_activations"):
            raise ValueError(f"{group['output_activations']} asks for quantized outputs")
        return Scheme(block, _group_inputs(group["input_activations"]))
    except ValueError as error:
        return Scheme(block, str(error))


def _group_inputs(inputs: Config) -> Inputs | None:
    if inputs.get("strategy") is None and not inputs.keys():
        return None
    _require_float8(inputs)
    if not inputs.require("dynamic", None, False, True):
        inputs.require("strategy", "tensor")
        return _STATIC
    strategy = inputs.require("strategy", "tensor", "token", "group")
    if strategy != "group":
        return Inputs(1 if strategy == "token" else WHOLE, WHOLE, "exact")
    is_mx = inputs.get("scale_dtype") == "torch.uint8"
    return Inputs(1, inputs.sizes("group_size", 1)[0], "e8m0" if is_mx else "exact")


def _require_float8(arguments: Config) -> None:
    arguments.require("type", "float")
    arguments.require("num_bits", None, 8)
    arguments.require("symmetric", None, True)
