"""How to call an imported program, as plain data that can be cached beside it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import torch
from torch.utils import _pytree as pytree

from .errors import Place
from .quantized import taken_apart
from .results import Tree, make_rebuilder


def flatten_arguments(
    args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], pytree.TreeSpec]:
    """The leaves that `Input.leaf` counts, and their structure. The order of keywords matters."""
    return pytree.tree_flatten(taken_apart((tuple(args), dict(kwargs))))


@dataclass(frozen=True)
class Tensor:
    name: str
    """Its name in the program."""
    shape: list[int]
    dtype: str
    """An attribute of `torch`, such as "bfloat16"."""


@dataclass(frozen=True)
class Input(Tensor):
    leaf: int
    """Its index in `flatten_arguments`."""
    requires_grad: bool = False


@dataclass(frozen=True)
class Weight(Tensor):
    """A parameter or a persistent buffer. Tied weights are one."""

    path: str
    """Its key in the `state_dict()` of the module that was imported."""
    aliases: list[str]
    """The other names that it may have in a file."""
    frozen: bool


@dataclass(frozen=True)
class State(Tensor):
    path: str | None
    """The buffer that the module changes, which gives the first value; None if a rule made it."""


@dataclass(frozen=True)
class Check:
    """An index that PyTorch would refuse with an IndexError."""

    message: str
    place: Place

    def __str__(self) -> str:
        return f"{self.message}, in {self.place}"


@dataclass(frozen=True)
class Signature:
    """Lists only what the program uses."""

    inputs: list[Input]
    weights: list[Weight]
    state: list[State]
    outputs: list[Tensor]
    """The tensors of the result. `CHECKS` is not among them."""
    result: Tree
    checks: list[Check]
    """If there are any, the output `CHECKS` holds a bool for each: true if it failed."""
    constants: list[str]
    """Paths of the non-persistent buffers and tensor attributes whose values are in the program."""
    seed: str | None = None
    """If dropout is active, the i64 scalar input that decides its masks. It is not in `inputs`."""
    recompute: list[str] = field(default_factory=list)
    """The modules that ran under `torch.utils.checkpoint`, as `--recompute` names them."""
    reaches: dict[str, list[str]] = field(default_factory=dict)
    """With `Options.gradients`: the inputs and weights that each output's gradient may reach."""

    CHECKS = "out_of_range"
    SEED = "dropout.seed"

    def rebuild(self, outputs: Mapping[str, torch.Tensor]) -> Any:
        """What the module would have returned, given the program's outputs by name."""
        return self._rebuilder(outputs)

    @functools.cached_property
    def _rebuilder(self) -> Callable[[Mapping[str, torch.Tensor]], Any]:
        rebuild = make_rebuilder(self.result)
        unsigned = [each.name for each in self.outputs if each.dtype == "uint8"]
        if not unsigned:
            return rebuild
        # Programs know bytes only as i8.
        return lambda x: rebuild({**x, **{name: x[name].view(torch.uint8) for name in unsigned}})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            inputs=[Input(**each) for each in data["inputs"]],
            weights=[Weight(**each) for each in data["weights"]],
            state=[State(**each) for each in data["state"]],
            outputs=[Tensor(**each) for each in data["outputs"]],
            result=data["result"],
            checks=[Check(each["message"], Place(**each["place"])) for each in data["checks"]],
            constants=data["constants"],
            seed=data["seed"],
            recompute=data["recompute"],
            reaches=data["reaches"],
        )
