"""Compiled modules inside a module that is compiled too. They become part of its program."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ._options import Options

_HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"


class StandIn(torch.nn.Module):
    """Computes what `original` does, behind a call that cannot be traced."""

    original: torch.nn.Module
    _options: Options


def check_parts(module: torch.nn.Module, options: Options) -> None:
    """Refuses a compiled part if inlining it would lose something."""
    for path, part in module.named_modules():
        if not isinstance(part, StandIn):
            continue
        if any(vars(part)[name] for name in _HOOKS):
            raise ValueError(f"'{path}' is compiled already; move its hooks to its .original")
        if part._options != options:
            raise ValueError(
                f"'{path}' is compiled already, with other options; put its .original in its place"
            )


@contextmanager
def inlined(module: torch.nn.Module) -> Iterator[None]:
    """Meanwhile, each compiled part's original has its place."""
    places = [
        (owner._modules, name, part)
        for owner in module.modules()
        for name, part in owner._modules.items()
        if isinstance(part, StandIn)
    ]
    try:
        for table, name, part in places:
            table[name] = part.original
        yield
    finally:
        for table, name, part in places:
            table[name] = part
