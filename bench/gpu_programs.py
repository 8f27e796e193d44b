"""Compiles the programs that gpu.py times, at full size and at a rehearsal's.

python bench/gpu_programs.py BUILD_FOLDER PROGRAMS_FOLDER TARGET
"""

import runpy
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from string import Template

ROOT = Path(__file__).resolve().parents[1]

CAST = Template("""\
!x = tensor<${rows}x${columns}xbf16>
!q = tensor<${rows}x${columns}xf8E4M3FN>
!t = tensor<${columns}x${rows}xf8E4M3FN>
!s = tensor<${scales}x1xf32>

func.func @main(%x: !x {fp8.input = "x"}, %given: !s {fp8.input = "scales"}) -> ($types) {
  %amax = fp8.amax %x block $block : !x -> !s
  %found, %inverse = fp8.scale exact %amax for f8E4M3FN : !s
  %q = fp8.cast %x scale $scale block $block : (!x, !s) -> !q
  %empty = tensor.empty() : !t
  %t = linalg.transpose ins(%q : !q) outs(%empty : !t) permutation = [1, 0]
  return $results : $types
}
""")

ATTENTION = Template("""\
!q = tensor<1x${tokens}x${heads}x${depth}xbf16>
!k = tensor<1x${tokens}x${key_heads}x${depth}xbf16>
!sums = tensor<1x${heads}x${tokens}xf32>

func.func @main(%q: !q {fp8.input = "q"}, %k: !k {fp8.input = "k"}, %v: !k {fp8.input = "v"},
                %g: !q {fp8.input = "g"}) -> (!q, !q, !k, !k) {
  %y, %sums = fp8.attention %q, %k, %v {scale = $scale : f32, causal} : (!q, !k, !k) -> (!q, !sums)
  %d:3 = fp8.attention_grad %g, %y, %sums of %q, %k, %v {scale = $scale : f32, causal}
      : (!q, !k, !k, !q, !q, !sums) -> (!q, !k, !k)
  return %y, %d#0, %d#1, %d#2 : !q, !q, !k, !k
}
""")


@dataclass(frozen=True)
class Cast:
    """From bf16 to e4m3."""

    name: str
    least_bytes_per_element: int
    finds_scales: bool = False
    by_row: bool = False
    transposes: bool = False

    def mlir(self, rows: int, columns: int) -> str:
        return CAST.substitute(
            rows=rows,
            columns=columns,
            scales=rows if self.by_row else 1,
            block=[1 if self.by_row else -1, -1],
            scale="%found" if self.finds_scales else "%given",
            results="%q, %t" if self.transposes else "%q",
            types="!q, !t" if self.transposes else "!q",
        )


CASTS = [
    Cast("given-scale", 2 + 1),
    Cast("tensorwise", 2 + 2 + 1, finds_scales=True),
    Cast("rowwise", 2 + 1, finds_scales=True, by_row=True),
    Cast("transposing", 2 + 1 + 1, transposes=True),
]
BLOCK_RECIPES = ["blockwise", "mxfp8"]
WEIGHT_RECIPES = ["int8_weight", "int4_weight", "fp8_weight"]


@dataclass(frozen=True)
class Sizes:
    name: str
    dim: int
    hidden: int
    many_tokens: int
    few_tokens: int
    cast_rows: int

    @property
    def blocks(self) -> dict[int, list[str]]:
        """The recipes that are timed with each number of tokens."""
        return {
            self.many_tokens: ["tensorwise", *BLOCK_RECIPES],
            # A weight-only layer changes its route between these two.
            self.few_tokens: ["tensorwise", "int8_weight"],
            8: ["int8_weight"],
            1: WEIGHT_RECIPES,
        }

    @property
    def attention(self) -> dict[str, int]:
        """At full size, the heads are those of Llama 3 8B."""
        heads = max(self.dim // 128, 4)
        depth = self.dim // heads
        return {"tokens": self.many_tokens, "heads": heads, "key_heads": heads // 4, "depth": depth}

    def folder(self, programs: Path, program: str) -> Path:
        """Of a cast or attention by its name, or of a block as RECIPE-TOKENS."""
        return programs / f"bench-{self.name}-{program}"


# A cast reads 0.9 GB, so that it dwarfs both the cache and the host's wait for a call.
FULL = Sizes("full", 4096, 14336, many_tokens=8192, few_tokens=16, cast_rows=32768)
TINY = Sizes("tiny", 64, 128, many_tokens=48, few_tokens=16, cast_rows=64)


def compile_source(build: Path, source: str, folder: Path, target: str, *flags: str) -> None:
    """The folder also gets the kernels, which the simulator reads in a rehearsal."""
    folder.mkdir(parents=True, exist_ok=True)
    command = [str(build / "bin" / "fp8-compile"), "-", f"--target={target}", *flags]
    command += [f"--output={folder / 'model.fp8x'}", f"--dump-dir={folder}"]
    subprocess.run(command, input=source, text=True, check=True)


def compile_programs(build: Path, programs: Path, target: str, sizes: Sizes) -> None:
    swiglu_mlir = runpy.run_path(str(ROOT / "examples" / "swiglu.py"))["swiglu_mlir"]
    jobs = [(cast.name, cast.mlir(sizes.cast_rows, sizes.hidden), "none") for cast in CASTS]
    scale = sizes.attention["depth"] ** -0.5
    jobs.append(("attention", ATTENTION.substitute(sizes.attention, scale=scale), "none"))
    for tokens, recipes in sizes.blocks.items():
        source = swiglu_mlir(tokens, sizes.dim, sizes.hidden, "bf16")
        jobs += [(f"{recipe}-{tokens}", source, recipe) for recipe in recipes]
    for name, source, recipe in jobs:
        compile_source(build, source, sizes.folder(programs, name), target, f"--recipe={recipe}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    for each in (FULL, TINY):
        compile_programs(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], each)
