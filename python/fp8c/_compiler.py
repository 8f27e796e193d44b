"""Runs fp8-compile. It is a process of its own, which keeps its LLVM apart from PyTorch's."""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fp8c_commands import require_libraries

from . import _native
from ._code import file_digest

_CANNOT_START = 127


class CompileError(RuntimeError):
    """fp8-compile refused a program or its options."""


def identity() -> str | None:
    """None where the package has no compiler, and can only run what is cached."""
    return file_digest(_native.COMPILER) if _native.COMPILER.exists() else None


def compile_program(
    mlir: str, flags: Sequence[str], output: Path, dump_dir: Path | None = None
) -> dict[str, Any]:
    """Writes the program to `output`, and returns its report."""
    if dump_dir:
        dump_dir.mkdir(parents=True, exist_ok=True)
        (dump_dir / "0-input.mlir").write_text(mlir, encoding="utf-8")
        flags = [*flags, f"--dump-dir={dump_dir.absolute()}"]
    report = output.with_suffix(".json")
    _run(
        mlir, [*flags, f"--output={output.name}", f"--report={report.name}"], scratch=output.parent
    )
    if dump_dir:
        shutil.copyfile(output, dump_dir / output.name)
    result: dict[str, Any] = json.loads(report.read_bytes())
    report.unlink()
    return result


def _run(mlir: str, arguments: Sequence[str], scratch: Path) -> None:
    """It runs in `scratch`, with its temporary files, since a kill leaves them behind."""
    # Should Ctrl-C come before Popen returns, the compiler finds its input closed, and ends.
    with subprocess.Popen(
        [_native.COMPILER, "-", *arguments],
        cwd=scratch,
        # Not by its path, in which LLVM would replace each % with a random digit.
        env=os.environ | {"TMPDIR": "."},
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            _, errors = process.communicate(mlir)
        finally:
            # After Ctrl-C, `subprocess.run` does not wait for what it has killed.
            process.kill()
            process.wait()
    if process.returncode == _CANNOT_START:
        require_libraries(_native.COMPILER)
    if process.returncode < 0:
        errors += f"fp8-compile was stopped by {signal.Signals(-process.returncode).name}"
    if process.returncode:
        raise CompileError(errors.strip().removeprefix("fp8-compile: error: "))
