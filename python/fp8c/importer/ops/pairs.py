"""Complex products, as Llama's reference code writes its rotary positions.

The compiler has no complex type. `view_as_real(view_as_complex(x) * turns)` needs none: it is a
product of pairs of reals, along a last dimension of two.
"""

from ..builder import Builder
from ..errors import Place, Refusal
from ..graph import Node
from ..syntax import Type
from ..values import Value
from .table import aten, rule

_PRODUCT = "product of pairs"


def as_pairs(x: Node, place: Place) -> Node:
    """`view_as_real(x)`. Where it cannot do without `x`, lowering refuses that for its type."""
    types = [Type((*x.shape, 2), x.dtype.to_real())]
    if x.op is aten.view_as_complex.default:
        return x.operands[0]
    if x.op is aten.mul.Tensor and [each.dtype for each in x.operands] == [x.dtype] * 2:
        return Node(_PRODUCT, tuple(as_pairs(each, place) for each in x.operands), types, x.place)
    return Node(aten.view_as_real.default, (x,), types, place)


@rule(aten.view_as_complex, aten.view_as_real)
def refuse(*_: object) -> Value:
    raise Refusal("complex tensors can only be multiplied")


@rule(_PRODUCT)
def product(b: Builder, x: Value, y: Value) -> Value:
    parts = [b.slice(each, each.rank - 1, i, 1) for each in (x, y) for i in (0, 1)]
    real = b.map(lambda p, q, r, s: p * r - q * s, *parts)
    imaginary = b.map(lambda p, q, r, s: p * s + q * r, *parts)
    return b.concat([real, imaginary], real.rank - 1)
