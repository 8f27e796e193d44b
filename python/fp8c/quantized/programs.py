"""Runs one operator eagerly, as a program of its own: compiled for each shape, and cached."""

import ctypes
import threading
import weakref
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import torch

from .. import _build, _cache, _compiler
from .._code import digest
from .._native import runtime, to_dlpack
from .._options import Options
from .._progress import progress
from .._weights import signless
from ..importer import Signature
from ..importer.operator import import_operator

_MOST_LOADED, _MOST_LOADED_FOR_A_WEIGHT = 256, 16
_SAMPLE_BYTES = 32


class _Family:
    """Sessions that share their scratch memory, and any weight."""

    def __init__(self, capacity: int, stamp: Hashable = None) -> None:
        self.stamp = stamp
        self._capacity = capacity
        self._sessions: dict[Hashable, runtime.Session] = {}

    def find(self, key: Hashable) -> runtime.Session | None:
        session = self._sessions.pop(key, None)
        if session is None or session.ended:
            return None
        self._sessions[key] = session  # The last one used goes last.
        return session

    def add(
        self,
        key: Hashable,
        program: runtime.Program,
        weights: dict[str, torch.Tensor],
        device: torch.device,
    ) -> runtime.Session:
        if elder := next((each for each in self._sessions.values() if not each.ended), None):
            session = elder.sibling(program)
        else:
            session = runtime.Session(
                program, threads=torch.get_num_threads(), gpu=device.index or 0
            )
        # Not lent: a session that kept its weight alive would never learn that it is unwanted.
        session.load(runtime.Weights({name: _export(each) for name, each in weights.items()}))
        self._sessions[key] = session
        if len(self._sessions) > self._capacity:
            del self._sessions[next(iter(self._sessions))]
        return session


_lock = threading.RLock()
_shared: dict[Hashable, _Family] = {}
_of_weights = weakref.WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, _Family]]()
"""By the memory of the codes, since each view of a weight is a new tensor."""


def run(op: Any, args: Sequence[Any], results: Sequence[torch.Tensor], weight: range) -> None:
    """Fills `results`. The arguments in `weight` seldom change, so they may be kept packed."""
    if not any(each.numel() for each in results):
        return
    device = results[0].device
    target = _build.target_of(Options(), device)
    tensors = {index: each for index, each in enumerate(args) if isinstance(each, torch.Tensor)}
    # A GPU reads codes where they are. Our GEMM for the CPU needs them in panels.
    held = [index for index in weight if index in tensors and target == "cpu"]
    key = op, *map(_describe, args)
    with _lock:
        family = _family((target, device, torch.get_num_threads()), [tensors[i] for i in held])
        session = family.find(key)
        if session is None:
            program = _compile(import_operator(op, args, held), target, device)
            weights = {op._schema.arguments[index].name: tensors[index] for index in held}
            session = family.add(key, program, weights, device)
    session.call(
        0,
        [_export(each) for index, each in tensors.items() if index not in held],
        list(map(_export, results)),
        torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None,
    )


def forget(written: torch.Tensor) -> None:
    """Drops any packed copy. Under inference_mode, nothing else would tell of the write."""
    if type(written) is torch.Tensor:
        with _lock:
            _of_weights.pop(written.untyped_storage(), None)


def _describe(argument: Any) -> Hashable:
    if isinstance(argument, torch.Tensor):
        return argument.shape, argument.dtype
    return tuple(argument) if isinstance(argument, list) else argument


def _export(tensor: torch.Tensor) -> object:
    return to_dlpack(signless(tensor.detach()).contiguous())


def _family(place: Hashable, weight: Sequence[torch.Tensor]) -> _Family:
    if not weight:
        return _shared.setdefault(place, _Family(_MOST_LOADED))
    codes, stamp = weight[0], tuple(map(_stamp, weight))
    views = _of_weights.setdefault(codes.untyped_storage(), {})
    view = place, codes.storage_offset(), codes.shape, codes.stride()
    if view not in views or views[view].stamp != stamp:
        views[view] = _Family(_MOST_LOADED_FOR_A_WEIGHT, stamp)
    return views[view]


def _stamp(tensor: torch.Tensor) -> Hashable:
    """Changes when the tensor is written. PyTorch does not count all writes, hence the bytes."""
    elements = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        elements *= size if stride == elements else 1
    leading = min(_SAMPLE_BYTES, min(elements, tensor.numel()) * tensor.itemsize)
    return (
        weakref.ref(tensor.untyped_storage()),
        tensor.storage_offset(),
        tensor.stride(),
        None if tensor.is_inference() else tensor._version,
        ctypes.string_at(tensor.data_ptr(), leading),
    )


def _compile(mlir: str, target: str, device: torch.device) -> runtime.Program:
    flags = [f"--target={target}", "--recipe=none"]

    def build(output: Path) -> tuple[Signature, dict[str, Any]]:
        with progress("compiling for a quantized tensor"):
            report = _compiler.compile_program(mlir, flags, output)
        return Signature([], [], [], [], {}, [], []), report

    key = digest(" ".join([*flags, mlir]).encode())
    return _cache.program(key, device, build, renew=False).program
