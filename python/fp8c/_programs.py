"""A module's programs, one for each kind of call, over one copy of its weights."""

import dataclasses
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch

from . import _arguments, _cache, _compiler, _weights, importer
from ._checks import Checks
from ._code import package_identity
from ._fingerprint import Fingerprint, Opaque
from ._native import runtime
from ._options import Options
from ._program import Program
from ._progress import progress
from ._ranks import Ranks, process_rank

_MOST_LOADED = 64
_GPU_TARGETS = {(8, 9): "sm_89", (9, 0): "sm_90", (10, 0): "sm_100"}

last_entries: weakref.WeakKeyDictionary[torch.nn.Module, _cache.Entry] = weakref.WeakKeyDictionary()
"""The program that each module last needed, in any set."""


class ProgramSet(Opaque):
    """Compiles on demand, through the cache. All its programs share their state, by name.

    It does not refer to the module, which comes with each call, so it may be kept in a table with
    weak keys. One thread at a time may use it and its programs: the one that holds `lock`.
    """

    def __init__(
        self,
        options: Options,
        importing: importer.Options | None = None,
        wrap: Callable[[torch.nn.Module], torch.nn.Module] | None = None,
    ) -> None:
        """`wrap` makes the module to import, whose names are the given one's after a prefix."""
        self.options = options
        self.lock = threading.RLock()
        self.loads = 0
        """How many programs it has loaded so far."""
        self.last_entry: _cache.Entry | None = None
        self._ranks = Ranks.choose(options)
        self._importing = importing or importer.Options()
        if self._ranks.peers:
            self._importing = dataclasses.replace(self._importing, whole_outputs=True)
        self._wrap = wrap
        self._checks = Checks()

        # The module, as it was last seen.
        self._digest = ""
        self._device: torch.device | None = None
        self._snapshot = runtime.Snapshot()
        self._values = _weights.Values([])
        self._parameters: Sequence[torch.Tensor] = []

        self._programs: dict[Hashable, Program] = {}
        self._session: runtime.Session | None = None
        self._session_device: torch.device | None = None
        self._paths: dict[str, str] = {}
        """For each weight that the sessions hold, its path in the module."""

    def find(
        self, module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Program:
        """The program for this call, with the weights that the module has now."""
        if self._session is None or self._session.ended:
            self.forget()
        elif not (self._snapshot.is_current() and self._values.are_current()):
            self._catch_up(module)
        key = _arguments.key_in_memory(args, kwargs)
        program = self._programs.get(key)
        if program is None:
            program = self._add(module, args, kwargs)
            self._programs[key] = program
            if len(self._programs) > _MOST_LOADED:
                del self._programs[next(iter(self._programs))]
        last_entries[module] = self.last_entry = program.entry
        return program

    def call(self, module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        program = self.find(module, args, kwargs)
        result = program.run(args, kwargs, self._parameters)
        if program.buffers and not self._is_read_elsewhere(program):
            # The program wrote these itself, and its state holds them already.
            self._values = _weights.Values(self._values.tensors)
        return result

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
        self._session = None

    def _is_read_elsewhere(self, writer: Program) -> bool:
        """Whether another program takes a buffer that this one changes for a fixed one."""
        fixed = set(self._paths.values())
        fixed.update(*(each.entry.signature.constants for each in self._programs.values()))
        return any(each.path in fixed for each in writer.entry.signature.state)

    def _observe(self, module: torch.nn.Module) -> None:
        fingerprint = Fingerprint(module)
        self._digest, self._device = (
            fingerprint.hexdigest(),
            _weights.device_of(module, self.options),
        )
        self._snapshot, self._values = fingerprint.snapshot, _weights.Values(fingerprint.tensors)
        self._parameters = list(module.parameters())

    def _catch_up(self, module: torch.nn.Module) -> None:
        """Something was assigned or written: perhaps nothing that matters, or only values."""
        identity, values = (self._digest, self._device), self._values
        # Until the weights are in, there is no session: an error or Ctrl-C leaves nothing stale.
        session, self._session = self._session, None
        self._observe(module)
        if session is None or identity != (self._digest, self._device):
            self.forget()
            return
        if not (values.watches_the_same(self._values) and values.are_current()):
            if any(program.buffers for program in self._programs.values()):
                self.forget()
                return
            stored = _weights.stored_tensors(module)
            tensors = {name: stored[path] for name, path in self._paths.items()}
            with progress("loading weights"):
                session.reload(_weights.lend(tensors, self.options))
            for program in self._programs.values():
                program.session.reset_state()
        self._session = session

    def _add(
        self, module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Program:
        device = _arguments.check_devices(args, kwargs, _weights.device_of(module, self.options))
        if device != self._session_device:
            self.forget()
        entry = self._fetch(module, args, kwargs, device)
        with progress("loading weights"):
            return self._load(module, entry, device)

    def _fetch(
        self,
        module: torch.nn.Module,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        device: torch.device,
    ) -> _cache.Entry:
        flags = self.options.flags(self.options.target or _target_of(device), self._ranks.mesh)
        self._observe(module)
        call = _arguments.key_on_disk(args, kwargs, device)
        traced = [self._digest, package_identity(), self._importing, self._wrap, call]
        trace_key = Fingerprint(traced).hexdigest()
        name, dump_dir = type(module).__name__, self._dump_dir()

        def trace() -> importer.Imported:
            with progress(f"tracing {name}"):
                wrapped = self._wrap(module) if self._wrap else module
                imported = importer.import_module(wrapped, args, kwargs, self._importing)
            self._observe(module)  # Tracing swaps some attributes for equal ones.
            return imported

        def build(output: Path) -> tuple[importer.Signature, dict[str, Any]]:
            mlir, signature = _cache.trace(trace_key, device, trace, renew=bool(dump_dir))
            with progress(f"compiling {name}"):
                return signature, _compiler.compile_program(mlir, flags, output, dump_dir)

        key = Fingerprint([trace_key, flags]).hexdigest()
        return _cache.program(key, device, build, renew=bool(dump_dir))

    def _dump_dir(self) -> Path | None:
        """Each further rank and program has a folder within the first one's."""
        if self.options.dump_dir is None:
            return None
        rank = f"rank-{process_rank()}" if process_rank() else ""
        return self.options.dump_dir / rank / (f"program-{self.loads + 1}" if self.loads else "")

    def _load(self, module: torch.nn.Module, entry: _cache.Entry, device: torch.device) -> Program:
        prefix, signature = self._importing.strip_prefix, entry.signature
        paths = {each.name: each.path.removeprefix(prefix) for each in signature.weights}
        stored = _weights.stored_tensors(module)
        buffers = {
            each.name: attrgetter(each.path.removeprefix(prefix))(module)
            for each in signature.state
            if each.path is not None
        }
        weights = _weights.lend(
            {name: stored[path] for name, path in paths.items()} | buffers, self.options
        )
        if self._session is None:
            session = runtime.Session(
                entry.program,
                threads=self.options.threads or torch.get_num_threads(),
                timeout=self.options.timeout or 300,
                gpu=device.index or 0,
                check_finite=self.options.check_finite,
                **self._ranks.meeting(),
            )
        else:
            session = self._session.sibling(entry.program, share_state=bool(self._programs))
        session.load(weights)
        program = Program(entry, session, device, self._checks, buffers)
        self._session, self._session_device = session, device
        self._paths |= paths
        self.loads += 1
        return program


def _target_of(device: torch.device) -> str:
    if device.type == "cpu":
        return "cpu"
    capability = torch.cuda.get_device_capability(device)
    usable = [target for least, target in _GPU_TARGETS.items() if capability >= least]
    if not usable:
        raise ValueError(
            f"{torch.cuda.get_device_name(device)} has compute capability"
            f" {capability[0]}.{capability[1]}, and fp8c needs 8.9 or later"
        )
    return usable[-1]
