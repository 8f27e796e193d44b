// RUN: fp8-opt %s --fp8-legalize-collectives --fp8-lower-wires | FileCheck %s --implicit-check-not='wire {{[fbe]}}'
// RUN: not fp8-opt %s --fp8-lower-wires 2>&1 | FileCheck %s --check-prefix=EARLY

// EARLY: 'fp8.all_gather' op must be legalized before its wire is lowered

fp8.mesh ["tp"] = [3]

// CHECK-LABEL: @f16_saturates
// CHECK: arith.maximumf
// CHECK: arith.minimumf
// CHECK: arith.truncf
// CHECK: fp8.all_gather {{.*}} : tensor<1x8xf16> -> tensor<3x8xf16>
// CHECK: arith.extf
func.func @f16_saturates(%x: tensor<2x4xf32>) -> tensor<6x4xf32> {
  %y = fp8.all_gather %x over "tp" dim 0 chunk 2 wire f16 : tensor<2x4xf32> -> tensor<6x4xf32>
  return %y : tensor<6x4xf32>
}

// CHECK-LABEL: @each_piece_has_a_scale
// CHECK: fp8.amax {{.*}} block [1, -1] : tensor<3x4xf32> -> tensor<3x1xf32>
// CHECK: fp8.cast
// CHECK: fp8.all_to_all {{.*}} -> tensor<3x1xf32>
// CHECK: fp8.all_to_all {{.*}} -> tensor<3x4xf8E4M3FN>
// CHECK-COUNT-2: arith.addf {{.*}} : f32
func.func @each_piece_has_a_scale(%x: tensor<3x4xf32>) -> tensor<1x4xf32> {
  %y = fp8.reduce_scatter sum %x over "tp" dim 0 chunk 1 wire e4m3 : tensor<3x4xf32> -> tensor<1x4xf32>
  return %y : tensor<1x4xf32>
}

// CHECK-LABEL: @a_small_sum_is_taken_by_all
// CHECK-NEXT: fp8.view
// CHECK-NEXT: fp8.all_gather {{.*}} -> tensor<3x8xbf16>
// CHECK-COUNT-2: arith.addf {{.*}} : f32
// CHECK: arith.truncf
func.func @a_small_sum_is_taken_by_all(%x: tensor<8xbf16>) -> tensor<8xbf16> {
  %y = fp8.all_reduce sum %x over "tp" wire bf16 : tensor<8xbf16>
  return %y : tensor<8xbf16>
}

// CHECK-LABEL: @a_large_sum_is_taken_in_pieces
// CHECK: fp8.all_to_all {{.*}} -> tensor<3x33334xbf16>
// CHECK-COUNT-2: arith.addf {{.*}} : f32
// CHECK: fp8.all_gather {{.*}} -> tensor<3x33334xbf16>
// CHECK: tensor.extract_slice {{.*}} to tensor<1x100000xf32>
func.func @a_large_sum_is_taken_in_pieces(%x: tensor<100000xf32>) -> tensor<100000xf32> {
  %y = fp8.all_reduce sum %x over "tp" wire bf16 : tensor<100000xf32>
  return %y : tensor<100000xf32>
}
