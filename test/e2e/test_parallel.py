"""Shardings and collectives."""

import itertools

import pytest
import torch
from graph import Graph
from oracle import assert_same_bits, decibels, quantize

SHARDINGS = ["{}, {}", "{dp}, {}", "{}, {tp}", "{dp}, {tp}", "{tp}, {dp}", "{dp, tp}, {}"]
SHARDINGS += ["{}, {tp, dp}", "{tp:4}, {}"]


@pytest.mark.parametrize("source", SHARDINGS)
@pytest.mark.parametrize("shape", [(12, 6), (7, 2)], ids=["even", "uneven"])
def test_every_reshard(target, shape, source):
    x, g = torch.randn(shape), Graph(dp=2, tp=3)
    a = g.input("a", x, f"[{source}]")
    out = g.run(target, **{to: g.reshard(a, f"[{to}]") for to in SHARDINGS})
    for y in out.values():
        assert_same_bits(y, x)


@pytest.mark.parametrize("axis", ["dp", "tp"])
def test_a_reshard_keeps_the_reduction(target, axis):
    partials, g = (2.0 ** torch.arange(4)).reshape(2, 2, 1).expand(2, 2, 4), Graph(dp=2, tp=2)
    total = g.reduce("arith.addf", g.input("a", partials, "[{dp}, {tp}, {}]"), [0, 1], 0.0)
    assert g.run(target, y=g.reshard(total, f"[{{{axis}}}]"))["y"].tolist() == [15] * 4
    assert [c["op"] for c in g.program.report["collectives"]].count("reduce_scatter") == 1


@pytest.mark.parametrize("ranks", [2, 3, 4, 8])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_reductions_over_split_dimensions(target, dtype, ranks):
    x, g = torch.randint(-9, 0, (5, 11)).to(dtype), Graph(tp=ranks)
    x[2, 10], x[3, 0] = torch.nan, -torch.nan
    a = g.input("a", x, "[{}, {tp}]")
    out = g.run(
        target,
        sum=g.reduce("arith.addf", a, [1], 100.0),
        max=g.reduce("arith.maximumf", a, [1], -50.0),
        scattered=g.reshard(g.reduce("arith.maximumf", a, [1], -60.0), "[{tp}]"),
        min=g.reduce("arith.minimumf", a, [1], 50.0),
    )
    expected = {"sum": x.sum(1) + 100, "max": x.amax(1), "scattered": x.amax(1), "min": x.amin(1)}
    torch.testing.assert_close(out, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.cpu_only
def test_sums_over_ranks_round_once(target):
    x, g = (1 + 255 * torch.eye(5)).bfloat16(), Graph(tp=5)
    y = g.reduce("arith.addf", g.input("a", x, "[{tp}, {}]"), [0], 0.0)
    assert g.run(target, y=y)["y"].tolist() == [260] * 5


def test_indices_count_from_the_start_of_the_whole(target):
    g = Graph(dp=2, tp=3)
    body = """%i = linalg.index 0 : index
              %n = arith.index_cast %i : index to i32
              %r = arith.addi %a, %n : i32"""
    y = g.map(body, g.input("a", torch.zeros(11, dtype=torch.int32), "[{dp, tp}]"))
    assert g.run(target, y=y)["y"].tolist() == list(range(11))


def test_indices_where_maps_keep_a_dimension_of_one(target):
    source = """
    #kept = affine_map<(i) -> (i, 0)>
    func.func @main(%x: tensor<5x1xi64>) -> tensor<5x1xi64> {
      %y = linalg.generic {indexing_maps = [#kept], iterator_types = ["parallel"]}
          outs(%x : tensor<5x1xi64>) {
      ^bb0(%element: i64):
        %i = linalg.index 0 : index
        %n = arith.index_cast %i : index to i64
        %sum = arith.addi %element, %n : i64
        linalg.yield %sum : i64
      } -> tensor<5x1xi64>
      return %y : tensor<5x1xi64>
    }"""
    out = target.run(source, {"arg0": torch.full((5, 1), 10)}, flags=["--mesh", "dp=2"])
    assert out["out0"].flatten().tolist() == [10, 11, 12, 13, 14]


@pytest.mark.parametrize("block, scale_bytes", [((-1, -1), 4), ((1, -1), 0)], ids=str)
def test_a_gather_that_feeds_a_cast_carries_fp8(target, block, scale_bytes):
    w, g = torch.randn(32, 32), Graph(dp=2)
    whole = g.reshard(g.input("w", w, "[{dp}, {}]"), "[{}, {}]")
    s, _ = g.scales(whole, "f8E4M3FN", block)
    program = target.compile(
        g.header + g.function(q=g.convert("cast", whole, "f8E4M3FN", s, block))
    )
    out, printed = target.execute(program, g.inputs, {}, "--stats")
    assert_same_bits(out["q"], quantize(w, block)[0])
    lines = [line.split() for line in printed.splitlines() if line.startswith("call rank 0")]
    assert "call rank 0 all_gather calls 1 bytes 512" in printed
    assert sum(int(words[-1]) for words in lines) == 512 + scale_bytes


@pytest.mark.parametrize("tp", [2, 4])
def test_heads_stay_whole(target, tp):
    """Nine heads of eight, with a softmax within each, between a pair of layers."""
    x, up, down, g = torch.randn(6, 16), torch.randn(72, 16), torch.randn(16, 72), Graph()
    heads = g.reshape(g.linear(g.input("x", x), g.param("up", up)), 6, 9, 8)
    text = f"linalg.softmax dimension(2) ins({heads} : $T) outs({heads} : $T) -> $T"
    y = g.linear(g.reshape(g.op(text, heads.shape, "f32"), 6, 72), g.param("down", down))
    out = g.run(target, "--mesh", f"tp={tp}", "--recipe", "none", y=y)
    assert [c["op"] for c in g.program.report["collectives"]] == ["all_reduce"]
    expected = (x.double() @ up.double().T).reshape(6, 9, 8).softmax(2).flatten(1) @ down.double().T
    assert decibels(out["y"], expected) >= 110


def test_a_reshape_that_cannot_carry_a_split_says_so(target):
    x, g = torch.randn(4, 6), Graph(dp=2, tp=2)
    out = g.run(target, y=g.reshape(g.input("x", x, "[{dp}, {tp}]"), 24))
    assert_same_bits(out["y"], x.flatten())
    assert "collapse_shape cannot keep dimension 1 split over tp" in g.program.report["notes"][0]


def test_partial_sums_are_added_before_they_travel(target):
    x, a, b, g = torch.randn(300, 8), torch.randn(64, 8), torch.randn(64, 8), Graph()
    value = g.input("x", x)
    y = g.apply("arith.addf", g.linear(value, g.param("a", a)), g.linear(value, g.param("b", b)))
    out = g.run(target, "--mesh", "tp=2", "--plan", "*=rowwise", "--recipe", "none", y=y)
    assert len(g.program.report["collectives"]) == 1
    assert decibels(out["y"], x.double() @ (a.double() + b.double()).T) >= 120


SPLIT = "fp8.sharding = #fp8.sharding<[{tp}, {}]>"


@pytest.mark.parametrize("ranks", [2, 3, 4, 8])
@pytest.mark.parametrize("launch", [[], ["--processes"]], ids=["threads", "processes"])
def test_hand_written_collectives(target, launch, ranks):
    row, square, column = (
        "tensor<1x24xf32>",
        f"tensor<{ranks}x24xf32>",
        f"tensor<{ranks}x{24 // ranks}xf32>",
    )
    source = f"""
    fp8.mesh ["tp"] = [{ranks}]
    func.func @main(%x: {row} {{{SPLIT}}})
        -> ({row} {{{SPLIT}}}, {row} {{{SPLIT}}}, {square} {{{SPLIT}}}, {column} {{{SPLIT}}},
            {row} {{{SPLIT}}}, tensor<1x1xi64> {{{SPLIT}}}) {{
      %last = fp8.broadcast %x over "tp" from {ranks - 1} : {row}
      %sum = fp8.all_reduce sum %x over "tp" : {row}
      %all = fp8.all_gather %x over "tp" dim 0 chunk 1 : {row} -> {square}
      %columns = fp8.all_to_all %x over "tp" gather 0 chunk 1 slice 1 chunk {24 // ranks}
          : {row} -> {column}
      %mine = fp8.reduce_scatter sum %all over "tp" dim 0 chunk 1 : {square} -> {row}
      %index = fp8.axis_index "tp" : tensor<i64>
      %cell = tensor.expand_shape %index [] output_shape [1, 1] : tensor<i64> into tensor<1x1xi64>
      return %last, %sum, %all, %columns, %mine, %cell
          : {row}, {row}, {square}, {column}, {row}, tensor<1x1xi64>
    }}"""
    x = torch.randint(100, (ranks, 24)).float()
    expected = [
        x[-1].expand_as(x),
        x.sum(0).expand_as(x),
        x.repeat(ranks, 1),
        torch.cat(x.chunk(ranks, 1)),
        ranks * x,
        torch.arange(ranks)[:, None],
    ]
    out = target.run(source, {"arg0": x}, run_flags=[*launch, "--repeat", 3])
    torch.testing.assert_close([out[f"out{i}"] for i in range(6)], expected, rtol=0, atol=0)


def test_send_and_recv_between_two_functions(target):
    row = "tensor<1x4xf32>"
    steps = [f'fp8.send %x over "tp" to PEER : {row}', f'%y = fp8.recv over "tp" from PEER : {row}']
    source = 'fp8.mesh ["tp"] = [2]\n'
    for rank, order in enumerate(itertools.permutations(steps)):
        source += f"""
        func.func @rank{rank}(%x: {row} {{{SPLIT}}}) -> ({row} {{{SPLIT}}})
            attributes {{fp8.entry = "main", fp8.ranks = array<i64: {rank}>}} {{
          {" ".join(order).replace("PEER", str(1 - rank))}
          return %y : {row}
        }}"""
    x = torch.randn(2, 4)
    assert_same_bits(target.run(source, {"arg0": x})["out0"], x.flip(0))
