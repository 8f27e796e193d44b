// RUN: fp8-opt %s --fp8-quantize=batch-groups=2 | FileCheck %s
// RUN: fp8-opt %s --fp8-quantize='batch-groups=2 recipe=rowwise' | FileCheck %s --check-prefix=ROW
// RUN: not fp8-opt %s --fp8-quantize=batch-groups=0 2>&1 | FileCheck %s --check-prefix=ZERO
// ZERO: batch-groups must be positive

!w = tensor<16x16xf32>
!x = tensor<5x8x16xf32>

// CHECK: fp8.notes = ["latent: its tokens do not follow the batch, so all batch groups share their scales"]

// Five examples make groups of three and two. Weights have no groups.
// CHECK-LABEL: @uneven
// CHECK: fp8.amax %arg0 block [3, -1, -1] : {{.*}} -> tensor<2x1x1xf32>
// CHECK: fp8.amax %arg1 block [-1, -1]
// CHECK: weight_grad {{.*}} block [3, -1, -1], {{.*}} block [3, -1, -1] :
// ROW-LABEL: @uneven
// ROW: forward {{.*}} block [1, 1, -1], {{.*}} block [1, -1] :
// ROW: weight_grad {{.*}} block [3, -1, 1], {{.*}} block [3, -1, 1] :
func.func @uneven(%x: !x, %w: !w {fp8.param = "w"}) -> !w {
  %y = fp8.linear "w" forward %x, %w : (!x, !w) -> !x
  %dw = fp8.linear "w" weight_grad %y, %x : (!x, !x) -> !w
  return %dw : !w
}

// CHECK-LABEL: @flattened
// CHECK: fp8.amax %{{.*}} block [24, -1] : tensor<40x16xf32> -> tensor<2x1xf32>
func.func @flattened(%x: !x, %w: !w {fp8.param = "w"}) -> tensor<40x16xf32> {
  %flat = tensor.collapse_shape %x [[0, 1], [2]] : !x into tensor<40x16xf32>
  %y = fp8.linear "w" forward %flat, %w : (tensor<40x16xf32>, !w) -> tensor<40x16xf32>
  return %y : tensor<40x16xf32>
}

// CHECK-LABEL: @without_a_batch
// CHECK: fp8.amax %arg0 block [-1, -1]
func.func @without_a_batch(%x: !w {fp8.param = "queries"}, %w: !w {fp8.param = "latent"}) -> !w {
  %y = fp8.linear "latent" forward %x, %w : (!w, !w) -> !w
  return %y : !w
}
