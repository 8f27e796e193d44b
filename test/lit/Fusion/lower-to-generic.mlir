// RUN: fp8-opt %s --fp8-lower-to-generic --split-input-file --verify-diagnostics | FileCheck %s

fp8.mesh ["tp"] = [2]
!x = tensor<4x6xf32>
!s = tensor<4x2xf32>

// The short last block is padded, and magnitudes compare as unsigned integers.
// CHECK-LABEL: @amax
// CHECK: arith.constant 2147483647 : i32
// CHECK: fp8.view {{.*}} : tensor<4x8xf32> -> tensor<4x1x2x4xf32>
// CHECK: arith.andi
// CHECK: arith.maxui
func.func @amax(%x: !x) -> !s {
  %amax = fp8.amax %x block [1, 4] : !x -> !s
  return %amax : !s
}

// CHECK-LABEL: @power_of_two_scale
// CHECK-DAG: %[[LARGEST:.*]] = arith.constant 5.734400e+04 : f32
// CHECK-DAG: %[[EXPONENT:.*]] = arith.constant -8388608 : i32
// CHECK: %[[FLOORED:.*]] = arith.maximumf
// CHECK: arith.divf %[[LARGEST]], %[[FLOORED]]
// CHECK: arith.andi %{{.*}}, %[[EXPONENT]]
func.func @power_of_two_scale(%amax: !s) -> !s {
  %s, %d = fp8.scale pow2 %amax for f8E5M2 : !s
  return %s : !s
}

// CHECK-LABEL: @cast_multiplies_in_f32
// CHECK: arith.extf {{.*}} : bf16 to f32
// CHECK-NEXT: arith.mulf {{.*}} : f32
// CHECK-NEXT: fp8.narrow {{.*}} : f32 to f8E4M3FN
func.func @cast_multiplies_in_f32(%x: tensor<4x6xbf16>, %s: !s) -> tensor<4x6xf8E4M3FN> {
  %q = fp8.cast %x scale %s block [1, 4] : (tensor<4x6xbf16>, !s) -> tensor<4x6xf8E4M3FN>
  return %q : tensor<4x6xf8E4M3FN>
}

// CHECK-LABEL: @data_movement
// CHECK: fp8.view %arg0 : tensor<4x6xf32> -> tensor<24xf32>
// CHECK: arith.select
// CHECK: fp8.axis_index "tp"
// CHECK: tensor.extract {{.*}} {fp8.in_bounds}
func.func @data_movement(%x: !x) -> tensor<14xf32> {
  %flat = tensor.collapse_shape %x [[0, 1]] : !x into tensor<24xf32>
  %part = tensor.extract_slice %flat[1] [4] [2] : tensor<24xf32> to tensor<4xf32>
  %both = tensor.concat dim(0) %flat, %part : (tensor<24xf32>, tensor<4xf32>) -> tensor<28xf32>
  %y = fp8.all_slice %both over "tp" dim 0 chunk 14 : tensor<28xf32> -> tensor<14xf32>
  return %y : tensor<14xf32>
}

// The sum of nothing is zero, which the other ranks still wait for.
// CHECK-LABEL: @empty_shard
// CHECK-NOT: fp8.scaled_matmul
// CHECK: arith.constant 0.0
// CHECK-NOT: fp8.scaled_matmul
// CHECK: fp8.all_reduce
func.func @empty_shard(%x: tensor<4x0xf32>, %w: tensor<6x0xf32>) -> !x {
  %y = fp8.scaled_matmul "w" forward %x, %w : (tensor<4x0xf32>, tensor<6x0xf32>) -> !x
  %sum = fp8.all_reduce sum %y over "tp" : !x
  return %sum : !x
}

// -----

func.func @not_quantized(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  // expected-error @+1 {{'fp8.linear' op should be gone before fusion}}
  %y = fp8.linear "w" forward %x, %x : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}
