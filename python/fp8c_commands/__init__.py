"""Starts the commands that fp8c's wheel holds, and names the system packages that they lack.

This is a package of its own because importing fp8c loads PyTorch, which takes seconds.
"""

import importlib.util
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

DEBIAN_PACKAGES = {
    "libLLVM.so.22.1": "libllvm22",
    "libMLIR.so.22.1": "libmlir-22",
    "libfmt.so.9": "libfmt9",
    "libgloo.so.0": "libgloo0",
    "libomp.so.5": "libomp5-19",
    "libstdc++.so.6": "libstdc++6",
    "libxxhash.so.0": "libxxhash0",
    "libz.so.1": "zlib1g",
    "libzstd.so.1": "libzstd1",
}


def require_libraries(binary: Path) -> None:
    """Raises OSError if a program or library needs shared libraries that are not installed."""
    listing = subprocess.run(["/usr/bin/ldd", binary], capture_output=True, text=True).stdout
    missing = sorted(set(re.findall(r"(\S+) => not found", listing)))
    if not missing:
        return
    message = f"{binary.name} needs {', '.join(missing)}."
    if packages := [DEBIAN_PACKAGES[name] for name in missing if name in DEBIAN_PACKAGES]:
        message += f" On Debian 12: apt-get install {' '.join(packages)}"
    raise OSError(message)


def _become(command: str) -> NoReturn:
    package = importlib.util.find_spec("fp8c")
    assert package and package.origin
    program = Path(package.origin).parent / "bin" / command
    # Python ignores these signals, and the command would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        require_libraries(program)
        os.execv(program, [str(program), *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"{command}: error: {error}")


def fp8_ckpt() -> NoReturn:
    _become("fp8-ckpt")


def fp8_compile() -> NoReturn:
    _become("fp8-compile")


def fp8_opt() -> NoReturn:
    _become("fp8-opt")


def fp8_run() -> NoReturn:
    _become("fp8-run")
