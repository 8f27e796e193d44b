// RUN: fp8-opt %s --fp8-insert-waits | FileCheck %s
// RUN: fp8-opt %s --fp8-insert-waits --fp8-insert-waits | FileCheck %s

fp8.mesh ["tp"] = [2]
!v = tensor<8xf32>

// CHECK-LABEL: @compute_overlaps
// CHECK-NEXT: fp8.all_reduce
// CHECK-NEXT: fp8.all_reduce
// CHECK-NEXT: fp8.view
// CHECK-NEXT: fp8.launch @kernels::@map(%arg0)
// CHECK-NEXT: fp8.wait 1
// CHECK-NEXT: fp8.launch
// CHECK-NEXT: fp8.launch
// CHECK-NEXT: fp8.wait 2
// CHECK-NEXT: return
func.func @compute_overlaps(%x: !v) {
  %first = fp8.all_reduce sum %x over "tp" : !v
  %second = fp8.all_reduce max %first over "tp" : !v
  %view = fp8.view %first : !v -> tensor<2x4xf32>
  %a = fp8.launch @kernels::@map(%x) : (!v) -> !v
  %b = fp8.launch @kernels::@map(%view) : (tensor<2x4xf32>) -> !v
  %c = fp8.launch @kernels::@map(%first) : (!v) -> !v
  return
}

// CHECK-LABEL: @copies_wait_for_all
// CHECK-NEXT: fp8.all_reduce
// CHECK-NEXT: fp8.wait 1
// CHECK-NEXT: fp8.copy
// CHECK-NEXT: return
func.func @copies_wait_for_all(%x: !v, %s: !v {fp8.state = "s"}) -> (!v {fp8.state = "s"}) {
  %sum = fp8.all_reduce sum %s over "tp" : !v
  %new = fp8.copy %x : !v
  return %new : !v
}

module @kernels {
  func.func private @map(memref<8xf32>, memref<8xf32>)
}
