// RUN: fp8-opt %s --fp8-sink-transposes | FileCheck %s
// RUN: fp8-opt %s --fp8-sink-transposes --fp8-legalize-matmuls --cse | FileCheck %s --check-prefix=LEGAL

!stored = tensor<8x6xf32>
!w = tensor<6x8xf32>
!q = tensor<6x8xf8E4M3FN>
!s = tensor<6x1xf32>

// CHECK-LABEL: @only_codes_are_transposed
// CHECK-NEXT: fp8.amax %arg0 block [-1, 1]
// CHECK: %[[Q:.*]] = fp8.cast %arg0 {{.*}} block [-1, 1]
// CHECK-NEXT: %[[KEPT:.*]] = fp8.barrier %[[Q]]
// CHECK: linalg.transpose ins(%[[KEPT]] : tensor<8x6xf8E4M3FN>)
func.func @only_codes_are_transposed(%stored: !stored) -> !q {
  %empty = tensor.empty() : !w
  %w = linalg.transpose ins(%stored : !stored) outs(%empty : !w) permutation = [1, 0]
  %amax = fp8.amax %w block [1, -1] : !w -> !s
  %s, %d = fp8.scale exact %amax for f8E4M3FN : !s
  %q = fp8.cast %w scale %s block [1, -1] : (!w, !s) -> !q
  %kept = fp8.barrier %q : !q
  return %kept : !q
}

// CHECK-LABEL: @a_gradient_comes_out_as_stored
// CHECK-NEXT: %[[DW:.*]] = fp8.scaled_matmul "w" weight_grad %arg1, %arg0
// CHECK-NEXT: return %[[DW]]
func.func @a_gradient_comes_out_as_stored(%g: tensor<4x6xf32>, %x: tensor<4x8xf32>) -> !stored {
  %dw = fp8.scaled_matmul "w" weight_grad %g, %x : (tensor<4x6xf32>, tensor<4x8xf32>) -> !w
  %empty = tensor.empty() : !stored
  %turned = linalg.transpose ins(%dw : !w) outs(%empty : !stored) permutation = [1, 0]
  return %turned : !stored
}

// LEGAL-LABEL: @two_transposes_cancel
// LEGAL-NEXT: %[[KEPT:.*]] = fp8.barrier %arg1
// LEGAL: fp8.scaled_matmul "w" forward %arg0, %[[KEPT]]
func.func @two_transposes_cancel(%g: tensor<4x6xf32>, %stored: !stored) -> tensor<4x8xf32> {
  %empty = tensor.empty() : !w
  %w = linalg.transpose ins(%stored : !stored) outs(%empty : !w) permutation = [1, 0]
  %kept = fp8.barrier %w : !w
  %dx = fp8.scaled_matmul "w" input_grad %g, %kept : (tensor<4x6xf32>, !w) -> tensor<4x8xf32>
  return %dx : tensor<4x8xf32>
}
