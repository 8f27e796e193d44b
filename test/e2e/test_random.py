"""Random graphs of sharded ops against PyTorch. Small integers keep every sum exact."""

import math
import random

import pytest
import torch
from graph import Graph
from harness import seeds

EXTENTS = [1, 1, 2, 3, 4, 5, 8, 16, 17, 32, 48, 130]
MESHES = [{}, {"tp": 2}, {"tp": 3}, {"dp": 2, "tp": 2}, {"dp": 3, "tp": 2}]
PARTS = [[1, 1], [1, 1, 1], [2, 1, 1], [1, 2]]
MOST_ELEMENTS = 60000


class Builder:
    """Each op takes a value with its expected tensor, and gives another such pair."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.mesh = self.random.choice(MESHES)
        self.graph = Graph(**self.mesh)

    def sharding(self, shape):
        dims = [[] for _ in shape]
        for axis in self.random.sample(list(self.mesh), len(self.mesh)):
            if shape and self.random.random() < 0.7:
                dim, parts = self.random.randrange(len(shape)), self.random.choice(PARTS)
                fits = not dims[dim] and shape[dim] % sum(parts) == 0
                dims[dim].append(axis + f" parts {parts}" * (fits and self.random.random() < 0.5))
        return "[" + ", ".join("{" + ", ".join(axes) + "}" for axes in dims) + "]"

    def argument(self, shape, role=None):
        tensor, name = torch.randint(-2, 3, shape).float(), f"t{len(self.graph.arguments)}"
        sharding = self.sharding(shape) if self.random.random() < 0.6 else None
        role = role or self.random.choice(["input", "param"])
        return self.graph.argument(role, name, tensor, sharding), tensor

    def combine(self, value, x, others):
        alike = [pair for pair in others if pair[1].shape == x.shape]
        other, y = self.random.choice(alike)
        op, function = self.random.choice([("addf", torch.add), ("maximumf", torch.maximum)])
        return self.graph.apply(f"arith.{op}", value, other), function(x, y)

    def broadcast(self, value, x, _):
        full = "ijklm"[: x.dim()]
        kept = "".join(self.random.sample(full, self.random.randint(0, x.dim())))
        other, y = self.argument([x.shape[full.index(index)] for index in kept])
        result = self.graph.einsum(
            f"{full},{kept}->{full}", [value, other], "%r = arith.mulf %a, %b : f32"
        )
        return result, torch.einsum(f"{full},{kept}->{full}", x, y)

    def choose_dims(self, x):
        return sorted(self.random.sample(range(x.dim()), self.random.randint(1, x.dim())))

    def reduce(self, value, x, _):
        dims = self.choose_dims(x)
        if self.random.random() < 0.5:
            return self.graph.reduce("arith.addf", value, dims, 1.0), x.sum(dims) + 1
        return self.graph.reduce("arith.maximumf", value, dims, -1.0), x.amax(dims).clamp(min=-1)

    def center(self, value, x, _):
        dims, full = self.choose_dims(x), "ijklm"[: x.dim()]
        kept = "".join(index for dim, index in enumerate(full) if dim not in dims)
        top = self.graph.reduce("arith.maximumf", value, dims, "0xFF800000")
        result = self.graph.einsum(
            f"{full},{kept}->{full}", [value, top], "%r = arith.subf %a, %b : f32"
        )
        return result, x - x.amax(dims, keepdim=True)

    def transpose(self, value, x, _):
        order = self.random.sample(range(x.dim()), x.dim())
        return self.graph.transpose(value, *order), x.permute(order)

    def reshape(self, value, x, _):
        shape, left = [], x.numel()
        for _ in range(self.random.randint(0, 3)):
            shape.append(self.random.choice([n for n in range(1, left + 1) if left % n == 0]))
            left //= shape[-1]
        return self.graph.reshape(value, *shape, left), x.reshape(*shape, left)

    def slice(self, value, x, _):
        dim, offsets, shape = self.random.randrange(x.dim()), [0] * x.dim(), list(x.shape)
        offsets[dim] = self.random.randrange(shape[dim])
        shape[dim] = self.random.randint(1, shape[dim] - offsets[dim])
        return self.graph.slice(value, offsets, shape), x.narrow(dim, offsets[dim], shape[dim])

    def rotate(self, value, x, _):
        """Cuts a dimension into parts, and joins them in reverse."""
        dim, parts = self.random.randrange(x.dim()), self.random.choice(PARTS)
        if x.shape[dim] % sum(parts):
            return value, x
        pieces = x.split([x.shape[dim] // sum(parts) * ratio for ratio in parts], dim)
        offsets, values = [0] * x.dim(), []
        for piece in pieces:
            values.insert(0, self.graph.slice(value, offsets, piece.shape))
            offsets[dim] += piece.shape[dim]
        if self.random.random() < 0.5:
            return values[0], pieces[-1]
        return self.graph.concat(dim, *values), torch.cat(pieces[::-1], dim)

    def number(self, value, x, _):
        dim, full = self.random.randrange(x.dim()), "ijklm"[: x.dim()]
        body = f"""%i = linalg.index {dim} : index
                   %n = arith.index_cast %i : index to i32
                   %f = arith.sitofp %n : i32 to f32
                   %r = arith.maximumf %a, %f : f32"""
        numbers = torch.arange(x.shape[dim]).view(-1, *[1] * (x.dim() - dim - 1))
        return self.graph.einsum(f"{full}->{full}", [value], body), x.maximum(numbers)

    def overwrite(self, value, x, _):
        dim, shape = self.random.randrange(x.dim()), list(x.shape)
        shape[dim] = self.random.randint(1, shape[dim])
        start = self.random.randint(0, x.shape[dim] - shape[dim])
        update, y = self.argument(shape)
        position = self.graph.input(f"t{len(self.graph.arguments)}", torch.tensor(start))
        result = self.graph.overwrite(value, update, dim, position)
        return result, x.slice_scatter(y, dim, start, start + shape[dim])

    def look_up(self, value, x, _):
        if x.dim() != 2 or x.shape[1] > 1000:
            return value, x
        ids, name = torch.randint(len(x), (3, 5)), f"t{len(self.graph.arguments)}"
        return self.graph.embedding(name, value, self.graph.input(name, ids)), x[ids]

    def multiply(self, value, x, _):
        columns = self.random.choice(EXTENTS)
        if x.dim() != 3 or max(x.shape[1:]) * len(x) * columns > MOST_ELEMENTS:
            return value, x
        other, y = self.argument([len(x), x.shape[2], columns], "input")
        return self.graph.contract("bmk,bkn->bmn", value, other), x @ y

    def reshard(self, value, x, _):
        return self.graph.reshard(value, self.sharding(x.shape)), x

    def linear(self, value, x, _):
        features = self.random.choice(EXTENTS)
        if x.numel() // x.shape[-1] * features > MOST_ELEMENTS or x.shape[-1] > 1000:
            return value, x
        w_, w = self.argument([features, x.shape[-1]], "param")
        bias_, bias = self.argument([features])
        return self.graph.linear(value, w_, bias_), x @ w.T + bias

    def build(self):
        shape = [MOST_ELEMENTS + 1]
        while math.prod(shape) > MOST_ELEMENTS:
            shape = self.random.choices(EXTENTS, k=self.random.randint(1, 4))
        pairs = [self.argument(shape, "input")]
        ops = [self.combine, self.broadcast, self.reduce, self.center, self.transpose]
        ops += [self.reshape, self.slice, self.reshard, self.linear, self.rotate]
        ops += [self.number, self.overwrite, self.look_up, self.multiply]
        for _ in range(20):
            value, x = self.random.choice([pair for pair in pairs if pair[1].dim()][-3:])
            # Past this, a sum could leave the integers that f32 holds.
            if x.abs().sum() < 2**22:
                pairs.append(self.random.choice(ops)(value, x, pairs))
        return {f"y{i}": pair for i, pair in enumerate(self.random.sample(pairs, 2) + pairs[-2:])}


@pytest.mark.parametrize("seed", seeds(24))
def test_random_graph(target, seed):
    builder = Builder(seed)
    results = builder.build()
    flags = ["--recipe", "none"] + builder.random.choice(
        [[], [], ["--sequence-parallel"], ["--no-fuse"]]
    )
    out = builder.graph.run(target, *flags, **{name: value for name, (value, _) in results.items()})
    torch.testing.assert_close(out, {name: x for name, (_, x) in results.items()}, rtol=0, atol=0)
