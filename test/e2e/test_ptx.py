"""What GPU programs look like at the sizes of a real model, and that faults in them are caught."""

import re
import subprocess
import sys

import pytest
import torch
from gpus import Gpus
from graph import Graph
from harness import BUILD, ROOT, Target, command, save
from oracle import decibels, linear

each_arch = pytest.mark.parametrize("arch", ["sm_89", "sm_90", "sm_100"])


def get_kernels(program):
    return (program.folder / "kernels.ptx").read_text().split(".entry")[1:]


def get_widths(kernel, access):
    """The bytes of each global load or store."""
    pattern = rf"\b{access}\.global\S*?(?:\.v(\d))?\.[bfsu](\d+)\s"
    return [int(count or 1) * int(bits) // 8 for count, bits in re.findall(pattern, kernel)]


def compile_swiglu(compiler, arch, recipe, tokens):
    script = [sys.executable, ROOT / "examples" / "swiglu.py", str(tokens), "4096", "14336", "bf16"]
    source = subprocess.check_output(script, text=True)
    return compiler(source, "--target", arch, "--recipe", recipe)


@each_arch
@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise"])
@pytest.mark.parametrize("tokens", [16, 8192])
def test_swiglu(compiler, arch, recipe, tokens):
    program = compile_swiglu(compiler, arch, recipe, tokens)
    assert program.report["kernels"] <= 8
    kernels = get_kernels(program)
    assert any("cvt.rn.satfinite.e4m3x2.f32" in kernel for kernel in kernels)
    for kernel in kernels:
        # Only scales, amaxes and the ticket counter move as single words.
        assert set(get_widths(kernel, "ld")) - {4} <= {16, 32}
        assert max(get_widths(kernel, "ld")) >= 16
        assert set(get_widths(kernel, "st")) - {4} <= {16, 32}
        assert "cvt.rn.satfinite" not in kernel or max(get_widths(kernel, "st")) >= 16


@each_arch
def test_plain_and_transposed_casts_take_one_read(compiler, arch):
    g = Graph()
    x = g.input("x", torch.empty(8192, 4096, dtype=torch.bfloat16, device="meta"))
    q = g.convert("cast", x, "f8E4M3FN", g.input("s", torch.ones(1, 1)), (-1, -1))
    source = g.function(plain=q, transposed=g.transpose(q, 1, 0))
    (kernel,) = get_kernels(compiler(source, "--target", arch))
    # A thread reads a 16 x 16 tile of bf16, and the scale, and writes the tile's codes twice.
    assert sum(get_widths(kernel, "ld")) == 2 * 256 + 4
    assert get_widths(kernel, "st") == [16] * 32


@pytest.fixture
def simulated(compiler, tmp_path):
    return Target(Gpus("sm_90", 1, BUILD / "simulator"), True, compiler, tmp_path)


def swap(first, second):
    return lambda match: "".join(
        match[{first: second, second: first}.get(group, group)] for group in range(1, 9)
    )


MATMUL = r"(forward )(\S+)( scale )(\S+)( block .*?\], )(\S+)( scale )(\S+)"
FAULTS = {
    "no barrier": (r"gpu\.barrier", "", "race|uninitialized"),
    "no fence": (r"nvvm\.memory\.barrier.*", "", "race"),
    "no bounds check": (
        r"arith\.cmpi ult, (\S+), \S+ :",
        r"arith.cmpi ule, \1, \1 :",
        "bounds|race",
    ),
    "operands swapped": (MATMUL, swap(2, 6), None),
    "scales swapped": (MATMUL, swap(4, 8), None),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(compiler, simulated, tmp_path, fault):
    x, w, g = torch.randn(48, 1040), torch.randn(48, 1040), Graph()
    x, w = x * torch.logspace(0, 2, 48)[:, None], w / torch.logspace(0, 2, 48)[:, None]
    a = g.input("x", x)
    source = g.function(y=g.linear(a, g.param("w", w)), scale=g.scales(a, "f8E4M3FN", (-1, -1))[0])
    right = simulated.compile(source, "--recipe", "rowwise")
    expected = linear(x, w, None, "rowwise")
    assert decibels(simulated.execute(right, g.inputs, g.weights)[0]["y"], expected) >= 120

    pattern, replacement, complaint = FAULTS[fault]
    source, count = re.subn(pattern, replacement, (right.folder / "6-codegen.mlir").read_text())
    assert count > 0
    wrong = compiler(source)
    if complaint is None:
        assert decibels(simulated.execute(wrong, g.inputs, g.weights)[0]["y"], expected) < 10
        return
    files = [
        "--inputs",
        save(g.inputs, tmp_path / "x"),
        "--weights",
        save(g.weights, tmp_path / "w"),
    ]
    process = command(
        "fp8-run", wrong.path, *files, "-o", tmp_path / "y", env=simulated.environment(wrong)
    )
    assert process.returncode == 1
    assert re.search(complaint, process.stderr, re.IGNORECASE), process.stderr
