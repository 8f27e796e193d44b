"""The parts of the package that are not Python."""

from pathlib import Path

from torch._C import _to_dlpack as to_dlpack  # As in torch.utils.dlpack, but with types.

from fp8c_commands import require_libraries

# In a build tree this file is a link, and the binaries lie beside the link.
_PACKAGE = Path(__file__).absolute().parent
COMPILER = _PACKAGE / "bin" / "fp8-compile"

try:
    from . import _runtime as runtime
except ImportError:
    require_libraries(_PACKAGE / "lib" / "libfp8rt.so.0")
    raise

__all__ = ["COMPILER", "runtime", "to_dlpack"]
