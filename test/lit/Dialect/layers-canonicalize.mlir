// RUN: fp8-opt %s --canonicalize | FileCheck %s

!m = tensor<8x8xf32>
!v = tensor<8xf32>

// CHECK-LABEL: @zero_bias_goes
// CHECK: fp8.linear "w" forward %arg0, %arg1 :
// CHECK: fp8.scaled_matmul "w" forward %arg0, %arg1 :
func.func @zero_bias_goes(%x: !m, %w: !m) -> (!m, !m) {
  %b = arith.constant dense<0.0> : !v
  %y = fp8.linear "w" forward %x, %w bias %b : (!m, !m, !v) -> !m
  %z = fp8.scaled_matmul "w" forward %x, %w bias %b : (!m, !m, !v) -> !m
  return %y, %z : !m, !m
}

// CHECK-LABEL: @other_bias_stays
// CHECK: fp8.linear "w" forward %arg0, %arg1 bias
func.func @other_bias_stays(%x: !m, %w: !m) -> !m {
  %b = arith.constant dense<1.0> : !v
  %y = fp8.linear "w" forward %x, %w bias %b : (!m, !m, !v) -> !m
  return %y : !m
}
