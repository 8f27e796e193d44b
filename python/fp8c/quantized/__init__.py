"""Tensors that are stored as codes and scales, and computed on by small programs of ours."""

from . import copies, products, views  # noqa: F401 (They fill the tables of ops.)
from .quantization import quantize, quantize_
from .tensor import QuantizedTensor

__all__ = ["QuantizedTensor", "quantize", "quantize_"]
