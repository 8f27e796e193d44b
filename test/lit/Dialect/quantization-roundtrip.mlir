// RUN: fp8-opt %s | fp8-opt | FileCheck %s
// RUN: fp8-opt %s --mlir-print-op-generic | fp8-opt | FileCheck %s
// RUN: fp8-opt %s --emit-bytecode | fp8-opt | FileCheck %s

// CHECK-LABEL: @short_last_block
func.func @short_last_block(%x: tensor<16x48xbf16>) {
  // CHECK: %[[AMAX:.*]] = fp8.amax %arg0 block [1, 32] : tensor<16x48xbf16> -> tensor<16x2xf32>
  %amax = fp8.amax %x block [1, 32] : tensor<16x48xbf16> -> tensor<16x2xf32>
  // CHECK: %[[S:.*]], %[[D:.*]] = fp8.scale pow2 %[[AMAX]] for f8E4M3FN : tensor<16x2xf32>
  %s, %d = fp8.scale pow2 %amax for f8E4M3FN : tensor<16x2xf32>
  // CHECK: %[[Q:.*]] = fp8.cast %arg0 scale %[[S]] block [1, 32] : {{.*}} -> tensor<16x48xf8E4M3FN>
  %q = fp8.cast %x scale %s block [1, 32] : (tensor<16x48xbf16>, tensor<16x2xf32>) -> tensor<16x48xf8E4M3FN>
  // CHECK: fp8.dequantize %[[Q]] scale %[[D]] block [1, 32] : {{.*}} -> tensor<16x48xf16>
  %y = fp8.dequantize %q scale %d block [1, 32] : (tensor<16x48xf8E4M3FN>, tensor<16x2xf32>) -> tensor<16x48xf16>
  return
}

// CHECK-LABEL: @floor
func.func @floor(%amax: tensor<f32>) {
  // CHECK: fp8.scale exact %arg0 for f8E5M2 {floor = 5.000000e-01 : f32} : tensor<f32>
  %s, %d = fp8.scale exact %amax for f8E5M2 {floor = 0.5 : f32} : tensor<f32>
  return
}

// CHECK-LABEL: @without_scales
func.func @without_scales(%x: tensor<8xf32>) {
  // CHECK: %[[Q:.*]] = fp8.cast %arg0 : (tensor<8xf32>) -> tensor<8xf8E5M2FNUZ>
  %q = fp8.cast %x : (tensor<8xf32>) -> tensor<8xf8E5M2FNUZ>
  // CHECK: fp8.dequantize %[[Q]] : (tensor<8xf8E5M2FNUZ>) -> tensor<8xf32>
  %y = fp8.dequantize %q : (tensor<8xf8E5M2FNUZ>) -> tensor<8xf32>
  return
}
