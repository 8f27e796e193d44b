// RUN: fp8-opt %s --split-input-file --fp8-hoist-frozen | FileCheck %s

!m = tensor<8x8xf32>
!q = tensor<8x8xf8E4M3FN>

// Both entry points take the one cast, and no longer the weight.
// CHECK-LABEL: func @prepare
// CHECK-SAME: {fp8.param = "w"}) -> (tensor<8x8xf8E4M3FN> {fp8.prepared = [[NAME:".*"]]}) attributes {fp8.local, fp8.prepare}
// CHECK-NEXT: fp8.cast %arg0
// CHECK-NEXT: return
// CHECK: func @main(%arg0: tensor<8x8xf32>, %arg1: tensor<8x8xf8E4M3FN> {fp8.prepared = [[NAME]]})
// CHECK-NEXT: fp8.scaled_matmul "w" forward %arg0, %arg1
// CHECK: func @other(%arg0: tensor<8x8xf8E4M3FN> {fp8.prepared = [[NAME]]})
func.func @main(%x: !m, %w: !m {fp8.param = "w"}) -> !m {
  %q = fp8.cast %w : (!m) -> !q
  %y = fp8.scaled_matmul "w" forward %x, %q : (!m, !q) -> !m
  return %y : !m
}

func.func @other(%w: !m {fp8.param = "w"}) -> !q {
  %q = fp8.cast %w : (!m) -> !q
  return %q : !q
}

// -----

!m = tensor<8x8xf32>
!q = tensor<8x8xf8E4M3FN>

// State changes, and a widened weight would take four times the memory.
// CHECK-NOT: @prepare
// CHECK-LABEL: func @nothing_to_hoist
// CHECK-NEXT: fp8.cast %arg0
// CHECK-NEXT: fp8.dequantize %arg1
func.func @nothing_to_hoist(%s: !m {fp8.state = "s"}, %w: !q {fp8.param = "w"}) -> (!q, !m) {
  %q = fp8.cast %s : (!m) -> !q
  %wide = fp8.dequantize %w : (!q) -> !m
  return %q, %wide : !q, !m
}
