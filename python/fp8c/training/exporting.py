"""`Trainer.export_hf`: all processes gather each weight in turn, and the first one writes it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from .._options import Options
from .._progress import progress
from ..huggingface.export import Export

Exchange = Callable[[Exception | None], list[Exception | None]]


def export_hf(
    module: torch.nn.Module,
    path: Path,
    options: Options,
    format: str | None,
    tokenizer: Any,
    *,
    value_of: Callable[[torch.Tensor], torch.Tensor],
    exchange: Exchange,
    is_first: bool,
) -> None:
    """`value_of` gives the trainer's value of a module's tensor, and takes all processes."""
    export = Export.of(module, options)
    values: Iterator[torch.Tensor] = map(value_of, export.tensors.values())
    is_under_way = False

    def share(error: Exception | None) -> None:
        if first := exchange(error)[0]:
            raise error or first

    def check_in() -> None:
        nonlocal is_under_way
        share(None)
        is_under_way = True

    with progress("exporting"):
        failure = None
        if not is_first:
            check_in()
        else:
            try:
                export.write(path, options, format, tokenizer, values, check_in)
            except Exception as error:
                failure = error
        # After a failure of the first process, the others still need its parts.
        for _ in values if is_under_way else ():
            pass
        share(failure)
