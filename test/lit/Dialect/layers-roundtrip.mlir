// RUN: fp8-opt %s | fp8-opt | FileCheck %s
// RUN: fp8-opt %s --mlir-print-op-generic | fp8-opt | FileCheck %s
// RUN: fp8-opt %s --emit-bytecode | fp8-opt | FileCheck %s

// CHECK-LABEL: @linear
func.func @linear(%x: tensor<4x8x32xf32>, %w: tensor<64x32xf32>, %b: tensor<64xf32>, %g: tensor<4x8x64xf32>) {
  // CHECK: fp8.linear "w1" forward %arg0, %arg1 : (tensor<4x8x32xf32>, tensor<64x32xf32>) -> tensor<4x8x64xf32>
  %y = fp8.linear "w1" forward %x, %w : (tensor<4x8x32xf32>, tensor<64x32xf32>) -> tensor<4x8x64xf32>
  // CHECK: fp8.linear "w1" forward %arg0, %arg1 bias %arg2 :
  %z = fp8.linear "w1" forward %x, %w bias %b : (tensor<4x8x32xf32>, tensor<64x32xf32>, tensor<64xf32>) -> tensor<4x8x64xf32>
  // CHECK: fp8.linear "w1" input_grad %arg3, %arg1 :
  %dx = fp8.linear "w1" input_grad %g, %w : (tensor<4x8x64xf32>, tensor<64x32xf32>) -> tensor<4x8x32xf32>
  // CHECK: fp8.linear "w1" weight_grad %arg3, %arg0 :
  %dw = fp8.linear "w1" weight_grad %g, %x : (tensor<4x8x64xf32>, tensor<4x8x32xf32>) -> tensor<64x32xf32>
  return
}

!x = tensor<8x32xf8E5M2>
!w = tensor<64x32xf8E4M3FN>

// CHECK-LABEL: @scaled_matmul
func.func @scaled_matmul(%x: !x, %dx: tensor<1x1xf32>, %w: !w, %dw: tensor<64x1xf32>, %b: tensor<64xbf16>) {
  // CHECK: fp8.scaled_matmul "w" forward %arg0 scale %arg1 block [-1, -1], %arg2 scale %arg3 block [1, -1] bias %arg4 :
  %both = fp8.scaled_matmul "w" forward %x scale %dx block [-1, -1], %w scale %dw block [1, -1] bias %b
      : (!x, tensor<1x1xf32>, !w, tensor<64x1xf32>, tensor<64xbf16>) -> tensor<8x64xbf16>
  // CHECK: fp8.scaled_matmul "w" forward %arg0, %arg2 scale %arg3 block [1, -1] :
  %one = fp8.scaled_matmul "w" forward %x, %w scale %dw block [1, -1] : (!x, !w, tensor<64x1xf32>) -> tensor<8x64xf32>
  // CHECK: fp8.scaled_matmul "w" forward %arg0, %arg2 :
  %none = fp8.scaled_matmul "w" forward %x, %w : (!x, !w) -> tensor<8x64xf16>
  return
}
