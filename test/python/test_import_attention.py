"""What the importer recovers from dense masks and repeated heads, and that it computes the same."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from importing import check_cases, mlir_of
from models import tiny, token_ids

from fp8c.importer import import_module

sdpa = F.scaled_dot_product_attention
LEAST = torch.finfo(torch.float32).min


def band(queries=6, offset=0, window=6):
    return torch.ones(queries, 6, dtype=torch.bool).tril(offset).triu(offset - window + 1)


def added(visible, hidden=-math.inf):
    return torch.zeros(visible.shape).masked_fill(~visible, hidden)


def packed(*starts):
    """Each sequence holds two texts that do not see each other; the second starts as given."""
    text = torch.arange(6) >= torch.tensor(starts)[:, None]
    return band() & (text[:, None, :, None] == text[:, None, None, :])


def repeated(x):
    return x[:, :, None].expand(2, 2, 3, 6, 8).reshape(2, 6, 6, 8)


def tensors():
    return {
        "q": torch.randn(2, 6, 6, 8),
        "k": torch.randn(2, 2, 6, 8),
        "v": torch.randn(2, 2, 6, 8),
        "real": torch.tensor([[1, 1, 1, 1, 0, 0], [0, 0, 1, 1, 1, 1]]).bool().view(2, 1, 1, 6),
        "bias": torch.randn(6, 6, 6),
    }


def attentions(mlir):
    """Of each fp8.attention: K's heads, the mask's type, and what it says of the band."""
    pattern = (
        r"fp8.attention [^{]*?( at %\d+)? \{scale = \S+ : f32(.*)\} : "
        r"\(\S+ tensor<\d+x\d+x(\d+)x\S+ tensor<\w+>(?:, tensor<(\d\w+)>)?"
    )
    return [
        (int(heads), mask, options.removeprefix(", ") + (", at" if position else ""))
        for position, options, heads, mask in re.findall(pattern, mlir)
    ]


# Each mask, with the type of what remains of it and the band that is found.
MASKS = [
    (lambda real, bias: None, "", ""),
    (lambda real, bias: band(), "", "causal"),
    (lambda real, bias: band(window=3), "", "causal, window = 3"),
    (lambda real, bias: band(offset=2, window=4), "", "causal, window = 4, at"),
    (lambda real, bias: (band() & real).expand(2, 1, 6, 6), "2x1x1x6xi1", "causal"),
    (lambda real, bias: real & torch.ones(6, 6, dtype=torch.bool), "2x1x1x6xi1", ""),
    (lambda real, bias: added(band(), LEAST), "", "causal"),
    (lambda real, bias: added(band()) + bias, "1x6x6x6xf32", "causal"),
    (lambda real, bias: added(band(), LEAST) + added(real), "2x1x6x6xf32", ""),
    (lambda real, bias: added(band(), -3), "1x1x6x6xf32", ""),
    (lambda real, bias: band().T, "", "causal, window = 6, at"),
    (lambda real, bias: band().flip(0), "1x1x6x6xi1", ""),
    (lambda real, bias: band(offset=-1), "1x1x6x6xi1", ""),
    (lambda real, bias: band() | real, "2x1x6x6xi1", ""),
    (lambda real, bias: torch.stack([band(), band(window=2)])[:, None], "2x1x6x6xi1", ""),
    (lambda real, bias: packed(6, 6), "", "causal"),
    (lambda real, bias: packed(6, 2), "2x1x6x6xi1", ""),
]


def with_each_mask(q, k, v, real, bias):
    k, v = repeated(k), repeated(v)
    return [
        sdpa(q, k, v, mask(real, bias), scale=1 / (3 + i)) for i, (mask, *_) in enumerate(MASKS)
    ]


def test_bands_and_groups_are_recovered():
    mlir = mlir_of(lambda _, *args: with_each_mask(*args), *tensors().values())
    assert attentions(mlir) == [(2, rest, found) for _, rest, found in MASKS]


CASES = [
    with_each_mask,
    lambda q, k, v: sdpa(q, k, v, is_causal=True, scale=0.7, enable_gqa=True),
    lambda q, k, v: sdpa(q[:, :, :4], k, v[..., :4], is_causal=True, enable_gqa=True),
    lambda q, k, v: sdpa(q[:, :, 4:], k, v, band(2, offset=4), enable_gqa=True),
    lambda q, k, v: sdpa(q, k.repeat_interleave(3, 1), v.repeat_interleave(3, 1)),
    lambda q, k, v: sdpa(q, k.repeat(1, 3, 1, 1), v.repeat(1, 3, 1, 1)),
    lambda q, k: sdpa(q, repeated(k), q),
    lambda q, k, v: sdpa(q, k[:, :1].expand_as(q), v[:1, :1]),
    lambda q, bias: (sdpa(q[0], q[1], q[1], bias), sdpa(q[0, 0], q[0, 1], q[0, 2])),
    lambda q, bias: sdpa(*[q.view(2, 2, 3, 6, 8)] * 3, bias[:3]),
]


def test_attention_matches_pytorch(target):
    check_cases(CASES, tensors(), target)


@pytest.mark.parametrize(
    ("family", "heads", "found"),
    [("llama", 3, "causal"), ("mistral", 2, "causal, window = 4"), ("bert", 6, "")],
)
def test_transformers_masks_stay_linear_in_size(family, heads, found):
    ids = token_ids(2, 11)
    mlir, _ = import_module(tiny(family), (ids,), {"attention_mask": torch.ones_like(ids)})
    assert attentions(mlir) == [(heads, "2x1x1x11xi1", found)] * 2
    assert "11x11" not in mlir


def test_a_batch_of_equal_masks_is_never_spelled_out():
    """It would take 256 GiB."""
    ids = torch.zeros(1, 1, dtype=torch.int64).expand(1024, 16384)
    mlir, _ = import_module(tiny("llama"), (ids,), {"use_cache": False})
    assert attentions(mlir) == [(3, "", "causal")] * 2
