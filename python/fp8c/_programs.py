"""A module's programs, one for each kind of call, over one copy of its weights."""

import dataclasses
import threading
import weakref
from collections.abc import Hashable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import torch

from . import _arguments, _build, _cache, _nesting, _weights, importer
from ._checks import Checks
from ._fingerprint import Opaque
from ._native import runtime
from ._observation import Observation
from ._options import DTYPES, Options
from ._program import Program
from ._progress import progress
from ._ranks import Ranks, process_rank
from ._replicas import Replicas

_MOST_LOADED = 64

last_entries: weakref.WeakKeyDictionary[torch.nn.Module, _cache.Entry] = weakref.WeakKeyDictionary()
"""The program that each module last needed, in any set."""


class ProgramSet(Opaque):
    """Compiles on demand, through the cache. All its programs share their state, by name.

    It does not refer to the module, which comes with each call, so it may be kept in a table with
    weak keys. One thread at a time may use it and its programs: the one that holds `lock`.
    """

    seen: Observation
    """The module, as `find` last saw it."""

    def __init__(
        self,
        options: Options,
        importing: importer.Options | None = None,
        wrap: _build.Wrap | None = None,
        *,
        per_replica: bool = False,
    ) -> None:
        """Programs take trained weights as operands if `importing` asks for gradients.

        With `per_replica` they take all weights so, and all processes run them together.
        """
        self.options = options
        self.lock = threading.RLock()
        self.loads = 0
        """How many programs it has loaded so far."""
        self.reloads = 0
        """How often it has given loaded programs new weights."""
        self.last_entry: _cache.Entry | None = None
        self.values = _weights.Values([])
        """Of the module's tensors, those that programs hold or were compiled with."""
        self.unwatched: list[torch.Tensor] = []
        """The others."""
        self._ranks = Ranks.of_all(options) if per_replica else Ranks.of_replica(options)
        self.is_sharded = per_replica and options.fsdp and self._ranks.spans_replicas
        self._importing = dataclasses.replace(
            importing or importer.Options(),
            whole_outputs=bool(self._ranks.peers),
            param_dtype=DTYPES[options.param_dtype] if options.param_dtype else None,
        )
        self._wrap, self._per_replica = wrap, per_replica
        self._passes_weights = per_replica or self._importing.gradients
        self._checks = Checks()

        self._programs: dict[Hashable, Program] = {}
        self._session: runtime.Session | None = None
        self._session_device: torch.device | None = None
        self._paths: dict[str, str] = {}
        """For each weight that the sessions hold, its path in the module."""
        self._state_paths: set[str] = set()

    def find(
        self, module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Program:
        """The program for this call, with the weights that the module has now."""
        if self._session is None or self._session.ended:
            self.forget()
        elif not (self.seen.snapshot.is_current() and self.values.are_current()) or (
            self._passes_weights and not self.seen.forms_are_current()
        ):
            self._catch_up(module)
        key = _arguments.key_in_memory(args, kwargs)
        if self._importing.gradients:
            key = key, _arguments.wanted_gradients(args, kwargs)
        program = self._programs.get(key)
        if program is None:
            program = self._add(module, args, kwargs)
            self._programs[key] = program
            if len(self._programs) > _MOST_LOADED:
                del self._programs[next(iter(self._programs))]
        last_entries[module] = self.last_entry = program.entry
        return program

    def held_weights(self) -> list[torch.Tensor]:
        return [self.seen.stored[path] for path in self._paths.values()]

    def note_written(self, program: Program) -> None:
        """The program has changed its buffers itself, so its state holds their values already."""
        fixed = set(self._paths.values())
        fixed.update(*(each.signature.constants for each in self._programs.values()))
        if not any(each.path in fixed for each in program.signature.state):
            self._watch()

    def device(self, module: torch.nn.Module) -> torch.device:
        """Where inputs belong."""
        return _weights.device_of(module, self.options) or torch.device("cpu")

    def check(self) -> None:
        """Waits for calls queued on a GPU, and raises the IndexError of any."""
        self._checks.collect(wait=True)

    def agree(self, values: torch.Tensor) -> torch.Tensor:
        """Gives all processes of this replica the first one's vector of non-negative integers."""
        if not self._ranks.peers or self._session is None:
            return values
        is_first = process_rank() == self._ranks.peers[0]
        agreed = [self._session.maximum(each if is_first else -1) for each in values.tolist()]
        return values.new_tensor(agreed)

    def drop_state(self) -> None:
        """Unloads the programs and their state, but keeps the weights."""
        self._programs.clear()

    def forget(self) -> None:
        """Unloads everything. The next call starts from the module and the cache."""
        self._programs.clear()
        self._paths.clear()
        self._state_paths.clear()
        self._session = None

    def _observe(self, module: torch.nn.Module) -> None:
        self.seen = Observation(module, self.options, sharded=self.is_sharded)
        self._watch()

    def _watch(self) -> None:
        """A weight that is an operand may change freely: each call reads it anew."""
        if self._passes_weights:
            stored, paths = self.seen.stored, {*self._paths.values(), *self._state_paths}
            held = {id(stored[path]) for path in paths if path in stored}
            self.unwatched = [each for each in self.seen.weights if id(each) not in held]
        passed = set(map(id, self.unwatched))
        self.values = _weights.Values(x for x in self.seen.tensors if id(x) not in passed)

    def _catch_up(self, module: torch.nn.Module) -> None:
        """Something was assigned or written: perhaps nothing that matters, or only values."""
        seen, values = self.seen, self.values
        # Until the weights are in, there is no session: an error or Ctrl-C leaves nothing stale.
        session, self._session = self._session, None
        self._observe(module)
        if session is None or not seen.has_same_programs(self.seen):
            self.forget()
            return
        if not (values.watches_the_same(self.values) and values.are_current()):
            if self._state_paths or self._per_replica:
                self.forget()
                return
            tensors = dict(zip(self._paths, self.held_weights(), strict=True))
            self.reloads += 1
            with progress("loading weights"):
                session.reload(_weights.lend(tensors, self.options))
            for program in self._programs.values():
                program.session.reset_state()
        self._session = session

    def _add(
        self, module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Program:
        _nesting.check_parts(module, self.options)
        self._observe(module)
        if self._importing.gradients:
            self._check_pipeline_differentiates()
            _weights.check_trainable(self.seen.stored, as_operands=self._per_replica)
        device = _arguments.check_devices(args, kwargs, self.seen.device)
        if device != self._session_device:
            self.forget()
        dump_dir = self.options.dump_dir
        if dump_dir and self._importing.gradients:
            dump_dir /= "backward"
        entry = _build.fetch(
            module,
            args,
            kwargs,
            device,
            digest=self.seen.digest,
            importing=dataclasses.replace(self._importing, **self.options.stored_layers()),
            flags=self._flags(device),
            wrap=self._wrap,
            dump_dir=_build.dump_dir_of(dump_dir, self.loads),
        )
        if not self.seen.snapshot.is_current():
            self._observe(module)
        with progress("loading weights"):
            program = self._load(module, entry, device)
        program.circumstances = _arguments.Circumstances(args, kwargs)
        return program

    def _check_pipeline_differentiates(self) -> None:
        if self._ranks.mesh.pp > 1 and (self._per_replica or self.options.microbatches):
            raise RuntimeError(
                "a pipeline with microbatches, or under torch.distributed, has no backward() of its"
                " own. Train it with fp8c.Trainer, or call it under torch.no_grad()"
            )

    def _flags(self, device: torch.device) -> list[str]:
        flags = self.options.flags(_build.target_of(self.options, device), self._ranks.mesh)
        if self._importing.gradients:
            flags += ["--backward", *self.options.training_flags()]
        elif self._per_replica and not self.options.fsdp:
            flags.append("--no-fsdp")
        elif self.options.microbatches and self._wrap is None:
            flags.append(f"--microbatches={self.options.microbatches}")
        return [*flags, "--per-replica"] if self._per_replica else flags

    def _load(self, module: torch.nn.Module, entry: _cache.Entry, device: torch.device) -> Program:
        prefix, signature = self._importing.strip_prefix, entry.signature
        paths = {each.name: each.path.removeprefix(prefix) for each in signature.weights}
        held = {x.name: paths[x.name] for x in entry.program.tensors if x.role == "weight"}
        state = {x.name: x.path.removeprefix(prefix) for x in signature.state if x.path}
        buffers = {name: attrgetter(path)(module) for name, path in state.items()}
        tensors = {name: self.seen.stored[path] for name, path in held.items()}
        weights = _weights.lend(tensors | buffers, self.options)

        session = self._open(entry.program, device)
        session.load(weights)
        program = Program(
            entry,
            session,
            device,
            self._checks,
            buffers,
            paths,
            self._ranks,
            votes=self._per_replica,
            casts=bool(self.options.param_dtype),
        )
        self._session, self._session_device = session, device
        self._paths |= held
        self._state_paths.update(state.values())
        if self._passes_weights:
            self._watch()
        self.loads += 1
        return program

    def _open(self, program: runtime.Program, device: torch.device) -> runtime.Session:
        if self._per_replica:
            replicas = Replicas.of(self._ranks, self.options, program.target, device)
            return replicas.admit(program, self._ranks, self.options, device.index, self._session)
        if self._session is None:
            return self._ranks.open(program, self.options, device.index)
        return self._session.sibling(program, share_state=bool(self._programs))
