"""Collectives over narrow wires: as ops, and through --wire."""

import re

import pytest
import torch
from graph import TYPES, Graph
from oracle import E4M3, E5M2, assert_same_bits, decibels, quantize, reference

WIRES = {"f16": torch.float16, "bf16": torch.bfloat16, "e4m3": E4M3, "e5m2": E5M2}
SPLIT = "[{tp}, {}]"


def carried(x, wire):
    """One message, as its receiver has it in f32."""
    if wire in ("e4m3", "e5m2"):
        codes, scale = quantize(x.reshape(1, -1), (-1, -1), WIRES[wire])
        return (codes.float() * (1 / scale)).reshape(x.shape)
    return (x.float().clamp(-65504, 65504) if wire == "f16" else x).to(WIRES[wire]).float()


def add_up(terms, wire):
    return sum((carried(each, wire) for each in terms[1:]), carried(terms[0], wire))


class Collectives:
    """A function of one rank's matrix. Each result has the ranks' matrices one below another."""

    def __init__(self, x):
        self.x, self.ranks = x, len(x)
        self.own = self.type(*x.shape[1:])
        self.lines, self.results = [], {}

    def type(self, rows, columns):
        return f"tensor<{rows}x{columns}x{TYPES[self.x.dtype]}>"

    def add(self, op, wire):
        ranks, (rows, columns) = self.ranks, self.x.shape[1:]
        text, shape = {
            "all_gather": (f'%x over "tp" dim 0 chunk {rows}', (ranks * rows, columns)),
            "all_to_all": (
                f'%x over "tp" gather 1 chunk {columns} slice 0 chunk {rows // ranks}',
                (rows // ranks, ranks * columns),
            ),
            "reduce_scatter": (
                f'sum %x over "tp" dim 0 chunk {rows // ranks}',
                (rows // ranks, columns),
            ),
            "broadcast": (f'%x over "tp" from {max(ranks - 2, 0)}', None),
            "all_reduce": ('sum %x over "tp"', None),
        }[op]
        result = self.results[f"{op}_{wire}"] = self.type(*shape) if shape else self.own
        types = f"{self.own} -> {result}" if shape else result
        self.lines.append(f"%{op}_{wire} = fp8.{op} {text} wire {wire} : {types}")

    def run(self, target, *flags):
        split = f"fp8.sharding = #fp8.sharding<{SPLIT}>"
        ports = [f'{t} {{fp8.output = "{name}", {split}}}' for name, t in self.results.items()]
        self.program = target.compile(f"""
            fp8.mesh ["tp"] = [{self.ranks}]
            func.func @main(%x: {self.own} {{{split}}}) -> ({", ".join(ports)}) {{
              {" ".join(self.lines)}
              return %{", %".join(self.results)} : {", ".join(self.results.values())}
            }}""")
        out, printed = target.execute(self.program, {"arg0": self.x.flatten(0, 1)}, {}, *flags)
        return {name: y.unflatten(0, (self.ranks, -1)) for name, y in out.items()}, printed


def counted(printed):
    lines = re.findall(r"call rank 0 (\w+) calls \d+ bytes (\d+)", printed)
    return {op: int(count) for op, count in lines}


def carries(program):
    return [(c["op"], c["dtype"], c["bytes"]) for c in program.report["collectives"]]


def test_sixteen_bit_wires_match_the_reference(target):
    data = reference("collectives")
    x, program = data["x"], Collectives(data["x"])
    program.add("all_gather", "f16")
    program.add("all_gather", "bf16")
    out, _ = program.run(target)
    # Unlike the reference, our bf16 rounds ties to even, and keeps NaN.
    differs = x.isnan() | (x.view(torch.int32) & 0x1FFFF == 0x8000)
    bf16 = torch.where(differs, x.bfloat16().float(), data["bfp16.gathered"])
    for rank in range(2):
        assert_same_bits(out["all_gather_f16"][rank], data["fp16.gathered"].flatten(0, 1))
        assert_same_bits(out["all_gather_bf16"][rank], bf16.flatten(0, 1))


@pytest.mark.parametrize(
    "dtype, wires",
    [(torch.float32, WIRES), (torch.bfloat16, ["bf16", "e5m2"])],
    ids=["f32", "bf16"],
)
def test_every_collective(target, dtype, wires):
    x = (torch.randn(3, 6, 5) * torch.tensor([1, 300, 0.01])[:, None, None]).to(dtype)
    program = Collectives(x)
    for wire in wires:
        for op in "all_gather", "all_to_all", "broadcast", "reduce_scatter", "all_reduce":
            program.add(op, wire)
    out, _ = program.run(target)
    for wire in wires:
        for rank in range(3):
            pieces = [each.chunk(3)[rank] for each in x]
            expected = {
                "all_gather": torch.cat([carried(each, wire) for each in x]),
                "all_to_all": torch.cat([carried(each, wire) for each in pieces], 1),
                "broadcast": carried(x[1], wire),
                "reduce_scatter": add_up(pieces, wire),
                "all_reduce": add_up(x, wire),
            }
            for op, y in expected.items():
                assert_same_bits(out[f"{op}_{wire}"][rank], y.to(dtype))


@pytest.mark.parametrize("launch", [[], ["--processes"]], ids=["threads", "processes"])
def test_eight_ranks_arrive_and_are_counted(target, launch):
    ranks = torch.arange(8.0)
    program = Collectives(ranks[:, None, None].expand(8, 8, 4))
    for wire in WIRES:
        for op in "all_gather", "all_to_all", "broadcast":
            program.add(op, wire)
    out, printed = program.run(target, "--stats", *launch)
    for wire in WIRES:
        limit = {"rtol": 2**-22 if wire in ("e4m3", "e5m2") else 0, "atol": 0}
        expected = {
            "all_gather": ranks.repeat_interleave(8)[:, None].expand(8, 64, 4),
            "all_to_all": ranks.repeat_interleave(4).expand(8, 1, 32),
            "broadcast": torch.full((8, 8, 4), 6.0),
        }
        for op, y in expected.items():
            torch.testing.assert_close(out[f"{op}_{wire}"], y, **limit)
    # Twice a half of f32's bytes and twice a quarter, with a scale for each float8 message.
    values = 2 * (128 // 2) + 2 * (128 // 4)
    assert counted(printed) == {
        "all_gather": values + 2 * 4,
        "all_to_all": values + 2 * 8 * 4,
        "broadcast": 0,
    }


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_sums_are_not_rounded_at_each_hop(target, dtype):
    g = Graph(tp=5)
    a = g.input("a", (1 + 255 * torch.eye(5)).to(dtype), SPLIT)
    sums = [g.reduce("arith.addf", a, [0], zero) for zero in (0.0, -0.0)]
    out = g.run(target, "--wire", "bf16", all=sums[0], scattered=g.reshard(sums[1], "[{tp}]"))
    assert out["all"].tolist() == out["scattered"].tolist() == [260] * 5
    assert sorted(carries(g.program)) == [("all_gather", "bf16", 10), ("all_to_all", "bf16", 10)]


def test_a_sum_may_exceed_its_wire(target):
    program = Collectives(torch.full((2, 2, 1), 448.0))
    program.add("all_reduce", "e4m3")
    program.add("reduce_scatter", "e4m3")
    for y in program.run(target)[0].values():
        assert y.unique().tolist() == [896]


def test_a_large_all_reduce_sums_pieces_and_gathers_them(target):
    x = torch.randn(3, 2, 32771)
    program = Collectives(x)
    program.add("all_reduce", "e4m3")
    out, _ = program.run(target)
    pieces = zip(*(each.flatten().chunk(3) for each in x), strict=True)
    expected = torch.cat([carried(add_up(terms, "e4m3"), "e4m3") for terms in pieces])
    assert_same_bits(out["all_reduce_e4m3"], expected.reshape(2, -1).expand_as(x))
    piece = 2 * 32771 // 3 + 1
    assert carries(program.program) == [
        ("all_to_all", "f32", 12),
        ("all_to_all", "e4m3", 3 * piece),
        ("all_gather", "f32", 4),
        ("all_gather", "e4m3", piece),
    ]


def test_uneven_and_empty_shards(target):
    x, g = torch.randn(5, 7), Graph(tp=4)
    a = g.input("a", x, SPLIT)
    out = g.run(
        target, "--wire", "e4m3", all=g.reshard(a, "[{}, {}]"), t=g.reshard(a, "[{}, {tp}]")
    )
    assert_same_bits(out["all"], torch.cat([carried(rows, "e4m3") for rows in x.chunk(4)]))
    blocks = [torch.cat([carried(b, "e4m3") for b in rows.chunk(4, 1)], 1) for rows in x.chunk(4)]
    assert_same_bits(out["t"], torch.cat(blocks))


def test_scales_integers_and_scalars_stay_wide(target):
    x, d, ids, g = torch.randn(4, 8), torch.rand(4, 1), torch.randint(2**30, (4, 2)), Graph(tp=2)
    a = g.input("x", x, SPLIT)
    s, inverse = g.scales(a, "f8E4M3FN", (1, -1))
    codes = g.reshard(g.convert("cast", a, "f8E4M3FN", s, (1, -1)), "[{}, {}]")
    given = g.reshard(g.input("d", d, SPLIT), "[{}, {}]")
    outputs = {
        "scales": g.reshard(inverse, "[{}, {}]"),
        "columns": g.scales(a, "f8E4M3FN", (-1, 1))[0],
        "y": g.convert("dequantize", codes, "f32", given, (1, -1)),
        "ids": g.reshard(g.input("ids", ids, SPLIT), "[{}, {}]"),
        "loss": g.sum(a),
    }
    out = g.run(target, "--wire", "e5m2", **outputs)
    assert {dtype for _, dtype, _ in carries(g.program)} == {"f32", "e4m3", "i32", "i64"}
    q, scales = quantize(x, (1, -1))
    assert_same_bits(out["scales"], 1 / scales)
    assert_same_bits(out["columns"], quantize(x, (-1, 1))[1])
    assert_same_bits(out["y"], q.float() * d)
    assert out["ids"].equal(ids)
    torch.testing.assert_close(out["loss"], x.sum())


def swiglu(g):
    data = reference("ffn")
    weights = [g.param(name, data[name]) for name in ("w1", "w2", "out_proj")]
    return data, g.swiglu(g.input("x", data["x"]), *weights)


# Rounding to nearest with m bits of mantissa leaves about 6 m + 13 dB.
@pytest.mark.parametrize("wire, limit", [("bf16", 50), ("e4m3", 28)])
def test_partial_sums_of_a_layer(target, wire, limit):
    g = Graph()
    data, y = swiglu(g)
    out = g.run(target, "--mesh", "tp=2", "--recipe", "none", "--wire", wire, y=y)
    x, w1, w2, out_proj = (data[name].double() for name in ("x", "w1", "w2", "out_proj"))
    expected = (torch.nn.functional.silu(x @ w1.T) * (x @ w2.T)) @ out_proj.T
    assert decibels(out["y"], expected) >= limit
    scales = [("all_gather", "f32", 4)] * (wire == "e4m3")
    assert carries(g.program) == [*scales, ("all_gather", wire, x.numel() * WIRES[wire].itemsize)]


@pytest.mark.parametrize("wire", ["bf16", "e4m3"])
def test_training(target, wire):
    g = Graph()
    data, y = swiglu(g)
    source = g.function(loss=g.mean_square(y, g.input("target", data["target"])))
    flags = ["--train", "sgd", "--mesh", "dp=2,tp=2", "--global-scales", "--wire", wire]
    program = target.compile(source, *flags)
    out, _ = target.execute(program, g.inputs, g.weights, "--steps", 10, "--lr", 1.0)
    torch.testing.assert_close(out["losses"], data["tensorwise.sgd.losses"], rtol=5e-3, atol=0)
    assert {dtype for _, dtype, size in carries(program) if size > 64} == {"e4m3", wire}
