"""Expected results: torchao's stored ones, and the same numerics in plain PyTorch."""

import functools
import math
from pathlib import Path

import torch
from safetensors.torch import load_file

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


@functools.cache
def reference(name):
    return load_file(Path(__file__).parents[1] / "data" / f"{name}.safetensors")


def decibels(actual, expected):
    assert actual.shape == expected.shape
    noise = (actual.double() - expected.double()).square().sum()
    return math.inf if noise == 0 else 10 * (expected.double().square().sum() / noise).log10()


def assert_same_bits(actual, expected):
    """All NaNs count as equal; the two zeros do not."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    actual, expected = actual.double(), expected.double()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    assert (actual.signbit() == expected.signbit())[~expected.isnan()].all()


def spread(scales, block, shape):
    """Gives each element the scale of its block."""
    for dim, (size, extent) in enumerate(zip(block, shape, strict=True)):
        scales = scales.repeat_interleave(extent if size == -1 else size, dim).narrow(
            dim, 0, extent
        )
    return scales


def quantize(x, block, dtype=E4M3, pow2=False):
    """The codes, and the scales that made them."""
    amax = x.float().abs()
    for dim, size in enumerate(block):
        parts = amax.split(x.shape[dim] if size == -1 else size, dim)
        amax = torch.cat([part.amax(dim, keepdim=True) for part in parts], dim)
    largest = torch.finfo(dtype).max
    scales = (largest / amax.double().clamp(min=1e-12)).float()
    if pow2:
        scales = scales.double().log2().floor().exp2().float()
    return (x.float() * spread(scales, block, x.shape)).clamp(-largest, largest).to(dtype), scales


def exact_matmul(a, a_scales, b, b_scales):
    return (a.double() * a_scales) @ (b.double() * b_scales).T


def linear(x, w, bias=None, recipe="tensorwise", matmul=exact_matmul, x_format=E4M3):
    """Rounded once, after the bias."""
    rows = x.reshape(-1, x.shape[-1])
    if recipe == "none":
        y = rows.double() @ w.double().T
    else:
        by_row = recipe != "tensorwise"
        block = (1 if by_row else -1, -1)
        a, a_scales = quantize(rows, block, x_format, by_row)
        b, b_scales = quantize(w, block, E4M3, by_row)
        y = matmul(a, 1 / a_scales, b, 1 / b_scales).double()
    y = y if bias is None else y + bias.double()
    return y.to(x.dtype).reshape(*x.shape[:-1], -1)


def swiglu(x, w1, w2, out_proj, recipe="tensorwise", matmul=exact_matmul):
    gate, up = (linear(x, w, None, recipe, matmul) for w in (w1, w2))
    return linear(gate / ((-gate).exp() + 1) * up, out_proj, None, recipe, matmul)


def assert_accurate(target, actual, oracle, limit, expected=None):
    """Compares a result that passed through float8 matmuls with `oracle`'s, or with `expected`."""
    expected = oracle(exact_matmul) if expected is None else expected
    assert actual.dtype == expected.dtype
    assert decibels(actual.reshape(expected.shape), expected) >= target.limit(limit, oracle)
