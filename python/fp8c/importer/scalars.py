"""Arithmetic on single elements, in the body of a `linalg.generic`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from .syntax import Number, element_type, listed, number

if TYPE_CHECKING:
    from .values import Value


class Body:
    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        """The name of each op's result, by the op's text, in order."""
        self.captured: list[Value] = []

    def emit(self, text: str, dtype: torch.dtype) -> Scalar:
        return Scalar(self, self._name(text), dtype)

    def constant(self, value: Number, dtype: torch.dtype) -> Scalar:
        return self.emit(f"arith.constant {number(value, dtype)} : {element_type(dtype)}", dtype)

    def index(self, loop: int) -> Scalar:
        position = self._name(f"linalg.index {loop} : index")
        return self.emit(f"arith.index_cast {position} : index to i64", torch.int64)

    def extract(self, tensor: Value, indices: Sequence[Scalar]) -> Scalar:
        self.captured.append(tensor)
        positions = [
            self._name(f"arith.index_cast {each} : {each.type} to index") for each in indices
        ]
        text = f"tensor.extract {tensor}[{listed(positions)}] : {tensor.type}"
        return self.emit(text, tensor.dtype)

    def _name(self, text: str) -> str:
        return self.names.setdefault(text, f"%s{len(self.names)}")


def _binary(on_floats: str, on_integers: str, on_bools: str = "") -> Operator:
    def apply(left: Scalar, right: Operand) -> Scalar:
        name = on_floats if left.is_float else on_integers
        if left.dtype == torch.bool:
            name = on_bools or name
        return left.apply(f"arith.{name}", right)

    return apply


def _comparison(on_floats: str, on_integers: str) -> Operator:
    def apply(left: Scalar, right: Operand) -> Scalar:
        op = f"cmpf {on_floats}" if left.is_float else f"cmpi {on_integers}"
        if left.dtype == torch.bool:  # As a signed bit, true would be -1.
            op = op.replace(" s", " u")
        return left.body.emit(f"arith.{op}, {left}, {left.like(right)} : {left.type}", torch.bool)

    return apply


@dataclass(frozen=True, eq=False)
class Scalar:
    """Both operands of an operator have one type; a Python number takes the other's.

    `//` and `%` truncate, as in C.
    """

    body: Body
    name: str
    dtype: torch.dtype

    def __str__(self) -> str:
        return self.name

    @property
    def type(self) -> str:
        return element_type(self.dtype)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    def like(self, other: Operand) -> Scalar:
        return other if isinstance(other, Scalar) else self.body.constant(other, self.dtype)

    def apply(self, op: str, *others: Operand) -> Scalar:
        operands = listed([self, *map(self.like, others)])
        return self.body.emit(f"{op} {operands} : {self.type}", self.dtype)

    def math(self, function: str, *others: Operand) -> Scalar:
        return self.apply(f"math.{function}", *others)

    def select(self, if_true: Operand, if_false: Operand) -> Scalar:
        typed = if_true if isinstance(if_true, Scalar) else if_false
        assert isinstance(typed, Scalar)
        operands = listed([self, typed.like(if_true), typed.like(if_false)])
        return self.body.emit(f"arith.select {operands} : {typed.type}", typed.dtype)

    def to(self, dtype: torch.dtype) -> Scalar:
        if dtype == self.dtype:
            return self
        if dtype == torch.bool:
            return self.ne(0)
        widens = dtype.itemsize > self.dtype.itemsize
        if self.is_float and dtype.is_floating_point:
            if dtype.itemsize == self.dtype.itemsize:
                return self.to(torch.float32).to(dtype)
            op = "extf" if widens else "truncf"
        elif self.dtype == torch.bool:
            op = "uitofp" if dtype.is_floating_point else "extui"
        elif self.is_float or dtype.is_floating_point:
            op = "fptosi" if self.is_float else "sitofp"
        else:
            op = "extsi" if widens else "trunci"
        return self.body.emit(f"arith.{op} {self} : {self.type} to {element_type(dtype)}", dtype)

    __add__ = __radd__ = _binary("addf", "addi", "ori")
    __mul__ = __rmul__ = _binary("mulf", "muli", "andi")
    __sub__ = _binary("subf", "subi")
    __truediv__ = __floordiv__ = _binary("divf", "divsi")
    __mod__ = _binary("remf", "remsi")
    __and__ = _binary("", "andi")
    __or__ = _binary("", "ori")
    __xor__ = _binary("", "xori")
    maximum = _binary("maximumf", "maxsi", "ori")
    minimum = _binary("minimumf", "minsi", "andi")

    eq = _comparison("oeq", "eq")
    ne = _comparison("une", "ne")
    __lt__ = _comparison("olt", "slt")
    __le__ = _comparison("ole", "sle")
    __gt__ = _comparison("ogt", "sgt")
    __ge__ = _comparison("oge", "sge")

    def __rsub__(self, other: Number) -> Scalar:
        return self.like(other) - self

    def __rtruediv__(self, other: Number) -> Scalar:
        return self.like(other) / self

    def __neg__(self) -> Scalar:
        return self.apply("arith.negf") if self.is_float else 0 - self

    def __abs__(self) -> Scalar:
        return self.math("absf") if self.is_float else self.maximum(-self)

    def __invert__(self) -> Scalar:
        return self ^ -1


Operand = Scalar | Number
Operator = Callable[[Scalar, Operand], Scalar]
