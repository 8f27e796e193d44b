"""Turns a PyTorch module into the compiler's input form.

Importing this package is cheap. `torch.export` and the tables of ops load only when
`import_module` runs, so a cached program can be called with its `Signature` alone.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .errors import Place, Problem, UnsupportedError
from .options import Options
from .signature import Check, Input, Signature, State, Tensor, Weight, flatten_arguments

__all__ = [
    "Check",
    "Imported",
    "Input",
    "Options",
    "Place",
    "Problem",
    "Signature",
    "State",
    "Tensor",
    "UnsupportedError",
    "Weight",
    "flatten_arguments",
    "import_module",
]


class Imported(NamedTuple):
    mlir: str
    signature: Signature


def import_module(
    module: torch.nn.Module,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    options: Options | None = None,
) -> Imported:
    """Imports `module(*args, **kwargs)` for these shapes, and leaves the module as it was.

    Of weights and arguments only shapes and dtypes count, so they may be on any device. Arguments
    that are not tensors, and the tensors in `Signature.constants`, become part of the program.

    Raises one `UnsupportedError` with everything that cannot be imported.
    """
    from .program import import_program

    return Imported(*import_program(module, tuple(args), dict(kwargs or {}), options or Options()))
