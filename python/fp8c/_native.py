"""The parts of the package that are not Python."""

from pathlib import Path

import torch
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

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f64": torch.float64,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e4m3fnuz": torch.float8_e4m3fnuz,
    "e5m2fnuz": torch.float8_e5m2fnuz,
    "e8m0": torch.float8_e8m0fnu,
    "bool": torch.bool,
    "i8": torch.int8,
    "u8": torch.uint8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
}
"""By the runtime's names."""
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

__all__ = ["COMPILER", "DTYPES", "DTYPE_NAMES", "runtime", "to_dlpack"]
