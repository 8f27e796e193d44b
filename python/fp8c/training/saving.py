"""What a trainer saves beside the state that its sessions hold."""

from collections.abc import Mapping
from typing import Any

import torch

from .. import _weights
from .._native import runtime
from .._options import Options
from ..checkpoint import values
from ..checkpoint.parties import Party
from ..checkpoint.shards import sources_of
from . import optimizers
from .files import read_whole
from .programs import Programs

RUN, EXTRA, RANDOM = "trainer", "extra", "random"
"""The names of a trainer's Python values."""


def paths_of(module: torch.nn.Module) -> dict[torch.Tensor, list[str]]:
    """Of each parameter and persistent buffer. A program names a tied one by the first."""
    paths: dict[torch.Tensor, list[str]] = {}
    for path, each in _weights.stored_wholes(module).items():
        paths.setdefault(each, []).append(path)
    return paths


def generators(device: torch.device | None) -> dict[str, torch.Generator]:
    """Dropout's seeds come from the CPU's."""
    found = {"cpu": torch.default_generator}
    if device and device.type == "cuda":
        found["cuda"] = torch.cuda.default_generators[device.index]
    return found


def collect(
    programs: Programs, options: Options, party: Party, extra: Mapping[str, Any] | None
) -> list[runtime.Shard]:
    if extra is not None and not isinstance(extra, Mapping):
        raise TypeError(f"extra must be a dict, not a {type(extra).__name__}")
    device = _weights.device_of(programs.module, options)
    own: dict[str, Any] = {RANDOM: {kind: x.get_state() for kind, x in generators(device).items()}}
    if extra is not None:
        own[EXTRA] = dict(extra)
    if party.rank == 0:
        own[RUN] = {
            "optimizer": type(programs.optimizer).__name__,
            "param_groups": optimizers.settings_of(programs.optimizer),
            "groups": optimizers.groups_of(programs.optimizer, programs.module),
            "weights": [paths[0] for paths in paths_of(programs.module).values()],
            "history": programs.history().to_values(),
        }
    packed = values.pack(own, party.rank)
    return sources_of(_outside_sessions(programs, options, party) | packed, party.rank)


def _outside_sessions(
    programs: Programs, options: Options, party: Party
) -> dict[str, torch.Tensor]:
    """Of those that are only in files, each process reads and saves a share."""
    state, paths = programs.state, paths_of(programs.module)
    tensors = {names[0]: each for each, names in paths.items()}
    tensors |= {name: torch.tensor(0, device="cpu") for name in optimizers.COUNTS}
    tensors |= state.loaded() | (earlier := programs.held_state())
    unread = state.origin.on_disk({*state.held, *earlier}) if state.origin else {}
    tensors = {name: x for name, x in tensors.items() if name not in state.held | unread.keys()}
    if state.origin:
        tensors |= {name: state.origin.read(name) for name in party.share(unread)}
    if options.weights:
        stand_ins = {name: tensors.pop(name) for name, x in list(tensors.items()) if x.is_meta}
        for name in party.share({name: each.nbytes for name, each in stand_ins.items()}):
            each = stand_ins[name]
            tensors[name] = read_whole(
                programs.module, options.weights, each, paths[each], keep_codes=True
            )
    return tensors
