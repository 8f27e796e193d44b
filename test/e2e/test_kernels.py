"""Generated kernels against PyTorch."""

import itertools
import math

import pytest
import torch
from graph import Graph, Value
from oracle import assert_same_bits, decibels

fused_and_not = pytest.mark.parametrize("flags", [[], ["--no-fuse"]], ids=["fused", "unfused"])
each_float = pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16], ids=str
)
SPECIALS = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    1e-30,
    30.0,
    -30.0,
    200.0,
    -200.0,
    torch.inf,
    -torch.inf,
    torch.nan,
]

EXACT = {"arith.negf": torch.neg, "math.absf": torch.abs}
# PyTorch's own square root of f64 is not correctly rounded.
EXACT |= {
    "math.sqrt": lambda x: torch.tensor(
        [math.nan if v < 0 else math.sqrt(v) for v in x.tolist()], dtype=x.dtype
    )
}
EXACT |= {f"math.{name}": getattr(torch, name) for name in ["floor", "ceil", "trunc"]}
EXACT |= {"math.roundeven": torch.round}
EXACT_BINARY = {"arith.addf": torch.add, "arith.subf": torch.sub, "arith.mulf": torch.mul}
EXACT_BINARY |= {"arith.divf": torch.div, "arith.remf": torch.fmod, "math.copysign": torch.copysign}
ROUNDED = "exp exp2 expm1 log log2 log10 log1p rsqrt tanh erf erfc sin cos tan sinh cosh"
ROUNDED += " asin acos atan asinh acosh atanh"


@each_float
def test_exact_arithmetic(target, dtype):
    x = torch.cat([torch.tensor(SPECIALS), 4 * torch.randn(989)]).to(dtype)
    y, g = torch.randn(1001).to(dtype), Graph()
    a, b = g.input("a", x), g.input("b", y)
    outputs = {op: g.apply(op, a) for op in EXACT} | {op: g.apply(op, a, b) for op in EXACT_BINARY}
    outputs["unfused"] = g.apply("arith.addf", g.apply("arith.mulf", a, b), b)
    out = g.run(target, **outputs)
    for op, function in EXACT.items():
        assert_same_bits(out[op], function(x.double()).to(dtype))
    for op, function in EXACT_BINARY.items():
        assert_same_bits(out[op], function(x.double(), y.double()).to(dtype))
    assert_same_bits(out["unfused"], x * y + y)


@pytest.mark.every_arch
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_math_functions(target, dtype):
    x, g = torch.cat([torch.tensor(SPECIALS), 2 * torch.randn(244)]).to(dtype), Graph()
    a, b = g.input("a", x), g.input("b", x.flip(0))
    outputs = {name: g.apply(f"math.{name}", a) for name in ROUNDED.split()}
    expected = {name: getattr(torch, name)(x.double()) for name in outputs}
    cube = "%n = arith.constant 3 : i32\n%r = math.fpowi %a, %n : $E, i32"
    outputs |= {"pow": g.apply("math.powf", a, b), "atan2": g.apply("math.atan2", a, b)}
    outputs |= {"cube": g.map(cube, a)}
    expected |= {n: getattr(torch, n)(x.double(), x.flip(0).double()) for n in ("pow", "atan2")}
    expected |= {"cube": x.double() ** 3}
    info = torch.finfo(dtype)
    torch.testing.assert_close(
        g.run(target, **outputs),
        {name: value.to(dtype) for name, value in expected.items()},
        rtol=8 * info.eps,
        atol=info.tiny,
        equal_nan=True,
    )


def test_integers_booleans_and_indices(target):
    x, g = torch.randint(-100, 100, (7, 33), dtype=torch.int32), Graph()
    a, mask = g.input("a", x), g.input("mask", x % 3 == 0)
    count = """%i = linalg.index 0 : index
               %j = linalg.index 1 : index
               %n = affine.apply affine_map<(i, j) -> (100 * i + j floordiv 2)>(%i, %j)
               %r = arith.index_cast %n : index to i64"""
    seven = g.full(x.shape, "i32", 7)
    out = g.run(
        target,
        quotient=g.apply("arith.floordivsi", a, seven),
        is_less=g.map("%r = arith.cmpi slt, %a, %b : i32", a, seven, dtype="i1"),
        chosen=g.map("%r = arith.select %a, %b, %c : i32", mask, a, seven, dtype="i32"),
        as_bf16=g.map("%r = arith.sitofp %a : i32 to bf16", a, dtype="bf16"),
        counted=g.einsum("->ij", [], count, "i64", i=7, j=33),
        any=g.reduce("arith.ori", mask, [1], "false"),
        largest=g.reduce("arith.maxsi", g.input("long", x.long() << 33), [1], -(2**62)),
    )
    expected = {
        "quotient": x // 7,
        "is_less": x < 7,
        "chosen": torch.where(x % 3 == 0, x, 7),
        "as_bf16": x.bfloat16(),
        "counted": 100 * torch.arange(7)[:, None] + torch.arange(33) // 2,
        "any": (x % 3 == 0).any(1),
        "largest": (x.long() << 33).amax(1),
    }
    torch.testing.assert_close(out, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "shape",
    [(1,), (5,), (100003,), (98304,), (300, 3), (3, 300), (257, 520), (2048, 24), (6, 40, 144)],
    ids=str,
)
def test_reductions_over_every_set_of_dimensions(target, shape):
    x, g, outputs, expected = torch.randn(shape) + 1, Graph(), {}, {}
    a = g.input("a", x)
    for count in range(1, len(shape) + 1):
        for dims in itertools.combinations(range(len(shape)), count):
            outputs[f"sum{dims}"] = g.reduce("arith.addf", a, dims, 2.5)
            expected[f"sum{dims}"] = x.double().sum(dims) + 2.5
            outputs[f"max{dims}"] = g.reduce("arith.maximumf", a, dims, "0xFF800000")
            expected[f"max{dims}"] = x.amax(dims)
    for name, y in g.run(target, run_flags=["--repeat", 2], **outputs).items():
        assert decibels(y, expected[name]) >= (110 if name.startswith("sum") else torch.inf), name


@pytest.mark.parametrize("shape, dim", [((3, 5000), 1), ((5000, 3), 0), ((70000,), 0)], ids=str)
def test_16_bit_sums_accumulate_in_f32(target, shape, dim):
    x, g = torch.ones(shape, dtype=torch.bfloat16), Graph()
    y = g.run(target, y=g.reduce("arith.addf", g.input("x", x), [dim], 0.0))["y"]
    assert_same_bits(y, x.double().sum(dim).bfloat16())


@pytest.mark.parametrize("mesh", ["", "dp=2"])
@pytest.mark.parametrize("dim", [0, 1])
def test_argmax_is_a_reduction_with_two_results(target, dim, mesh):
    x, g = torch.randn(37, 21), Graph()
    a, shape = g.input("a", x), [x.shape[1 - dim]]
    best, where = g.full(shape, "f32", "0xFF800000"), g.full(shape, "i64", 0)
    kept = f"affine_map<(i, j) -> ({'ji'[dim]})>"
    kinds = ", ".join('"reduction"' if loop == dim else '"parallel"' for loop in range(2))
    g.lines.append(
        f"""%both:2 = linalg.generic {{iterator_types = [{kinds}],
                indexing_maps = [affine_map<(i, j) -> (i, j)>, {kept}, {kept}]}}
            ins({a} : {a.type}) outs({best}, {where} : {best.type}, {where.type}) {{
            ^bb0(%x: f32, %best: f32, %where: i64):
              %index = linalg.index {dim} : index
              %here = arith.index_cast %index : index to i64
              %better = arith.cmpf ogt, %x, %best : f32
              %new_best = arith.select %better, %x, %best : f32
              %new_where = arith.select %better, %here, %where : i64
              linalg.yield %new_best, %new_where : f32, i64
            }} -> ({best.type}, {where.type})"""
    )
    results = {"best": Value("%both#0", shape, "f32"), "where": Value("%both#1", shape, "i64")}
    out = g.run(target, "--mesh", mesh, **results)
    assert_same_bits(out["best"], x.amax(dim))
    assert torch.equal(out["where"], x.argmax(dim))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8], ids=str)
@pytest.mark.parametrize(
    "shape", [(3, 5, 7), (16, 32, 48), (4, 20, 136), (2, 1, 64), (1, 67, 131)], ids=str
)
def test_every_transpose(target, shape, dtype):
    x, g = (30 * torch.randn(shape)).to(dtype), Graph()
    a, orders = g.input("a", x), list(itertools.permutations(range(3)))
    outputs = {f"stored{order}": g.transpose(a, *order) for order in orders}
    negate = "arith.subi" if dtype == torch.int8 else "arith.subf"
    for order in orders:
        other = g.input(f"b{order}", x.permute(order).flip(0))
        read = "".join("ijk"[order.index(dim)] for dim in range(3))
        outputs[f"read{order}"] = g.einsum(
            f"{read},ijk->ijk", [a, other], f"%r = {negate} %a, %b : $E"
        )
    out = g.run(target, **outputs)
    for order in orders:
        assert_same_bits(out[f"stored{order}"], x.permute(order))
        assert_same_bits(out[f"read{order}"], x.permute(order) - x.permute(order).flip(0))


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 6, 4200), (40, 16, 32)], ids=str)
def test_every_broadcast(target, shape):
    x, g, outputs, expected = torch.randn(shape), Graph(), {}, {}
    a = g.input("a", x)
    for indices in ["", "i", "j", "k", "ij", "ik", "jk", "ki"]:
        small = torch.randn([shape["ijk".index(index)] for index in indices])
        body = "%r = arith.mulf %a, %b : f32"
        outputs[f"y{indices}"] = g.einsum(
            f"ijk,{indices}->ijk", [a, g.input(f"b{indices}", small)], body
        )
        expected[f"y{indices}"] = torch.einsum(f"ijk,{indices}->ijk", x, small)
    torch.testing.assert_close(g.run(target, **outputs), expected, rtol=0, atol=0)


@fused_and_not
@pytest.mark.parametrize("shape, dim", [((5, 3, 700), 2), ((33, 9), 1), ((40, 50), 0)], ids=str)
def test_softmax(target, shape, dim, flags):
    x, g = 3 * torch.randn(shape), Graph()
    a = g.input("a", x)
    y = g.op(f"linalg.softmax dimension({dim}) ins({a} : $T) outs({a} : $T) -> $T", shape, "f32")
    assert decibels(g.run(target, *flags, y=y)["y"], x.double().softmax(dim)) >= 120
    if not flags and dim == len(shape) - 1:
        assert g.program.report["kernels"] == 1


@fused_and_not
@pytest.mark.parametrize("mesh", ["", "dp=3"])
def test_slices_pads_and_gathers(target, mesh, flags):
    x, ids, g = torch.randn(10, 24), torch.tensor([3, 0, 9, 9, 4]), Graph()
    a, rows = g.input("a", x), g.input("ids", ids)
    left, right = g.slice(a, (0, 0), (10, 12)), g.slice(a, (0, 12), (10, 12))
    pad = f"""tensor.pad {a} low[0, 2] high[0, 5] {{
              ^bb0(%i: index, %j: index):
                %half = arith.constant 0.5 : f32
                tensor.yield %half : f32
              }} : {a.type} to $T"""
    look_up = f"""%row = arith.index_cast %a : i64 to index
                  %column = linalg.index 1 : index
                  %r = tensor.extract {a}[%row, %column] : {a.type}"""
    out = g.run(
        target,
        *("--mesh", mesh, *flags),
        product=g.apply("arith.mulf", left, right),
        strided=g.slice(a, (1, 2), (3, 7), (4, 3)),
        swapped=g.op(
            f"tensor.concat dim(1) {right}, {left} : ({left.type}, {left.type}) -> $T",
            x.shape,
            "f32",
        ),
        padded=g.op(pad, (10, 31), "f32"),
        gathered=g.einsum("i->ij", [rows], look_up, "f32", j=24),
        regrouped=g.transpose(g.reshape(g.transpose(a, 1, 0), 16, 15), 1, 0),
    )
    expected = {
        "product": x[:, :12] * x[:, 12:],
        "strided": x[1::4, 2:21:3],
        "swapped": x.roll(12, 1),
        "padded": torch.nn.functional.pad(x, (2, 5), value=0.5),
        "gathered": x[ids],
        "regrouped": x.T.reshape(16, 15).T,
    }
    torch.testing.assert_close(out, expected, rtol=0, atol=0)


@pytest.mark.parametrize("mesh", ["", "dp=2"])
def test_contractions_of_activations_and_convolutions(target, mesh):
    p, q, taps, g = torch.randn(3, 9, 20), torch.randn(3, 20, 11), torch.randn(4, 20, 6), Graph()
    a, b, c = g.input("a", p), g.input("b", q), g.param("taps", taps)
    zeros = g.full((3, 6, 6), "f32", 0.0)
    conv = f"linalg.conv_1d_nwc_wcf ins({a}, {c} : {a.type}, {c.type}) outs({zeros} : $T) -> $T"
    out = g.run(
        target,
        "--mesh",
        mesh,
        mm=g.contract("bmk,bkn->bmn", a, b),
        conv=g.op(conv, zeros.shape, "f32"),
    )
    assert any("unquantized" in note for note in g.program.report["notes"])
    assert decibels(out["mm"], p.double() @ q.double()) >= 120
    assert (
        decibels(out["conv"], torch.conv1d(p.mT.double(), taps.permute(2, 1, 0).double()).mT) >= 120
    )


def test_scalars_and_ops_on_whole_tensors(target):
    x, g = torch.randn(4, 5), Graph()
    a, factor = g.input("a", x), g.input("factor", torch.tensor(1.5))
    g.lines.append(f"%s = tensor.extract {factor}[] : tensor<f32>\n%t = arith.addf %s, %s : f32")
    splat = g.op("tensor.splat %t : $T", x.shape, "f32")
    out = g.run(target, y=g.op(f"arith.mulf {a}, {splat} : $T", x.shape, "f32"))
    assert_same_bits(out["y"], 3 * x)


def test_tests_of_floats_and_clamping(target):
    x, g = torch.tensor(SPECIALS), Graph()
    a = g.input("a", x)
    names = ["isinf", "isnan", "isfinite"]
    outputs = {name: g.map(f"%r = math.{name} %a : f32", a, dtype="i1") for name in names}
    bounds = [g.full(x.shape, "f32", bound) for bound in (-2.0, 3.0)]
    clamped = g.map("%r = math.clampf %a to [%b, %c] : f32", a, *bounds)
    expected = {name: getattr(torch, name)(x) for name in names} | {"clamped": x.clamp(-2, 3)}
    out = g.run(target, clamped=clamped, **outputs)
    torch.testing.assert_close(out, expected, rtol=0, atol=0, equal_nan=True)


def test_the_remaining_scalar_ops(target):
    x, n = torch.tensor([-8.0, -2.5, -0.125, 0.5, 1.5, 27.0]), torch.tensor([1, 6, 255, -4, 40, -9])
    g = Graph()
    a, b = g.input("a", x), g.input("b", x.flip(0).where(x < 1, torch.nan))
    i, three = g.input("i", n.int()), g.full([6], "i32", 3)
    other, words = g.inputs["b"], [value % 2**32 for value in n.tolist()]
    cases = {
        ("math.round", a): [-8, -3, 0, 1, 2, 27],
        ("math.fma", a, a, a): x * x + x,
        ("math.cbrt", a): x.sign() * x.abs().double() ** (1 / 3),
        ("arith.maxnumf", a, b): x.fmax(other),
        ("arith.minnumf", a, b): x.fmin(other),
        ("arith.minimumf", a, b): x.minimum(other),
        ("math.absi", i): n.abs(),
        ("math.ctpop", i): [word.bit_count() for word in words],
        ("math.ctlz", i): [32 - word.bit_length() for word in words],
        ("math.cttz", i): [(word & -word).bit_length() - 1 for word in words],
        ("arith.ceildivsi", i, three): -(-n // 3),
        ("arith.shrsi", i, three): n >> 3,
    }
    out = g.run(target, **{case[0]: g.apply(*case) for case in cases})
    for (op, *_), expected in cases.items():
        expected = torch.as_tensor(expected).to(out[op].dtype)
        torch.testing.assert_close(out[op], expected, equal_nan=True, msg=op)


def test_undefined_divisions_divide_by_one(target):
    least, g = -(2**31), Graph()
    a = g.input("a", torch.tensor([7, least, -7], dtype=torch.int32))
    b = g.input("b", torch.tensor([0, -1, 2], dtype=torch.int32))
    out = g.run(target, quotient=g.apply("arith.divsi", a, b), rest=g.apply("arith.remsi", a, b))
    assert out["quotient"].tolist() == [7, least, -3]
    assert out["rest"].tolist() == [0, 0, -1]


def test_offsets_past_32_bits(target):
    """The large tensor is never stored: each element is its own offset."""
    g = Graph()
    body = "%i = linalg.index 0 : index\n%r = arith.index_cast %i : index to i64"
    rows = g.reshape(g.einsum("->i", [], body, "i64", i=5 * 10**9), 5, 10**9)
    y = g.run(target, y=g.slice(rows, (0, 10**9 - 2), (5, 2)))["y"]
    assert y.tolist() == [[n * 10**9 - 2, n * 10**9 - 1] for n in range(1, 6)]


def test_empty_tensors(target):
    g = Graph()
    a = g.input("a", torch.zeros(0, 4))
    y = g.linear(a, g.param("w", torch.ones(3, 4)))
    out = g.run(target, y=y, total=g.reduce("arith.addf", y, [0], 1.0))
    torch.testing.assert_close(out, {"y": torch.zeros(0, 3), "total": torch.ones(3)})


@pytest.mark.parametrize("shape", [(), (256,)], ids=["scalar", "per-row"])
def test_a_sum_that_reads_each_element_of_updated_state_many_times(target, shape):
    g, state = Graph(), "i" * len(shape)
    x, step = g.input("x", torch.randn(256, 2048)), g.input("step", torch.randn(shape))
    old = g.argument("state", "c", torch.zeros(shape))
    new = g.einsum(f"{state}->{state}", [step], "%r = arith.addf %out, %a : f32", init=old)
    body = "%p = arith.mulf %a, %b : f32\n%r = arith.addf %out, %p : f32"
    y = g.einsum(f"ij,{state}->i", [x, new], body, init=g.full([256], "f32", 0.0))
    out = target.run(g.function(states={"c": new}, y=y), g.inputs)
    assert decibels(out["y"], g.inputs["x"].double().sum(1) * g.inputs["step"]) > 100


def test_a_sum_over_state_before_and_after_its_update(target):
    g = Graph()
    x, old = g.input("x", torch.ones(512)), g.argument("state", "c", torch.zeros(512))
    new = g.einsum("i->i", [x], "%r = arith.addf %out, %a : f32", init=old)
    body = "%p = arith.subf %a, %b : f32\n%r = arith.addf %out, %p : f32"
    y = g.einsum("i,i->", [new, old], body, init=g.full([], "f32", 0.0))
    assert target.run(g.function(states={"c": new}, y=y), g.inputs)["y"] == 512


def test_a_sum_over_row_sums_and_their_barrier(target):
    g = Graph()
    sums = g.reduce("arith.addf", g.input("x", torch.ones(256, 256)), [1], 0.0)
    kept = g.op(f"fp8.barrier {sums} : {sums.type}", sums.shape, sums.dtype)
    body = "%p = arith.mulf %a, %b : f32\n%r = arith.addf %out, %p : f32"
    y = g.einsum("i,i->", [sums, kept], body, init=g.full([], "f32", 0.0))
    assert g.run(target, y=y)["y"] == 256**3
