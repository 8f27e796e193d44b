"""Runs PyTorch models in float8, on one device or many.

model = fp8c.compile(module, recipe="rowwise", mesh={"tp": 2})
y = model(x)
"""

from . import _dtensor, checkpoint, distributed  # noqa: F401 (The first registers ops.)
from ._compiler import CompileError
from ._export import export
from ._module import CompiledModule, RecompileWarning, compile, report
from ._sensitivity import sensitivity
from ._trace import trace
from .generation import generate
from .importer import UnsupportedError
from .quantized import QuantizedTensor, quantize, quantize_
from .training import Trainer

__all__ = [
    "CompileError",
    "CompiledModule",
    "QuantizedTensor",
    "RecompileWarning",
    "Trainer",
    "UnsupportedError",
    "checkpoint",
    "compile",
    "distributed",
    "export",
    "generate",
    "quantize",
    "quantize_",
    "report",
    "sensitivity",
    "trace",
]
