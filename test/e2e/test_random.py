"""Random graphs of sharded ops against PyTorch. Small integers keep every sum exact."""

import math
import os
import random

import pytest
import torch
from graph import Graph

EXTENTS = [1, 1, 2, 3, 4, 5, 8, 16, 17, 32, 48, 130]
MESHES = [{}, {"tp": 2}, {"tp": 3}, {"dp": 2, "tp": 2}, {"dp": 3, "tp": 2}]
MOST_ELEMENTS = 60000


class Builder:
    """Each op takes a value with its expected tensor, and gives another such pair."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.mesh = self.random.choice(MESHES)
        self.graph = Graph(**self.mesh)

    def sharding(self, rank):
        dims = [[] for _ in range(rank)]
        for axis in self.random.sample(list(self.mesh), len(self.mesh)):
            if rank and self.random.random() < 0.7:
                self.random.choice(dims).append(axis)
        return "[" + ", ".join("{" + ", ".join(axes) + "}" for axes in dims) + "]"

    def argument(self, shape, role=None):
        tensor, name = torch.randint(-2, 3, shape).float(), f"t{len(self.graph.arguments)}"
        sharding = self.sharding(len(shape)) if self.random.random() < 0.6 else None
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

    def reshard(self, value, x, _):
        return self.graph.reshard(value, self.sharding(x.dim())), x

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
        ops += [self.reshape, self.slice, self.reshard, self.linear]
        for _ in range(14):
            value, x = self.random.choice([pair for pair in pairs if pair[1].dim()][-3:])
            # Past this, a sum could leave the integers that f32 holds.
            if x.abs().sum() < 2**22:
                pairs.append(self.random.choice(ops)(value, x, pairs))
        return {f"y{i}": pair for i, pair in enumerate(self.random.sample(pairs, 2) + pairs[-2:])}


@pytest.mark.parametrize("seed", range(int(os.environ.get("FP8_RANDOM_GRAPHS", 30))))
def test_random_graph(target, seed):
    builder = Builder(seed)
    results = builder.build()
    flags = ["--recipe", "none"] + builder.random.choice(
        [[], [], ["--sequence-parallel"], ["--no-fuse"]]
    )
    out = builder.graph.run(target, *flags, **{name: value for name, (value, _) in results.items()})
    torch.testing.assert_close(out, {name: x for name, (_, x) in results.items()}, rtol=0, atol=0)
