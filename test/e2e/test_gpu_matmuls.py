"""The route that block-scaled and weight-only products take on each GPU, and their results."""

import functools

import pytest
import torch
from graph import TYPES, Graph
from oracle import E4M3, assert_accurate, decibels, quantize, spread

pytestmark = pytest.mark.gpu_only

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
NATIVE = {"blockwise": "sm_90", "mxfp8": "sm_100"}


def uneven(*shape, dtype):
    """Random, with magnitudes that differ between blocks, so that a misplaced scale shows."""
    rows = torch.rand(*shape[:-1], 1) + 0.25
    columns = torch.linspace(0.25, 4, shape[-1])
    return (torch.randn(shape) * rows * columns).to(dtype)


def in_blocks(recipe, x, rows=1):
    """Codes, and each row's scale, for each block along the last dimension."""
    for part in x.float().split(128 if recipe == "blockwise" else 32, -1):
        if recipe == "blockwise":
            codes, scales = quantize(part, (rows, -1))
            yield codes, spread(1 / scales, (rows, -1), (len(part), 1))
        else:
            least = part.abs().amax(1, keepdim=True) * torch.tensor(1 / 448)
            scales = least.double().log2().ceil().exp2().float()
            yield (part / scales).clamp(-448, 448).to(E4M3), scales


def block_product(recipe, pairs, weight_rows, bias, matmul):
    """The sum of a @ b.T over `pairs`."""
    total = bias.double()
    for a, b in pairs:
        for left, right in zip(
            in_blocks(recipe, a), in_blocks(recipe, b, weight_rows), strict=True
        ):
            total = total + matmul(*left, *right).double()
    return total.to(bias.dtype)


def routes(program):
    return {note.split(", so ")[1] for note in program.report["notes"] if "padded" not in note}


@pytest.mark.every_arch
@pytest.mark.parametrize("recipe", NATIVE)
@pytest.mark.parametrize(
    ("dtype", "tokens", "k", "n"), [(BF16, (2, 45), 168, 140), (F32, (1, 160), 256, 144)], ids=str
)
def test_three_products_in_blocks(target, recipe, dtype, tokens, k, n):
    x, grad = uneven(*tokens, k, dtype=dtype), uneven(*tokens, n, dtype=dtype)
    w, bias, g = uneven(n, k, dtype=dtype), uneven(n, dtype=dtype), Graph()
    x_, grad_, w_ = g.input("x", x), g.input("grad", grad), g.param("w", w)

    def product(kind, rhs, shape):
        text = f'fp8.linear "w" {kind} {grad_}, {rhs} : ({grad_.type}, {rhs.type}) -> $T'
        return g.op(text, shape, TYPES[dtype])

    out = g.run(
        target,
        *("--recipe", recipe),
        y=g.linear(x_, w_, g.param("b", bias)),
        grad_x=product("input_grad", w_, x.shape),
        grad_w=product("weight_grad", x_, w.shape),
    )
    zero = torch.zeros(1, dtype=dtype)
    for name, arguments in {
        "y": ([(x.flatten(0, 1), w)], 128, bias),
        "grad_x": ([(grad.flatten(0, 1), w.T)], 128, zero),
        # No block spans two sequences.
        "grad_w": (list(zip(grad.mT, x.mT, strict=True)), 1, zero),
    }.items():
        oracle = functools.partial(block_product, recipe, *arguments)
        assert_accurate(target, out[name], oracle, 120 if dtype == F32 else 60)

    if target.arch == NATIVE[recipe]:
        expected = set()
    elif recipe == "mxfp8":
        expected = {"they are widened to bf16"}
    elif target.arch == "sm_100" and dtype != F32:
        expected = {"it becomes three products in bf16"}
    else:
        expected = {"they are widened to f32"}
    assert routes(g.program) == expected
    assert g.program.report["matmuls"] == 3


@pytest.mark.every_arch
@pytest.mark.parametrize("recipe", NATIVE)
def test_few_tokens_in_blocks(target, recipe):
    x, w, g = uneven(3, 272, dtype=F32), uneven(144, 272, dtype=F32), Graph()
    y = g.run(target, "--recipe", recipe, y=g.linear(g.input("x", x), g.param("w", w)))["y"]
    oracle = functools.partial(block_product, recipe, [(x, w)], 128, torch.zeros(1))
    assert_accurate(target, y, oracle, 120)
    is_native = target.arch == NATIVE[recipe]
    assert routes(g.program) == (set() if is_native else {"one kernel decodes and multiplies"})
    assert g.program.report["matmuls"] == is_native


def decoded(recipe, w, group=32):
    """The f32 values that a weight's codes stand for."""
    w = w.float()
    if recipe == "fp8_weight":
        codes, scales = quantize(w, (1, -1))
        return codes.float() * (1 / scales)
    if recipe == "int8_weight":
        step = w.abs().amax(1, keepdim=True) / 127.5
        return (w * (1 / step)).round().clamp(-128, 127) * step
    top, parts = 15 if recipe == "int4_weight" else 255, []
    for part in w.split(group, 1):
        low, high = part.amin(1, True).clamp(max=0), part.amax(1, True).clamp(min=0)
        step = (high - low) / top
        zero = (-low / step).round().clamp(0, top)
        parts.append((((part * (1 / step)).round() + zero).clamp(0, top) - zero) * step)
    return torch.cat(parts, 1)


def assert_weight_only(y, x, weight, bias=0):
    """For many tokens, the weight is rounded to their type."""
    weight = weight.to(x.dtype) if len(x) > 8 else weight
    expected = (x.double() @ weight.double().T + bias).to(x.dtype)
    assert y.dtype == x.dtype
    assert decibels(y, expected) >= (120 if x.dtype == F32 else 60)


@pytest.mark.parametrize(
    ("recipe", "dtype"),
    [
        pytest.param("int4_weight", BF16, marks=pytest.mark.every_arch),
        ("int4_weight", F32),
        ("uint8_weight", F16),
        ("int8_weight", F32),
        ("fp8_weight", BF16),
    ],
    ids=str,
)
def test_weight_only(target, recipe, dtype):
    g, outputs, cases = Graph(), {}, {}
    for index, (m, n, k) in enumerate([(1, 36, 1056), (3, 22, 80), (8, 7, 45), (9, 21, 72)]):
        x, w, bias = (uneven(*shape, dtype=dtype) for shape in [(m, k), (n, k), (n,)])
        operands = g.input(f"x{index}", x), g.param(f"w{index}", w), g.param(f"b{index}", bias)
        outputs[f"y{index}"] = g.linear(*operands)
        cases[f"y{index}"] = x, decoded(recipe, w), bias.double()
    out = g.run(target, "--recipe", recipe, **outputs)
    for name, case in cases.items():
        assert_weight_only(out[name], *case)
    # One launch for each of few tokens. Many take a decode and a product.
    report = g.program.report
    assert (report["kernels"], report["matmuls"], report["notes"]) == (5, 1, [])


@pytest.mark.parametrize("role", ["param", "input"])
def test_stored_signed_codes(target, role):
    codes = torch.randint(-8, 8, (10, 48), dtype=torch.int8)
    zeros, scales = torch.randint(-8, 8, (5, 4), dtype=torch.int8), torch.rand(5, 4)
    g = Graph()
    q, d, z = (g.argument(role, *item) for item in dict(q=codes, d=scales, z=zeros).items())
    text = f"fp8.dequantize {q} scale {d} zero {z} block [2, 12] as si4"
    w = g.op(f"{text} : ({q.type}, {d.type}, {z.type}) -> $T", q.shape, "f32")

    def product(kind, name, x, features):
        x = g.input(name, x)
        text = f'fp8.linear "w" {kind} {x}, {w} : ({x.type}, {w.type}) -> $T'
        return g.op(text, (x.shape[0], features), "f32")

    few, many, grad = torch.randn(2, 48), torch.randn(12, 48), torch.randn(12, 10)
    out = g.run(
        target,
        few=product("forward", "few", few, 10),
        many=product("forward", "many", many, 10),
        grad_x=product("input_grad", "grad", grad, 48),
    )
    weight = (codes - spread(zeros, (2, 12), (10, 48))) * spread(scales, (2, 12), (10, 48))
    assert_weight_only(out["few"], few, weight)
    assert_weight_only(out["many"], many, weight)
    assert_weight_only(out["grad_x"], grad, weight.T)
