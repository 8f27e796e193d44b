"""What a module asks of autograd, of which a trace of its forward pass shows nothing."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from types import FrameType, SimpleNamespace
from typing import NamedTuple
from unittest import mock

import torch
from torch.utils import checkpoint

from .errors import Place, Problem

_APPLY = vars(torch.autograd.Function)["apply"].__func__.__code__
_CHECKPOINT = inspect.unwrap(checkpoint.checkpoint).__code__
_CALL = torch.nn.Module._call_impl.__code__


class Callers(NamedTuple):
    function: type | None
    """The outermost custom `autograd.Function` that is running."""
    checkpointed: torch.nn.Module | None
    """The outermost module that runs under a checkpoint."""


def find_callers(frame: FrameType | None) -> Callers:
    function = called = checkpointed = None
    while frame:
        if frame.f_code is _APPLY:
            function = frame.f_locals["cls"]
        elif frame.f_code is _CALL:
            called = frame
        elif frame.f_code is _CHECKPOINT and called:
            checkpointed = called.f_locals["self"]
        frame = frame.f_back
    return Callers(function, checkpointed)


def describe_lost_backward(function: type) -> str:
    return (
        f"the backward of the autograd.Function {function.__qualname__} would be lost; write it"
        " with detach(), or use torch.no_grad() if no gradient is needed"
    )


def describe_lost_hook(kind: str) -> str:
    return f"{kind} would never run; remove it, or use torch.no_grad() if no gradient is needed"


def find_backward_hooks(paths: Mapping[torch.nn.Module, str]) -> list[Problem]:
    return [
        Problem(describe_lost_hook(f"the backward hook {_name_of(hook)}"), Place(path))
        for module, path in paths.items()
        for hook in [*module._backward_pre_hooks.values(), *module._backward_hooks.values()]
    ]


def _name_of(hook: object) -> str:
    return getattr(hook, "__qualname__", type(hook).__qualname__)


@contextlib.contextmanager
def without_checkpoints() -> Iterator[None]:
    """Has `checkpoint` only call its function. Models hold it by reference, so its parts change."""
    with mock.patch.multiple(
        checkpoint,
        CheckpointFunction=SimpleNamespace(apply=lambda run, _keeps_rng, *args: run(*args)),
        _checkpoint_without_reentrant_generator=lambda *_, **__: iter([None]),
    ):
        yield
