// RUN: fp8-opt %s --fp8-legalize-matmuls=target=sm_90 --fp8-lower-to-generic --fp8-split-reductions \
// RUN:   --fp8-form-kernels | FileCheck %s

!x = tensor<256x256xf32>
!s = tensor<1x1xf32>

// The second map, and both stages of both maxima, pass the product.
// CHECK-LABEL: func @beside_the_last_reader
// CHECK-NEXT: fp8.launch
// CHECK-NEXT: fp8.scaled_matmul
// CHECK-NEXT: return
func.func @beside_the_last_reader(%a: !x, %b: !x) -> (!x, !x, !s, !s) {
  %sum = linalg.add ins(%a, %b : !x, !x) outs(%a : !x) -> !x
  %found = fp8.amax %sum block [-1, -1] : !x -> !s
  %most = fp8.barrier %found : !s
  %y = fp8.scaled_matmul "w" forward %sum, %b : (!x, !x) -> !x
  %difference = linalg.sub ins(%a, %b : !x, !x) outs(%a : !x) -> !x
  %other = fp8.amax %difference block [-1, -1] : !x -> !s
  return %y, %difference, %most, %other : !x, !x, !s, !s
}

// CHECK-LABEL: func @not_before_its_operand
// CHECK-NEXT: fp8.launch
// CHECK-NEXT: fp8.scaled_matmul
// CHECK-NEXT: fp8.launch
func.func @not_before_its_operand(%a: !x, %b: !x) -> !x {
  %sum = linalg.add ins(%a, %b : !x, !x) outs(%a : !x) -> !x
  %y = fp8.scaled_matmul "w" forward %sum, %b : (!x, !x) -> !x
  %difference = linalg.sub ins(%a, %y : !x, !x) outs(%a : !x) -> !x
  return %difference : !x
}
