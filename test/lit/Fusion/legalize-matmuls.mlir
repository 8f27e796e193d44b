// RUN: fp8-opt %s --fp8-legalize-matmuls | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: fp8-opt %s --fp8-legalize-matmuls=target=sm_90 | FileCheck %s --check-prefixes=CHECK,GPU,ROWS --implicit-check-not=fp8.pack
// RUN: fp8-opt %s --fp8-legalize-matmuls=target=sm_89 | FileCheck %s --check-prefixes=CHECK,GPU,NOROWS
// RUN: fp8-opt %s --fp8-legalize-matmuls=target=sm_100 | FileCheck %s --check-prefixes=CHECK,GPU,NOROWS

!q = tensor<16x16xf8E4M3FN>
!y = tensor<16x16xbf16>
!rows = tensor<16x1xf32>

// CPU: fp8.target = "cpu"
// GPU: odd: cuBLASLt wants multiples of 16, so its operands are padded
// NOROWS-SAME: rows: cuBLASLt has no row scales on sm_{{89|100}}, so a kernel applies them

// CHECK-LABEL: @tokens_flatten
// CHECK-NEXT: %[[X:.*]] = fp8.view %arg0 : {{.*}} -> tensor<6x16xf8E4M3FN>
// CHECK-NEXT: %[[Y:.*]] = fp8.scaled_matmul "w" forward %[[X]], %arg1 :
// CHECK-NEXT: fp8.view %[[Y]] : tensor<6x16xbf16> -> tensor<2x3x16xbf16>
func.func @tokens_flatten(%x: tensor<2x3x16xf8E4M3FN>, %w: !q) -> tensor<2x3x16xbf16> {
  %y = fp8.scaled_matmul "w" forward %x, %w : (tensor<2x3x16xf8E4M3FN>, !q) -> tensor<2x3x16xbf16>
  return %y : tensor<2x3x16xbf16>
}

// CHECK-LABEL: @gradients_transpose
// CHECK: %[[W:.*]] = linalg.transpose ins(%arg1
// CHECK: forward %arg0, %[[W]] :
// CHECK: %[[G:.*]] = linalg.transpose ins(%arg0
// CHECK: %[[X:.*]] = linalg.transpose ins(%arg2
// CHECK: forward %[[G]], %[[X]] :
func.func @gradients_transpose(%g: !q, %w: !q, %x: !q) -> (!y, !y) {
  %dx = fp8.scaled_matmul "w" input_grad %g, %w : (!q, !q) -> !y
  %dw = fp8.scaled_matmul "w" weight_grad %g, %x : (!q, !q) -> !y
  return %dx, %dw : !y, !y
}

// CHECK-LABEL: @parameter
// CPU-NEXT: %[[W:.*]] = fp8.pack %arg1
// CPU-NEXT: forward %arg0, %[[W]] :
// GPU-NEXT: forward %arg0, %arg1 :
func.func @parameter(%x: !q, %w: !q {fp8.param = "w"}) -> !y {
  %y = fp8.scaled_matmul "w" forward %x, %w : (!q, !q) -> !y
  return %y : !y
}

// CHECK-LABEL: @odd_sizes
// CPU-NEXT: forward %arg0, %arg1 bias %arg2 :
// GPU: forward {{.*}} : (tensor<3x32xf8E4M3FN>, tensor<16x32xf8E4M3FN>, tensor<16xbf16>) -> tensor<3x16xbf16>
// GPU-NEXT: tensor.extract_slice {{.*}} to tensor<3x5xbf16>
func.func @odd_sizes(%x: tensor<3x20xf8E4M3FN>, %w: tensor<5x20xf8E4M3FN>, %b: tensor<5xbf16>) -> tensor<3x5xbf16> {
  %y = fp8.scaled_matmul "odd" forward %x, %w bias %b
      : (tensor<3x20xf8E4M3FN>, tensor<5x20xf8E4M3FN>, tensor<5xbf16>) -> tensor<3x5xbf16>
  return %y : tensor<3x5xbf16>
}

// Sums stay in f32 until they have been scaled and biased.
// CHECK-LABEL: @row_scales
// CPU-NEXT: forward %arg0 scale %arg1 block [1, -1], %arg0 scale %arg1 block [1, -1] bias %arg2
// ROWS-NEXT: forward %arg0 scale %arg1 block [1, -1], %arg0 scale %arg1 block [1, -1] bias %arg2
// NOROWS-NEXT: forward %arg0, %arg0 : {{.*}} -> tensor<16x16xf32>
// NOROWS: arith.mulf
// NOROWS: arith.addf {{.*}} : f32
// NOROWS: arith.truncf
func.func @row_scales(%q: !q, %d: !rows, %b: tensor<16xbf16>) -> !y {
  %y = fp8.scaled_matmul "rows" forward %q scale %d block [1, -1], %q scale %d block [1, -1] bias %b
      : (!q, !rows, !q, !rows, tensor<16xbf16>) -> !y
  return %y : !y
}

// CHECK-LABEL: @row_and_tensor_scales
// CPU-NEXT: block [1, -1], %arg0 scale %arg2 block [-1, -1]
// ROWS: block [1, -1], %arg0 scale %{{.*}} block [1, -1]
func.func @row_and_tensor_scales(%q: !q, %d: !rows, %one: tensor<1x1xf32>) -> !y {
  %y = fp8.scaled_matmul "rows" forward %q scale %d block [1, -1], %q scale %one block [-1, -1]
      : (!q, !rows, !q, tensor<1x1xf32>) -> !y
  return %y : !y
}

// CHECK-LABEL: @scales_along_the_sum
// CPU-NEXT: forward %arg0 scale %arg1 block [1, 8], %arg0 :
// GPU: forward {{.*}} : (tensor<16x{{16|48}}x{{f32|bf16}}>,
func.func @scales_along_the_sum(%q: !q, %d: tensor<16x2xf32>) -> !y {
  %y = fp8.scaled_matmul "w" forward %q scale %d block [1, 8], %q : (!q, tensor<16x2xf32>, !q) -> !y
  return %y : !y
}

// CHECK-LABEL: @two_e5m2_operands
// CPU-NEXT: forward %arg0, %arg0 :
// GPU: forward {{.*}} : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
func.func @two_e5m2_operands(%q: tensor<16x16xf8E5M2>) -> !y {
  %y = fp8.scaled_matmul "w" forward %q, %q : (tensor<16x16xf8E5M2>, tensor<16x16xf8E5M2>) -> !y
  return %y : !y
}
