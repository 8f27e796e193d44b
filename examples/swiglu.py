"""Writes a SwiGLU block, out_proj(silu(w1(x)) * w2(x)), in upstream MLIR ops.

python examples/swiglu.py TOKENS DIM HIDDEN [DTYPE] > model.mlir
"""

import sys
from string import Template

SWIGLU = Template("""\
#x = affine_map<(m, n, k) -> (m, k)>
#w = affine_map<(m, n, k) -> (n, k)>
#y = affine_map<(m, n, k) -> (m, n)>
#each = affine_map<(m, n) -> (m, n)>
!outer = tensor<${tokens}x${dim}x${dtype}>
!inner = tensor<${tokens}x${hidden}x${dtype}>
!up = tensor<${hidden}x${dim}x${dtype}>
!down = tensor<${dim}x${hidden}x${dtype}>

func.func @main(%x: !outer {fp8.input = "x"},
                %w1: !up {fp8.param = "w1"},
                %w2: !up {fp8.param = "w2"},
                %out_proj: !down {fp8.param = "out_proj"})
    -> (!outer {fp8.output = "y"}) {
  %one = arith.constant 1.0 : $dtype
  %inner = arith.constant dense<0.0> : !inner
  %outer = arith.constant dense<0.0> : !outer
  %gate = linalg.matmul indexing_maps = [#x, #w, #y]
      ins(%x, %w1 : !outer, !up) outs(%inner : !inner) -> !inner
  %up = linalg.matmul indexing_maps = [#x, #w, #y]
      ins(%x, %w2 : !outer, !up) outs(%inner : !inner) -> !inner
  %h = linalg.generic {indexing_maps = [#each, #each, #each],
                       iterator_types = ["parallel", "parallel"]}
      ins(%gate, %up : !inner, !inner) outs(%inner : !inner) {
  ^bb0(%g: $dtype, %u: $dtype, %unused: $dtype):
    %minus_g = arith.negf %g : $dtype
    %exp = math.exp %minus_g : $dtype
    %denominator = arith.addf %exp, %one : $dtype
    %silu = arith.divf %g, %denominator : $dtype
    %product = arith.mulf %silu, %u : $dtype
    linalg.yield %product : $dtype
  } -> !inner
  %y = linalg.matmul indexing_maps = [#x, #w, #y]
      ins(%h, %out_proj : !inner, !down) outs(%outer : !outer) -> !outer
  return %y : !outer
}
""")


def swiglu_mlir(tokens: int, dim: int, hidden: int, dtype: str = "f32") -> str:
    return SWIGLU.substitute(tokens=tokens, dim=dim, hidden=hidden, dtype=dtype)


if __name__ == "__main__":
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    tokens, dim, hidden = map(int, sys.argv[1:4])
    print(swiglu_mlir(tokens, dim, hidden, *sys.argv[4:]), end="")
