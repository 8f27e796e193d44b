// RUN: fp8-opt %s --split-input-file --fp8-normalize --fp8-fuse --fp8-map-to-cpu --canonicalize | FileCheck %s --implicit-check-not=fp8.parallel

// Three runs of up to 4,096 lanes, of which the last ends in a narrower vector.
// CHECK-LABEL: func @elementwise
// CHECK: func @kernel0({{.*}}, %[[BEGIN:.*]]: index, %[[END:.*]]: index) {{.*}} fp8.tasks = 3
// CHECK: scf.for %{{.*}} = %[[BEGIN]] to %[[END]]
// CHECK: vector.load {{.*}} vector<16xf32>
// CHECK: arith.negf {{.*}} : vector<16xf32>
// CHECK: vector.store {{.*}} vector<16xf32>
// CHECK: scf.if
// CHECK: vector.load {{.*}} vector<5xf32>
func.func @elementwise(%x: tensor<8197xf32>) -> tensor<8197xf32> {
  %y = arith.negf %x : tensor<8197xf32>
  return %y : tensor<8197xf32>
}

// -----

// CHECK-LABEL: func @fold
// CHECK: fp8.tasks = 8
// CHECK: scf.for {{.*}} -> (vector<16xf32>)
// CHECK: arith.addf {{.*}} : vector<16xf32>
// CHECK-COUNT-15: arith.addf {{.*}} : f32
func.func @fold(%x: tensor<8x64xf32>, %init: tensor<8xf32>) -> tensor<8xf32> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<8x64xf32>) outs(%init : tensor<8xf32>) dimensions = [1]
  return %y : tensor<8xf32>
}

// -----

// Both sides move whole vectors, and the tile turns in registers.
// CHECK-LABEL: func @transpose
// CHECK-COUNT-8: vector.load {{.*}} vector<8xf32>
// CHECK-COUNT-24: vector.{{shuffle|interleave}}
// CHECK-COUNT-8: vector.store {{.*}} vector<8xf32>
func.func @transpose(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %y = linalg.transpose ins(%x : tensor<64x64xf32>) outs(%x : tensor<64x64xf32>) permutation = [1, 0]
  return %y : tensor<64x64xf32>
}

// -----

// CHECK-LABEL: func @strided
// CHECK-COUNT-16: memref.load
// CHECK: vector.store {{.*}} vector<16xf32>
func.func @strided(%x: tensor<64xf32>) -> tensor<32xf32> {
  %y = tensor.extract_slice %x[0] [32] [2] : tensor<64xf32> to tensor<32xf32>
  return %y : tensor<32xf32>
}
