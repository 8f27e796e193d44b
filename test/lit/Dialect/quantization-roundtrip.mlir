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

// CHECK-LABEL: @affine
func.func @affine(%x: tensor<4x8xf16>) {
  // CHECK: %[[HIGH:.*]] = fp8.amax positive %arg0 block [1, 4]
  %high = fp8.amax positive %x block [1, 4] : tensor<4x8xf16> -> tensor<4x2xf32>
  // CHECK: %[[LOW:.*]] = fp8.amax negative %arg0 block [1, 4]
  %low = fp8.amax negative %x block [1, 4] : tensor<4x8xf16> -> tensor<4x2xf32>
  // CHECK: %[[S:.*]], %[[D:.*]], %[[Z:.*]] = fp8.affine_scale %[[HIGH]], %[[LOW]] for ui4 {eps = 2.500000e-01 : f32} : tensor<4x2xf32>
  %s, %d, %z = fp8.affine_scale %high, %low for ui4 {eps = 0.25 : f32} : tensor<4x2xf32>
  // CHECK: %[[Q:.*]] = fp8.cast %arg0 scale %[[S]] zero %[[Z]] block [1, 4] as ui4 : {{.*}} -> tensor<4x8xi8>
  %q = fp8.cast %x scale %s zero %z block [1, 4] as ui4 : (tensor<4x8xf16>, tensor<4x2xf32>, tensor<4x2xi8>) -> tensor<4x8xi8>
  // CHECK: fp8.dequantize %[[Q]] scale %[[D]] zero %[[Z]] block [1, 4] as ui4 :
  %y = fp8.dequantize %q scale %d zero %z block [1, 4] as ui4 : (tensor<4x8xi8>, tensor<4x2xf32>, tensor<4x2xi8>) -> tensor<4x8xf16>
  return
}

// CHECK-LABEL: @mx
func.func @mx(%amax: tensor<4x2xf32>) -> tensor<4x2xf8E8M0FNU> {
  // CHECK: fp8.scale e8m0_floor %arg0 for f8E5M2 : tensor<4x2xf32>
  %s, %d = fp8.scale e8m0_floor %amax for f8E5M2 : tensor<4x2xf32>
  return %d : tensor<4x2xf8E8M0FNU>
}
