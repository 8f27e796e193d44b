"""Embeddings, fused layers, and the plans that `auto` finds for them."""

import pytest
import torch
from graph import Graph
from oracle import assert_same_bits, decibels, linear


def styles(program, kind="layers"):
    return {layer["name"]: layer["style"] for layer in program.report[kind]}


def large(program):
    return [each["op"] for each in program.report["collectives"] if each["bytes"] > 64]


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("sharding", ["{}, {}", "{tp}, {}", "{}, {tp}", "{dp, tp:4}, {}"])
def test_embedding_gives_zeros_outside_its_table(target, sharding, dtype):
    table, g = torch.randn(11, 20), Graph(dp=2, tp=3)
    limits = torch.iinfo(dtype)
    ids = torch.tensor([[*range(11), 3], [-1, 11, limits.min, limits.max, *[10] * 8]], dtype=dtype)
    y = g.embedding("table", g.param("table", table, f"[{sharding}]"), g.input("ids", ids))
    inside = (ids >= 0) & (ids < 11)
    assert torch.equal(g.run(target, y=y)["y"], table[ids * inside] * inside[..., None])


PARTS = ["{}, {}", "{tp}, {}", "{tp parts [3, 1, 1]}, {}", "{tp:10 parts [4, 1], dp}, {}"]
PARTS += ["{dp}, {tp parts [1, 1]}"]


@pytest.mark.parametrize("source", PARTS)
def test_every_reshard_with_parts(target, source):
    x, g = torch.randn(20, 4), Graph(dp=2, tp=3)
    a = g.input("a", x, f"[{source}]")
    body = """%i = linalg.index 0 : index
              %n = arith.index_cast %i : index to i32
              %r = arith.sitofp %n : i32 to f32"""
    rows = g.einsum("ij->ij", [a], body)
    out = g.run(target, rows=rows, **{to: g.reshard(a, f"[{to}]") for to in PARTS})
    assert out.pop("rows").T.tolist() == [list(range(20))] * 4
    for y in out.values():
        assert_same_bits(y, x)


class Decoder:
    """A block with fused projections, between an embedding and the head that is tied to it."""

    def __init__(self, heads, key_heads, fused=True):
        self.heads, self.key_heads, self.fused = heads, key_heads, fused
        self.widths = [8 * heads, 8 * key_heads, 8 * key_heads]
        shapes = {"table": (50, 32), "qkv": (sum(self.widths), 32), "o": (32, 8 * heads)}
        shapes |= {"gate_up": (44, 32), "down": (32, 22)}
        self.weights = {name: torch.randn(shape) / 6 for name, shape in shapes.items()}
        self.bias, self.ids = torch.randn(sum(self.widths)), torch.randint(50, (2, 12))

    def build(self, g):
        def split(x, widths):
            starts = [sum(widths[:index]) for index in range(len(widths))]
            return [g.slice(x, (0, 0, a), (2, 12, b)) for a, b in zip(starts, widths, strict=True)]

        w = {name: g.param(name, value) for name, value in self.weights.items()}
        x = g.embedding("table", w["table"], g.input("ids", self.ids))
        if self.fused:
            qkv = split(g.linear(x, w["qkv"], g.param("bias", self.bias)), self.widths)
        else:
            pieces = self.weights["qkv"].split(self.widths), self.bias.split(self.widths)
            qkv = [
                g.linear(x, g.param(name, weight), g.param(f"{name}.bias", bias))
                for name, weight, bias in zip("qkv", *pieces, strict=True)
            ]
        qkv = [g.reshape(each, 2, 12, each.shape[2] // 8, 8) for each in qkv]
        mixed = g.reshape(g.attention(*qkv, 0.25, causal=True), 2, 12, 8 * self.heads)
        x = g.apply("arith.addf", x, g.linear(mixed, w["o"]))
        hidden = g.apply("arith.mulf", *split(g.linear(x, w["gate_up"]), [22, 22]))
        x = g.apply("arith.addf", x, g.linear(hidden, w["down"]))
        return g.linear(x, w["table"])

    def expect(self, recipe):
        def apply(name, x, bias=None):
            return linear(x, self.weights[name], bias, recipe)

        x = self.weights["table"][self.ids]
        qkv = apply("qkv", x, self.bias).split(self.widths, -1)
        mixed = torch.nn.functional.scaled_dot_product_attention(
            *(each.unflatten(-1, (-1, 8)).transpose(1, 2) for each in qkv),
            is_causal=True,
            scale=0.25,
            enable_gqa=True,
        )
        x = x + apply("o", mixed.transpose(1, 2).flatten(2))
        x = x + apply("down", torch.mul(*apply("gate_up", x).chunk(2, -1)))
        return apply("table", x)


@pytest.mark.parametrize("sequence", [(), ("--sequence-parallel",)], ids=["plain", "sequence"])
@pytest.mark.parametrize("mesh", ["tp=2", "tp=4", "dp=2,tp=3"])
def test_auto_finds_megatrons_plan(target, mesh, sequence):
    model, g = Decoder(9, 3), Graph()
    y = g.run(target, "--recipe", "none", "--mesh", mesh, *sequence, y=model.build(g))["y"]
    assert decibels(y, model.expect("none")) > 100
    colwise = dict.fromkeys(["qkv", "gate_up", "table"], "colwise")
    assert styles(g.program) == colwise | {"o": "rowwise", "down": "rowwise"}
    assert styles(g.program, "embeddings") == {"table": "rowwise"}
    assert (
        large(g.program) == (["reduce_scatter", "all_gather"] if sequence else ["all_reduce"]) * 3
    )
    assert g.program.report["collectives_at_load"] == []
    notes = g.program.report["notes"]
    assert ["no attention in f32" in note for note in notes] == [True] * target.is_gpu


@pytest.mark.cpu_only
@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise"])
def test_a_fused_layer_keeps_its_scales_when_split(target, recipe):
    model, g = Decoder(9, 3), Graph()
    y = g.run(target, "--recipe", recipe, "--mesh", "tp=2", y=model.build(g))["y"]
    assert decibels(y, model.expect(recipe)) > 60
    assert large(g.program).count("all_gather") == 0


@pytest.mark.parametrize("ranks", [2, 4])
def test_qkv_as_a_dimension_with_heads_merged_behind_the_batch(target, ranks):
    x, w, out, g = torch.randn(2, 5, 16), torch.randn(72, 16), torch.randn(16, 24), Graph()
    qkv = g.reshape(g.linear(g.input("x", x), g.param("qkv", w)), 2, 5, 3, 3, 8)
    qkv = g.transpose(qkv, 2, 0, 3, 1, 4)
    q, k, v = (
        g.reshape(g.slice(qkv, (part, 0, 0, 0, 0), (1, 2, 3, 5, 8)), 6, 5, 8) for part in range(3)
    )
    mixed = g.contract("bst,btd->bsd", g.contract("bsd,btd->bst", q, k), v)
    mixed = g.reshape(g.transpose(g.reshape(mixed, 2, 3, 5, 8), 0, 2, 1, 3), 2, 5, 24)
    flags = ["--recipe", "none", "--mesh", f"tp={ranks}"]
    y = g.run(target, *flags, y=g.linear(mixed, g.param("out", out)))["y"]

    q, k, v = (x.double() @ w.double().T).view(2, 5, 3, 3, 8).permute(2, 0, 3, 1, 4)
    assert decibels(y, (q @ k.mT @ v).transpose(1, 2).flatten(2) @ out.double().T) > 100
    assert styles(g.program) == {"qkv": "colwise", "out": "rowwise"}
    assert large(g.program) == ["all_reduce"]


@pytest.mark.parametrize("sharding", ["{}, {tp}, {}", "{}, {}, {tp}", "{dp}, {tp}, {}"])
@pytest.mark.parametrize("shape", [(120,), (4, 30), (20, 6), (2, 2, 30), (8, 15), (4, 5, 2, 3)])
def test_a_reshape_of_any_split(target, shape, sharding):
    x, g = torch.randn(4, 5, 6), Graph(dp=2, tp=3)
    y = g.reshape(g.input("x", x, f"[{sharding}]"), *shape)
    out = g.run(target, split=y, whole=g.reshard(y, f"[{', '.join(['{}'] * len(shape))}]"))
    for each in out.values():
        assert_same_bits(each, x.view(shape))


def test_a_bias_for_each_head_links_no_blocks(target):
    x, slopes, g = torch.randn(2, 4, 16), torch.randn(1, 4, 1, 4), Graph()
    bias = g.slice(g.param("slopes", slopes), (0, 1, 0, 0), (1, 2, 1, 4))
    y, expected = g.input("x", x), x.double()
    for block in "ab":
        w, out = torch.randn(2, 16, 16) / 4
        heads = g.reshape(g.linear(y, g.param(block, w)), 2, 4, 2, 8)
        mixed = g.reshape(g.attention(heads, heads, heads, 0.25, bias), 2, 4, 16)
        y = g.linear(mixed, g.param(f"{block}.out", out))

        heads = (expected @ w.double().T).view(2, 4, 2, 8).transpose(1, 2)
        mixed = (heads @ heads.mT / 4 + slopes[:, 1:3]).softmax(-1) @ heads
        expected = mixed.transpose(1, 2).flatten(2) @ out.double().T
    assert decibels(g.run(target, "--recipe", "none", "--mesh", "tp=2", y=y)["y"], expected) > 100
    assert list(styles(g.program).values()) == ["colwise", "rowwise"] * 2
    assert large(g.program) == ["all_reduce"] * 2


def test_a_single_key_head_is_replicated(target):
    model, g = Decoder(4, 1, fused=False), Graph()
    y = g.run(target, "--recipe", "none", "--mesh", "tp=2", y=model.build(g))["y"]
    assert decibels(y, model.expect("none")) > 100
    found = [styles(g.program)[name] for name in "qkvo"]
    assert found == ["colwise", "replicated", "replicated", "rowwise"]
    assert large(g.program) == ["all_reduce"] * 3


@pytest.mark.parametrize("plan", ["qkv=colwise", "qkv=rowwise,o=colwise", "table=colwise"])
def test_any_plan_gives_the_same_result(target, plan):
    model, g = Decoder(4, 2), Graph()
    flags = ["--recipe", "none", "--mesh", "tp=3", "--plan", plan]
    assert decibels(g.run(target, *flags, y=model.build(g))["y"], model.expect("none")) > 100
