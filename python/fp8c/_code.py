"""Where code comes from, and what identifies it on any machine and version of Python."""

import ast
import dis
import enum
import functools
import hashlib
import importlib.util
import linecache
import os
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

_STARTED = time.time()


class Origin(enum.Enum):
    FOUNDATION = enum.auto()
    """Python and PyTorch, known by name alone. Their versions are checked with the compiler's."""
    LIBRARY = enum.auto()
    """An installed package, known by its version and files."""
    USER = enum.auto()
    """All else, known by the code that is loaded."""


def home_of(value: Any) -> str:
    """The name of the Python module that defines a function or class, or an object's class."""
    if isinstance(value, FunctionType):
        # A decorator copies `__module__` from the function that it wraps.
        return str(value.__globals__.get("__name__"))
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, type | BuiltinFunctionType):
        return value.__module__ or "builtins"
    return type(value).__module__


def package_of(value: Any) -> str:
    return home_of(value).partition(".")[0]


def origin_of(value: Any) -> Origin:
    return _origin(package_of(value), _file_of(home_of(value)))


@functools.cache
def _origin(package: str, file: str) -> Origin:
    if package == "torch":
        return Origin.FOUNDATION
    if package in ("fp8c", "transformers") or {"site-packages", "dist-packages"} & {
        *Path(file).parts
    }:
        return Origin.LIBRARY
    # A user's file may hide a module of the standard library.
    is_standard = not file or Path(file).is_relative_to(Path(ast.__file__).parent)
    return Origin.FOUNDATION if package in sys.stdlib_module_names and is_standard else Origin.USER


def _file_of(module: str) -> str:
    return getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""


def digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def file_digest(path: str | Path) -> str:
    status = os.stat(path)
    return _file_digest(str(path), status.st_ino, status.st_size, status.st_ctime_ns)


@functools.cache
def _file_digest(path: str, *_version: int) -> str:
    return digest(Path(path).read_bytes())


@functools.cache
def library_identity(module: str) -> tuple[str, ...]:
    """The file counts too, since people do edit installed models."""
    version = str(getattr(sys.modules.get(module.partition(".")[0]), "__version__", ""))
    file = _file_of(module)
    if not (file.endswith(".py") and os.path.isfile(file)):
        return (version,)
    if os.stat(file).st_mtime > _STARTED:
        # The file may no longer be what is running, so no other process may use this key.
        return version, str(_STARTED)
    return version, file_digest(file)


@functools.cache
def package_identity() -> str:
    """Of fp8c's own Python, the importer among it."""
    files = sorted(
        os.path.join(folder, name)
        for folder, _, names in os.walk(Path(__file__).parent, followlinks=True)
        for name in names
        if name.endswith(".py")
    )
    return digest(" ".join(map(file_digest, files)).encode())


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that a function mentions."""
    return tuple(sorted({name for each in _nested(code) for name in each.co_names}))


@functools.lru_cache(maxsize=4096)
def operands_of(code: CodeType, *opnames: str) -> tuple[str, ...]:
    instructions = (step for each in _nested(code) for step in dis.get_instructions(each))
    return tuple(sorted({step.argval for step in instructions if step.opname in opnames}))


def imported_files(function: FunctionType) -> Iterator[str]:
    """The user's files that a function imports as it runs, which may not be loaded yet."""
    package = function.__globals__.get("__package__")
    for name in operands_of(function.__code__, "IMPORT_NAME"):
        for candidate in [name, f".{name}"] if package else [name]:
            try:
                spec = importlib.util.find_spec(candidate, package)
            except (ImportError, ValueError):
                continue
            file = spec.origin if spec and spec.has_location else None
            if spec and file and _origin(spec.name.partition(".")[0], file) is Origin.USER:
                yield file


def code_identity(function: FunctionType) -> tuple[Any, ...]:
    """A function's source where that is what runs, and otherwise its bytecode.

    Source is the same under every Python. But there may be none, or its file may have been edited
    since it was imported; so it counts only if it compiles to the very code that is loaded.
    """
    code = function.__code__
    if code.co_qualname.startswith("__create_fn__"):
        return ("generated for a dataclass",)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    on_its_line, last_line = _definitions("".join(lines)).get(code.co_firstlineno, ([], 0))
    if code in on_its_line:
        source = "".join(lines[code.co_firstlineno - 1 : last_line])
        return code.co_qualname, on_its_line.index(code), source
    return sys.implementation.cache_tag, _bytecode(code)


@functools.lru_cache(maxsize=64)
def _definitions(source: str) -> dict[int, tuple[list[CodeType], int]]:
    """For each line, the functions that begin on it, and the last line of any of them."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            codes = list(_nested(compile(tree, "", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return {}
    ends: dict[int, int] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
            ends[first] = max(ends.get(first, 0), node.end_lineno or first)
    return {
        first: ([code for code in codes if code.co_firstlineno == first], last)
        for first, last in ends.items()
    }


def _bytecode(code: CodeType) -> tuple[Any, ...]:
    return (
        (code.co_code, code.co_exceptiontable, code.co_flags),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
        tuple(_bytecode(each) if isinstance(each, CodeType) else each for each in code.co_consts),
    )
