"""Finds a trainer's program for each call, and keeps up with the module and the optimizer."""

import math
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from .. import _arguments, _build, _weights, importer
from .._fingerprint import Fingerprint
from .._module import RecompileWarning
from .._native import runtime
from .._options import DTYPES, Options
from .._ranks import Ranks
from . import optimizers
from .cohorts import Cohorts
from .history import History
from .objective import PREFIX, Objective, for_evaluation
from .origin import Origin
from .program import Program
from .state import State

_MANY_PROGRAMS, _MOST_LOADED = 8, 64


class Programs:
    """Unlike a compiled module's, they hold the training, so only a checkpoint replaces them."""

    def __init__(
        self, objective: Objective, optimizer: torch.optim.Optimizer, options: Options, ranks: Ranks
    ) -> None:
        self._objective, self.module, self.optimizer = objective, objective.module, optimizer
        self._options, self._ranks = options, ranks
        self.device = torch.device("cpu")
        self.restart(None, History())

    def restart(self, origin: Origin | None, before: History) -> None:
        """Forgets all training. What follows goes on from `origin`, with the cache's programs."""
        self._before = before
        self.state = State(self._objective, self._options, self._ranks, origin)
        self.has_stepped = False
        self._had_momentum = before.had_momentum
        self._cohorts = Cohorts(before.steps)
        self._programs: dict[Hashable, Program] = {}
        self._loads = 0
        self._last_key: Hashable = None

        # The module and the optimizer, as they were last seen.
        self._digest = ""
        self._snapshot = runtime.Snapshot()
        self._values = _weights.Values([])
        self._members: Hashable = None
        self._groups: dict[str, int] = {}
        self._terms: dict[str, Any] = {}

    def held_state(self) -> dict[str, torch.Tensor]:
        paths = optimizers.groups_of(self.optimizer, self.module)
        trained = {path: self.module.get_parameter(path) for path in paths}
        return optimizers.held_state(self.optimizer, trained)

    def count(self, name: str) -> int:
        """One of the optimizer's counters, as a program has it or will have it."""
        count = self.state.count(name)
        return (
            int((self.state.loaded() | self.held_state()).get(name, 0)) if count is None else count
        )

    def uncounted(self) -> int:
        """How far the programs' count of steps is ahead of the user's."""
        is_sgd = isinstance(self.optimizer, torch.optim.SGD)
        return self._before.uncounted + is_sgd * int(self.held_state().get(optimizers.STEP, 0))

    def history(self) -> History:
        had_momentum = self._had_momentum if self.has_stepped else self._before.had_momentum
        steps = self._cohorts.steps(self.count(optimizers.STEP))
        return History(steps, had_momentum, self.uncounted())

    def find(self, train: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Program:
        """`train` is the value of --train."""
        call = train, _arguments.key_in_memory(args, kwargs)
        if self.state.buffers and (call != self._last_key or not self._is_current()):
            # Another program may take a running mean for frozen, and so get it from the module.
            written = self.state.written()
            for name in self.state.buffers:
                if name not in written:
                    self.state.copy_to_module(name)
        self._last_key = call
        self.catch_up()

        key = call, self._digest, *self._groups.values()
        while key not in self._programs:
            program = self._add(train, args, kwargs)
            if program.trained and self._cohorts.admit(program.trained):
                self._programs.clear()
                continue
            self._programs[key] = program
            if len(self._programs) > _MOST_LOADED:
                del self._programs[next(iter(self._programs))]
        return self._programs[key]

    def settings(self, program: Program) -> list[Mapping[str, Any]]:
        """Those of each of the program's groups, for a step that is about to be taken."""
        groups = self.optimizer.param_groups
        if not self.has_stepped and self._before.had_momentum is None:
            self._had_momentum = [bool(group.get("momentum")) for group in groups]
        if program.trained:
            optimizers.check_momentum(self.optimizer, self._had_momentum or [])
            self._cohorts.enter(program.trained, lambda: self.state.count(optimizers.STEP) or 0)
        return [
            groups[each[0]] | {"missed": self._cohorts.missed(each)} for each in program.cohorts
        ]

    def catch_up(self) -> None:
        if self._is_current() and (self.has_stepped or not self.state.has_ended):
            self.state.take_from_module([])
            return
        groups = optimizers.groups_of(self.optimizer, self.module)
        device = _weights.device_of(self._objective, self._options) or self.device
        trained = {path: self.module.get_parameter(path) for path in groups}
        terms = {
            "the set of trained parameters": {path: each.shape for path, each in trained.items()},
            "a trained parameter's dtype": {path: each.dtype for path, each in trained.items()},
            "the device": device,
            "the optimizer's state": _Identity(self.optimizer.state),
        }
        changes = [name for name, term in terms.items() if term != self._terms.get(name)]
        if changes and self.has_stepped:
            raise RuntimeError(
                f"{changes[0]} has changed since the first step. Call update_module(), and make a"
                " new optimizer and Trainer"
            )
        if changes or (self.state.has_ended and not self.has_stepped):
            self._programs.clear()
            self.state = State(self._objective, self._options, self._ranks, self.state.origin)
            self._cohorts = Cohorts(self._before.steps)
        self.state.take_from_module(self.state.written())
        self._groups, self._terms, self.device = groups, terms, device
        self._observe()

    def _list_members(self) -> Hashable:
        optimizer = self.optimizer
        return id(optimizer.state), *(
            (number, id(each), each.requires_grad)
            for number, group in enumerate(optimizer.param_groups)
            for each in group["params"]
        )

    def _is_current(self) -> bool:
        return (
            self._members == self._list_members()
            and self._snapshot.is_current()
            and self._values.are_current()
        )

    def _observe(self) -> None:
        fingerprint = Fingerprint(self._objective)
        self._digest, self._snapshot = fingerprint.hexdigest(), fingerprint.snapshot
        self._values = _weights.Values(fingerprint.tensors)
        self._members = self._list_members()

    def _add(self, train: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Program:
        options, evaluates = self._options, train == "none"
        device = _arguments.check_devices(args, kwargs, self.device)
        cohort_of = self._cohorts.divide(self._groups)
        cohorts = list(dict.fromkeys(cohort_of.values()))
        groups = {PREFIX + path: cohorts.index(each) for path, each in cohort_of.items()}
        options = replace(options, microbatches=self._count_microbatches(args, kwargs))
        importing = importer.Options(
            whole_outputs=bool(self._ranks.peers),
            strip_prefix=PREFIX,
            gradients=not evaluates,
            groups=groups,
            frozen=[path for path, _ in self._objective.named_parameters() if path not in groups],
            param_dtype=DTYPES[options.param_dtype] if options.param_dtype else None,
            **options.stored_layers(),
        )
        flags = options.flags(_build.target_of(options, device), self._ranks.mesh)
        entry = _build.fetch(
            self._objective,
            args,
            kwargs,
            device,
            digest=self._digest,
            importing=importing,
            flags=[f"--train={train}", *flags, *options.training_flags()],
            wrap=for_evaluation if evaluates else None,
            dump_dir=_build.dump_dir_of(options.dump_dir, self._loads),
        )
        session = self.state.load(entry, device.index, {} if evaluates else self.held_state())
        self._loads += 1
        if self._loads == _MANY_PROGRAMS:
            warnings.warn(
                f"the trainer has needed {_MANY_PROGRAMS} programs so far. Each new shape, dtype,"
                " Python number or value of an attribute needs its own. Pad batches to a few"
                " shapes, and pass numbers that vary as tensors",
                RecompileWarning,
                stacklevel=5,
            )
        return Program(entry, session, device, cohorts)

    def _count_microbatches(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> int | None:
        """They must be equal, which an epoch's last batch may not allow."""
        wanted, replicas = self._options.microbatches, self._ranks.mesh.dp
        if not wanted:
            return None
        leaves, _ = importer.flatten_arguments(args, kwargs)
        sizes = [len(x) for x in leaves if isinstance(x, torch.Tensor) and x.dim()]
        rows = math.gcd(*([each for each in sizes if each > 1] or sizes))
        count = max((n for n in range(1, wanted + 1) if rows % (n * replicas) == 0), default=1)
        if count != wanted:
            warnings.warn(
                f"{rows} rows do not divide into {wanted} microbatches on each of {replicas}"
                f" replicas, so batches of this shape run as {count}",
                stacklevel=6,
            )
        return count


class _Identity:
    """Equals another only if they hold the same object."""

    def __init__(self, held: object) -> None:
        self._held = held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._held is self._held
