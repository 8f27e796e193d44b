"""Random casts, sharded at random, against PyTorch's scales and codes, bit for bit."""

import math
import random

import pytest
import torch
from graph import TYPES, Graph
from harness import seeds
from oracle import E4M3, E5M2, assert_same_bits, quantize, spread

EXTENTS = [1, 1, 2, 3, 7, 16, 31, 32, 64, 97, 128, 257, 1031, 4096]
BLOCKS = [-1, -1, -1, 1, 1, 2, 5, 16, 32, 128]
MESHES = [{}, {"tp": 2}, {"tp": 3}, {"dp": 4}, {"dp": 2, "tp": 2}, {"dp": 3, "tp": 2}]
ODDITIES = [0.0, -0.0, 1e-30, 6e4, math.inf, -math.inf, math.nan]


def draw_sharding(rng, mesh, rank):
    homes = {axis: rng.randrange(rank + 1) for axis in mesh}
    dims = [", ".join(axis for axis in mesh if homes[axis] == dim) for dim in range(rank)]
    return "[" + ", ".join(f"{{{axes}}}" for axes in dims) + "]" if mesh else None


def draw_tensor(rng):
    shape = [2**20]
    while math.prod(shape) > 2**17:
        shape = rng.choices(EXTENTS, k=rng.randint(1, 3))
    x = torch.randn(shape) * torch.randn(shape).mul(rng.choice([0, 2])).exp2()
    x *= rng.choice([1e-6, 1, 1, 100])
    for _ in range(rng.choice([0, 0, 1, 3])):
        x.view(-1)[rng.randrange(x.numel())] = rng.choice(ODDITIES)
    return x.to(rng.choice([torch.float32, torch.bfloat16, torch.float16]))


@pytest.mark.parametrize("seed", seeds(24))
def test_random_cast(target, seed):
    rng = random.Random(f"{seed} {target.arch}")
    torch.manual_seed(seed)
    mesh, x = rng.choice(MESHES), draw_tensor(rng)
    g = Graph(**mesh)
    role = rng.choice(["input", "input", "param"])
    value = g.argument(role, "x", x, draw_sharding(rng, mesh, x.dim()))

    def maybe_move(value, x):
        """What comes before or after a cast is fused with it, or trades places with it."""
        if rng.random() < 0.3:
            order = rng.sample(range(x.dim()), x.dim())
            value, x = g.transpose(value, *order), x.permute(order)
        if mesh and rng.random() < 0.3:
            value = g.reshard(value, draw_sharding(rng, mesh, x.dim()))
        return value, x

    if rng.random() < 0.3:
        value, x = g.apply("arith.mulf", value, value), x * x
    value, x = maybe_move(value, x)
    dtype, rule = rng.choice([E4M3, E5M2]), rng.choice(["exact", "pow2"])
    block = rng.choices(BLOCKS, k=x.dim())
    scale, inverse = g.scales(value, TYPES[dtype], block, rule)
    cast = g.convert("cast", value, TYPES[dtype], scale, block)
    codes, scales = quantize(x, block, dtype, rule == "pow2")
    outputs, expected = {"scales": scale}, {"scales": scales}
    if rng.random() < 0.3:
        outputs["decoded"] = g.convert("dequantize", cast, "f32", inverse, block)
        expected["decoded"] = codes.float() * spread(1 / scales, block, x.shape)
    cast, expected["codes"] = maybe_move(cast, codes)

    flags = ["--no-fuse"] * (rng.random() < 0.2)
    out = g.run(target, *flags, codes=g.bits(cast), **outputs)
    out["codes"] = out["codes"].view(dtype)
    for name, each in expected.items():
        assert_same_bits(out[name], each)
