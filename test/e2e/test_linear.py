"""Linear layers, however they are written and wherever they run."""

import functools

import pytest
import torch
from graph import TYPES, Graph
from oracle import (
    E4M3,
    E5M2,
    assert_accurate,
    decibels,
    exact_matmul,
    linear,
    quantize,
    reference,
    spread,
)

RECIPES = ["tensorwise", "rowwise", "rowwise_with_gw_hp"]
LIMITS = {"f32": 120, "bf16": 60}


@pytest.mark.every_arch
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("wide", LIMITS)
def test_reference(target, wide, recipe):
    data, g = reference("linear"), Graph()
    x, w, bias = (data[f"{wide}.{name}"] for name in ("x", "weight", "bias"))
    operands = g.input("x", x), g.param("fc.weight", w)
    out = g.run(
        target,
        *("--recipe", recipe),
        nobias=g.linear(*operands),
        bias=g.linear(g.input("again", x), operands[1], g.param("fc.bias", bias)),
    )
    assert g.program.report["layers"] == [{"name": "fc", "recipe": recipe, "style": "replicated"}]
    plain, biased = (functools.partial(linear, x, w, b, recipe) for b in (None, bias))
    limit, key = LIMITS[wide], f"{wide}.{recipe}"
    assert_accurate(target, out["nobias"], plain, limit, data[f"{key}.nobias.y"])
    # torchao rounds a 16-bit result before its bias as well as after.
    assert_accurate(
        target, out["bias"], biased, limit, data[f"{key}.bias.y"] if wide == "f32" else None
    )


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("wide", LIMITS)
def test_gradient_products(target, wide, recipe):
    data, g = reference("linear"), Graph()
    x, w, grad = (data[f"{wide}.{name}"] for name in ("x", "weight", "grad_out"))
    x_, w_, grad_ = g.input("x", x), g.param("w", w), g.input("grad", grad)

    def product(kind, rhs, shape):
        text = f'fp8.linear "w" {kind} {grad_}, {rhs} : ({grad_.type}, {rhs.type}) -> $T'
        return g.op(text, shape, wide)

    out = g.run(
        target,
        *("--recipe", recipe),
        grad_x=product("input_grad", w_, x.shape),
        grad_weight=product("weight_grad", x_, w.shape),
    )
    x_format = E5M2 if recipe == "tensorwise" else E4M3
    pairs = {"grad_x": (grad, w.T), "grad_weight": (grad.flatten(0, 1).T, x.flatten(0, 1).T)}
    for name, (a, b) in pairs.items():
        oracle = functools.partial(linear, a, b, None, recipe, x_format=x_format)
        assert_accurate(
            target, out[name], oracle, LIMITS[wide], data[f"{wide}.{recipe}.nobias.{name}"]
        )


@pytest.mark.parametrize("mesh", ["", "tp=2"])
@pytest.mark.parametrize(
    "spec",
    ["mk,nk->mn", "mk,kn->mn", "km,nk->mn", "km,kn->nm", "bmk,kn->bmn", "bkm,nk->mbn", "k,nk->n"],
)
def test_layouts(target, spec, mesh):
    extents = {"b": 3, "m": 10, "k": 48, "n": 80}
    x_indices, w_indices, y_indices = spec.replace("->", ",").split(",")
    x, w = (torch.randn([extents[i] for i in indices]) for indices in (x_indices, w_indices))
    g = Graph()
    y = g.contract(spec, g.input("x", x), g.param("w", w))
    out = g.run(target, "--recipe", "rowwise", "--mesh", mesh, y=y)
    tokens = y_indices.replace("n", "")

    def oracle(matmul):
        rows, weight = (
            torch.einsum(f"{x_indices}->{tokens}k", x),
            torch.einsum(f"{w_indices}->nk", w),
        )
        return torch.einsum(
            f"{tokens}n->{y_indices}", linear(rows, weight, None, "rowwise", matmul)
        )

    assert_accurate(target, out["y"], oracle, 120)


def test_named_ops_as_exporters_write_them(target):
    x, w, bias, g = torch.randn(2, 5, 32), torch.randn(48, 32), torch.randn(48), Graph()
    x_, w_, bias_ = g.input("x", x), g.param("w", w), g.param("b", bias)

    def broadcast(value, shape, dims):
        init = g.op("tensor.empty() : $T", shape, "f32")
        text = f"linalg.broadcast ins({value} : {value.type}) outs({init} : $T) dimensions = {dims}"
        return g.op(text, shape, "f32")

    def named(op, a, b, init):
        text = f"linalg.{op} ins({a}, {b} : {a.type}, {b.type}) outs({init} : $T) -> $T"
        return g.op(text, init.shape, "f32")

    wt = g.transpose(w_, 1, 0)
    flat = named("matmul", g.reshape(x_, 10, 32), wt, broadcast(bias_, (10, 48), [0]))
    zeros = g.full((2, 5, 48), "f32", 0.0)
    batched = named("batch_matmul", x_, broadcast(wt, (2, 32, 48), [0]), zeros)
    out = g.run(
        target,
        flat=g.reshape(flat, 2, 5, 48),
        batched=named("add", broadcast(bias_, (2, 5, 48), [0, 1]), batched, zeros),
    )
    assert [layer["name"] for layer in g.program.report["layers"]] == ["w"]
    for y in out.values():
        assert_accurate(target, y, functools.partial(linear, x, w, bias, "tensorwise"), 120)


@pytest.mark.every_arch
@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise", "none"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_odd_sizes_with_bias(target, dtype, recipe):
    g, outputs, oracles = Graph(), {}, {}
    for m, n, k in [(1, 1, 1), (3, 5, 24), (1, 37, 16), (17, 32, 41)]:
        x, w, bias = (torch.randn(shape).to(dtype) for shape in [(m, k), (n, k), (n,)])
        name = f"{m}x{n}x{k}"
        outputs[name] = g.linear(
            g.input(name, x), g.param(f"w{name}", w), g.param(f"b{name}", bias)
        )
        oracles[name] = functools.partial(linear, x, w, bias, recipe)
    for name, y in g.run(target, "--recipe", recipe, **outputs).items():
        assert_accurate(target, y, oracles[name], 120 if dtype == torch.float32 else 60)


@pytest.mark.parametrize("style", ["colwise", "rowwise", "replicated"])
@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise"])
@pytest.mark.parametrize("n, k, ranks", [(5, 24, 3), (2, 3, 4), (48, 64, 2)])
def test_styles_add_the_bias_once(target, n, k, ranks, recipe, style):
    x, w, bias, g = torch.randn(3, k), torch.randn(n, k), torch.randn(n), Graph()
    y = g.linear(g.input("x", x), g.param("w", w), g.param("b", bias))
    out = g.run(target, "--mesh", f"tp={ranks}", "--plan", f"w={style}", "--recipe", recipe, y=y)
    assert g.program.report["layers"][0]["style"] == style
    assert_accurate(target, out["y"], functools.partial(linear, x, w, bias, recipe), 120)


@pytest.mark.parametrize("mesh", ["", "tp=3"])
def test_sizes_that_are_not_multiples_of_16(target, mesh):
    g = Graph()
    y = g.linear(g.input("x", torch.ones(3, 24)), g.param("w", torch.ones(5, 24)))
    out = g.run(target, "--mesh", mesh, "--plan", "w=rowwise", y=y)
    torch.testing.assert_close(out["y"], torch.full((3, 5), 24.0))


@pytest.mark.parametrize("recipe", RECIPES)
def test_zero_amax(target, recipe):
    g, holed = Graph(), torch.ones(16, 16)
    holed[3] = 0
    w = g.param("w", torch.ones(16, 16))
    inputs = {"zeros": torch.zeros(16, 16), "holed": holed}
    out = g.run(
        target, "--recipe", recipe, **{n: g.linear(g.input(n, x), w) for n, x in inputs.items()}
    )
    for name, x in inputs.items():
        torch.testing.assert_close(out[name], 16 * x)


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("column", [0, 15])
@pytest.mark.parametrize("operand", ["x", "w"])
def test_nan_and_inf_reach_the_result_from_either_rank(target, operand, column, poison):
    tensors, g = {"x": torch.ones(16, 16), "w": torch.ones(16, 16)}, Graph(tp=2)
    tensors[operand][5, column] = poison
    y = g.linear(g.input("x", tensors["x"], "[{}, {tp}]"), g.param("w", tensors["w"]))
    assert not g.run(target, "--plan", "w=rowwise", y=y)["y"].isfinite().any()


def test_a_rank_with_no_tokens(target):
    g, ones = Graph(), torch.ones(1, 16, 16)
    x, grad = g.input("x", ones), g.input("grad", ones)
    text = f'fp8.linear "w" weight_grad {grad}, {x} : ({x.type}, {x.type}) -> $T'
    y = g.linear(x, g.param("w", ones[0]))
    out = g.run(target, "--mesh", "dp=2", y=y, grad_w=g.op(text, (16, 16), "f32"))
    torch.testing.assert_close(out, {"y": 16 * ones, "grad_w": 16 * ones[0]})


def test_layers_do_not_share_a_weight_scale(target):
    g, eye = Graph(), torch.eye(16)
    x = g.input("x", torch.ones(16, 16))
    gate, up = g.linear(x, g.param("gate", 256 * eye)), g.linear(x, g.param("up", 2**-12 * eye))
    out = g.run(target, "--mesh", "tp=2", gate=gate, up=up)
    for name, value in {"gate": 256.0, "up": 2**-12}.items():
        torch.testing.assert_close(out[name], torch.full((16, 16), value), atol=0, rtol=1e-6)


@pytest.mark.parametrize(
    "x_format, w_format, x_block, w_block",
    [
        (E5M2, E4M3, (-1, -1), (1, -1)),
        (E5M2, E5M2, (1, -1), (-1, -1)),
        (E4M3, E4M3, (1, 32), (32, 32)),
        (E4M3, E4M3, (4, -1), (16, -1)),
        pytest.param(
            torch.float8_e4m3fnuz,
            torch.float8_e5m2fnuz,
            (1, -1),
            (1, -1),
            marks=pytest.mark.cpu_only,
        ),
    ],
    ids=str,
)
def test_hand_written_casts(target, x_format, w_format, x_block, w_block):
    x, w, g = torch.randn(10, 80), torch.randn(48, 80), Graph()
    operands, expected = [], []
    for value, tensor, dtype, block in [
        (g.input("x", x), x, x_format, x_block),
        (g.param("w", w), w, w_format, w_block),
    ]:
        s, d = g.scales(value, TYPES[dtype], block)
        q = g.convert("cast", value, TYPES[dtype], s, block)
        operands.append((f"{q} scale {d} block {list(block)}", f"{q.type}, {d.type}"))
        codes, scales = quantize(tensor, block, dtype)
        expected += [codes, spread(1 / scales, block, tensor.shape)]
    uses, kinds = (", ".join(parts) for parts in zip(*operands, strict=True))
    y = g.op(f'fp8.scaled_matmul "w" forward {uses} : ({kinds}) -> $T', (10, 48), "f32")
    y = g.run(target, y=y)["y"]
    a, a_scales, b, b_scales = expected
    if x_block[1] != -1 or x_format == w_format:  # No tensor core multiplies these.
        assert decibels(y, exact_matmul(*expected)) >= 120
    else:
        assert_accurate(
            target, y, lambda mm: mm(a, a_scales[:, :1], b, b_scales[:, :1]).float(), 120
        )


def test_skip_and_overrides(target):
    x, g, weights = torch.randn(8, 32), Graph(), {}
    recipes = {"a.mlp.up": "rowwise", "a.attn": "tensorwise", "head": "none"}
    value = g.input("x", x)
    for name in recipes:
        weights[name] = torch.randn(16, 32)
    outputs = {name: g.linear(value, g.param(f"{name}.weight", w)) for name, w in weights.items()}
    out = g.run(target, "--recipe", "tensorwise, *.mlp.*=rowwise", "--skip", "head", **outputs)
    assert {row["name"]: row["recipe"] for row in g.program.report["layers"]} == recipes
    for name, recipe in recipes.items():
        assert_accurate(
            target, out[name], functools.partial(linear, x, weights[name], None, recipe), 120
        )
