// RUN: fp8-opt %s --fp8-expand-attention --mlir-print-local-scope | FileCheck %s
// RUN: fp8-opt %s --fp8-expand-attention=forward=false | FileCheck %s --check-prefix=ONLY-GRADIENTS

!q = tensor<2x4x6x8xbf16>
!k = tensor<2x5x2x8xbf16>

// Keys are read once for each group of three heads, and never repeated.
// CHECK-LABEL: @grouped
// CHECK: %[[Q:.*]] = fp8.view %arg0 : {{.*}} -> tensor<2x4x2x3x8xbf16>
// CHECK: linalg.generic {{.*}} ins(%[[Q]], %arg1 : {{.*}} outs(%{{.*}} : tensor<2x2x3x4x5xf32>)
// CHECK: arith.cmpi sle
// CHECK: arith.cmpi ult
// CHECK: arith.maximumf
// CHECK: math.exp
// CHECK: arith.divf
// CHECK: linalg.generic {{.*}} ins(%{{.*}}, %arg2 : tensor<2x2x3x4x5xbf16>, {{.*}} outs(%{{.*}} : tensor<2x4x2x3x8xf32>)
// CHECK-NOT: fp8.attention
func.func @grouped(%q: !q, %k: !k, %v: !k) -> !q {
  %y = fp8.attention %q, %k, %v {scale = 0.5 : f32, causal, window = 3} : (!q, !k, !k) -> !q
  return %y : !q
}

// CHECK-LABEL: @padded
// CHECK: %[[MASK:.*]] = fp8.view %arg2 : {{.*}} -> tensor<2x1x1x1x5xi1>
// CHECK: -> (d0, 0, 0, 0, d4)>{{.*}} ins(%{{.*}}, %[[MASK]] :
// CHECK-NOT: linalg.index
func.func @padded(%q: !q, %k: !k, %real: tensor<2x1x1x5xi1>) -> !q {
  %y = fp8.attention %q, %k, %k mask %real {scale = 0.5 : f32} : (!q, !k, !k, tensor<2x1x1x5xi1>) -> !q
  return %y : !q
}

// The keys' gradients sum over the queries of a whole group.
// CHECK-LABEL: @gradients
// CHECK: math.exp
// CHECK: linalg.generic {{.*}} ins({{.*}} : tensor<2x2x3x4x5xbf16>, tensor<2x4x2x3x8xbf16>) outs(%{{.*}} : tensor<2x5x2x8xf32>)
// CHECK: linalg.generic {{.*}} ins(%{{.*}}, %arg1 : tensor<2x2x3x4x5xbf16>, {{.*}} outs(%{{.*}} : tensor<2x4x2x3x8xf32>)
// CHECK-NOT: fp8.attention_grad
// ONLY-GRADIENTS: fp8.attention %
// ONLY-GRADIENTS-NOT: fp8.attention_grad
func.func @gradients(%q: !q, %k: !k, %v: !k, %g: !q) -> (!q, !k, !k) {
  %d:3 = fp8.attention_grad %g of %q, %k, %v {scale = 0.5 : f32} : (!q, !k, !k, !q) -> (!q, !k, !k)
  return %d#0, %d#1, %d#2 : !q, !k, !k
}
