// RUN: fp8-opt %s --fp8-place-results | FileCheck %s

fp8.mesh ["tp"] = [2]
!v = tensor<8xf32>

// CHECK-LABEL: @argument_and_repeat
// CHECK-NEXT: %[[Y:.*]] = fp8.launch
// CHECK-NEXT: %[[X:.*]] = fp8.copy %arg0
// CHECK-NEXT: %[[TWIN:.*]] = fp8.copy %[[Y]]
// CHECK-NEXT: return %[[X]], %[[Y]], %[[TWIN]]
func.func @argument_and_repeat(%x: !v) -> (!v, !v, !v) {
  %y = fp8.launch @kernels::@map(%x) : (!v) -> !v
  return %x, %y, %y : !v, !v, !v
}

// CHECK-LABEL: @state_in_place
// CHECK-NOT: fp8.copy
func.func @state_in_place(%s: !v {fp8.state = "s"}, %t: !v {fp8.state = "t"}) -> (!v {fp8.state = "s"}, !v {fp8.state = "t"}) {
  %last_read = fp8.launch @kernels::@map(%s) : (!v) -> !v
  %new = fp8.launch @kernels::@map(%last_read) : (!v) -> !v
  return %new, %t : !v, !v
}

// CHECK-LABEL: @overwrites_state_in_place
// CHECK-NOT: fp8.copy
func.func @overwrites_state_in_place(%s: !v {fp8.state = "s"}) -> (!v {fp8.state = "s"}, !v) {
  %new = fp8.launch @kernels::@map(%s) : (!v) -> !v
  %grown = fp8.launch @kernels::@map(%new) over %s : !v : (!v) -> !v
  %y = fp8.launch @kernels::@map(%grown) : (!v) -> !v
  return %grown, %y : !v, !v
}

// CHECK-LABEL: @overwrites_neither_input_nor_kept_state
// CHECK-NEXT: %[[X:.*]] = fp8.copy %arg0
// CHECK-NEXT: over %[[X]]
// CHECK-NEXT: %[[S:.*]] = fp8.copy %arg1
// CHECK-NEXT: over %[[S]]
// CHECK-NEXT: return
func.func @overwrites_neither_input_nor_kept_state(%x: !v, %s: !v {fp8.state = "s"}, %u: !v) -> (!v, !v) {
  %a = fp8.launch @kernels::@map(%u) over %x : !v : (!v) -> !v
  %b = fp8.launch @kernels::@map(%u) over %s : !v : (!v) -> !v
  return %a, %b : !v, !v
}

// CHECK-LABEL: @state_is_read_later
// CHECK-NEXT: %[[NEW:.*]] = fp8.launch
// CHECK-NEXT: fp8.launch
// CHECK-NEXT: fp8.copy %[[NEW]]
func.func @state_is_read_later(%x: !v, %s: !v {fp8.state = "s"}) -> (!v {fp8.state = "s"}, !v) {
  %new = fp8.launch @kernels::@map(%x) : (!v) -> !v
  %y = fp8.launch @kernels::@map(%s) : (!v) -> !v
  return %new, %y : !v, !v
}

// CHECK-LABEL: @collective_may_still_read_state
// CHECK: %[[NEW:.*]] = fp8.launch
// CHECK-NEXT: fp8.copy %[[NEW]]
func.func @collective_may_still_read_state(%x: !v, %s: !v {fp8.state = "s"}) -> (!v {fp8.state = "s"}, !v) {
  %y = fp8.all_reduce sum %s over "tp" : !v
  %new = fp8.launch @kernels::@map(%x) : (!v) -> !v
  return %new, %y : !v, !v
}

// CHECK-LABEL: @states_swap
// CHECK-NEXT: %[[T:.*]] = fp8.copy %arg1
// CHECK-NEXT: %[[S:.*]] = fp8.copy %arg0
// CHECK-NEXT: fp8.copy %[[T]]
// CHECK-NEXT: fp8.copy %[[S]]
func.func @states_swap(%s: !v {fp8.state = "s"}, %t: !v {fp8.state = "t"}) -> (!v {fp8.state = "s"}, !v {fp8.state = "t"}) {
  return %t, %s : !v, !v
}

module @kernels {
  func.func private @map(memref<8xf32>, memref<8xf32>)
}
