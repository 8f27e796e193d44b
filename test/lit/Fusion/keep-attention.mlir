// RUN: fp8-opt %s --fp8-keep-attention | FileCheck %s
// RUN: fp8-opt %s --fp8-keep-attention=target=cpu | FileCheck %s --check-prefix=BARE
// RUN: fp8-opt %s --fp8-keep-attention --fp8-expand-attention=target=cpu | FileCheck %s --check-prefix=BARE

// BARE-NOT: %log_sums
// BARE: fp8.attention_grad %arg1 of
// BARE-NOT: %log_sums

!x = tensor<2x8x4x16xbf16>
!mask = tensor<2x1x1x8xi1>
!wide = tensor<2x8x4x16xf32>

// CHECK-LABEL: @kept
// CHECK: %[[Y:.*]], %[[SUMS:.*]] = fp8.attention {{.*}}, tensor<2x4x8xf32>)
// CHECK: %[[KEPT_Y:.*]] = fp8.barrier %[[Y]]
// CHECK: %[[KEPT_SUMS:.*]] = fp8.barrier %[[SUMS]]
// CHECK: fp8.attention_grad %arg1, %[[KEPT_Y]], %[[KEPT_SUMS]] of
func.func @kept(%x: !x, %g: !x) -> (!x, !x) {
  %y = fp8.attention %x, %x, %x {scale = 0.25 : f32} : (!x, !x, !x) -> !x
  %k = fp8.barrier %x : !x
  %d:3 = fp8.attention_grad %g of %k, %k, %k {scale = 0.25 : f32} : (!x, !x, !x, !x) -> (!x, !x, !x)
  return %y, %d#0 : !x, !x
}

// CHECK-LABEL: @recomputed
// CHECK-NEXT: %{{[a-z_0-9]+}} = fp8.attention %arg0
// CHECK: %[[Y:.*]], %[[SUMS:.*]] = fp8.attention
// CHECK-NEXT: fp8.attention_grad %arg1, %[[Y]], %[[SUMS]] of
func.func @recomputed(%x: !x, %g: !x) -> (!x, !x, !x) {
  %y = fp8.attention %x, %x, %x {scale = 0.25 : f32} : (!x, !x, !x) -> !x
  %k = fp8.barrier %x : !x
  %again = fp8.attention %k, %k, %k {scale = 0.25 : f32} : (!x, !x, !x) -> !x
  %d:3 = fp8.attention_grad %g of %k, %k, %k {scale = 0.25 : f32} : (!x, !x, !x, !x) -> (!x, !x, !x)
  return %y, %again, %d#0 : !x, !x, !x
}

// CHECK-LABEL: @a_mask_that_is_made_again
// CHECK: fp8.attention_grad %arg1, %{{.*}}, %{{.*}} of
// CHECK: fp8.attention_grad %arg1 of
func.func @a_mask_that_is_made_again(%x: !x, %g: !x, %real: !mask) -> (!x, !x, !x) {
  %empty = tensor.empty() : !mask
  %mask = linalg.map { arith.andi } ins(%real, %real : !mask, !mask) outs(%empty : !mask)
  %y = fp8.attention %x, %x, %x mask %mask {scale = 0.25 : f32} : (!x, !x, !x, !mask) -> !x
  %k = fp8.barrier %real : !mask
  %same = linalg.map { arith.andi } ins(%k, %k : !mask, !mask) outs(%empty : !mask)
  %d:3 = fp8.attention_grad %g of %x, %x, %x mask %same {scale = 0.25 : f32}
      : (!x, !x, !x, !mask, !x) -> (!x, !x, !x)
  %other = linalg.map { arith.xori } ins(%k, %k : !mask, !mask) outs(%empty : !mask)
  %e:3 = fp8.attention_grad %g of %x, %x, %x mask %other {scale = 0.25 : f32}
      : (!x, !x, !x, !mask, !x) -> (!x, !x, !x)
  return %y, %d#0, %e#0 : !x, !x, !x
}

// CHECK-LABEL: @another_attention
// CHECK: fp8.attention_grad %arg1 of
func.func @another_attention(%x: !x, %g: !x) -> (!x, !x) {
  %y = fp8.attention %x, %x, %x {scale = 0.25 : f32, causal} : (!x, !x, !x) -> !x
  %d:3 = fp8.attention_grad %g of %x, %x, %x {scale = 0.25 : f32} : (!x, !x, !x, !x) -> (!x, !x, !x)
  return %y, %d#0 : !x, !x
}

// CHECK-LABEL: @not_for_cudnn
// CHECK: fp8.attention_grad %arg1 of
func.func @not_for_cudnn(%x: !wide, %g: !wide) -> (!wide, !wide) {
  %y = fp8.attention %x, %x, %x {scale = 0.25 : f32} : (!wide, !wide, !wide) -> !wide
  %d:3 = fp8.attention_grad %g of %x, %x, %x {scale = 0.25 : f32}
      : (!wide, !wide, !wide, !wide) -> (!wide, !wide, !wide)
  return %y, %d#0 : !wide, !wide
}
