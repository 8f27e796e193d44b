"""Reads what a torch optimizer asks for, and exchanges state with it. It never runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.optim import SGD, Adam, AdamW, Optimizer

STEP, SKIPPED, GRAD_NORM = "optimizer.step", "optimizer.skipped", "optimizer.grad_norm"
MOMENTS = "momentum_buffer", "exp_avg", "exp_avg_sq"
MOMENTS_OF = {"sgd": (), "momentum": MOMENTS[:1], "adam": MOMENTS[1:], "adamw": MOMENTS[1:]}
COUNTS = STEP, SKIPPED

_UNSUPPORTED = "amsgrad", "maximize", "differentiable"


def _refusal(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"fp8c.Trainer cannot compile {what}; it has plain SGD, Adam and AdamW. Use fp8c.compile"
        " with loss.backward(), which works with any optimizer"
    )


def kind_of(optimizer: Optimizer) -> str:
    """The value of --train."""
    # A subclass may take its steps in another way.
    if type(optimizer) not in (SGD, Adam, AdamW):
        raise _refusal(f"the optimizer {type(optimizer).__name__}")
    name, groups = type(optimizer).__name__, optimizer.param_groups
    for setting in _UNSUPPORTED:
        if any(group.get(setting) for group in groups):
            raise _refusal(f"{name} with {setting}=True")
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        raise _refusal(f"the hooks on {name}'s step")
    if isinstance(optimizer, SGD):
        return "momentum" if any(group["momentum"] for group in groups) else "sgd"
    decoupled = {bool(group["decoupled_weight_decay"]) for group in groups}
    if len(decoupled) > 1:
        raise _refusal(f"{name} with decoupled_weight_decay in only some groups")
    return "adamw" if decoupled.pop() else "adam"


def groups_of(optimizer: Optimizer, module: torch.nn.Module) -> dict[str, int]:
    """The number of each trained parameter's group, by its path."""
    paths = {parameter: path for path, parameter in module.named_parameters()}
    groups = {}
    for number, group in enumerate(optimizer.param_groups):
        for parameter in group["params"]:
            if parameter not in paths:
                raise ValueError(
                    f"the optimizer's group {number} holds a tensor of shape"
                    f" {list(parameter.shape)} that is not one of the module's parameters"
                )
            if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
                raise _refusal(f"the hooks on the gradient of '{paths[parameter]}'")
            if parameter.requires_grad:
                groups[paths[parameter]] = number
    if not groups:
        raise ValueError("none of the optimizer's parameters requires a gradient")
    return groups


def settings_of(optimizer: Optimizer) -> list[dict[str, Any]]:
    """Each group's hyperparameters, with what schedulers have added."""
    members = "params", "param_names"
    return [{key: x[key] for key in x if key not in members} for x in optimizer.param_groups]


def hyperparameter(groups: Sequence[Mapping[str, Any]], name: str) -> torch.Tensor:
    """The input `name` of a program."""
    key = name.removeprefix("optimizer.")

    def value_in(group: Mapping[str, Any]) -> float:
        return float(group["betas"][key == "beta2"] if key.startswith("beta") else group[key])

    return torch.tensor(list(map(value_in, groups)), dtype=torch.float64, device="cpu")


def check_momentum(optimizer: Optimizer, at_first: Sequence[bool]) -> None:
    """PyTorch does not dampen a buffer's first gradient. A program expects that in step 1."""
    for group, had_momentum in zip(optimizer.param_groups, at_first, strict=False):
        if group.get("momentum") and group["dampening"] and not had_momentum:
            raise _refusal("SGD with dampening, in a group whose momentum was 0 at the first step")


def note_step(optimizer: Optimizer) -> None:
    """Schedulers warn unless they find this mark, which their wrapper of `step` leaves."""
    vars(optimizer)["_opt_called"] = True


def held_state(optimizer: Optimizer, trained: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    """What the optimizer has for these parameters, under a program's names."""
    states = {name: optimizer.state.get(parameter, {}) for name, parameter in trained.items()}
    moments = {
        f"{name}.{key}": state[key]
        for name, state in states.items()
        for key in MOMENTS
        if state.get(key) is not None
    }
    if not moments:
        return {}
    # SGD counts no steps, and only needs to know that the first is over.
    steps = {int(state.get("step", 1)): name for name, state in states.items() if state}
    if len(steps) > 1:
        counts = " and ".join(f"'{name}' has taken {count}" for count, name in steps.items())
        raise _refusal(f"parameters that differ in their number of steps ({counts})")
    return moments | {STEP: torch.tensor(next(iter(steps)), device="cpu")}


def check_complete(held: Mapping[str, Any], moment: str) -> None:
    """A program has one count of steps, so no parameter can start later than the others."""
    if held and moment not in held:
        raise _refusal(f"an optimizer that has state for some parameters, but no '{moment}'")
