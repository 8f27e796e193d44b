"""From a module and a call to a program: traced and compiled, unless the cache has it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from . import _arguments, _cache, _compiler, importer
from ._code import package_identity
from ._fingerprint import Fingerprint
from ._nesting import inlined
from ._options import Options, glob_of
from ._progress import progress
from ._ranks import process_rank

_GPU_TARGETS = {(8, 9): "sm_89", (9, 0): "sm_90", (10, 0): "sm_100"}

Wrap = Callable[[torch.nn.Module], torch.nn.Module]
"""Makes the module to import, whose names are the given one's after a prefix."""


def fetch(
    module: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    device: torch.device,
    *,
    digest: str,
    importing: importer.Options,
    flags: Sequence[str],
    wrap: Wrap | None = None,
    dump_dir: Path | None = None,
) -> _cache.Entry:
    """`digest` is the module's fingerprint. Tracing swaps some of its attributes for equal ones."""
    call = _arguments.key_on_disk(args, kwargs, device)
    if importing.gradients:
        call.append(_arguments.wanted_gradients(args, kwargs))
    trace_key = Fingerprint([digest, package_identity(), importing, wrap, call]).hexdigest()
    name = type(module).__name__

    def trace() -> importer.Imported:
        with progress(f"tracing {name}"), inlined(module):
            return importer.import_module(wrap(module) if wrap else module, args, kwargs, importing)

    def build(output: Path) -> tuple[importer.Signature, dict[str, Any]]:
        mlir, signature = _cache.trace(trace_key, device, trace, renew=bool(dump_dir))
        full = _recomputing(flags, signature.recompute) if importing.gradients else flags
        with progress(f"compiling {name}"):
            return signature, _compiler.compile_program(mlir, full, output, dump_dir)

    key = Fingerprint([trace_key, list(flags)]).hexdigest()
    return _cache.program(key, device, build, renew=bool(dump_dir))


def _recomputing(flags: Sequence[str], blocks: Sequence[str]) -> list[str]:
    """Adds the blocks that have gradient checkpointing on to those that `flags` name."""
    prefix = "--recompute="
    globs = [each.removeprefix(prefix) for each in flags if each.startswith(prefix)]
    globs += map(glob_of, blocks)
    others = [each for each in flags if not each.startswith(prefix)]
    return [*others, prefix + ",".join(globs)] if globs else others


def dump_dir_of(folder: Path | None, earlier_programs: int) -> Path | None:
    """Each further rank and program has a folder within the first one's."""
    if folder is None:
        return None
    rank = f"rank-{process_rank()}" if process_rank() else ""
    return folder / rank / (f"program-{earlier_programs + 1}" if earlier_programs else "")


def target_of(options: Options, device: torch.device) -> str:
    if options.target or device.type == "cpu":
        return options.target or "cpu"
    capability = torch.cuda.get_device_capability(device)
    usable = [target for least, target in _GPU_TARGETS.items() if capability >= least]
    if not usable:
        raise ValueError(
            f"{torch.cuda.get_device_name(device)} has compute capability"
            f" {capability[0]}.{capability[1]}, and fp8c needs 8.9 or later"
        )
    return usable[-1]
