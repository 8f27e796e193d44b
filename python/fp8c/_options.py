"""The keywords of `compile`, `generate` and `Trainer`: checked, and spelled as flags."""

import difflib
import math
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

import torch
from torch.distributed.device_mesh import DeviceMesh

from .huggingface.folder import find_layers

# The compiler has the last word on these. They are here so that a typo need not wait for a trace.
TRAINABLE_RECIPES = ("tensorwise", "rowwise", "rowwise_with_gw_hp", "delayed", "blockwise", "mxfp8")
WEIGHT_RECIPES = ("fp8_weight", "int8_weight", "uint8_weight", "int4_weight")
RECIPES = (*TRAINABLE_RECIPES, *WEIGHT_RECIPES, "none")
AS_STORED = "as_stored"
"""The default recipe where `weights` holds float8 layers: the folder's scheme, and nothing more."""
STYLES = ("colwise", "rowwise", "replicated")
_MOST_PIECES = 64
TARGETS = ("cpu", "sm_89", "sm_90", "sm_100")
WIRES = ("f16", "bf16", "e4m3", "e5m2")
AXES = ("pp", "dp", "tp")
"""Ranks count with the last fastest."""
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}

DEFAULT_TIMEOUT = 300

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Mesh:
    dp: int = 1
    tp: int = 1
    pp: int = 1
    processes: DeviceMesh | None = None
    """The one that was given, if any."""

    @property
    def size(self) -> int:
        return self.dp * self.tp * self.pp

    def __str__(self) -> str:
        return ",".join(f"{axis}={size}" for axis in AXES if (size := getattr(self, axis)) > 1)


@dataclass(frozen=True)
class Options:
    """Equal options are equal and hash alike, however they were written."""

    recipe: str = "tensorwise"
    skip: str = ""
    group_size: int | None = None
    mesh: Mesh | None = None
    plan: str = "auto"
    split_at: str = ""
    sequence_parallel: bool = False
    global_scales: bool = False
    wire: str | None = None
    fsdp: bool = True
    microbatches: int | None = None
    param_dtype: str | None = None
    reduce_dtype: str | None = None
    recompute: str = ""
    clip_grad_norm: float | None = None
    target: str | None = None
    fuse: bool = True
    plain_attention: bool = False
    memory: str | None = None
    overlap_memory: str | None = None
    overlap_pieces: int | None = None
    dump_dir: Path | None = None
    check_finite: bool = False
    threads: int | None = None
    timeout: float | None = None
    weights: Path | None = None
    device: torch.device | None = None

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> Self:
        """Raises TypeError or ValueError, naming the option. None asks for the default."""
        values = {}
        for name, value in keywords.items():
            if name not in _PARSERS:
                raise TypeError(_unknown("option", name, _PARSERS))
            if value is not None:
                try:
                    values[name] = _PARSERS[name](value)
                except (TypeError, ValueError, FileNotFoundError) as error:
                    raise type(error)(f"{name}={value!r}: {error}") from None
        default = AS_STORED if find_layers(values.get("weights")) else cls.recipe
        items = values.get("recipe", [])
        values["recipe"] = ",".join(items if items and "=" not in items[0] else [default, *items])
        return cls(**values)

    def stored_layers(self) -> dict[str, Any]:
        """The importer's options for any float8 layers in `weights`, as they are now."""
        if not (layers := find_layers(self.weights)):
            return {}
        wide = [(glob, name in (*WEIGHT_RECIPES, "none")) for glob, name in self._rules()]
        return {"stored": layers, "wide_inputs": wide}

    def leaves_wide(self, weight: str) -> bool:
        """Whether the layer of the weight at this path has the recipe `none`."""
        layer = weight.removesuffix(".weight")
        return [name for glob, name in self._rules() if matches(layer, glob)][-1] == "none"

    def _rules(self) -> list[tuple[str, str]]:
        """Globs with their recipes. The last that matches a layer counts."""
        default, *overrides = self.recipe.split(",")
        pairs = [each.rpartition("=")[::2] for each in overrides]
        return [("*", default), *pairs, *((glob, "none") for glob in _items(self.skip))]

    def flags(self, target: str, mesh: Mesh) -> list[str]:
        """What fp8-compile must be told, for the ranks of one session."""
        return _spell(
            target=target,
            recipe=re.sub(f"^{AS_STORED}", "none", self.recipe),
            skip=self.skip,
            group_size=self.group_size,
            mesh=str(mesh),
            plan=self.plan,
            split_at=self.split_at,
            sequence_parallel=self.sequence_parallel,
            global_scales=self.global_scales,
            wire=self.wire,
            no_fuse=not self.fuse,
            plain_attention=self.plain_attention,
            memory=self.memory,
            overlap_memory=self.overlap_memory,
            overlap_pieces=self.overlap_pieces,
        )

    def training_flags(self) -> list[str]:
        """What it must be told besides, with --train or --backward."""
        return _spell(
            no_fsdp=not self.fsdp,
            microbatches=self.microbatches,
            param_dtype=self.param_dtype,
            reduce_dtype=self.reduce_dtype,
            recompute=self.recompute,
            clip_grad_norm=self.clip_grad_norm,
        )

    def refuse_those_of_a_step(self) -> None:
        """Microbatches serve inference too, where they fill a pipeline."""
        pipelines = self.mesh is not None and self.mesh.pp > 1
        for name in ["clip_grad_norm"] if pipelines else ["microbatches", "clip_grad_norm"]:
            if getattr(self, name) is not None:
                raise TypeError(f"{name} is about a whole step, so only fp8c.Trainer takes it")


def matches(layer: str, glob: str) -> bool:
    """As in the compiler, a name matches itself, whatever characters it holds."""
    return layer == glob or fnmatchcase(layer, glob)


def glob_of(name: str) -> str:
    """For a list of globs, which cannot hold commas, nor spaces at an item's ends."""
    if "," not in name and name == name.strip():
        return name
    return re.sub(r"[,*\[\\]|^\s|\s$", "?", name, flags=re.ASCII)


def _spell(**values: object) -> list[str]:
    return [
        f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}"
        for name, value in values.items()
        if value
    ]


def _unknown(kind: str, name: object, known: Collection[str]) -> str:
    close = difflib.get_close_matches(str(name), known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
    return f"unknown {kind} {name!r}; {hint}"


def _choose(kind: str, name: Any, known: Collection[str]) -> str:
    if name not in known:
        raise ValueError(_unknown(kind, name, known))
    return str(name)


def _items(value: Any) -> list[str]:
    """The items of "a,b=c", of ["a", "b=c"], or of {"b": "c"}."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    if isinstance(value, Mapping):
        items = [f"{key}={each}" for key, each in value.items()]
    elif isinstance(value, list | tuple | set | frozenset):
        items = list(value) if isinstance(value, list | tuple) else sorted(value, key=str)
    else:
        raise TypeError("expected a string, a list or a dict")
    for item in items:
        if not isinstance(item, str):
            raise TypeError(f"{item!r} is not a string")
        if not item.strip() or "," in item:
            raise ValueError(f"{item!r} must be one item, without a comma")
    return [item.strip() for item in items]


def _assignments(value: Any) -> list[str]:
    """The same, without spaces around the last "=" of each."""
    return ["=".join(map(str.strip, item.rsplit("=", 1))) for item in _items(value)]


def _recipe(value: Any) -> list[str]:
    items = _assignments(value)
    for item in items:
        _choose("recipe", item.rpartition("=")[2], RECIPES)
    if not all("=" in item for item in items[1:]):
        raise ValueError("after the first recipe, write GLOB=RECIPE")
    return items


def _globs(value: Any) -> str:
    if isinstance(value, Mapping):
        raise TypeError("expected a string or a list of layers")
    return ",".join(_items(value))


def _plan(value: Any) -> str:
    if (items := _assignments(value)) == ["auto"]:
        return "auto"
    if not items or not all("=" in item for item in items):
        raise ValueError("expected 'auto', or a style for each of some layers")
    for item in items:
        _choose("style", item.rpartition("=")[2], STYLES)
    return ",".join(items)


def _mesh(value: Any) -> Mesh:
    if isinstance(value, DeviceMesh):
        return _device_mesh(value)
    if isinstance(value, str):
        pairs = [item.partition("=") for item in _assignments(value)]
        value = {axis: int(size) if size.isdecimal() else size for axis, _, size in pairs}
        if len(value) < len(pairs):
            raise ValueError("an axis is named twice")
    if not isinstance(value, Mapping):
        raise TypeError("expected a DeviceMesh, or a dict such as {'dp': 2, 'tp': 2}")
    sizes = {_choose("axis", axis, AXES): _count(size) for axis, size in value.items()}
    return Mesh(sizes.get("dp", 1), sizes.get("tp", 1), sizes.get("pp", 1))


def _device_mesh(mesh: DeviceMesh) -> Mesh:
    if not mesh.mesh_dim_names:
        raise ValueError(f"name its dimensions with mesh_dim_names, from {', '.join(AXES)}")
    sizes = _mesh(dict(zip(mesh.mesh_dim_names, mesh.shape, strict=True)))
    if mesh.get_coordinate() is None:
        raise ValueError(f"rank {mesh.get_rank()} is not part of it")
    return replace(sizes, processes=mesh)


def switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError("expected True or False")
    return value


def _count(value: Any) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{value!r} is not an integer")
    if not 0 < value < 2**31:
        raise ValueError(f"{value} is {'too large' if value > 0 else 'not positive'}")
    return value


def _positive(value: Any, kind: str = "number") -> float:
    if not isinstance(value, int | float) or isinstance(value, bool):
        raise TypeError(f"expected a {kind}")
    if not 0 < value < math.inf:
        raise ValueError(f"expected a positive {kind}")
    return float(value)


def _size(value: Any) -> str:
    if not isinstance(value, int | str) or isinstance(value, bool):
        raise TypeError("expected a number of bytes, or text such as '80GB'")
    if not re.fullmatch(r"\d+ *([KMGTP]i?)?B?", size := str(value).strip(), re.IGNORECASE):
        raise ValueError("expected a whole number of bytes, or of a unit such as MB or GiB")
    return size


def _pieces(value: Any) -> int:
    if (count := _count(value)) > _MOST_PIECES:
        raise ValueError(f"{count} is more than {_MOST_PIECES}")
    return count


def _dtype(value: Any) -> str:
    names = {dtype: name for name, dtype in DTYPES.items()}
    if not isinstance(value, str | torch.dtype):
        raise TypeError("expected a torch.dtype or its short name")
    return names[value] if value in names else _choose("type", value, DTYPES)


def path_of(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise TypeError("expected a path")
    return Path(value).expanduser().absolute()


def _existing_path(value: Any) -> Path:
    path = path_of(value)
    if not path.exists():
        raise FileNotFoundError("no such file or folder")
    return path


def _device(value: Any) -> torch.device:
    try:
        device = torch.device(value)
    except RuntimeError as error:
        raise ValueError(error) from None
    if device.type not in ("cpu", "cuda"):
        raise ValueError("expected the CPU or a CUDA device")
    return device


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "recipe": _recipe,
    "skip": _globs,
    "group_size": _count,
    "mesh": _mesh,
    "plan": _plan,
    "split_at": _globs,
    "sequence_parallel": switch,
    "global_scales": switch,
    "wire": lambda value: _choose("wire", value, WIRES),
    "fsdp": switch,
    "microbatches": _count,
    "param_dtype": _dtype,
    "reduce_dtype": _dtype,
    "recompute": _globs,
    "clip_grad_norm": _positive,
    "target": lambda value: _choose("target", value, TARGETS),
    "fuse": switch,
    "plain_attention": switch,
    "memory": _size,
    "overlap_memory": _size,
    "overlap_pieces": _pieces,
    "dump_dir": path_of,
    "check_finite": switch,
    "threads": _count,
    "timeout": lambda value: _positive(value, "number of seconds"),
    "weights": _existing_path,
    "device": _device,
}
