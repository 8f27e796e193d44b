// RUN: fp8-opt %s --fp8-form-reduce-scatters | FileCheck %s

fp8.mesh ["dp", "tp"] = [2, 2]
!whole = tensor<8xf32>
!half = tensor<4xf32>

// CHECK-LABEL: @same_axis
// CHECK-NEXT: fp8.reduce_scatter max %arg0 over "tp" dim 0 chunk 4
// CHECK-NEXT: return
func.func @same_axis(%x: !whole) -> !half {
  %max = fp8.all_reduce max %x over "tp" : !whole
  %y = fp8.all_slice %max over "tp" dim 0 chunk 4 : !whole -> !half
  return %y : !half
}

// CHECK-LABEL: @other_axis_slices_first
// CHECK-NEXT: %[[HALF:.*]] = fp8.all_slice %arg0 over "dp"
// CHECK-NEXT: fp8.reduce_scatter sum %[[HALF]] over "tp" dim 0 chunk 2
// CHECK-NEXT: return
func.func @other_axis_slices_first(%x: !whole) -> tensor<2xf32> {
  %sum = fp8.all_reduce sum %x over "tp" : !whole
  %half = fp8.all_slice %sum over "dp" dim 0 chunk 4 : !whole -> !half
  %y = fp8.all_slice %half over "tp" dim 0 chunk 2 : !half -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// CHECK-LABEL: @whole_sum_is_needed
// CHECK-NEXT: fp8.all_reduce
// CHECK-NEXT: fp8.all_slice
func.func @whole_sum_is_needed(%x: !whole) -> (!half, !whole) {
  %sum = fp8.all_reduce sum %x over "tp" : !whole
  %y = fp8.all_slice %sum over "tp" dim 0 chunk 4 : !whole -> !half
  return %y, %sum : !half, !whole
}
