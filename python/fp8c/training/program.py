"""One loaded program of a trainer: a step, or an evaluation."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._cache import Entry
from .._native import DTYPES, runtime, to_dlpack
from . import optimizers
from .batches import Rows
from .cohorts import Cohort
from .objective import PREFIX


class Program:
    def __init__(
        self, entry: Entry, session: runtime.Session, device: torch.device, cohorts: list[Cohort]
    ) -> None:
        self.entry, self._session, self.cohorts = entry, session, cohorts
        owners = {
            each.name.rpartition(".")[0]
            for each in entry.program.tensors
            if each.role == "state" and each.name.endswith(optimizers.MOMENTS)
        }
        self.trained = frozenset(
            each.path.removeprefix(PREFIX)
            for each in entry.signature.weights
            if each.name in owners
        )
        """The weights whose moments it advances."""
        # The runtime copies between the host and a GPU program, but a CPU program knows no GPU.
        self._staging = torch.device("cpu") if entry.program.target == "cpu" else device
        (main,) = entry.program.entries
        self._leaf_of = {each.name: each.leaf for each in entry.signature.inputs}
        self._inputs = [(each.name, each.shape, DTYPES[each.dtype]) for each in main.inputs]
        self._outputs = [(each.name, each.shape, DTYPES[each.dtype]) for each in main.outputs]
        self._local_shapes = {each.name: session.local_shape(each.index) for each in main.inputs}
        self.takes_parts: dict[Rows, bool] = {}
        """Whether, in a batch that is divided so, all ranks have just the rows that they need."""

    def fits(self, leaves: Sequence[Any], rows: Rows) -> bool:
        """Whether these are this rank's parts."""
        return all(
            list(leaves[leaf].shape) == self._local_shapes[name]
            for name, leaf in self._leaf_of.items()
            if rows[leaf] and name in self._local_shapes
        )

    def run(
        self, leaves: Sequence[Any], settings: Sequence[Mapping[str, Any]], is_first_rank: bool
    ) -> dict[str, torch.Tensor]:
        staging, inputs = self._staging, []
        for name, shape, dtype in self._inputs:
            if name in self._leaf_of:
                value = leaves[self._leaf_of[name]].to(staging, dtype).contiguous()
            elif name == self.entry.signature.seed:
                drawn = int(torch.randint(2**62, (), device="cpu"))
                seed = self._session.maximum(drawn if is_first_rank else -1)
                value = torch.tensor(seed, device="cpu")
            else:
                value = optimizers.hyperparameter(settings[: shape[0]], name)
            # The runtime would wait for the GPU around each copy from the host.
            inputs.append(to_dlpack(value.to(staging, non_blocking=True)))
        outputs = {
            name: torch.empty(shape, dtype=dtype, device=staging)
            for name, shape, dtype in self._outputs
        }
        stream = torch.cuda.current_stream(staging).cuda_stream if staging.type == "cuda" else None
        self._session.call(0, inputs, [to_dlpack(each) for each in outputs.values()], stream)
        return outputs
