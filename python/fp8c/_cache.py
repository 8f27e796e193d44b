"""Traces and compiled programs on disk, shared by a user's processes.

An entry is the folder KEY-TOOLS. The key says what it computes. TOOLS says which PyTorch traced it,
on which kind of device, and which compiler made it; only a machine without a compiler accepts other
tools than its own. An entry appears by a rename, so reading needs no lock. Making it takes the
key's lock, which the system releases however its holder ends.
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
from typing import Any, TypeVar

import torch

from . import _compiler, _native
from ._code import digest
from ._native import runtime
from ._progress import progress
from ._termination import unwinding_first
from .importer import Imported, Signature

_PROGRAM, _CONTENTS = "model.fp8x", "contents.json"
_KEY_DIGITS = 32

_T = TypeVar("_T")


@dataclass(frozen=True)
class Entry:
    program: runtime.Program
    signature: Signature
    report: dict[str, Any]


def trace(key: str, device: torch.device, run: Callable[[], Imported], *, renew: bool) -> Imported:
    """Kept apart from programs, so that trying another recipe or mesh costs no second trace."""

    def make(_: Path) -> Any:
        mlir, signature = run()
        return mlir, signature.to_json()

    def load(_: Path, contents: Any) -> Imported:
        return Imported(contents[0], Signature.from_json(contents[1]))

    return _fetch(_folder("traces", key, f"{torch.__version__} {device.type}"), make, load, renew)


def program(
    key: str,
    device: torch.device,
    build: Callable[[Path], tuple[Signature, dict[str, Any]]],
    *,
    renew: bool,
) -> Entry:
    """`build` writes a program to a path, and returns its signature and report."""

    def make(folder: Path) -> Any:
        signature, report = build(folder / _PROGRAM)
        return runtime.Program(folder / _PROGRAM).checksum, signature.to_json(), report

    def load(folder: Path, contents: Any) -> Entry:
        checksum, signature, report = contents
        program = runtime.Program(folder / _PROGRAM)
        if program.checksum != checksum:
            raise ValueError(f"{folder} holds the program of another entry")
        return Entry(program, Signature.from_json(signature), report)

    compiler = _compiler.identity()
    folder = _folder("programs", key, f"{torch.__version__} {device.type} {compiler}")
    if compiler is not None:
        return _fetch(folder, make, load, renew)
    others = folder.parent.glob(f"{_key_of(folder)}-*")
    for other in sorted(filter(Path.is_dir, others), key=os.path.getmtime, reverse=True):
        _check_private(other)
        if entry := _read(other, load):
            return entry
    raise FileNotFoundError(
        f"the program is damaged or not in {_root()}, and there is no {_native.COMPILER}"
    )


def _root() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("FP8C_CACHE_DIR") or caches / "fp8c").expanduser().absolute()


def _check_private(folder: Path) -> None:
    """Within a folder that others cannot enter, only the owners matter."""
    is_exposed = True
    for path in folder.parents[1], folder.parent, folder, folder / _CONTENTS, folder / _PROGRAM:
        if not os.path.exists(path):
            continue
        status = path.stat()
        is_writable = is_exposed and status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        if is_writable or status.st_uid not in (os.getuid(), 0):
            raise PermissionError(
                f"other users can write to {path}, and the cache's programs are machine code;"
                " make it private, or set FP8C_CACHE_DIR to a folder that is"
            )
        if path.is_dir() and not status.st_mode & (stat.S_IXGRP | stat.S_IXOTH):
            is_exposed = False


@contextmanager
def _writing() -> Iterator[None]:
    """Not around tracing, whose errors are the module's."""
    try:
        yield
    except OSError as error:
        message = f"cannot write to the cache {_root()}: {error.strerror}"
        raise OSError(error.errno, f"{message}; set FP8C_CACHE_DIR to another folder") from error


def _folder(kind: str, key: str, tools: str) -> Path:
    return _root() / kind / f"{key[:_KEY_DIGITS]}-{digest(tools.encode())[:16]}"


def _key_of(folder: Path) -> str:
    return folder.name[:_KEY_DIGITS]


def _fetch(
    folder: Path, make: Callable[[Path], Any], load: Callable[[Path, Any], _T], renew: bool
) -> _T:
    """`make` may put files into a folder, and returns JSON data. `load` gets both."""
    with _writing():
        folder.parents[1].mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.parent.mkdir(mode=0o700, exist_ok=True)
    _check_private(folder)
    if not renew and (found := _read(folder, load)):
        return found
    with _locked(folder.parent / f"{_key_of(folder)}.lock"):
        if not renew and (found := _read(folder, load)):
            return found
        with unwinding_first():
            contents = _write(folder, make)
        return load(folder, contents)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with _writing():
        file = path.open("a")
    with file:
        with progress("waiting for another process to compile"):
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _seal(folder: Path, text: bytes) -> bytes:
    return digest(_key_of(folder).encode() + text).encode()


def _read(folder: Path, load: Callable[[Path, Any], _T]) -> _T | None:
    """None if the entry is absent or damaged."""
    try:
        seal, _, text = (folder / _CONTENTS).read_bytes().partition(b"\n")
        return load(folder, json.loads(text)) if seal == _seal(folder, text) else None
    except (OSError, ValueError, runtime.Error):
        return None


def _write(folder: Path, make: Callable[[Path], Any]) -> Any:
    """The caller holds the key's lock."""
    prefix = f"{_key_of(folder)}.partial."
    for left_by_a_crash in folder.parent.glob(f"{prefix}*"):
        shutil.rmtree(left_by_a_crash, ignore_errors=True)
    with _writing():
        scratch = tempfile.TemporaryDirectory(prefix=prefix, dir=folder.parent)
    with scratch:
        new = Path(scratch.name, "new")
        new.mkdir(mode=0o700)
        text = json.dumps(make(new)).encode()
        with _writing():
            (new / _CONTENTS).write_bytes(_seal(folder, text) + b"\n" + text)
            if os.path.lexists(folder):
                folder.rename(Path(scratch.name, "old"))
            new.rename(folder)
    return json.loads(text)
