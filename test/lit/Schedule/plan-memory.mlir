// RUN: fp8-opt %s --fp8-plan-memory | FileCheck %s

fp8.mesh ["tp"] = [2]
// 32 bytes, which take an aligned 256.
!v = tensor<8xf32>

// CHECK-LABEL: @chain_takes_turns
// CHECK-SAME: fp8.arena_bytes = 512
// CHECK-NEXT: array<i64: 0>
// CHECK-NEXT: array<i64: 256>
// CHECK-NEXT: array<i64: 0>
// CHECK-NEXT: array<i64: -1>
func.func @chain_takes_turns(%x: !v) -> !v {
  %a = fp8.copy %x : !v
  %b = fp8.copy %a : !v
  %c = fp8.copy %b : !v
  %y = fp8.copy %c : !v
  return %y : !v
}

// CHECK-LABEL: @view_keeps_its_source_alive
// CHECK-SAME: fp8.arena_bytes = 512
func.func @view_keeps_its_source_alive(%x: !v) -> tensor<2x4xf32> {
  %a = fp8.copy %x : !v
  %view = fp8.view %a : !v -> tensor<2x4xf32>
  %b = fp8.copy %x : !v
  %y = fp8.copy %view : tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// CHECK-LABEL: @collective_holds_both_sides_until_its_wait
// CHECK-NEXT: array<i64: 0>
// CHECK-NEXT: array<i64: 256>
// CHECK-NEXT: array<i64: 512>
// CHECK-NEXT: fp8.wait
// CHECK-NEXT: array<i64: 0>
func.func @collective_holds_both_sides_until_its_wait(%x: !v) {
  %sent = fp8.copy %x : !v
  %sum = fp8.all_reduce sum %sent over "tp" : !v
  %during = fp8.copy %x : !v
  fp8.wait 1
  %after = fp8.copy %x : !v
  return
}

// CHECK-LABEL: @small_tensors_share_a_large_ones_place
// CHECK-SAME: fp8.arena_bytes = 1024
func.func @small_tensors_share_a_large_ones_place(%x: !v, %large: tensor<256xf32>) {
  %a = fp8.copy %x : !v
  %b = fp8.copy %a : !v
  %c = fp8.copy %large : tensor<256xf32>
  return
}
