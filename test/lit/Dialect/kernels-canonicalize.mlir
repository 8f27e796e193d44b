// RUN: fp8-opt %s --canonicalize --cse | FileCheck %s

// CHECK-LABEL: @views
// CHECK-NEXT: %[[VIEW:.*]] = fp8.view %arg0 : tensor<8xf32> -> tensor<4x2xf32>
// CHECK-NEXT: return %[[VIEW]], %arg0
func.func @views(%x: tensor<8xf32>) -> (tensor<4x2xf32>, tensor<8xf32>) {
  %a = fp8.view %x : tensor<8xf32> -> tensor<2x4xf32>
  %b = fp8.view %a : tensor<2x4xf32> -> tensor<4x2xf32>
  %c = fp8.view %a : tensor<2x4xf32> -> tensor<8xf32>
  return %b, %c : tensor<4x2xf32>, tensor<8xf32>
}

// CHECK-LABEL: @copies_stay_apart
// CHECK-COUNT-2: fp8.copy %arg0
func.func @copies_stay_apart(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %a = fp8.copy %x : tensor<8xf32>
  %b = fp8.copy %x : tensor<8xf32>
  return %a, %b : tensor<8xf32>, tensor<8xf32>
}
