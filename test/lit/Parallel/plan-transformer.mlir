// RUN: fp8-opt %s --fp8-normalize --fp8-plan=mesh=tp=2 | FileCheck %s --check-prefix=PLAN
// RUN: fp8-opt %s --fp8-normalize --fp8-parallelize=mesh=tp=2 | FileCheck %s

!x = tensor<1x4x16xf32>
!qkv = tensor<1x4x120xf32>
!q = tensor<1x4x9x8xf32>
!k = tensor<1x4x3x8xf32>

// Three groups of three query heads, a key head and a value head: two groups go
// to the first rank. The taller table holds positions, and stays whole.
// PLAN: "tokens", fp8.sharding = #fp8.sharding<[{tp:5}, {}]>
// PLAN-SAME: "positions", fp8.sharding = #fp8.sharding<[{}, {}]>
// PLAN-SAME: "qkv", fp8.sharding = #fp8.sharding<[{tp:80 parts [3, 1, 1]}, {}]>
// PLAN-SAME: "out", fp8.sharding = #fp8.sharding<[{}, {tp:48}]>

// CHECK: fp8.ranks = array<i64: 0>
// CHECK: fp8.embedding "tokens" {{.*}} : (tensor<5x16xf32>
// CHECK: fp8.all_reduce sum
// CHECK: tensor.extract_slice %{{.*}}[0, 0, 0] [1, 4, 48]
// CHECK: tensor.extract_slice %{{.*}}[0, 0, 48] [1, 4, 16]
// CHECK: tensor.extract_slice %{{.*}}[0, 0, 64] [1, 4, 16]
// CHECK-NOT: fp8.all_
// CHECK: fp8.attention {{.*}} -> tensor<1x4x6x8xf32>
// CHECK: fp8.all_reduce sum
// CHECK: fp8.linear "head" {{.*}} -> tensor<1x4x5xf32>
// CHECK: fp8.ranks = array<i64: 1>
// CHECK: tensor.extract_slice %{{.*}}[0, 0, 32] [1, 4, 8]
// CHECK: fp8.attention {{.*}} -> tensor<1x4x3x8xf32>
func.func @main(%ids: tensor<1x4xi64>, %places: tensor<1x4xi64>,
                %tokens: tensor<10x16xf32> {fp8.param = "tokens"},
                %positions: tensor<64x16xf32> {fp8.param = "positions"},
                %w: tensor<120x16xf32> {fp8.param = "qkv"},
                %out: tensor<16x72xf32> {fp8.param = "out"}) -> tensor<1x4x10xf32> {
  %what = fp8.embedding "tokens" %tokens, %ids : (tensor<10x16xf32>, tensor<1x4xi64>) -> !x
  %where = fp8.embedding "positions" %positions, %places : (tensor<64x16xf32>, tensor<1x4xi64>) -> !x
  %x = arith.addf %what, %where : !x
  %qkv = fp8.linear "qkv" forward %x, %w : (!x, tensor<120x16xf32>) -> !qkv
  %qs = tensor.extract_slice %qkv[0, 0, 0] [1, 4, 72] [1, 1, 1] : !qkv to tensor<1x4x72xf32>
  %ks = tensor.extract_slice %qkv[0, 0, 72] [1, 4, 24] [1, 1, 1] : !qkv to tensor<1x4x24xf32>
  %vs = tensor.extract_slice %qkv[0, 0, 96] [1, 4, 24] [1, 1, 1] : !qkv to tensor<1x4x24xf32>
  %q = tensor.expand_shape %qs [[0], [1], [2, 3]] output_shape [1, 4, 9, 8] : tensor<1x4x72xf32> into !q
  %k = tensor.expand_shape %ks [[0], [1], [2, 3]] output_shape [1, 4, 3, 8] : tensor<1x4x24xf32> into !k
  %v = tensor.expand_shape %vs [[0], [1], [2, 3]] output_shape [1, 4, 3, 8] : tensor<1x4x24xf32> into !k
  %heads = fp8.attention %q, %k, %v {scale = 0.5 : f32, causal} : (!q, !k, !k) -> !q
  %mixed = tensor.collapse_shape %heads [[0], [1], [2, 3]] : !q into tensor<1x4x72xf32>
  %y = fp8.linear "out" forward %mixed, %out : (tensor<1x4x72xf32>, tensor<16x72xf32>) -> !x
  %logits = fp8.linear "head" forward %y, %tokens : (!x, tensor<10x16xf32>) -> tensor<1x4x10xf32>
  return %logits : tensor<1x4x10xf32>
}
