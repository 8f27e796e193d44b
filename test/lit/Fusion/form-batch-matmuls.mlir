// RUN: fp8-opt %s --fp8-form-batch-matmuls | FileCheck %s

!a = tensor<3x16x32xf32>
!b = tensor<3x32x24xf32>
!y = tensor<3x16x24xf32>

// CHECK-LABEL: @from_zeros
// CHECK: %[[B:.*]] = linalg.transpose ins(%arg1 {{.*}} permutation = [0, 2, 1]
// CHECK-NEXT: %[[Y:.*]] = fp8.batch_matmul %arg0, %[[B]]
// CHECK-NEXT: return %[[Y]]
func.func @from_zeros(%a: !a, %b: !b) -> !y {
  %zeros = arith.constant dense<0.0> : !y
  %y = linalg.batch_matmul ins(%a, %b : !a, !b) outs(%zeros : !y) -> !y
  return %y : !y
}

// CHECK-LABEL: @adds_before_it_rounds
// CHECK: fp8.batch_matmul {{.*}} -> tensor<1x16x16xf32>
// CHECK: arith.addf {{.*}} : f32
// CHECK: arith.truncf
func.func @adds_before_it_rounds(%a: tensor<16x16xbf16>, %init: tensor<16x16xbf16>) -> tensor<16x16xbf16> {
  %y = linalg.matmul ins(%a, %a : tensor<16x16xbf16>, tensor<16x16xbf16>) outs(%init : tensor<16x16xbf16>) -> tensor<16x16xbf16>
  return %y : tensor<16x16xbf16>
}

// CHECK-LABEL: @one_row
// CHECK-NEXT: linalg.batch_matmul
func.func @one_row(%a: tensor<3x1x32xf32>, %b: !b, %init: tensor<3x1x24xf32>) -> tensor<3x1x24xf32> {
  %y = linalg.batch_matmul ins(%a, %b : tensor<3x1x32xf32>, !b) outs(%init : tensor<3x1x24xf32>) -> tensor<3x1x24xf32>
  return %y : tensor<3x1x24xf32>
}
