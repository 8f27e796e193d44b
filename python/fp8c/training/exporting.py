"""`Trainer.export_hf`: all processes gather each weight in turn, and the first one writes it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from .._options import Options
from .._progress import progress
from .._ranks import Ranks, process_rank
from .._termination import unwinding_first
from ..huggingface.export import Export
from .batches import Replicas
from .files import read_whole
from .programs import Programs
from .saving import paths_of


def export_hf(
    programs: Programs,
    options: Options,
    ranks: Ranks,
    replicas: Replicas | None,
    path: Path,
    *,
    recipe: Any,
    skip: Any,
    format: str | None,
    tokenizer: Any,
) -> None:
    asked = Options.parse({"recipe": recipe, "skip": skip})
    options = replace(
        options,
        recipe=options.recipe if recipe is None else asked.recipe,
        skip=options.skip if skip is None else asked.skip,
    )
    export, values = Export.of(programs.module, options), _Values(programs, options.weights)
    remaining = iter(export.tensors.values())
    is_under_way = False

    def share(error: Exception | None) -> None:
        if first := replicas.exchange(error)[0] if replicas else error:
            raise error or first

    def check_in() -> None:
        nonlocal is_under_way
        share(None)
        is_under_way = True

    with unwinding_first(), progress("exporting"):
        failure = None
        if ranks.peers and ranks.peers[0] != process_rank():
            check_in()
        else:
            try:
                export.write(
                    path, options, format, tokenizer, map(values.read, remaining), check_in
                )
            except Exception as error:
                failure = error
        # The first process too, if it has failed: the others still need its parts.
        for tensor in remaining if is_under_way else ():
            values.take_part(tensor)
        share(failure)


class _Values:
    """Of the module's tensors, as the trainer has them. Unlike `state_dict`, one at a time."""

    def __init__(self, programs: Programs, files: Path | None) -> None:
        self._module, self._state, self._files = programs.module, programs.state, files
        self._state.take_from_module(self._state.written())
        self._paths = paths_of(self._module)
        self._moving = {each: name for name, each in self._state.moving().items()}

    def read(self, tensor: torch.Tensor) -> torch.Tensor:
        state, paths = self._state, self._paths[tensor]
        if tensor in self._moving:
            return state.gather(self._moving[tensor])
        if (small := state.loaded().get(paths[0])) is not None:
            return small
        if state.origin and paths[0] in state.origin.on_disk(state.held):
            return state.origin.read(paths[0])
        if tensor.is_meta and self._files:
            return read_whole(self._module, self._files, tensor, paths)
        return tensor.detach()

    def take_part(self, tensor: torch.Tensor) -> None:
        """In place of `read`, for a process that does not need the value."""
        if tensor in self._moving:
            self._state.gather(self._moving[tensor])
