// RUN: fp8-opt %s | fp8-opt | FileCheck %s
// RUN: fp8-opt %s --mlir-print-op-generic | fp8-opt | FileCheck %s
// RUN: fp8-opt %s --emit-bytecode | fp8-opt | FileCheck %s

fp8.mesh ["dp", "tp"] = [2, 2]
!q = tensor<2x4x6x8xf32>
!k = tensor<2x4x2x8xf32>
!cache = tensor<2x32x2x8xf32>

// CHECK-LABEL: @attend
func.func @attend(%q: !q, %k: !k, %cache: !cache, %real: tensor<2x1x1x32xi1>, %position: tensor<i64>) {
  // CHECK: %[[NEXT:.*]] = fp8.overwrite %arg2 with %arg1 dim 1 at %arg4 :
  %next = fp8.overwrite %cache with %k dim 1 at %position : (!cache, !k, tensor<i64>) -> !cache
  // CHECK: fp8.attention %arg0, %arg1, %arg1 {scale = 5.000000e-01 : f32} :
  %plain = fp8.attention %q, %k, %k {scale = 0.5 : f32} : (!q, !k, !k) -> !q
  // CHECK: fp8.attention %arg0, %[[NEXT]], %[[NEXT]] mask %arg3 at %arg4 {causal, scale = {{.*}}, window = 16 : i64} :
  %all = fp8.attention %q, %next, %next mask %real at %position {scale = 0.5 : f32, causal, window = 16}
      : (!q, !cache, !cache, tensor<2x1x1x32xi1>, tensor<i64>) -> !q
  return
}

// CHECK-LABEL: @look_up
// CHECK-SAME: fp8.aliases = ["head.weight"]
func.func @look_up(%table: tensor<10x8xf32> {fp8.param = "tokens", fp8.aliases = ["head.weight"]}, %ids: tensor<3xi32>) {
  // CHECK: %[[X:.*]] = fp8.embedding "tokens" %arg0, %arg1 :
  %x = fp8.embedding "tokens" %table, %ids : (tensor<10x8xf32>, tensor<3xi32>) -> tensor<3x8xf32>
  // CHECK: fp8.detach %[[X]] : tensor<3x8xf32>
  %y = fp8.detach %x : tensor<3x8xf32>
  // CHECK: to <[{tp:5 parts [3, 1, 1], dp}, {}]>
  %z = fp8.reshard %table to <[{tp:5 parts [3, 1, 1], dp}, {}]> : tensor<10x8xf32>
  return
}
