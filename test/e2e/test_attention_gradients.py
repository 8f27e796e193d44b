"""Attention as a step of the runtime, forward and backward, against PyTorch and the plain form."""

import math
import struct

import pytest
import torch
from graph import Graph, Value, names, types
from oracle import decibels
from test_attention import attend, heads

# A rounding costs 56 dB in bf16 and 74 in f16. These are the plain form's limits too.
LIMITS = {torch.float32: (110, 110), torch.bfloat16: (48, 44), torch.float16: (66, 62)}


def differentiate(g, prefix, operands, seed, mask=None, position=None, causal=False, window=None):
    """The result and the three gradients, by name."""
    mask = None if mask is None else g.input(f"{prefix}mask", mask)
    position = position and g.input(f"{prefix}position", torch.tensor(position))
    y = g.attention(*operands, 0.25, mask, position, causal, window)
    text = f"fp8.attention_grad {seed} of {names(operands)}"
    text += f" mask {mask}" * bool(mask) + f" at {position}" * bool(position)
    options = "scale = 0.25 : f32" + ", causal" * causal + f", window = {window}" * bool(window)
    given = types(filter(None, [*operands, mask, position, seed]))
    name = f"%{len(g.lines)}"
    g.lines.append(f"{name}:3 = {text} {{{options}}} : ({given}) -> ({types(operands)})")
    gradients = [Value(f"{name}#{i}", x.shape, x.dtype) for i, x in enumerate(operands)]
    return {prefix + key: x for key, x in zip("yqkv", [y, *gradients], strict=True)}


def check(results, prefix, tensors, seed, **case):
    wide = [x.double().requires_grad_() for x in tensors]
    y = attend(*wide, **case)
    y.backward(seed.double())
    forward, backward = LIMITS[seed.dtype]
    assert decibels(results[f"{prefix}y"], y) > forward, prefix
    for key, x in zip("qkv", wide, strict=True):
        assert decibels(results[prefix + key], x.grad) > backward, prefix + key


def run_cases(target, tensors, cases, *flags, split=None, **mesh):
    g = Graph(**mesh)
    seed = torch.randn(*tensors[0].shape[:3], tensors[2].shape[3]).to(tensors[0].dtype)
    operands = [g.input("q", tensors[0], split), g.input("k", tensors[1]), g.input("v", tensors[2])]
    given, outputs = g.input("seed", seed), {}
    for name, case in cases.items():
        outputs |= differentiate(g, f"{name}.", operands, given, **case)
    results = g.run(target, *flags, **outputs)
    for name, case in cases.items():
        check(results, f"{name}.", tensors, seed, **case)
    return g.program, results


def left_padding(keys):
    """Under causality, the first queries of the second sequence see no key."""
    return (torch.arange(keys) >= torch.tensor([[0], [7]])).view(2, 1, 1, keys)


@pytest.mark.parametrize(
    ("dtype", "key_count", "flags"),
    [
        pytest.param(torch.bfloat16, 2, (), marks=pytest.mark.every_arch, id="bf16"),
        pytest.param(torch.float16, 6, (), id="f16"),
        pytest.param(torch.float32, 2, (), marks=pytest.mark.cpu_only, id="f32"),
        pytest.param(torch.bfloat16, 2, ("--no-fuse",), id="plain"),
    ],
)
def test_every_mask_that_all_targets_take(target, dtype, key_count, flags):
    dense = torch.rand(1, 6, 37, 41) > 0.5
    dense[:, 3, 5] = False
    cases = {
        "full": {},
        "causal": {"causal": True},
        "sliding": {"causal": True, "window": 5},
        "endless": {"causal": True, "window": 2**62},
        "padded": {"mask": left_padding(41)},
        "blind": {"causal": True, "window": 20, "mask": left_padding(41)},
        "dense": {"mask": dense},
    }
    program, results = run_cases(target, heads(37, 41, 6, key_count, dtype), cases, *flags)
    assert (program.report["matmuls"] > 0) == bool(flags)
    assert program.report["notes"] == []
    for name in "blind.y", "blind.q":
        assert not results[name][1, :7].any()
        assert results[name][1, 8].all()


def test_more_queries_than_keys(target):
    program, _ = run_cases(target, heads(41, 17, dtype=torch.bfloat16), {"a": {"causal": True}})
    assert program.report["notes"] == []


def test_a_sequence_of_several_tiles(target):
    cases = {"a": {"causal": True}, "b": {"causal": True, "window": 140, "mask": left_padding(300)}}
    program, _ = run_cases(target, heads(300, 300, 2, 1, torch.bfloat16), cases)
    assert program.report["matmuls"] == 0


def shaped(queries=17, keys=20, depth=16, dtype=torch.bfloat16):
    # Scores keep a deviation of 1 at any depth.
    q, k, v = (torch.randn(1, tokens, 2, depth) for tokens in (queries, keys, keys))
    return [x.to(dtype) for x in (q * 4 / math.sqrt(depth), k, v)]


@pytest.mark.parametrize(
    ("reason", "shape", "case"),
    [
        ("no attention in f32", {"dtype": torch.float32}, {}),
        ("multiple of 8 up to 256, not 12", {"depth": 12}, {}),
        ("up to 256, not 264", {"depth": 264}, {}),
        ("no position", {}, {"causal": True, "position": 3, "window": 9}),
        ("mask of floats", {}, {"mask": torch.linspace(-2, 2, 20).view(1, 1, 1, 20)}),
        ("more queries than keys", {"queries": 30}, {"causal": True, "window": 6}),
    ],
    ids=["f32", "odd", "deep", "position", "bias", "window"],
)
def test_what_cudnn_refuses_is_plain_and_noted(target, reason, shape, case):
    program, _ = run_cases(target, shaped(**shape), {"a": case})
    notes = [note for note in program.report["notes"] if "holds every score" in note]
    assert len(notes) == (2 if target.is_gpu else 0)
    assert all(reason in note for note in notes[:1])


@pytest.mark.every_arch
def test_a_single_key_takes_the_whole_weight(target):
    """On sm_89, cuDNN has no gradient for one key under a mask."""
    g, tensors = Graph(), shaped(keys=1)
    seed = torch.randn_like(tensors[0])
    operands = [g.input(name, x) for name, x in zip("qkv", tensors, strict=True)]
    mask = torch.ones(1, 1, 1, 1, dtype=torch.bool)
    out = g.run(target, **differentiate(g, "", operands, g.input("seed", seed), mask))
    assert torch.equal(out["y"], tensors[2].expand_as(seed))
    assert not out["q"].any() and not out["k"].any()
    assert decibels(out["v"], seed.double().sum(1, keepdim=True)) > LIMITS[seed.dtype][1]


@pytest.mark.gpu_only
@pytest.mark.every_arch
def test_only_sm_90_differentiates_deep_heads(target):
    program, _ = run_cases(target, shaped(depth=256), {"a": {"causal": True}})
    notes = [note for note in program.report["notes"] if "holds every score" in note]
    assert ["128, not 256, so attention's gradient" in note for note in notes] == (
        [] if target.arch == "sm_90" else [True]
    )


@pytest.mark.parametrize(
    ("mesh", "key_count", "split"),
    [
        ({"tp": 2}, 2, "[{}, {}, {tp:3}, {}]"),
        ({"dp": 3, "tp": 2}, 1, "[{dp}, {}, {tp}, {}]"),
        ({"dp": 2, "tp": 3}, 2, "[{dp}, {}, {tp:3}, {}]"),
    ],
    ids=["even", "shared-key-head", "rank-without-heads"],
)
def test_meshes(target, mesh, key_count, split):
    cases = {"a": {"causal": True, "mask": left_padding(20)}}
    tensors = heads(20, 20, 6, key_count, torch.bfloat16)
    program, _ = run_cases(target, tensors, cases, split=split, **mesh)
    assert program.report["matmuls"] == 0


@pytest.mark.parametrize("flags", [(), ("--mesh=dp=2",), ("--plain-attention",)])
def test_the_gradient_may_be_given_the_results(target, flags):
    g, tensors, case = Graph(), heads(37, 41, 6, 2, torch.bfloat16), {"causal": True}
    case["mask"], seed = left_padding(41), torch.randn(2, 37, 6, tensors[2].shape[3]).bfloat16()
    operands = [g.input(name, x) for name, x in zip("qkv", tensors, strict=True)]
    mask, given = g.input("mask", case["mask"]), g.input("seed", seed)
    y = Value("%kept#0", seed.shape, given.dtype)
    read = f"{names(operands)} mask {mask} {{scale = 0.25 : f32, causal}}"
    taken, kept = types([*operands, mask]), f"{y.type}, tensor<2x6x37xf32>"
    g.lines += [
        f"%kept:2 = fp8.attention {read} : ({taken}) -> ({kept})",
        f"%d:3 = fp8.attention_grad {given}, %kept#0, %kept#1 of {read}"
        f" : ({taken}, {given.type}, {kept}) -> ({types(operands)})",
    ]
    gradients = [Value(f"%d#{i}", x.shape, x.dtype) for i, x in enumerate(operands)]
    results = g.run(target, *flags, **dict(zip("yqkv", [y, *gradients], strict=True)))
    check(results, "", tensors, seed, **case)


def compile_step(target, tokens, *flags):
    """Of a training step through padded, causal attention."""
    g = Graph()
    x = g.input("x", torch.empty(2, tokens, 32, dtype=torch.bfloat16))
    weights = [g.param(name, torch.empty(32, 32, dtype=torch.bfloat16)) for name in "qkv"]
    qkv = [g.reshape(g.linear(x, w), 2, tokens, 2, 16) for w in weights]
    mask = g.input("mask", torch.empty(2, 1, 1, tokens, dtype=torch.bool))
    loss = g.sum(g.attention(*qkv, 0.25, mask, causal=True))
    return target.compile(g.function(loss=loss), "--train", "sgd", *flags)


def test_memory_is_linear_in_the_sequence(target):
    def growth(*flags):
        short, long = (compile_step(target, n, *flags).report["peak_bytes"] for n in (1024, 8192))
        return long / short

    assert 4 < growth() <= 8.1
    assert growth("--plain-attention") > 50


def test_only_programs_with_the_new_steps_need_a_new_runtime(target):
    def version(program):
        """The first field of a FlatBuffer's root table, behind a size prefix."""
        file = program.path.read_bytes()
        root = 4 + struct.unpack_from("<I", file, 4)[0]
        fields = root - struct.unpack_from("<i", file, root)[0]
        first = root + struct.unpack_from("<H", file, fields + 4)[0]
        return struct.unpack_from("<I", file, first)[0]

    assert version(compile_step(target, 1024, "--recipe=rowwise")) == (3 if target.is_gpu else 2)
    assert version(compile_step(target, 1024, "--recipe=rowwise", "--plain-attention")) == 1
    assert version(compile_step(target, 1024, "--plain-attention")) == 3
    g = Graph()
    operands = [g.input(name, x) for name, x in zip("qkv", shaped(), strict=True)]
    forward = target.compile(g.function(y=g.attention(*operands, 0.25)))
    assert version(forward) == (2 if target.is_gpu else 1)
