"""A random network, written as MLIR while PyTorch computes it."""

import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from graph import Graph, Value

BATCHES = [1, 2, 3, 4, 6, 8, 12]
TOKENS = [1, 2, 3, 7, 8, 16, 33]
WIDTHS = [1, 2, 3, 7, 8, 13, 16, 24, 32, 37, 48, 64, 96, 131, 160, 256]
DTYPES = [torch.float32] * 4 + [torch.bfloat16, torch.float16]


@dataclass
class Pair:
    value: Value
    tensor: torch.Tensor

    @property
    def shape(self):
        return self.value.shape


class RandomModel:
    """`seed` fixes the graph and `draw` its data. PyTorch computes in f64 if `is_exact`."""

    def __init__(self, seed, draw=0, is_exact=True):
        self.random, self.data = random.Random(seed), torch.Generator().manual_seed(draw)
        self.dtype = self.random.choice(DTYPES)
        self.precision = torch.float64 if is_exact else self.dtype
        self.graph, self.weights, self.layers, self.matrices = Graph(), {}, [], []
        self.batch = self.random.choice(BATCHES)

        history = [self.start()]
        blocks = [self.mlp, self.gated_mlp, self.attend, self.mix_tokens, self.project, self.reuse]
        blocks += [self.normalize, self.softmax, self.pool]
        for index in range(self.random.randint(1, 3)):
            self.block = index
            x = self.random.choice(blocks)(history[-1])
            alike = [each for each in history if each.shape == x.shape]
            if alike and self.maybe():
                x = self.apply("arith.addf", torch.add, x, self.random.choice(alike))
            history.append(x)
        self.block = "last"
        y = self.random.choice([self.project, self.reuse])(history[-1])
        self.outputs = {"y": y} | ({"hidden": history[-1]} if self.maybe() else {})
        self.loss = self.mean_square(y)

    def maybe(self, chance=0.5):
        return self.random.random() < chance

    def normal(self, shape, spread=1.0):
        return (torch.randn(shape, generator=self.data) * spread).to(self.dtype)

    def weight(self, name, shape, spread=1.0):
        stored = self.normal(shape, spread)
        value = self.graph.param(name, stored)
        is_frozen = self.maybe(0.2) and self.block != "last"
        if is_frozen:
            self.graph.arguments[-1] = self.graph.arguments[-1][:-1] + ", fp8.frozen}"
        self.weights[name] = stored.to(self.precision, copy=True).requires_grad_(not is_frozen)
        return Pair(value, self.weights[name])

    def start(self):
        self.block = "first"
        tokens, width = self.random.choice(TOKENS), self.random.choice(WIDTHS)
        if self.maybe(0.7):
            # Examples differ in size, so that it matters which of them share a scale.
            x = self.normal([self.batch, tokens, width]) * self.normal([self.batch, 1, 1]).exp2()
            return Pair(self.graph.input("x", x), x.to(self.precision))
        table = self.weight("table", [self.random.choice(WIDTHS), width], 0.5)
        self.matrices.append(table)
        ids = torch.randint(table.shape[0], [self.batch, tokens], generator=self.data)
        rows = self.graph.embedding("table", table.value, self.graph.input("ids", ids))
        return Pair(rows, table.tensor[ids])

    def apply(self, op, function, *xs):
        value = self.graph.apply(op, *(x.value for x in xs))
        return Pair(value, function(*(x.tensor for x in xs)))

    def broadcast(self, op, function, x, y, kept):
        value = self.graph.einsum(f"ijk,{kept}->ijk", [x.value, y.value], f"%r = {op} %a, %b : $E")
        spread = y.tensor[tuple(slice(None) if index in kept else None for index in "ijk")]
        return Pair(value, function(x.tensor, spread))

    def sum(self, x, dim, start=0.0):
        return Pair(
            self.graph.reduce("arith.addf", x.value, [dim], start), x.tensor.sum(dim) + start
        )

    def reshape(self, x, *shape):
        return Pair(self.graph.reshape(x.value, *shape), x.tensor.reshape(shape))

    def linear(self, x, role, features):
        name, terms = f"blocks.{self.block}.{role}", x.shape[2]
        self.layers.append(name)
        if self.maybe(0.2):
            w = self.weight(name, [terms, features], terms**-0.5)
            y = Pair(self.graph.contract("abk,kn->abn", x.value, w.value), x.tensor @ w.tensor)
        else:
            self.matrices.append(self.weight(name, [features, terms], terms**-0.5))
            y = self.multiply(x, self.matrices[-1])
        if self.maybe(0.3):
            bias = self.weight(f"{name}.bias", [features])
            return self.broadcast("arith.addf", torch.add, y, bias, "k")
        return y

    def multiply(self, x, w):
        return Pair(self.graph.linear(x.value, w.value), x.tensor @ w.tensor.T)

    def siblings(self, x, **widths):
        """Layers of one input, apart or as slices of one."""
        if self.maybe():
            return [self.linear(x, role, width) for role, width in widths.items()]
        joined, start, parts = self.linear(x, "".join(widths), sum(widths.values())), 0, []
        for part in joined.tensor.split(list(widths.values()), 2):
            parts.append(Pair(self.graph.slice(joined.value, [0, 0, start], part.shape), part))
            start += part.shape[2]
        return parts

    def project(self, x):
        return self.linear(x, "projection", self.random.choice(WIDTHS))

    def reuse(self, x):
        """Ties a layer to an earlier one, or to the embedding."""
        fitting = [w for w in self.matrices if w.shape[1] == x.shape[2] and w.tensor.requires_grad]
        return self.multiply(x, self.random.choice(fitting)) if fitting else self.project(x)

    def activate(self, x):
        return self.apply(
            *self.random.choice([("math.tanh", torch.tanh), ("math.erf", torch.erf)]), x
        )

    def mlp(self, x):
        hidden = self.activate(self.linear(x, "up", self.random.choice(WIDTHS)))
        return self.linear(hidden, "down", x.shape[2])

    def gated_mlp(self, x):
        width = self.random.choice(WIDTHS)
        gate, up = self.siblings(x, gate=width, up=width)
        hidden = self.apply("arith.mulf", torch.mul, self.activate(gate), up)
        return self.linear(hidden, "down", x.shape[2])

    def attend(self, x):
        size, keys = self.random.choice([1, 3, 8, 16, 32]), self.random.choice([1, 2, 3])
        heads, causal = keys * self.random.choice([1, 2, 3]), self.maybe()
        flat = self.siblings(x, q=heads * size, k=keys * size, v=keys * size)
        qkv = [self.reshape(each, *x.shape[:2], each.shape[2] // size, size) for each in flat]
        value = self.graph.attention(*(each.value for each in qkv), 0.125, causal=causal)
        heads_first = [each.tensor.transpose(1, 2) for each in qkv]
        y = F.scaled_dot_product_attention(
            *heads_first, is_causal=causal, scale=0.125, enable_gqa=True
        )
        mixed = self.reshape(Pair(value, y.transpose(1, 2)), *x.shape[:2], heads * size)
        return self.linear(mixed, "out", x.shape[2])

    def mix_tokens(self, x):
        def turn(x):
            return Pair(self.graph.transpose(x.value, 0, 2, 1), x.tensor.transpose(1, 2))

        return turn(self.linear(turn(x), "mix", self.random.choice(TOKENS)))

    def normalize(self, x):
        squares = self.sum(self.apply("arith.mulf", torch.mul, x, x), 2, 1.0)
        inverse = self.apply("math.rsqrt", torch.rsqrt, squares)
        unit = self.broadcast("arith.mulf", torch.mul, x, inverse, "ij")
        gain = self.weight(f"blocks.{self.block}.gain", [x.shape[2]])
        return self.broadcast("arith.mulf", torch.mul, unit, gain, "k")

    def softmax(self, x):
        powers = self.apply("math.exp", torch.exp, self.activate(x))
        return self.broadcast("arith.divf", torch.div, powers, self.sum(powers, 2), "ij")

    def pool(self, x):
        summary = self.activate(self.sum(x, 1))
        return self.broadcast("arith.mulf", torch.mul, x, summary, "ik")

    def mean_square(self, y):
        """In f32, as a loss usually is."""
        value, target = y.value, self.normal(y.shape).float()
        if self.dtype != torch.float32:
            value = self.graph.map(f"%r = arith.extf %a : {value.dtype} to f32", value, dtype="f32")
        loss = self.graph.mean_square(value, self.graph.input("target", target))
        return Pair(loss, (y.tensor - target).square().mean())

    def source(self):
        outputs = {"loss": self.loss} | self.outputs
        return self.graph.function(**{name: each.value for name, each in outputs.items()})

    def expect(self, with_gradients):
        results = {"loss": self.loss.tensor} | {n: x.tensor for n, x in self.outputs.items()}
        if with_gradients:
            self.loss.tensor.backward()
            results |= {n: w.grad for n, w in self.weights.items() if w.requires_grad}
        return {name: tensor.detach() for name, tensor in results.items()}
