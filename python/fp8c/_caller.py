"""Chooses, for each call of a compiled module, between inference and a differentiable program."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from . import _autograd, _deferred, _weights, importer
from ._arguments import flatten
from ._fingerprint import Opaque
from ._observation import wants_gradient
from ._options import Options
from ._program import Program
from ._programs import ProgramSet
from ._ranks import Ranks


class Caller(Opaque):
    """One thread at a time may use it: the one that holds `inference.lock`."""

    def __init__(self, module: torch.nn.Module, options: Options) -> None:
        ranks = Ranks.of_all(options)
        # A pipeline's replicas each keep their stages' weights, and run on their own.
        has_shards = ranks.mesh.pp == 1 and (options.fsdp or options.global_scales)
        run_together = ranks.spans_replicas and has_shards
        self.inference = ProgramSet(options, per_replica=run_together and not options.weights)
        self.training = ProgramSet(
            options, importer.Options(gradients=True), per_replica=bool(ranks.peers)
        )
        self.last = self.inference
        """The set that ran last."""
        self._expects_backward = {True: self.inference.is_sharded, False: False}
        """For each value of the module's `training`."""
        self._hub: _deferred.Hub | None = None

        _weights.device_of(module, options, sharded=self.inference.is_sharded)
        if self.inference.is_sharded:
            from ._sharding import shard  # DTensor takes half a second to import.

            shard(module, ranks.mesh)

    def call(self, module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        leaves, _ = flatten(args, kwargs)
        records = torch.is_grad_enabled()
        if records and self._is_for_training(module) and _has_gradients(module, leaves):
            return self._differentiate(module, args, kwargs, leaves)

        self.last = programs = self.inference
        program = programs.find(module, args, kwargs)
        if program.buffers and records and module.training and _has_gradients(module, leaves):
            self.note_backward(is_training=True)  # A backward pass could not repeat this call.
            return self._differentiate(module, args, kwargs, leaves)
        seed = program.draw_seed()
        outputs = program.forward(program.operands(leaves, programs.seen.stored, seed))
        if program.buffers:
            programs.note_written(program)
        if records and outputs:
            outputs = self._defer(module, program, leaves, seed, outputs)
        return program.signature.rebuild(outputs)

    def expect_training(self) -> None:
        self._expects_backward[True] = True

    def note_backward(self, *, is_training: bool) -> None:
        """Later calls in this mode go straight to the differentiable program."""
        if not self._expects_backward[is_training]:
            self._expects_backward[is_training] = True
            self.inference.forget()  # Its copy of the weights is about to go stale.
            self._hub = None
        if self.training.last_entry:
            self.last = self.training

    def _is_for_training(self, module: torch.nn.Module) -> bool:
        # Checkpointing needs each run of a call to save the same tensors, and offloading all.
        return self._expects_backward[module.training] or _saves_through_hooks()

    def _differentiate(
        self,
        module: torch.nn.Module,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        leaves: Sequence[Any],
    ) -> Any:
        programs = self.training
        program = programs.find(module, args, kwargs)
        self.last = programs
        operands = program.operands(leaves, programs.seen.stored, program.draw_seed())
        outputs = _autograd.differentiate(programs, program, operands)
        if program.buffers:
            programs.note_written(program)
        return program.signature.rebuild(outputs)

    def _defer(
        self,
        module: torch.nn.Module,
        program: Program,
        leaves: Sequence[Any],
        seed: torch.Tensor | None,
        outputs: dict[str, torch.Tensor],
    ) -> dict[str, torch.Tensor]:
        programs, hub = self.inference, self._hub
        wanted = list(map(wants_gradient, programs.seen.weights))
        if hub is None or hub.seen is not programs.seen or hub.wanted != wanted:
            hub = self._hub = _deferred.Hub(programs.seen, wanted)
        tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
        if not (hub.trained or any(map(wants_gradient, tensors))):
            return outputs
        others = [torch.Tensor if isinstance(each, torch.Tensor) else each for each in leaves]
        values = None if program.buffers else programs.values
        call = _deferred.Call(self, module, hub, values, program.circumstances, others, seed)
        return call.attach(outputs, tensors, programs.unwatched)


def _has_gradients(module: torch.nn.Module, leaves: Sequence[Any]) -> bool:
    tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
    return any(map(wants_gradient, tensors)) or any(map(wants_gradient, module.parameters()))


def _saves_through_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
