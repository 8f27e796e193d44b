// RUN: fp8-opt %s --fp8-quantize | FileCheck %s --check-prefix=SHARED
// SHARED: %[[X:.*]] = fp8.cast %arg0
// SHARED: "mlp.up" forward %[[X]] scale
// SHARED: "mlp.gate" forward %[[X]] scale
// SHARED: "head[0]" forward %[[X]] scale

// RUN: fp8-opt %s --fp8-quantize='recipe=none,mlp.*=rowwise,*.gate=tensorwise' | FileCheck %s --check-prefix=OVERRIDE
// OVERRIDE: "mlp.up" forward {{.*}} block [1, -1] :
// OVERRIDE: "mlp.gate" forward {{.*}} block [-1, -1] :
// OVERRIDE: "head[0]" forward %arg0, %arg3 :

// A skip beats an override, and a name need not be a valid glob for itself.
// RUN: fp8-opt %s --fp8-quantize='recipe=mlp.*=rowwise skip=*.up,head[0]' | FileCheck %s --check-prefix=SKIP
// SKIP: [{name = "mlp.up", recipe = "none"}, {name = "mlp.gate", recipe = "rowwise"}, {name = "head[0]", recipe = "none"}]

// RUN: not fp8-opt %s --fp8-quantize=recipe=rowise 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: unknown recipe 'rowise'; the recipes are tensorwise, rowwise,
// RUN: not fp8-opt %s --fp8-quantize=recipe=rowwise,none 2>&1 | FileCheck %s --check-prefix=SECOND
// SECOND: recipe: 'none' comes after the first, so it needs the form LAYERS=RECIPE
// RUN: not fp8-opt %s --fp8-quantize=skip=lm_head 2>&1 | FileCheck %s --check-prefix=UNMATCHED
// UNMATCHED: skip: no layer matches 'lm_head'; the layers are [mlp.up, mlp.gate, head[0]]
// RUN: not fp8-opt %s --fp8-quantize='skip=[a' 2>&1 | FileCheck %s --check-prefix=GLOB
// GLOB: skip: '[a': invalid glob pattern

!m = tensor<16x16xf32>

func.func @main(%x: !m, %up: !m, %gate: !m, %head: !m) -> (!m, !m, !m) {
  %a = fp8.linear "mlp.up" forward %x, %up : (!m, !m) -> !m
  %b = fp8.linear "mlp.gate" forward %x, %gate : (!m, !m) -> !m
  %c = fp8.linear "head[0]" forward %x, %head : (!m, !m) -> !m
  return %a, %b, %c : !m, !m, !m
}
