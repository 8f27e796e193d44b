"""The table from ATen ops to the compiler's input form, in one file for each kind of op."""

from . import indexing, layers, pairs, pointwise, products, quantized, reductions, shapes
from .table import find_rule

__all__ = [
    "find_rule",
    "indexing",
    "layers",
    "pairs",
    "pointwise",
    "products",
    "quantized",
    "reductions",
    "shapes",
]
