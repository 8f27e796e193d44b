"""Writes MLIR functions for tests, keeping the tensors that their arguments stand for."""

import math
from dataclasses import dataclass

import torch

TYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.bool: "i1",
    torch.float8_e4m3fn: "f8E4M3FN",
    torch.float8_e5m2: "f8E5M2",
    torch.float8_e4m3fnuz: "f8E4M3FNUZ",
    torch.float8_e5m2fnuz: "f8E5M2FNUZ",
    torch.float8_e8m0fnu: "f8E8M0FNU",
}


@dataclass(eq=False)
class Value:
    name: str
    shape: tuple
    dtype: str

    def __str__(self):
        return self.name

    @property
    def type(self):
        return "tensor<" + "".join(f"{extent}x" for extent in self.shape) + self.dtype + ">"


def names(values):
    return ", ".join(value.name for value in values)


def types(values):
    return ", ".join(value.type for value in values)


class Graph:
    def __init__(self, **mesh):
        axes = ", ".join(f'"{axis}"' for axis in mesh)
        self.header = f"fp8.mesh [{axes}] = {list(mesh.values())}\n" if mesh else ""
        self.inputs, self.weights = {}, {}
        self.arguments, self.lines = [], []

    def argument(self, role, name, tensor, sharding=None):
        value = Value(f"%arg{len(self.arguments)}", tuple(tensor.shape), TYPES[tensor.dtype])
        stated = f", fp8.sharding = #fp8.sharding<{sharding}>" if sharding else ""
        self.arguments.append(f'{value}: {value.type} {{fp8.{role} = "{name}"{stated}}}')
        (self.inputs if role == "input" else self.weights)[name] = tensor
        return value

    def input(self, name, tensor, sharding=None):
        return self.argument("input", name, tensor, sharding)

    def param(self, name, tensor, sharding=None):
        return self.argument("param", name, tensor, sharding)

    def op(self, text, shape, dtype):
        """An op with one result, whose type `$T` stands for."""
        value = Value(f"%{len(self.lines)}", tuple(shape), dtype)
        self.lines.append(f"{value} = " + text.replace("$T", value.type))
        return value

    def full(self, shape, dtype, literal):
        return self.op(f"arith.constant dense<{literal}> : $T", shape, dtype)

    def einsum(self, spec, inputs, body, dtype=None, init=None, **extents):
        """A linalg.generic whose body turns %a, %b, ... and the accumulator %out into %r."""
        operands, result = spec.split("->")
        operands = operands.split(",") if inputs else []
        for indices, value in zip(operands, inputs, strict=True):
            extents |= dict(zip(indices, value.shape, strict=True))
        dtype = dtype or (init or inputs[0]).dtype
        shape = [extents[index] for index in result]
        init = init or self.op("tensor.empty() : $T", shape, dtype)
        loops = sorted(extents)
        maps = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({', '.join(indices)})>"
            for indices in [*operands, result]
        )
        kinds = ", ".join('"parallel"' if loop in result else '"reduction"' for loop in loops)
        scalars = [f"%{n}: {value.dtype}" for n, value in zip("abcd", inputs, strict=False)]
        ins = f"ins({names(inputs)} : {types(inputs)})" if inputs else ""
        return self.op(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} {ins} "
            f"outs({init} : $T) {{\n^bb0({', '.join([*scalars, f'%out: {dtype}'])}):\n"
            f"{body.replace('$E', dtype)}\nlinalg.yield %r : {dtype}\n}} -> $T",
            shape,
            dtype,
        )

    def map(self, body, *inputs, dtype=None):
        indices = "ijklmnop"[: len(inputs[0].shape)]
        spec = ",".join([indices] * len(inputs)) + "->" + indices
        return self.einsum(spec, inputs, body, dtype)

    def apply(self, op, *inputs):
        operands = ", ".join(f"%{name}" for name in "abcd"[: len(inputs)])
        return self.map(f"%r = {op} {operands} : $E", *inputs)

    def reduce(self, op, x, dims, literal):
        shape = [extent for dim, extent in enumerate(x.shape) if dim not in dims]
        init = self.full(shape, x.dtype, literal)
        text = f"linalg.reduce {{ {op} }} ins({x} : {x.type}) outs({init} : $T)"
        return self.op(f"{text} dimensions = {list(dims)}", shape, x.dtype)

    def sum(self, x):
        return self.reduce("arith.addf", x, range(len(x.shape)), 0.0)

    def mean_square(self, x, target):
        error = self.apply("arith.subf", x, target)
        count = self.full((), x.dtype, float(math.prod(x.shape)))
        return self.apply("arith.divf", self.sum(self.apply("arith.mulf", error, error)), count)

    def transpose(self, x, *order):
        shape = [x.shape[dim] for dim in order]
        init = self.op("tensor.empty() : $T", shape, x.dtype)
        text = f"linalg.transpose ins({x} : {x.type}) outs({init} : $T)"
        return self.op(f"{text} permutation = {list(order)}", shape, x.dtype)

    def reshape(self, x, *shape):
        extents = self.full([len(shape)], "i64", list(shape))
        text = f"tensor.reshape {x}({extents}) : ({x.type}, {extents.type}) -> $T"
        return self.op(text, shape, x.dtype)

    def slice(self, x, offsets, shape, strides=None):
        window = f"{list(offsets)} {list(shape)} {list(strides or [1] * len(shape))}"
        return self.op(f"tensor.extract_slice {x}{window} : {x.type} to $T", shape, x.dtype)

    def concat(self, dim, *parts):
        shape = list(parts[0].shape)
        shape[dim] = sum(part.shape[dim] for part in parts)
        text = f"tensor.concat dim({dim}) {names(parts)} : ({types(parts)}) -> $T"
        return self.op(text, shape, parts[0].dtype)

    def reshard(self, x, sharding):
        return self.op(f"fp8.reshard {x} to <{sharding}> : $T", x.shape, x.dtype)

    def contract(self, spec, a, b, init=None):
        extents = dict(zip(spec.split("->")[0].replace(",", ""), a.shape + b.shape, strict=True))
        init = init or self.full([extents[index] for index in spec.split("->")[1]], a.dtype, 0.0)
        body = "%p = arith.mulf %a, %b : $E\n%r = arith.addf %out, %p : $E"
        return self.einsum(spec, [a, b], body, init=init)

    def linear(self, x, w, bias=None):
        tokens = "abc"[: len(x.shape) - 1]
        y = self.contract(f"{tokens}k,nk->{tokens}n", x, w)
        if bias is None:
            return y
        return self.einsum(f"{tokens}n,n->{tokens}n", [y, bias], "%r = arith.addf %a, %b : $E")

    def swiglu(self, x, w1, w2, out_proj):
        body = """%one = arith.constant 1.0 : $E
                  %minus = arith.negf %a : $E
                  %exp = math.exp %minus : $E
                  %sum = arith.addf %exp, %one : $E
                  %silu = arith.divf %a, %sum : $E
                  %r = arith.mulf %silu, %b : $E"""
        return self.linear(self.map(body, self.linear(x, w1), self.linear(x, w2)), out_proj)

    def embedding(self, name, table, ids):
        text = f'fp8.embedding "{name}" {table}, {ids} : ({types([table, ids])}) -> $T'
        return self.op(text, (*ids.shape, table.shape[1]), table.dtype)

    def attention(self, q, k, v, scale, mask=None, position=None, causal=False, window=None):
        text = f"fp8.attention {names([q, k, v])}"
        text += f" mask {mask}" * bool(mask) + f" at {position}" * bool(position)
        options = f"scale = {scale} : f32" + ", causal" * causal
        options += f", window = {window}" * bool(window)
        operands = types(filter(None, [q, k, v, mask, position]))
        shape = (*q.shape[:3], v.shape[3])
        return self.op(f"{text} {{{options}}} : ({operands}) -> $T", shape, q.dtype)

    def overwrite(self, x, update, dim, position):
        text = f"fp8.overwrite {x} with {update} dim {dim} at {position}"
        return self.op(f"{text} : ({types([x, update, position])}) -> $T", x.shape, x.dtype)

    def amax(self, x, block, side=""):
        pairs = zip(x.shape, block, strict=True)
        shape = [1 if size == -1 else -(-extent // size) for extent, size in pairs]
        return self.op(f"fp8.amax {side} {x} block {list(block)} : {x.type} -> $T", shape, "f32")

    def results(self, text, shape, *dtypes):
        """An op with several results of one shape."""
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name}:{len(dtypes)} = {text}")
        return [Value(f"{name}#{index}", shape, dtype) for index, dtype in enumerate(dtypes)]

    def scales(self, x, fmt, block, rule="exact"):
        """The scales that quantize and that dequantize."""
        amax, stored = self.amax(x, block), "f8E8M0FNU" if "e8m0" in rule else "f32"
        text = f"fp8.scale {rule} {amax} for {fmt} : {amax.type}"
        return self.results(text, amax.shape, "f32", stored)

    def affine_scales(self, x, fmt, block, symmetric, eps):
        """The same two, and the zero points."""
        sides = [""] if symmetric else ["positive", "negative"]
        amaxes = [self.amax(x, block, side) for side in sides]
        text = f"fp8.affine_scale {names(amaxes)} for {fmt} {{eps = {eps:.9e} : f32}}"
        return self.results(f"{text} : {amaxes[0].type}", amaxes[0].shape, "f32", "f32", "i8")

    def convert(self, op, x, dtype, scales=None, block=None, zero=None, fmt=None):
        """fp8.cast or fp8.dequantize."""
        scaled = f" scale {scales}{f' zero {zero}' if zero else ''} block {list(block or [])}"
        text = f"fp8.{op} {x}" + scaled * bool(scales) + f" as {fmt}" * bool(fmt)
        return self.op(f"{text} : ({types(filter(None, [x, scales, zero]))}) -> $T", x.shape, dtype)

    def bits(self, x, dtype="i8"):
        return self.map(f"%r = arith.bitcast %a : {x.dtype} to $E", x, dtype=dtype)

    def function(self, name="main", states=None, **outputs):
        ports = [("output", *item) for item in outputs.items()]
        ports += [("state", *item) for item in (states or {}).items()]
        results = ", ".join(f'{v.type} {{fp8.{role} = "{n}"}}' for role, n, v in ports)
        values = [value for _, _, value in ports]
        body = "\n".join([*self.lines, f"return {names(values)} : {types(values)}"])
        return f"func.func @{name}({', '.join(self.arguments)}) -> ({results}) {{\n{body}\n}}\n"

    def run(self, target, *flags, run_flags=(), **outputs):
        """Gives the outputs by name, and leaves the program in `self.program`."""
        self.program = target.compile(self.header + self.function(**outputs), *flags)
        return target.execute(self.program, self.inputs, self.weights, *run_flags)[0]
