// RUN: fp8-opt %s --canonicalize | FileCheck %s

!x = tensor<8xf32>
!q = tensor<8xf8E4M3FN>
!s = tensor<1xf32>

// The two lose precision, so they must not cancel.
// CHECK-LABEL: @unit_scales_go
// CHECK-NEXT: %[[Q:.*]] = fp8.cast %arg0 :
// CHECK-NEXT: %[[Y:.*]] = fp8.dequantize %[[Q]] :
// CHECK-NEXT: return %[[Y]]
func.func @unit_scales_go(%x: !x) -> !x {
  %one = arith.constant dense<1.0> : !s
  %q = fp8.cast %x scale %one block [-1] : (!x, !s) -> !q
  %y = fp8.dequantize %q scale %one block [-1] : (!q, !s) -> !x
  return %y : !x
}

// CHECK-LABEL: @other_scales_stay
// CHECK: fp8.dequantize %arg0 scale
func.func @other_scales_stay(%x: !x) -> !x {
  %two = arith.constant dense<2.0> : !s
  %y = fp8.dequantize %x scale %two block [-1] : (!x, !s) -> !x
  return %y : !x
}

// CHECK-LABEL: @dequantize_of_nothing
// CHECK-NEXT: return %arg0
func.func @dequantize_of_nothing(%x: !x) -> !x {
  %y = fp8.dequantize %x : (!x) -> !x
  return %y : !x
}

// The first takes magnitudes, and stays.
// CHECK-LABEL: @amax_of_amax
// CHECK-NEXT: %[[AMAX:.*]] = fp8.amax %arg0
// CHECK-NEXT: return %[[AMAX]]
func.func @amax_of_amax(%x: !x) -> !x {
  %a = fp8.amax %x block [1] : !x -> !x
  %b = fp8.amax %a block [1] : !x -> !x
  return %b : !x
}
