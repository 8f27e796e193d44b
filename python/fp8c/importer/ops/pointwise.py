"""Ops that treat each element alone."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from ..builder import Builder
from ..scalars import Operand, Scalar
from ..syntax import Number, wide
from ..values import Value
from .table import Rule, aten, rule

Formula = Callable[..., Scalar]


def promoted_type(*operands: Any) -> torch.dtype:
    """PyTorch's common type: tensors count before 0-d tensors, and those before numbers."""
    tensors = [each for each in operands if isinstance(each, Value)]
    has_dims = any(each.rank for each in tensors)
    leading = [each.dtype for each in tensors if bool(each.rank) == has_dims]
    dtype = functools.reduce(torch.promote_types, leading)
    for each in operands:
        if isinstance(each, Value):
            each = None if each.rank else torch.empty((), dtype=each.dtype, device="meta")
        if isinstance(each, torch.Tensor | int | float):
            dtype = torch.result_type(torch.empty([1] * has_dims, dtype=dtype, device="meta"), each)
    return dtype


def elementwise(formula: Formula) -> Rule:
    """Gives `formula` a promoted and widened `Scalar` for each tensor among the arguments."""

    def lower(b: Builder, *args: Any, **kwargs: Any) -> Value:
        common = promoted_type(*args)
        if b.result.dtype.is_floating_point and not common.is_floating_point:
            common = b.result.dtype

        def prepare(arg: Any, scalars: list[Scalar]) -> Any:
            if isinstance(arg, Value):
                return scalars.pop(0).to(common).to(wide(common))
            if isinstance(arg, int | float) and b.result.dtype == torch.bool:
                # A comparison rounds its number too; arithmetic does not.
                return torch.tensor(arg, device="cpu", dtype=_holder(arg)).to(common).item()
            return arg

        def compute(*scalars: Scalar) -> Scalar:
            remaining = list(scalars)
            return formula(*(prepare(arg, remaining) for arg in args), **kwargs).to(b.result.dtype)

        return b.map(compute, *(arg for arg in args if isinstance(arg, Value)))

    return lower


def _holder(number: Number) -> torch.dtype:
    return torch.float64 if isinstance(number, float) else torch.int64


def _scaled(x: Operand, alpha: Number) -> Operand:
    return x if alpha == 1 else x * alpha


def _sigmoid(x: Scalar) -> Scalar:
    return 1 / (1 + (-x).math("exp"))


def _gelu(x: Scalar, approximate: str = "none") -> Scalar:
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).math("tanh"))
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).math("erf"))


def _clamp(x: Scalar, low: Operand | None = None, high: Operand | None = None) -> Scalar:
    """By choices, since an element at its bound keeps all of its gradient."""
    for bound, is_beyond in (low, operator.lt), (high, operator.gt):
        if bound is not None:
            bound = x.like(bound)
            x = (is_beyond(x, bound) | bound.ne(bound)).select(bound, x)
    return x


def _has_other_sign(rest: Scalar, divisor: Operand) -> Scalar:
    return rest.ne(0) & ((rest < 0) ^ (rest.like(divisor) < 0))


def _remainder(x: Operand, y: Operand) -> Scalar:
    rest = _as_scalar(x, y) % y
    return _has_other_sign(rest, y).select(rest + y, rest)


def _divide(x: Scalar, y: Operand, rounding_mode: str | None = None) -> Scalar:
    if rounding_mode != "floor":
        return (x / y).math("trunc") if rounding_mode and x.is_float else x / y
    # From the remainder, as Python does: x / y itself may round up to a whole number.
    rest = x % y
    whole = x // y
    if x.is_float:
        whole = x.like(y).eq(0).select(whole, ((x - rest) / y).math("roundeven"))
    return (_has_other_sign(rest, y) & x.like(y).ne(0)).select(whole - 1, whole)


def _power(base: Operand, exponent: Operand) -> Scalar:
    x = _as_scalar(base, exponent)
    if isinstance(exponent, Scalar):
        return x.math("powf", exponent) if x.is_float else _integer_power(x, exponent)
    if exponent in (0.5, -0.5):
        return x.math("sqrt" if exponent > 0 else "rsqrt")
    if exponent in (-2, -1, 1, 2, 3):
        product: Scalar = functools.reduce(operator.mul, [x] * abs(int(exponent)))
        return product if exponent > 0 else 1 / product
    return _power(x, x.like(exponent))


def _integer_power(x: Scalar, exponent: Scalar) -> Scalar:
    """By squaring. Beyond six bits of the exponent, only 0, 1 and -1 do not overflow."""
    result, square = x.like(1), x
    for bit in range(6):
        result = (exponent & (1 << bit)).ne(0).select(result * square, result)
        square = square * square
    is_zero = ((exponent < 0) | (exponent > 63)) & abs(x).ne(1)
    return is_zero.select(0, result)


def _as_scalar(x: Operand, other: Operand) -> Scalar:
    if isinstance(x, Scalar):
        return x
    assert isinstance(other, Scalar)
    return other.like(x)


def _rounding(function: str) -> Formula:
    return lambda x: x.math(function) if x.is_float else x


def _logical(op: Callable[[Scalar, Scalar], Scalar]) -> Formula:
    return lambda x, y: op(x.to(torch.bool), y.to(torch.bool))


_MATH = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt erf erfc sin cos tan asin acos atan atan2"
_MATH += " sinh cosh tanh asinh acosh atanh"

FORMULAS: dict[Any, Formula] = {
    **{
        getattr(aten, name): lambda x, *more, name=name: x.math(name, *more)
        for name in _MATH.split()
    },
    aten.add: lambda x, y, alpha=1: x + _scaled(y, alpha),
    aten.sub: lambda x, y, alpha=1: x - _scaled(y, alpha),
    aten.rsub: lambda x, y, alpha=1: y - _scaled(x, alpha),
    aten.mul: operator.mul,
    aten.div: _divide,
    aten.floor_divide: lambda x, y: _divide(x, y, "floor"),
    aten.remainder: _remainder,
    aten.fmod: operator.mod,
    aten.pow: _power,
    aten.reciprocal: lambda x: 1 / x,
    aten.neg: operator.neg,
    aten.abs: abs,
    aten.sign: lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    aten.maximum: Scalar.maximum,
    aten.minimum: Scalar.minimum,
    aten.clamp: _clamp,
    aten.clamp_min: _clamp,
    aten.clamp_max: lambda x, high: _clamp(x, None, high),
    aten.floor: _rounding("floor"),
    aten.ceil: _rounding("ceil"),
    aten.trunc: _rounding("trunc"),
    aten.round.default: _rounding("roundeven"),
    # Activations
    aten.relu: lambda x: x.maximum(0),
    aten.hardtanh: lambda x, low, high: x.maximum(low).minimum(high),
    aten.sigmoid: _sigmoid,
    aten.silu: lambda x: x / (1 + (-x).math("exp")),
    aten.gelu: _gelu,
    # Comparisons and logic
    aten.eq: Scalar.eq,
    aten.ne: Scalar.ne,
    aten.lt: operator.lt,
    aten.le: operator.le,
    aten.gt: operator.gt,
    aten.ge: operator.ge,
    aten.isnan: lambda x: x.ne(x),
    aten.bitwise_and: lambda x, y: _as_scalar(x, y) & y,
    aten.bitwise_or: lambda x, y: _as_scalar(x, y) | y,
    aten.bitwise_xor: lambda x, y: _as_scalar(x, y) ^ y,
    aten.bitwise_not: operator.invert,
    aten.logical_and: _logical(operator.and_),
    aten.logical_or: _logical(operator.or_),
    aten.logical_xor: _logical(operator.xor),
    aten.logical_not: lambda x: x.eq(0),
}

for _op, _formula in FORMULAS.items():
    rule(_op)(elementwise(_formula))


@rule(aten.where.self, aten.where.ScalarSelf, aten.where.ScalarOther, aten.where.Scalar)
def where(b: Builder, condition: Value, *choices: Value | Number) -> Value:
    dtype = b.result.dtype
    tensors = [each if isinstance(each, Value) else b.full((), each, dtype) for each in choices]
    return b.map(lambda c, x, y: c.select(x.to(dtype), y.to(dtype)), condition, *tensors)


@rule(aten.masked_fill)
def masked_fill(b: Builder, x: Value, mask: Value, value: Value | Number) -> Value:
    return where(b, mask, value, x)


@rule(aten.tril)
def tril(b: Builder, x: Value, diagonal: int) -> Value:
    rows, columns = b.iota(x.shape, -2), b.iota(x.shape, -1)
    return b.map(lambda x, i, j: (j - i <= diagonal).select(x, 0), x, rows, columns)


@rule(aten.triu)
def triu(b: Builder, x: Value, diagonal: int) -> Value:
    rows, columns = b.iota(x.shape, -2), b.iota(x.shape, -1)
    return b.map(lambda x, i, j: (j - i >= diagonal).select(x, 0), x, rows, columns)
