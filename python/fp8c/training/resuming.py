"""Checks a checkpoint against a trainer, and only then lets the trainer take it over."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch

from .. import _weights
from .._native import DTYPES, runtime
from .._options import Options, PathLike, path_of
from ..checkpoint import values
from ..checkpoint.parties import Party, exchange_of
from ..checkpoint.reading import Reader
from ..checkpoint.targets import Targets
from ..importer import Signature
from ..quantized import QuantizedTensor
from . import optimizers
from .checksums import checksum
from .files import read_whole
from .history import History
from .origin import Origin, transients_of
from .programs import Programs
from .saving import EXTRA, RANDOM, RUN, generators, paths_of

_Saved = dict[str, runtime.SavedTensor]
"""By the trainer's names, which for tied weights may not be the checkpoint's."""

_WIDE = "f16", "bf16", "f32", "f64"
_HISTORY = "_amax_history"


def resume(
    programs: Programs, options: Options, party: Party, path: PathLike, exchange: str | None
) -> dict[str, Any]:
    """Returns the extras."""
    module, optimizer = programs.module, programs.optimizer
    with party.preparing_to_load():
        how, reader = exchange_of(exchange), _open(path)
        found = values.find(reader, [RUN, EXTRA, RANDOM], party.rank, strict=False)
        run = found.get(RUN)  # One from fp8-run has only tensors.
        trained = optimizers.groups_of(optimizer, module)
        weights = _match_weights(reader, module, trained, run)
        moments = _match_moments(reader, module, trained)
        weights |= _match_transients(reader, module)
        small = _read_small(reader, module, weights, options)
        steps = int(small[optimizers.STEP])
        _check_optimizer(reader, optimizer, run, moments, steps)
        _check_groups(reader, trained, run.get("groups", {}) if run else {})
        history = History.from_values(run["history"]) if run else History()
        history.account_for(steps, trained, moments)
        random_states = _random_states(reader, found, party, _weights.device_of(module, options))

        targets, large = _divide(reader, module, trained, weights)
        large |= moments
        # Programs read these later, when the old state is gone.
        for name in party.share({name: each.bytes for name, each in large.items()}):
            reader.checkpoint.verify(large[name].index)
        _check_frozen_in_files(reader, module, trained, weights, options, party)
        _warn_of_surplus(reader, module)
    party.load(reader, targets, how)

    programs.restart(Origin(reader, how, module, small, large), history)
    optimizer.state.clear()
    if run:
        for group, saved in zip(optimizer.param_groups, run["param_groups"], strict=True):
            group.update(saved)
    for generator, state in random_states:
        generator.set_state(state)
    return dict(found.get(EXTRA, {}))


def _open(path: PathLike) -> Reader:
    """A model's files would open as shards, and then lack some tensor."""
    folder = path_of(path)
    is_saved = (folder / "manifest.json").exists() or any(folder.glob("shard-*"))
    if (folder / "config.json").exists() and not is_saved:
        raise runtime.Error(
            f"{folder} holds a model, not a trainer's checkpoint. To start from it, use"
            " from_pretrained, or give it as weights= for a module on the meta device"
        )
    return Reader(path)


def _match(reader: Reader, name: str, like: torch.Tensor) -> runtime.SavedTensor:
    saved = reader.find(name)
    is_wide = saved.dtype in _WIDE or saved.block is not None
    converts = is_wide and like.is_floating_point() and like.itemsize > 1
    has_type = converts or _as_saved(like, saved).dtype == DTYPES[saved.dtype]
    if saved.shape != list(like.shape) or not has_type:
        raise runtime.Error(
            f"the checkpoint {reader.path} has '{name}' as {DTYPES[saved.dtype]} {saved.shape}, but"
            f" the trainer needs {like.dtype} {list(like.shape)}"
        )
    return saved


def _as_saved(tensor: torch.Tensor, saved: runtime.SavedTensor) -> torch.Tensor:
    return _weights.signless(tensor) if saved.dtype == "i8" else tensor


def _match_weights(
    reader: Reader, module: torch.nn.Module, trained: Mapping[str, int], run: Any
) -> _Saved:
    """fp8-run saves only those that its program has."""
    weights = {}
    for tensor, paths in paths_of(module).items():
        name, *others = [each for each in paths if each in reader.tensors] or paths[:1]
        if others:
            raise runtime.Error(
                f"the checkpoint {reader.path} has both '{name}' and '{others[0]}', but the module"
                " ties them, so one would be lost"
            )
        if run or paths[0] in trained or name in reader.tensors:
            weights[paths[0]] = _match(reader, name, tensor)
    known = _weights.stored_wholes(module)
    if unknown := [name for name in (run["weights"] if run else []) if name not in known]:
        raise runtime.Error(
            f"the checkpoint {reader.path} has '{unknown[0]}', which the module lacks"
        )
    return weights


def _match_transients(reader: Reader, module: torch.nn.Module) -> _Saved:
    """A checkpoint has those that its steps wrote."""
    saved = {path: x for path, x in transients_of(module).items() if path in reader.tensors}
    return {path: _match(reader, path, each) for path, each in saved.items()}


def _match_moments(reader: Reader, module: torch.nn.Module, trained: Mapping[str, int]) -> _Saved:
    return {
        name: _match(reader, name, module.get_parameter(path))
        for path in trained
        for key in optimizers.MOMENTS
        if (name := f"{path}.{key}") in reader.tensors
    }


def _warn_of_surplus(reader: Reader, module: torch.nn.Module) -> None:
    """It cannot be an error: a program of fp8-run's may keep state that no module has."""
    paths = {*_weights.stored_wholes(module), *transients_of(module)}
    known = {*paths, *optimizers.COUNTS, Signature.SEED}
    known.update(f"{path}.{key}" for path in paths for key in optimizers.MOMENTS)
    known.update(name for name, x in _weights.stored_tensors(module).items() if x.is_meta)
    surplus = sorted(
        name
        for name in reader.tensors.keys() - known
        if not values.is_packed(name) and not name.endswith(_HISTORY)
    )
    if surplus:
        warnings.warn(
            f"the module lacks {len(surplus)} of the tensors in the checkpoint {reader.path}, such"
            f" as '{surplus[0]}'; they are not loaded",
            stacklevel=4,
        )


def _read_small(
    reader: Reader, module: torch.nn.Module, weights: _Saved, options: Options
) -> dict[str, torch.Tensor]:
    """Counters, amax histories, transients, and buffers that have no memory."""
    count = torch.tensor(0, device="cpu")
    saved = {name: _match(reader, name, count) for name in optimizers.COUNTS}
    if "delayed" in options.recipe:
        saved |= {name: x for name, x in reader.tensors.items() if name.endswith(_HISTORY)}
    paths = [*transients_of(module), *(path for path, x in module.named_buffers() if x.is_meta)]
    saved |= {path: weights[path] for path in paths if path in weights}
    return {name: reader.read(each.name) for name, each in saved.items()}


def _divide(
    reader: Reader, module: torch.nn.Module, trained: Mapping[str, int], weights: _Saved
) -> tuple[Targets, _Saved]:
    """Those that fill the module, and the trained ones that it would round or has no memory for."""
    tensors, filled, kept = _weights.stored_wholes(module) | transients_of(module), {}, {}
    for path, saved in weights.items():
        tensor = tensors[path]
        if not tensor.is_meta:
            filled[saved.name] = _as_saved(tensor, saved)
        if path in trained and (tensor.is_meta or DTYPES[saved.dtype].itemsize > tensor.itemsize):
            kept[path] = saved
    return Targets(filled, reader, strict=True), kept


def _check_frozen_in_files(
    reader: Reader,
    module: torch.nn.Module,
    trained: Mapping[str, int],
    weights: _Saved,
    options: Options,
    party: Party,
) -> None:
    """Programs go on reading frozen weights on the meta device from `weights=`."""
    if not options.weights:
        return

    def digest(tensor: torch.Tensor, dtype: torch.dtype) -> int:
        is_quantized = isinstance(tensor, QuantizedTensor)
        return checksum((tensor.dequantize() if is_quantized else tensor).to(dtype))

    paths, parameters = paths_of(module), dict(module.named_parameters())
    frozen = [
        x for x in weights.keys() & parameters.keys() - trained.keys() if parameters[x].is_meta
    ]
    for path in party.share({path: weights[path].bytes for path in frozen}):
        each = parameters[path]
        given = read_whole(module, options.weights, each, paths[each])
        wide = None if isinstance(each, QuantizedTensor) else each.dtype
        if digest(given, each.dtype) != digest(reader.read(weights[path].name, wide), each.dtype):
            raise ValueError(
                f"'{path}' is frozen and on the meta device, so it comes from {options.weights},"
                f" but the checkpoint has other values. Pass weights='{reader.path}'"
            )


def _check_optimizer(
    reader: Reader, optimizer: torch.optim.Optimizer, run: Any, moments: _Saved, steps: int
) -> None:
    if run:
        saved = f"{run['optimizer']} with {len(run['param_groups'])} parameter groups"
        own = f"{type(optimizer).__name__} with {len(optimizer.param_groups)} parameter groups"
    else:
        has = sorted({each.rpartition(".")[2] for each in moments})
        needs = optimizers.MOMENTS_OF[optimizers.kind_of(optimizer)]
        saved, own = (f"an optimizer with {' and '.join(x) or 'no moments'}" for x in (has, needs))
    if saved != own and (run or steps):
        raise ValueError(f"the checkpoint {reader.path} is of {saved}, but the trainer has {own}")


def _check_groups(reader: Reader, trained: Mapping[str, int], saved: Mapping[str, int]) -> None:
    """Settings go to the groups by their order."""
    for path, group in trained.items():
        if saved.get(path, group) != group:
            raise ValueError(
                f"the checkpoint {reader.path} has '{path}' in parameter group {saved[path]}, but"
                f" the optimizer has it in group {group}"
            )


def _random_states(
    reader: Reader, found: Mapping[str, Any], party: Party, device: torch.device | None
) -> list[tuple[torch.Generator, torch.Tensor]]:
    """A rank that the saved run lacked takes the state that all had, or else keeps its own."""
    states, savers = found.get(RANDOM, {}), values.savers(reader)
    if states and party.rank not in savers:
        last = values.unpack(reader, savers[-1]).get(RANDOM, {})
        states = {kind: x for kind, x in states.items() if kind in last and x.equal(last[kind])}
    pairs = [(x, states[kind]) for kind, x in generators(device).items() if kind in states]
    for generator, state in pairs:
        torch.Generator(generator.device).set_state(state)  # Raises while nothing has changed.
    return pairs
