// RUN: fp8-opt %s --canonicalize --cse | FileCheck %s

fp8.mesh ["dp", "tp"] = [2, 2]
!whole = tensor<8xf32>
!half = tensor<4xf32>

// CHECK-LABEL: @repeated_reshard
// CHECK-NEXT: %[[A:.*]] = fp8.reshard %arg0 to <[{tp}]>
// CHECK-NEXT: fp8.reshard %[[A]] to <[{dp}]>
func.func @repeated_reshard(%x: !whole) -> !whole {
  %a = fp8.reshard %x to <[{tp}]> : !whole
  %b = fp8.reshard %a to <[{tp}]> : !whole
  %c = fp8.reshard %b to <[{dp}]> : !whole
  return %c : !whole
}

// CHECK-LABEL: @slice_of_gather
// CHECK: %[[OTHER:.*]] = fp8.all_slice %{{.*}} over "dp"
// CHECK-NEXT: return %arg0, %[[OTHER]]
func.func @slice_of_gather(%x: !half) -> (!half, !half) {
  %whole = fp8.all_gather %x over "tp" dim 0 chunk 4 : !half -> !whole
  %same = fp8.all_slice %whole over "tp" dim 0 chunk 4 : !whole -> !half
  %other = fp8.all_slice %whole over "dp" dim 0 chunk 4 : !whole -> !half
  return %same, %other : !half, !half
}

// CHECK-LABEL: @slice_of_all_reduce
// CHECK-NEXT: fp8.reduce_scatter sum %arg0 over "tp" dim 0 chunk 4
// CHECK-NEXT: return
func.func @slice_of_all_reduce(%x: !whole) -> !half {
  %sum = fp8.all_reduce sum %x over "tp" : !whole
  %y = fp8.all_slice %sum over "tp" dim 0 chunk 4 : !whole -> !half
  return %y : !half
}

// CHECK-LABEL: @a_wire_keeps_its_rounding
// CHECK-NEXT: fp8.reduce_scatter sum %arg0 over "tp" dim 0 chunk 4 wire e4m3
// CHECK-NEXT: fp8.all_gather {{.*}} wire bf16
// CHECK-NEXT: fp8.all_slice
func.func @a_wire_keeps_its_rounding(%x: !whole) -> !half {
  %sum = fp8.all_reduce sum %x over "tp" wire e4m3 : !whole
  %mine = fp8.all_slice %sum over "tp" dim 0 chunk 4 : !whole -> !half
  %whole = fp8.all_gather %mine over "tp" dim 0 chunk 4 wire bf16 : !half -> !whole
  %y = fp8.all_slice %whole over "tp" dim 0 chunk 4 : !whole -> !half
  return %y : !half
}

// Other ranks would wait for them forever.
// CHECK-LABEL: @unused_and_equal_collectives_stay
// CHECK-COUNT-2: fp8.all_reduce
func.func @unused_and_equal_collectives_stay(%x: !whole) {
  %a = fp8.all_reduce sum %x over "tp" : !whole
  %b = fp8.all_reduce sum %x over "tp" : !whole
  return
}
