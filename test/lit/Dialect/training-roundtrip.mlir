// RUN: fp8-opt %s | fp8-opt | FileCheck %s

!q = tensor<2x4x6x8xf32>
!m = tensor<1x6x4x4xf32>

// CHECK-LABEL: @ops
func.func @ops(%q: !q, %bias: !m {fp8.param = "bias"}, %at: tensor<i64>, %ids: tensor<2x4x6xi32>) {
  // CHECK: fp8.dropout %arg0 seed %arg2 {rate = 2.500000e-01 : f64, stream = 3 : i64}
  %0 = fp8.dropout %q seed %at {rate = 0.25, stream = 3} : !q, tensor<i64>
  // CHECK: fp8.embedding_grad "t" %arg0, %arg3 : {{.*}} -> tensor<9x8xf32>
  %1 = fp8.embedding_grad "t" %q, %ids : (!q, tensor<2x4x6xi32>) -> tensor<9x8xf32>
  // CHECK: fp8.attention_grad %0 of %arg0, %arg0, %arg0 mask %arg1 at %arg2 {causal,
  %2:4 = fp8.attention_grad %0 of %q, %q, %q mask %bias at %at {scale = 0.5 : f32, causal}
      : (!q, !q, !q, !m, tensor<i64>, !q) -> (!q, !q, !q, !m)
  // CHECK: fp8.barrier %arg0 : tensor<2x4x6x8xf32>
  %3 = fp8.barrier %q : !q
  // CHECK: fp8.gradient "bias" %{{.*}} : tensor<1x6x4x4xf32> -> tensor<1x6x4x4xbf16>
  %4 = fp8.gradient "bias" %2#3 : !m -> tensor<1x6x4x4xbf16>
  return
}
