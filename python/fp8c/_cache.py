"""Compiled programs on disk, shared by a user's processes.

An entry is the folder KEY-TOOLS: the key says what the program computes, and TOOLS which compiler
and PyTorch made it. It appears by a rename, so reading needs no lock. Building takes the key's
lock, which the system releases however its holder ends.
"""

import fcntl
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from . import _compiler, _native
from ._code import digest
from ._native import runtime
from ._progress import progress
from .importer import Signature

_PROGRAM, _DESCRIPTION = "model.fp8x", "entry.json"

Build = Callable[[Path], tuple[Signature, dict[str, Any]]]
"""Writes a program to a path, and returns its signature and report."""


@dataclass(frozen=True)
class Entry:
    program: runtime.Program
    signature: Signature
    report: dict[str, Any]


def fetch(key: str, build: Build, *, rebuild: bool = False) -> Entry:
    root, key = _root(), key[:32]
    compiler = _compiler.identity()
    if compiler is None:
        return _newest(root, key)
    folder = root / f"{key}-{digest(f'{compiler} {torch.__version__}'.encode())[:16]}"
    if not rebuild and (entry := _read(folder, key)):
        return entry
    with _locked(root / "locks" / key):
        if not rebuild and (entry := _read(folder, key)):
            return entry
        return _write(folder, key, build)


def _root() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    root = Path(os.environ.get("FP8C_CACHE_DIR") or caches / "fp8c").expanduser().absolute()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = root.stat()
    if status.st_uid not in (os.getuid(), 0) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(
            f"other users can write to the cache {root}, and its programs are machine code;"
            " make it private, or set FP8C_CACHE_DIR to a folder that is"
        )
    return root


def _newest(root: Path, key: str) -> Entry:
    for folder in sorted(root.glob(f"{key}-*"), key=os.path.getmtime, reverse=True):
        if entry := _read(folder, key):
            return entry
    raise FileNotFoundError(f"the program is not in {root}, and there is no {_native.COMPILER}")


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with path.open("a") as file:
        with progress("waiting for another process to compile"):
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _seal(key: str, program: runtime.Program, contents: Any) -> str:
    return digest(json.dumps([key, program.checksum, contents]).encode())


def _read(folder: Path, key: str) -> Entry | None:
    """None if the entry is absent or damaged."""
    try:
        seal, contents = json.loads((folder / _DESCRIPTION).read_bytes())
        program = runtime.Program(folder / _PROGRAM)
    except (OSError, ValueError, TypeError, runtime.Error):
        return None
    if seal != _seal(key, program, contents):
        return None
    return Entry(program, Signature.from_json(contents["signature"]), contents["report"])


def _write(folder: Path, key: str, build: Build) -> Entry:
    """The caller holds the key's lock."""
    for left_by_a_crash in folder.parent.glob(f"{key}.*"):
        shutil.rmtree(left_by_a_crash, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=f"{key}.", dir=folder.parent) as scratch:
        new = Path(scratch, "new")
        new.mkdir(mode=0o700)
        signature, report = build(new / _PROGRAM)
        program = runtime.Program(new / _PROGRAM)
        contents = {"signature": signature.to_json(), "report": report}
        (new / _DESCRIPTION).write_text(json.dumps([_seal(key, program, contents), contents]))
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        new.rename(folder)
    return Entry(program, signature, report)
