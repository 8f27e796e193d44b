"""What a `QuantizedTensor` can do, eagerly and under `torch.compile`."""

import copy
import gc
import io

import pytest
import torch
from models import decibels
from test_quantize import on_target, same_bits, values_of  # noqa: F401 (A fixture.)
from torch import nn
from torch.nn import functional

import fp8c
from fp8c._native import runtime
from fp8c.quantized import programs

SCHEMES = {
    "fp8": {"format": "e4m3"},
    "uint4": {"format": "uint4", "block": (2, 8), "symmetric": False},
}
DTYPES = torch.float32, torch.bfloat16, torch.float16


@pytest.fixture(params=SCHEMES)
def how(request):
    return SCHEMES[request.param]


@pytest.fixture
def q(how):
    return fp8c.quantize(torch.randn(6, 32), **how)


def are_equal(first, second):
    assert type(first) is type(second) is fp8c.QuantizedTensor
    assert first.__tensor_flatten__() == second.__tensor_flatten__()
    return same_bits(values_of(first), values_of(second))


def traced(function):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_uint8_linear_is_over_40_decibels(dtype):
    layer, x = nn.Linear(128, 4, bias=False, dtype=dtype), torch.randn(32, 128, dtype=dtype)
    expected = functional.linear(x.double(), nn.init.normal_(layer.weight).double())
    layer.weight = nn.Parameter(fp8c.quantize(layer.weight, "uint8", (1, 32), symmetric=False))
    for each in layer, traced(layer), fp8c.compile(layer):
        assert each(x).dtype == dtype and decibels(each(x), expected) > 40


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.t(),
        lambda x: x[2:4],
        lambda x: x[1:],
        lambda x: x[::2],
        lambda x: x[:, 8:21],
        lambda x: x[:, 10:14],
        lambda x: x[:, 12:-2],
        lambda x: x[:, 40:],
        lambda x: x[-1],
        lambda x: x.T[4:].mT[3:5],
        lambda x: x.chunk(4, 1)[2],
        lambda x: x.narrow(0, 4, 2)[None],
        lambda x: x.t().contiguous(),
    ],
)
def test_views_round_nothing(q, view):
    expected = view(values_of(q))
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            actual = view(q)
        assert type(actual) is fp8c.QuantizedTensor and actual.stride() == expected.stride()
        assert same_bits(values_of(actual), expected)


def test_kernels_read_views(q):
    view, expected = q[1:, 12:23].t(), values_of(q)[1:, 12:23].t()
    assert same_bits(view.dequantize(), expected)
    x = torch.randn(5)
    assert decibels(functional.linear(x, view), expected @ x) > 120


@pytest.mark.parametrize("dim", [0, -1])
def test_cat(q, how, dim):
    other = fp8c.quantize(torch.randn(6, 32), **how)
    expected = torch.cat([values_of(q), values_of(other)], dim)
    assert same_bits(values_of(torch.cat([q, other], dim)), expected)
    with pytest.raises(NotImplementedError, match="differ in shape"):
        torch.cat([q, other[:2]])


def test_conversions(q):
    half = q.to(torch.bfloat16)
    assert half.dtype == torch.bfloat16 and half.scale.dtype == torch.float32
    assert torch.equal(half.dequantize(), values_of(q).bfloat16())
    assert q.cpu() is q and q.to("meta").qdata.is_meta and q.to("meta").dequantize().is_meta
    with pytest.raises(TypeError, match="not torch.int32"):
        q.int()


def test_flatten_copy_and_save(q):
    names, context = q.__tensor_flatten__()
    parts = {name: getattr(q, name) for name in names}
    assert are_equal(type(q).__tensor_unflatten__(parts, context, q.shape, q.stride()), q)
    assert are_equal(copy.deepcopy(q), q) and q.clone().qdata.data_ptr() != q.qdata.data_ptr()

    file, saved = io.BytesIO(), {"view": q.t()[2:], "parameter": nn.Parameter(q, False)}
    torch.save(saved, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert all(are_equal(loaded[name], each) for name, each in saved.items())
    assert isinstance(loaded["parameter"], nn.Parameter)


@pytest.mark.parametrize(
    "use, name",
    [
        (lambda q: q + 1, "aten.add"),
        (lambda q: q.sum(), "aten.sum"),
        (lambda q: q.mul_(2), "aten.mul_"),
        (lambda q: torch.zeros(6, 32).copy_(q), "aten.copy_"),
        (lambda q: functional.embedding(torch.tensor([1]), q), "aten.embedding"),
        (lambda q: q.view(-1), "a reshape"),
        (lambda q: q[:, 1:], "within a byte of int4"),
    ],
)
def test_other_ops_are_refused(use, name):
    with pytest.raises(NotImplementedError, match=f"{name}.* not supported on a QuantizedTensor"):
        use(fp8c.quantize(torch.ones(6, 32), "int4"))


def test_bad_operands(q):
    with pytest.raises(RuntimeError, match=r"shape \[2, 6\] cannot be multiplied .* \[6, 32\]"):
        functional.linear(torch.ones(2, 6), q)
    with pytest.raises(RuntimeError, match="but the bias of torch.float16"):
        functional.linear(torch.ones(2, 32), q, torch.ones(6).half())
    with pytest.raises(ValueError, match="not a plain tensor"):
        q.copy_(torch.ones(6, 32))
    with pytest.raises(ValueError, match="a slice that cuts a block"):
        q[:, :4] = q[:, :4].clone()


def test_products_and_gradients(on_target, q):  # noqa: F811
    x, bias = (
        torch.randn(3, 2, 32).transpose(0, 1).requires_grad_(),
        torch.randn(6).requires_grad_(),
    )
    seed = torch.randn(2, 3, 6)
    expected = functional.linear(x, values_of(q), bias)
    gradients = torch.autograd.grad(expected, (x, bias), seed)
    for y in functional.linear(x, q, bias), x @ q.t() + bias:
        assert decibels(y, expected) > 120
        assert min(map(decibels, torch.autograd.grad(y, (x, bias), seed), gradients)) > 120


def test_autocast_and_inference_mode(q):
    x = torch.randn(2, 32)
    with torch.autocast("cpu"), torch.inference_mode():
        y = functional.linear(x, q)
        assert torch.equal(x.bfloat16() @ q.clone().t(), y)
    assert y.dtype == torch.bfloat16 and decibels(y, x @ values_of(q).t()) > 40


def test_a_weight_is_packed_once_and_followed(q, how, monkeypatch):
    loads, make_weights = [], runtime.Weights
    monkeypatch.setattr(runtime, "Weights", lambda x: loads.extend(x) or make_weights(x))
    layer, x = nn.Linear(32, 6, bias=False), torch.randn(2, 32)
    layer.weight = nn.Parameter(q)

    def follows():
        return decibels(layer(x), x @ values_of(layer.weight).t()) > 120

    assert follows() and follows() and torch.equal(x @ q.t(), layer(x))
    assert loads.count("qdata") == 1
    other = fp8c.quantize(torch.randn(6, 32), **how)
    q[4:] = other[4:]
    assert follows() and are_equal(layer.weight[4:], other[4:])
    layer.load_state_dict({"weight": other})
    assert follows() and are_equal(layer.weight, other)
    layer.weight.data = other.to(torch.float16)
    assert layer.float().weight.dtype == torch.float32 and follows()

    gc.collect()
    kept = len(programs._of_weights)
    del layer.weight
    gc.collect()
    assert len(programs._of_weights) == kept - 1


@torch.inference_mode()
def test_writes_under_inference_mode_are_followed(how):
    q, other = (fp8c.quantize(torch.randn(6, 32), **how) for _ in range(2))
    x = torch.randn(32)
    other.scale[:2] = q.scale[:2]
    functional.linear(x, q)
    q[4:] = other[4:]
    assert decibels(functional.linear(x, q), values_of(q) @ x) > 120
    assert decibels(q @ x, values_of(q) @ x) > 120


def test_a_slice_within_a_block_is_a_copy():
    q = fp8c.quantize(torch.randn(2, 32), "int8", (1, 16))
    part, expected = q[:, 8:], values_of(q)[:, 8:]
    q.copy_(fp8c.quantize(9 * torch.randn(2, 32), "int8", (1, 16)))
    assert same_bits(values_of(part), expected)


def everything(x, q, bias):
    again = fp8c.quantize(x, "int4", (1, 8), symmetric=False)
    return functional.linear(x, q, bias) + x[:, :6], again, q.t(), q.dequantize()


def check_everything(function, q, rows):
    x, bias = torch.randn(rows, 32, requires_grad=True), torch.randn(6, requires_grad=True)
    actual, expected = function(x, q, bias), everything(x, q, bias)
    assert are_equal(actual[1], expected[1]) and are_equal(actual[2], expected[2])
    assert torch.equal(actual[3], expected[3]) and decibels(actual[0], expected[0]) > 120
    gradients = (torch.autograd.grad(y[0].square().sum(), (x, bias)) for y in (actual, expected))
    assert min(map(decibels, *gradients)) > 120


def test_torch_compile(q):
    function = traced(everything)
    for rows in 2, 3:  # The second makes the shapes dynamic.
        check_everything(function, q, rows)


def test_torch_compile_returns_a_slice_of_an_input_only_as_a_copy(q):
    assert are_equal(traced(lambda q: q[2:].clone())(q), q[2:])
    with pytest.raises(NotImplementedError, match="clone it"):
        traced(lambda q: q[2:])(q)


def test_inductor():
    q = fp8c.quantize(torch.randn(6, 32), **SCHEMES["uint4"])
    check_everything(torch.compile(everything, fullgraph=True), q, 2)
