"""Each recipe's three products in plain PyTorch, for those that torchao's stored results lack."""

import torch
from oracle import E4M3, E5M2, quantize, spread

WEIGHT_ONLY = ["fp8_weight", "int8_weight", "uint8_weight", "int4_weight"]
TINY = torch.finfo(torch.float32).tiny


def over_blocks(x, block):
    """The greatest element of each block, at each element."""
    most = x
    for dim, size in enumerate(block):
        parts = most.split(x.shape[dim] if size == -1 else size, dim)
        most = torch.cat([part.amax(dim, keepdim=True) for part in parts], dim)
    return spread(most, block, x.shape)


def as_float8(x, block, dtype=E4M3):
    codes, scales = quantize(x, block, dtype)
    return codes.double() * spread(1 / scales, block, x.shape)


def as_mx(x, block):
    x = x.float()
    ratio = over_blocks(x.abs(), block) * torch.tensor(1 / 448)
    scale = ratio.double().log2().ceil().clamp(min=-127).exp2()
    return (x / scale).float().clamp(-448, 448).to(E4M3).double() * scale


def as_integers(x, block, least, most):
    x = x.float()
    if least < 0:
        scale, zero = (over_blocks(x.abs(), block) / ((most - least) / 2)).clamp(min=TINY), 0
    else:
        high, low = over_blocks(x, block).clamp(min=0), -over_blocks(-x, block).clamp(min=0)
        scale = ((high - low) / most).clamp(min=TINY)
        zero = (-(low / scale).round()).clamp(0, most)
    codes = ((x * (1 / scale)).round() + zero).clamp(least, most)
    return (codes - zero).double() * scale


def stored_weight(w, recipe, group=32):
    return {
        "fp8_weight": lambda: as_float8(w, (1, -1)),
        "int8_weight": lambda: as_integers(w, (1, -1), -128, 127),
        "uint8_weight": lambda: as_integers(w, (1, group), 0, 255),
        "int4_weight": lambda: as_integers(w, (1, group), 0, 15),
    }[recipe]()


def rounded(x, recipe, along, is_weight=False, is_gradient=False):
    """The values that stand for `x` in a product that sums over dimension `along`."""
    if recipe == "delayed":
        return as_float8(x, [-1] * x.dim(), E5M2 if is_gradient else E4M3)
    block = [128 if is_weight and recipe == "blockwise" else 1] * x.dim()
    block[along] = 128 if recipe == "blockwise" else 32
    return (as_float8 if recipe == "blockwise" else as_mx)(x, block)


class Linear(torch.autograd.Function):
    """Under `delayed`, this is the first step."""

    @staticmethod
    def forward(ctx, x, w, recipe, group=32):
        ctx.recipe = recipe
        if recipe in WEIGHT_ONLY:
            w = stored_weight(w, recipe, group)
            ctx.save_for_backward(x, w)
            return (x.double() @ w.T).to(x.dtype)
        ctx.save_for_backward(x, w)
        return (rounded(x, recipe, -1) @ rounded(w, recipe, 1, is_weight=True).T).to(x.dtype)

    @staticmethod
    def backward(ctx, g):
        (x, w), recipe = ctx.saved_tensors, ctx.recipe
        if recipe in WEIGHT_ONLY:
            return (g.double() @ w).to(x.dtype), None, None, None
        grad_x = rounded(g, recipe, -1, is_gradient=True) @ rounded(w, recipe, 0, is_weight=True)
        g, x_values = rounded(g, recipe, -2, is_gradient=True), rounded(x, recipe, -2)
        grad_w = g.flatten(0, -2).T @ x_values.flatten(0, -2)
        return grad_x.to(x.dtype), grad_w.to(w.dtype), None, None


def linear(x, w, recipe, group=32):
    return Linear.apply(x, w, recipe, group)
