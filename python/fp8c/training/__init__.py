"""`Trainer`: the forward pass, the backward pass and the optimizer as one program."""

import copy
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

import torch

from .._cache import Entry
from .._checks import Checks
from .._fingerprint import Opaque
from .._module import original_of
from .._options import DEFAULT_TIMEOUT, Options, PathLike, path_of
from .._ranks import Ranks, process_rank
from .._weights import device_of
from ..checkpoint.parties import Party
from ..checkpoint.saving import Saving
from ..distributed.links import Link
from ..importer import Signature, flatten_arguments
from . import optimizers
from .batches import Replicas, Rows, stand_ins
from .files import check_not_requantized, read_whole
from .interrupts import uninterrupted
from .objective import Objective
from .program import Program
from .programs import Programs
from .resuming import resume
from .saving import collect

__all__ = ["Trainer"]


class Trainer(Opaque):
    """Trains `module` to lower `loss_fn(module, ...)`, which returns a loss or (loss, extras).

    `optimizer` is torch's SGD, Adam or AdamW. It says which parameters are trained and how, and is
    read at each step, so schedulers work. The trainer keeps the weights itself: the module's stay
    as they are until `update_module()`.

    The options are those of `compile`, and:

    microbatches: cut each batch into this many parts that run in turn.
    clip_grad_norm: scale the gradients down to this global norm.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        loss_fn: Callable[..., Any],
        **options: Any,
    ) -> None:
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"fp8c.Trainer takes a torch.nn.Module, not a {type(module).__name__}")
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise TypeError(f"expected a torch optimizer, not a {type(optimizer).__name__}")
        if not callable(loss_fn):
            raise TypeError(f"loss_fn must be a function, not a {type(loss_fn).__name__}")
        self.module, self.optimizer = original_of(module), optimizer
        self.grad_norm: torch.Tensor | None = None
        """Of the last step's gradients, before clipping."""
        self._options = Options.parse(options)
        self._ranks = Ranks.of_all(self._options)
        objective = Objective(self.module, loss_fn)
        self._programs = Programs(objective, optimizer, self._options, self._ranks)
        # What can be refused now need not wait for the first step.
        optimizers.kind_of(optimizer)
        self._programs.held_state()
        device_of(self.module, self._options)
        trained = optimizers.groups_of(optimizer, self.module)
        check_not_requantized(self.module, trained, self._options)

        self._replicas = Replicas(self._ranks) if self._ranks.peers else None
        if self._replicas:
            self._replicas.check_equal_weights(self.module)
        timeout = timedelta(seconds=self._options.timeout or DEFAULT_TIMEOUT)
        self._link = Link(self._ranks.peers, timeout) if self._ranks.peers else None
        self._checks = Checks()
        self._lock = threading.RLock()
        self._last_entry: Entry | None = None

    def step(self, *args: Any, **kwargs: Any) -> Any:
        """Returns what `loss_fn` does for this batch, before the update."""
        return self._call(optimizers.kind_of(self.optimizer), args, kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Returns what `loss_fn` does with the trained weights, in eval mode."""
        return self._call("none", args, kwargs)

    @property
    def step_count(self) -> int:
        """The steps that have changed the weights, counting those of Adam's earlier state."""
        with self._lock:
            return self._count(optimizers.STEP) - self._programs.uncounted()

    @property
    def skipped(self) -> int:
        """The steps that changed nothing, since a gradient was not finite."""
        with self._lock:
            return self._count(optimizers.SKIPPED)

    @property
    def dp_size(self) -> int:
        """How many parts of a batch the processes pass. A plain process passes all of it."""
        return self._ranks.mesh.dp if self._ranks.peers else 1

    @property
    def dp_rank(self) -> int:
        """Which of those parts this process passes."""
        return self._ranks.dp_rank

    def report(self) -> dict[str, Any]:
        """The compiler's report on the program of the last step, or before any, evaluation."""
        if self._last_entry is None:
            raise RuntimeError("there is no program yet: the first step compiles it")
        return copy.deepcopy(self._last_entry.report)

    def state_dict(self) -> dict[str, Any]:
        """Whole copies on the CPU, under the module's names. Trained weights are f32 or wider."""
        with self._lock:
            entries = self.module.state_dict(keep_vars=True)
            paths: dict[torch.Tensor, list[str]] = {}
            for path, each in entries.items():
                if isinstance(each, torch.Tensor):
                    paths.setdefault(each, []).append(path)
            state = self._programs.state
            state.take_from_module(state.written())
            values = {each: state.hand_out(name) for name, each in state.moving().items()}
            values |= state.read_loaded()
            rest = [each for each in paths if each not in values]
            values |= {x: x.detach().to("cpu", copy=True) for x in rest if not x.is_meta}
            if files := self._options.weights:
                values |= {
                    x: read_whole(self.module, files, x, paths[x]) for x in rest if x.is_meta
                }
            return entries | {path: values[each] for each in paths for path in paths[each]}

    def update_module(self) -> None:
        """Copies the trained weights and the buffers into the module, in place."""
        with self._lock:
            state = self._programs.state
            if self._options.weights:
                raise ValueError(
                    "a module on the meta device cannot hold values; use"
                    " load_state_dict(trainer.state_dict(), assign=True) when training is over"
                )
            if not state.is_ahead:
                state.take_from_module(state.written())
            for name in state.moving():
                state.copy_to_module(name)
            state.is_ahead = False

    def save(
        self,
        path: PathLike,
        extra: Mapping[str, Any] | None = None,
        *,
        parallel: bool = True,
        background: bool = False,
    ) -> Saving:
        """Saves all that the run needs to go on. `extra` holds plain values and tensors.

        The options are those of `fp8c.checkpoint.save`.
        """
        with self._lock, uninterrupted():
            state = self._programs.state
            state.take_from_module(state.written())
            party = Party(self._link, state.session)
            shards = functools.partial(collect, self._programs, self._options, party, extra)
            return party.save(path, shards, parallel=parallel, background=background)

    def load(self, path: PathLike, *, exchange: str | None = "broadcast") -> dict[str, Any]:
        """Goes on from a checkpoint of any mesh, and returns its `extra`. Errors change nothing."""
        with self._lock, uninterrupted():
            extra = resume(self._programs, self._options, Party(self._link), path, exchange)
            self._checks = Checks()
            self.grad_norm = None
            return extra

    def export_hf(
        self,
        path: PathLike,
        *,
        recipe: Any = None,
        skip: Any = None,
        format: str | None = None,
        tokenizer: Any = None,
    ) -> None:
        """Writes a folder that transformers loads, by default with the trainer's recipe and skip.

        format: "fp8" or "compressed-tensors". By default the first, if it can state the recipe.
        tokenizer: one, or its folder. By default, that which lies beside the model's own files.
        """
        from .exporting import export_hf  # It imports transformers, which takes seconds.

        chosen = {"recipe": recipe, "skip": skip, "format": format, "tokenizer": tokenizer}
        with self._lock:
            export_hf(
                self._programs, self._options, self._ranks, self._replicas, path_of(path), **chosen
            )

    def _count(self, name: str) -> int:
        count = self._programs.count(name)
        self._checks.collect(wait=True)
        return count

    def _call(self, train: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with self._lock:
            self._checks.collect(wait=False)
            leaves, structure = flatten_arguments(args, kwargs)
            leaves = [x.detach() if isinstance(x, torch.Tensor) else x for x in leaves]
            if self._replicas:
                rows = self._replicas.count_rows(leaves, train)
                program = self._programs.find(train, *structure.unflatten(stand_ins(leaves, rows)))
                leaves = self._distribute(self._replicas, program, leaves, rows)
            else:
                program = self._programs.find(train, *structure.unflatten(leaves))

            with uninterrupted():
                is_first_rank = self._ranks.peers[:1] in ((), (process_rank(),))
                outputs = program.run(leaves, self._programs.settings(program), is_first_rank)
                outputs = {name: each.to(self._programs.device) for name, each in outputs.items()}
                if train != "none":
                    self._programs.has_stepped = True
                    self._programs.state.note_step()
                    self.grad_norm = outputs[optimizers.GRAD_NORM]
                    optimizers.note_step(self.optimizer)
                if train != "none" or not self._programs.has_stepped:
                    self._last_entry = program.entry
            signature = program.entry.signature
            if signature.checks:
                self._checks.submit(outputs[Signature.CHECKS], signature.checks)
            return signature.rebuild(outputs)

    def _distribute(
        self, replicas: Replicas, program: Program, leaves: list[Any], rows: Rows
    ) -> list[Any]:
        """Usually a rank has the rows that the program deals it. If not, all get all rows."""
        if rows not in program.takes_parts:
            # Microbatches deal a rank several runs of rows. Only extras would show the new order.
            has_rows = any(each.shape for each in program.entry.signature.outputs)
            keeps_order = (self._options.microbatches or 1) == 1 or not has_rows
            fits = keeps_order and program.fits(leaves, rows)
            program.takes_parts[rows] = all(replicas.exchange(fits))
        if program.takes_parts[rows]:
            return leaves
        return [replicas.join(x) if counts else x for x, counts in zip(leaves, rows, strict=True)]
