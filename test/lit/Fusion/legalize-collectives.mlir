// RUN: fp8-opt %s --fp8-legalize-collectives --cse | FileCheck %s

fp8.mesh ["tp"] = [2]

// CHECK-LABEL: @even_rows_need_only_views
// CHECK-NEXT: fp8.view
// CHECK-NEXT: fp8.all_gather {{.*}} dim 0 chunk 1 : tensor<1x4x6xf32> -> tensor<2x4x6xf32>
// CHECK-NEXT: fp8.view
// CHECK-NEXT: return
func.func @even_rows_need_only_views(%x: tensor<4x6xf32>) -> tensor<8x6xf32> {
  %y = fp8.all_gather %x over "tp" dim 0 chunk 4 : tensor<4x6xf32> -> tensor<8x6xf32>
  return %y : tensor<8x6xf32>
}

// CHECK-LABEL: @uneven_columns
// CHECK: tensor.pad %arg0 low[0, 0] high[0, 1]
// CHECK: fp8.all_gather {{.*}} : tensor<1x4x2xf32> -> tensor<2x4x2xf32>
// CHECK: linalg.transpose {{.*}} permutation = [1, 0, 2]
// CHECK: tensor.extract_slice {{.*}} : tensor<4x4xf32> to tensor<4x3xf32>
func.func @uneven_columns(%x: tensor<4x1xf32>) -> tensor<4x3xf32> attributes {fp8.ranks = array<i64: 1>} {
  %y = fp8.all_gather %x over "tp" dim 1 chunk 2 : tensor<4x1xf32> -> tensor<4x3xf32>
  return %y : tensor<4x3xf32>
}

// CHECK-LABEL: @reduce_scatter
// CHECK: linalg.transpose
// CHECK: fp8.reduce_scatter sum {{.*}} dim 0 chunk 1 : tensor<2x4x3xbf16> -> tensor<1x4x3xbf16>
func.func @reduce_scatter(%x: tensor<4x6xbf16>) -> tensor<4x3xbf16> {
  %y = fp8.reduce_scatter sum %x over "tp" dim 1 chunk 3 : tensor<4x6xbf16> -> tensor<4x3xbf16>
  return %y : tensor<4x3xbf16>
}

// CHECK-LABEL: @all_to_all
// CHECK: linalg.transpose
// CHECK: fp8.all_to_all {{.*}} gather 0 chunk 1 slice 0 chunk 1 : tensor<2x4x3xf32> -> tensor<2x4x3xf32>
// CHECK-NEXT: fp8.view {{.*}} -> tensor<8x3xf32>
func.func @all_to_all(%x: tensor<4x6xf32>) -> tensor<8x3xf32> {
  %y = fp8.all_to_all %x over "tp" gather 0 chunk 4 slice 1 chunk 3 : tensor<4x6xf32> -> tensor<8x3xf32>
  return %y : tensor<8x3xf32>
}

// NaN becomes the largest integer, so that no library can drop it.
// CHECK-LABEL: @maxima_travel_as_integers
// CHECK: arith.cmpf uno
// CHECK: arith.constant 2147483647 : i32
// CHECK: fp8.all_reduce max {{.*}} : tensor<8xi32>
// CHECK: arith.bitcast {{.*}} : i32 to f32
func.func @maxima_travel_as_integers(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = fp8.all_reduce max %x over "tp" : tensor<8xf32>
  return %y : tensor<8xf32>
}
