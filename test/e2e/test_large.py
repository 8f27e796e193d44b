"""Tensors of more than 2^31 elements.

Each is zero but for a few marks on both sides of that index, so its file is nearly all a hole.
"""

import json
import operator
import re
import shutil
from pathlib import Path

import pytest
import torch
from graph import Graph
from harness import assemble, command, save, succeed
from safetensors import safe_open

SHAPE = ROWS, COLUMNS = 32801, 65539
FLAT_MARKS = {5: 1, 2**31 - 1: 2, 2**31: 3, 2**31 + COLUMNS + 9: 4, ROWS * COLUMNS - 1: 6}
MARKS = {divmod(index, COLUMNS): value for index, value in FLAT_MARKS.items()}
E4M3 = torch.float8_e4m3fn


def write_marked(path, name, dtype):
    stored = {torch.int8: "I8", E4M3: "F8_E4M3"}[dtype]
    entry = {"dtype": stored, "shape": SHAPE, "data_offsets": [0, ROWS * COLUMNS]}
    header = json.dumps({name: entry}).encode()
    with path.open("wb") as file:
        start = file.write(len(header).to_bytes(8, "little") + header)
        for index, value in FLAT_MARKS.items():
            file.seek(start + index)
            file.write(bytes([torch.tensor(float(value)).to(dtype).view(torch.uint8)]))
    return path


def large(dtype):
    return torch.empty(SHAPE, dtype=dtype, device="meta")


def marks_in(tensor):
    """Finds the rows first, as nonzero() is slow."""
    rows = tensor.amax(1).logical_or(tensor.amin(1)).nonzero().flatten().tolist()
    return {(r, c): tensor[r, c].item() for r in rows for (c,) in tensor[r].nonzero().tolist()}


@pytest.fixture
def run(tmp_path):
    """Gives a run's outputs, which are mapped. Their files do not outlast the test."""
    available = int(re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[1])
    if available < 10 << 20 or shutil.disk_usage(tmp_path).free < 3 << 30:
        pytest.skip("needs 10 GiB of memory and 3 GiB of disk")

    def run(program, *flags):
        succeed(command("fp8-run", program.path, *flags, "-o", tmp_path / "outputs"))
        with safe_open(tmp_path / "outputs", "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118

    yield run
    for file in tmp_path.iterdir():
        file.unlink()


def kernels():
    g = Graph()
    x = g.input("x", large(torch.int8))
    return g.function(
        doubled=g.transpose(g.apply("arith.addi", x, x), 1, 0),
        rows=g.reduce("arith.addi", x, [1], 0),
        columns=g.reduce("arith.addi", x, [0], 0),
        total=g.reduce("arith.addi", x, [0, 1], 0),
        tail=g.slice(g.reshape(x, ROWS * COLUMNS), [2**31 - 2], [4]),
    )


def test_kernels(compiler, run, tmp_path):
    out = run(compiler(kernels()), "--inputs", write_marked(tmp_path / "x", "x", torch.int8))
    assert marks_in(out["doubled"]) == {(c, r): 2 * value for (r, c), value in MARKS.items()}
    rows, columns = torch.zeros(ROWS, dtype=torch.int8), torch.zeros(COLUMNS, dtype=torch.int8)
    for (r, c), value in MARKS.items():
        rows[r] += value
        columns[c] += value
    assert torch.equal(out["rows"], rows) and torch.equal(out["columns"], columns)
    assert out["total"] == sum(MARKS.values()) and out["tail"].tolist() == [0, 2, 3, 0]


def test_a_gather_between_processes(compiler, run, tmp_path):
    g, first = Graph(tp=2), 2**31 // COLUMNS
    whole = g.reshard(g.input("x", large(torch.int8), "[{}, {tp}]"), "[{}, {}]")
    tail = g.slice(whole, [first, 0], [ROWS - first, COLUMNS])
    program = compiler(g.header + g.function(y=tail))
    [gather] = program.report["collectives"]
    assert gather["op"] == "all_gather" and 2 * gather["bytes"] > 2**31
    out = run(program, "--inputs", write_marked(tmp_path / "x", "x", torch.int8), "--processes")
    assert marks_in(out["y"]) == {(r - first, c): v for (r, c), v in MARKS.items() if r >= first}


def product():
    """Of one token and a weight of float8 codes."""
    g, whole = Graph(), (-1, -1)
    x, w = g.input("x", torch.ones(1, COLUMNS).to(E4M3)), g.param("w", large(E4M3))
    half, kinds = (
        g.full((1, 1), "f32", 0.5),
        f"{x.type}, tensor<1x1xf32>, {w.type}, tensor<1x1xf32>",
    )
    uses = ", ".join(f"{each} scale {half} block [-1, -1]" for each in (x, w))
    y = g.op(f'fp8.scaled_matmul "w" forward {uses} : ({kinds}) -> $T', (1, ROWS), "f32")
    return g, g.function(y=y, amax=g.amax(g.convert("dequantize", w, "f32", half, whole), whole))


def test_a_matmuls_weight(compiler, run, tmp_path):
    g, source = product()
    inputs, weights = save(g.inputs, tmp_path / "x"), write_marked(tmp_path / "w", "w", E4M3)
    out = run(compiler(source), "--inputs", inputs, "--weights", weights)
    expected = torch.zeros(1, ROWS)
    for (row, _), value in MARKS.items():
        expected[0, row] += value / 4
    assert torch.equal(out["y"], expected) and out["amax"] == max(MARKS.values()) / 2


UPPER_BOUNDS = {
    "add": operator.add,
    "or": operator.add,
    "mul": operator.mul,
    "shl": operator.lshift,
    "lshr": operator.rshift,
    "udiv": operator.floordiv,
    "and": min,
    "urem": lambda _, divisor: divisor - 1,
    "sub": lambda whole, _: whole,
}


def narrow_indices(kernel):
    """The most that each i32 can be which comes from the numbers of a block and a thread."""
    # LLVM spells some remainders as x - x / n * n.
    product_and_rest = r"mul i32 \S+, (\d+)\n *(%\S*decomposed\S*) = sub i32 (\S+), \S+"
    kernel, most = re.sub(product_and_rest, r"\n\2 = urem i32 \3, \1", kernel), {}
    for name, text in re.findall(r"(%\S+) = (.*)", kernel):
        if number := re.search(r"range\(i32 0, (\d+)\) i32 @llvm.nvvm.read.ptx.sreg", text):
            most[name] = int(number[1]) - 1
        elif (step := re.fullmatch(r"(\w+)[a-z ]* i32 (\S+), (\S+)", text)) and step[
            1
        ] in UPPER_BOUNDS:
            operands = [
                int(each) if each.isdigit() else most.get(each) for each in step.groups()[1:]
            ]
            if None not in operands:
                most[name] = UPPER_BOUNDS[step[1]](*operands)
    return most.values()


@pytest.mark.parametrize("source", [kernels(), product()[1]], ids=["kernels", "product"])
def test_no_index_overflows_on_a_gpu(source, tmp_path):
    """By form, as they are too large to simulate. LLVM narrows the indices that it proves small."""
    flags = ["--target", "sm_90", "-o", tmp_path / "model.fp8x", "--dump-dir", tmp_path]
    succeed(command("fp8-compile", "-", *flags, stdin=source))
    assemble(tmp_path / "kernels.ptx", "sm_90")
    code = (tmp_path / "kernels.ll").read_text()
    assert (
        ROWS <= max(each for part in code.split("define") for each in narrow_indices(part)) < 2**31
    )
    assert not re.search(r"getelementptr(?!.*addrspace).*, i32 %", code)
    assert not re.search(r"sext i32 \S+ to i64", code)
