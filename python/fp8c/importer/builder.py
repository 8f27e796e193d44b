"""Writes the body of an MLIR function, one tensor op at a time."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import torch

from .errors import Place
from .layout import broadcast_shapes, match_dimensions, replaced
from .scalars import Body, Scalar
from .signature import Check, Signature
from .syntax import (
    Number,
    Type,
    affine_map,
    element_type,
    elements,
    is_stored,
    listed,
    location,
    number,
    string,
)
from .values import Access, Fold, Value, broadcast_access

__all__ = ["Builder", "Value"]


class Builder:
    """Equal ops are written once, and ops that no result needs are left out."""

    def __init__(self, wants_gradients: bool = False, seed_is_state: bool = False) -> None:
        self.wants_gradients = wants_gradients
        """If not, a rule may leave out what only steers gradients."""
        self.place = Place()
        """Of the op being lowered."""
        self.result = Type((), torch.float32)
        """What PyTorch gives for that op; the first, if it gives several."""
        self.checks: dict[Value, Check] = {}
        self.states: dict[str, tuple[Value, Value]] = {}
        """Each state's first and latest value."""
        self.seed: Value | None = None
        """Dropout's, once there is any."""
        self._seed_is_state = seed_is_state
        self._streams = itertools.count()
        self._arguments = 0
        self._ops: dict[str, tuple[Value, Sequence[Value], Place]] = {}

    def argument(self, shape: Sequence[int], dtype: torch.dtype) -> Value:
        self._arguments += 1
        return Value(f"%arg{self._arguments - 1}", tuple(shape), dtype)

    def emit(self, text: str, type: Type, *operands: Value) -> Value:
        value = Value(f"%{len(self._ops)}", *type)
        return self._ops.setdefault(text, (value, operands, self.place))[0]

    def emit_several(self, text: str, types: Sequence[Type], *operands: Value) -> list[Value]:
        """For an op with more than one result."""
        pack = Value(f"%{len(self._ops)}:{len(types)}", *types[0])
        name = _op_of(self._ops.setdefault(text, (pack, operands, self.place))[0])
        return [Value(f"{name}#{index}", *type) for index, type in enumerate(types)]

    def finish(self, results: Iterable[Value]) -> tuple[list[str], set[str]]:
        """The ops that `results` need, and the names of all the values that they use."""
        used = set(map(_op_of, results))
        lines = []
        for text, (value, operands, place) in reversed(self._ops.items()):
            if _op_of(value) in used:
                used.update(map(_op_of, operands))
                lines.append(f"  {value} = {text} {location(place)}")
        return lines[::-1], used

    # Constants

    def full(self, shape: Sequence[int], value: Number, dtype: torch.dtype) -> Value:
        type = Type(tuple(shape), dtype)
        return self.emit(f"arith.constant dense<{number(value, dtype)}> : {type}", type)

    def constant(self, tensor: torch.Tensor) -> Value:
        type = Type(tuple(tensor.shape), tensor.dtype)
        if tensor.numel() <= 1 and not is_stored(tensor.dtype):
            return self.full(type.shape, tensor.sum().item(), type.dtype)
        return self.emit(f"arith.constant dense<{elements(tensor)}> : {type}", type)

    # Loops

    def generic(
        self,
        shape: Sequence[int],
        inputs: Sequence[Access],
        compute: Callable[..., Scalar],
        fold: Fold | None = None,
        over: Sequence[int] = (),
    ) -> Value:
        """Calls `compute(body, *elements)` in loops of `shape`; `fold` reduces those in `over`."""
        body = Body()
        arguments = [Scalar(body, f"%in{i}", each.dtype) for i, (each, _) in enumerate(inputs)]
        element = compute(body, *arguments)
        arguments.append(Scalar(body, "%out", element.dtype))
        kept = [loop for loop in range(len(shape)) if loop not in over]
        type = Type(tuple(shape[loop] for loop in kept), element.dtype)
        if fold and over:
            element = fold.combine(arguments[-1], element)
            start = self.full(type.shape, fold.start(type.dtype), type.dtype)
        else:
            start = self._empty(type)

        tensors = [tensor for tensor, _ in inputs]
        maps = listed(affine_map(len(shape), dims) for dims in [*(d for _, d in inputs), kept])
        kinds = listed('"parallel"' if i in kept else '"reduction"' for i in range(len(shape)))
        ins = f"ins({listed(tensors)} : {listed(x.type for x in tensors)}) " if tensors else ""
        lines = [
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}",
            f"    {ins}outs({start} : {type}) {{",
            f"^bb0({listed(f'{each}: {each.type}' for each in arguments)}):",
            *(f"  {name} = {text}" for text, name in body.names.items()),
            f"  linalg.yield {element} : {element.type}",
            f"}} -> {type}",
        ]
        return self.emit("\n  ".join(lines), type, start, *tensors, *body.captured)

    def map(self, compute: Callable[..., Scalar], *tensors: Value) -> Value:
        """Calls `compute(*elements)` on tensors that broadcast as in PyTorch."""
        shape = broadcast_shapes([each.shape for each in tensors])
        inputs = [broadcast_access(each, shape) for each in tensors]
        return self.generic(shape, inputs, lambda _, *scalars: compute(*scalars))

    def reduce(self, fold: Fold, x: Value, dims: Sequence[int]) -> Value:
        """Keeps the reduced dimensions, with one element each."""
        folded = self.generic(x.shape, [(x, range(x.rank))], lambda _, term: term, fold, dims)
        return self.reshape(folded, [1 if i in dims else size for i, size in enumerate(x.shape)])

    def iota(self, shape: Sequence[int], dim: int) -> Value:
        """Counts along `dim` of `shape`, and broadcasts along the others."""
        counting = self.generic([shape[dim]], [], lambda body: body.index(0))
        return self.reshape(counting, [shape[dim]] + [1] * (len(shape) - 1 - dim % len(shape)))

    def cast(self, x: Value, dtype: torch.dtype) -> Value:
        return x if x.dtype == dtype else self.map(lambda element: element.to(dtype), x)

    # Shapes

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """Merges as few dimensions as it can, since a split survives only in the first of them."""
        type = Type(tuple(shape), x.dtype)
        if type == x.type:
            return x
        if 0 in shape:
            return self.full(shape, 0, x.dtype)
        merges, splits = match_dimensions(x.shape, type.shape)
        if len(merges) < x.rank:
            merged = Type(tuple(math.prod(x.shape[i] for i in each) for each in merges), x.dtype)
            x = self.emit(f"tensor.collapse_shape {x} {merges} : {x.type} into {merged}", merged, x)
        if len(splits) < len(shape):
            text = f"tensor.expand_shape {x} {splits} output_shape {list(shape)}"
            x = self.emit(f"{text} : {x.type} into {type}", type, x)
        return x

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == list(range(x.rank)):
            return x
        type = Type(tuple(x.shape[dim] for dim in order), x.dtype)
        return self._move("transpose", x, type, f"permutation = {list(order)}")

    def broadcast(self, x: Value, shape: Sequence[int]) -> Value:
        padded = (1,) * (len(shape) - x.rank) + x.shape
        added = [dim for dim, size in enumerate(shape) if size != padded[dim]]
        x = self.reshape(x, [size for dim, size in enumerate(shape) if dim not in added])
        type = Type(tuple(shape), x.dtype)
        return self._move("broadcast", x, type, f"dimensions = {added}") if added else x

    def slice(self, x: Value, dim: int, start: int, count: int, step: int = 1) -> Value:
        if count == x.shape[dim]:
            return x
        type = Type(replaced(x.shape, dim, count), x.dtype)
        if 0 in type.shape:
            return self.full(type.shape, 0, x.dtype)
        offsets, steps = replaced([0] * x.rank, dim, start), replaced([1] * x.rank, dim, step)
        text = f"tensor.extract_slice {x}{list(offsets)} {list(type.shape)} {list(steps)}"
        return self.emit(f"{text} : {x.type} to {type}", type, x)

    def concat(self, parts: Sequence[Value], dim: int) -> Value:
        parts = [each for each in parts if each.shape[dim]] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        size = sum(each.shape[dim] for each in parts)
        type = Type(replaced(parts[0].shape, dim, size), parts[0].dtype)
        return self.call(f"tensor.concat dim({dim}) {listed(parts)}", type, *parts)

    def pad(self, x: Value, before: Sequence[int], after: Sequence[int], value: Number) -> Value:
        if not any([*before, *after]):
            return x
        type = Type(tuple(map(sum, zip(before, x.shape, after, strict=True))), x.dtype)
        element = element_type(x.dtype)
        lines = [
            f"tensor.pad {x} low{list(before)} high{list(after)} {{",
            f"^bb0({listed(f'%i{dim}: index' for dim in range(x.rank))}):",
            f"  %padding = arith.constant {number(value, x.dtype)} : {element}",
            f"  tensor.yield %padding : {element}",
            f"}} : {x.type} to {type}",
        ]
        return self.emit("\n  ".join(lines), type, x)

    # The fp8 dialect

    def linear(self, layer: str, x: Value, weight: Value, bias: Value | None) -> Value:
        text = f"fp8.linear {string(layer)} forward {x}, {weight}" + _optional("bias", bias)
        return self.call(text, Type((*x.shape[:-1], weight.shape[0]), x.dtype), x, weight, bias)

    def embedding(self, layer: str, table: Value, ids: Value) -> Value:
        type = Type((*ids.shape, table.shape[1]), table.dtype)
        return self.call(f"fp8.embedding {string(layer)} {table}, {ids}", type, table, ids)

    def attention(
        self,
        q: Value,
        k: Value,
        v: Value,
        *,
        scale: float,
        mask: Value | None = None,
        position: Value | None = None,
        causal: bool = False,
        window: int | None = None,
    ) -> Value:
        """On tensors of [batch, tokens, heads, features]."""
        options = [f"scale = {number(scale, torch.float32)} : f32"]
        options += ["causal"] * causal + [f"window = {window}"] * (window is not None)
        text = f"fp8.attention {q}, {k}, {v}{_optional('mask', mask)}{_optional('at', position)}"
        type = Type((*q.shape[:-1], v.shape[-1]), q.dtype)
        return self.call(f"{text} {{{listed(options)}}}", type, q, k, v, mask, position)

    def overwrite(self, cache: Value, update: Value, dim: int, position: Value) -> Value:
        text = f"fp8.overwrite {cache} with {update} dim {dim} at {position}"
        return self.call(text, cache.type, cache, update, position)

    def detach(self, x: Value) -> Value:
        return self.emit(f"fp8.detach {x} : {x.type}", x.type, x)

    def dropout(self, rate: float, *tensors: Value) -> list[Value]:
        """Drops the same elements of each tensor, and independently of every other call."""
        if not self.seed and self._seed_is_state:
            self.seed = self.state(Signature.SEED, (), torch.int64)
            self.set_state(Signature.SEED, self.map(lambda seed: seed + 1, self.seed))
        seed = self.seed = self.seed or self.argument((), torch.int64)
        how = f"{{rate = {number(rate, torch.float64)} : f64, stream = {next(self._streams)}}}"
        return [
            self.emit(f"fp8.dropout {x} seed {seed} {how} : {x.type}, {seed.type}", x.type, x, seed)
            for x in tensors
        ]

    def state(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> Value:
        """The latest value of a tensor that lasts from call to call."""
        if name not in self.states:
            first = self.argument(shape, dtype)
            self.states[name] = first, first
        return self.states[name][1]

    def set_state(self, name: str, value: Value) -> None:
        self.states[name] = self.states[name][0], value

    def call(self, text: str, type: Type, *operands: Value | None) -> Value:
        """Emits an op that ends in a function's type."""
        present = [each for each in operands if each]
        return self.emit(f"{text} : ({listed(x.type for x in present)}) -> {type}", type, *present)

    def _empty(self, type: Type) -> Value:
        return self.emit(f"tensor.empty() : {type}", type)

    def _move(self, op: str, x: Value, type: Type, how: str) -> Value:
        empty = self._empty(type)
        text = f"linalg.{op} ins({x} : {x.type}) outs({empty} : {type}) {how}"
        return self.emit(text, type, x, empty)


def _op_of(value: Value) -> str:
    return value.name.partition("#")[0].partition(":")[0]


def _optional(keyword: str, operand: Value | None) -> str:
    return f" {keyword} {operand}" if operand else ""
