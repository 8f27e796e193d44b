// RUN: fp8-opt %s --fp8-normalize | FileCheck %s

!m = tensor<4x6xf32>

// CHECK-LABEL: @elementwise
// CHECK: %[[EMPTY:.*]] = tensor.empty
// CHECK: linalg.generic {{.*}} ins(%arg0 : {{.*}}) outs(%[[EMPTY]] :
// CHECK: math.exp %{{.*}} : f32
func.func @elementwise(%x: !m) -> !m {
  %y = math.exp %x : !m
  return %y : !m
}

// CHECK-LABEL: @splats
// CHECK-COUNT-2: linalg.fill
func.func @splats() -> (!m, !m) {
  %one = arith.constant dense<1.0> : !m
  %c = arith.constant 2.0 : f32
  %two = tensor.splat %c : !m
  return %one, %two : !m, !m
}

// CHECK-LABEL: @softmax
// CHECK-NOT: linalg.softmax
// CHECK: arith.max
// CHECK: math.exp
// CHECK: arith.addf
// CHECK: arith.divf
func.func @softmax(%x: !m) -> !m {
  %e = tensor.empty() : !m
  %y = linalg.softmax dimension(1) ins(%x : !m) outs(%e : !m) -> !m
  return %y : !m
}

// CHECK-LABEL: @reshape
// CHECK-NEXT: tensor.collapse_shape %arg0 {{.*}} into tensor<24xf32>
// CHECK-NEXT: tensor.expand_shape {{.*}} into tensor<3x8xf32>
func.func @reshape(%x: !m) -> tensor<3x8xf32> {
  %shape = arith.constant dense<[3, 8]> : tensor<2xi64>
  %y = tensor.reshape %x(%shape) : (!m, tensor<2xi64>) -> tensor<3x8xf32>
  return %y : tensor<3x8xf32>
}

// CHECK-LABEL: @scalars_sink
// CHECK-NOT: tensor.extract
// CHECK: linalg.generic
// CHECK: %[[S:.*]] = tensor.extract %arg0[]
// CHECK: %[[ROOT:.*]] = math.sqrt %[[S]]
// CHECK: linalg.yield %[[ROOT]]
func.func @scalars_sink(%t: tensor<f32>) -> !m {
  %s = tensor.extract %t[] : tensor<f32>
  %root = math.sqrt %s : f32
  %y = tensor.splat %root : !m
  return %y : !m
}

// CHECK-LABEL: @ops_that_a_target_lacks
// CHECK: arith.sitofp
// CHECK: math.powf
// CHECK: math.absf
// CHECK: arith.cmpf ogt
func.func @ops_that_a_target_lacks(%x: !m, %n: tensor<4x6xi32>) -> tensor<4x6xi1> {
  %power = math.fpowi %x, %n : !m, tensor<4x6xi32>
  %y = math.isinf %power : !m
  return %y : tensor<4x6xi1>
}

// CHECK-LABEL: @transposes_cancel
// CHECK-NEXT: return %arg0
func.func @transposes_cancel(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %turned = tensor.empty() : tensor<3x4x2xf32>
  %once = linalg.transpose ins(%x : tensor<2x3x4xf32>) outs(%turned : tensor<3x4x2xf32>) permutation = [1, 2, 0]
  %back = linalg.transpose ins(%once : tensor<3x4x2xf32>) outs(%x : tensor<2x3x4xf32>) permutation = [2, 0, 1]
  return %back : tensor<2x3x4xf32>
}
