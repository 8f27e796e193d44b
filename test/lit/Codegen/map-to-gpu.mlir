// RUN: fp8-opt %s --split-input-file --fp8-normalize --fp8-fuse=target=sm_90 --fp8-map-to-gpu --canonicalize | FileCheck %s --implicit-check-not=fp8.parallel

// A thread stores 16 bytes of codes, so 256 threads take 4,096 elements.
// CHECK-LABEL: func @cast
// CHECK: gpu.module @kernels
// CHECK: gpu.func @kernel0{{.*}} kernel attributes {fp8.tasks = 4 : i64, fp8.threads = 256
// CHECK: vector.load {{.*}} {alignment = 16 : i64} {{.*}} vector<16xf32>
// CHECK: vector.store {{.*}} {alignment = 16 : i64} {{.*}} vector<16xf8E4M3FN>
func.func @cast(%x: tensor<16384xf32>) -> tensor<16384xf8E4M3FN> {
  %q = fp8.cast %x : (tensor<16384xf32>) -> tensor<16384xf8E4M3FN>
  return %q : tensor<16384xf8E4M3FN>
}

// -----

// A row of 32 vectors is one warp's, which needs no shared memory.
// CHECK-LABEL: func @fold_in_a_warp
// CHECK-NOT: workgroup
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK-NOT: {{nvvm.shfl|gpu.barrier}}
func.func @fold_in_a_warp(%x: tensor<8x128xf32>, %init: tensor<8xf32>) -> tensor<8xf32> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<8x128xf32>) outs(%init : tensor<8xf32>) dimensions = [1]
  return %y : tensor<8xf32>
}

// -----

// CHECK-LABEL: func @fold_in_a_block
// CHECK: workgroup(%[[SHARED:.*]] : memref<8xf32, #gpu.address_space<workgroup>>)
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK: memref.store %{{.*}}, %[[SHARED]]
// CHECK: gpu.barrier
// CHECK: memref.load %[[SHARED]]
// CHECK-COUNT-3: nvvm.shfl.sync bfly
func.func @fold_in_a_block(%x: tensor<8x1024xf32>, %init: tensor<8xf32>) -> tensor<8xf32> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<8x1024xf32>) outs(%init : tensor<8xf32>) dimensions = [1]
  return %y : tensor<8xf32>
}

// -----

// The last block to finish does the second stage, in the same launch.
// CHECK-LABEL: func @fold_in_a_grid
// CHECK: gpu.func @kernel0{{.*}}fp8.scratch_bytes = 4
// CHECK: nvvm.memory.barrier
// CHECK: memref.atomic_rmw addi
// CHECK: nvvm.memory.barrier
// CHECK: gpu.barrier
// CHECK: nvvm.shfl.sync
// CHECK-NOT: gpu.func
func.func @fold_in_a_grid(%x: tensor<512x2048xbf16>) -> tensor<1x1xf32> {
  %amax = fp8.amax %x block [-1, -1] : tensor<512x2048xbf16> -> tensor<1x1xf32>
  return %amax : tensor<1x1xf32>
}

// -----

// CHECK-LABEL: func @transpose
// CHECK-COUNT-4: vector.load {{.*}} vector<4xf32>
// CHECK-COUNT-8: vector.{{shuffle|interleave}}
// CHECK-COUNT-4: vector.store {{.*}} vector<4xf32>
func.func @transpose(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %y = linalg.transpose ins(%x : tensor<64x64xf32>) outs(%x : tensor<64x64xf32>) permutation = [1, 0]
  return %y : tensor<64x64xf32>
}

// -----

// A thread walks down its columns, with a bounded number of loads in flight.
// CHECK: #llvm.loop_unroll<count = 16 : i32>
// CHECK-LABEL: func @fold_columns
// CHECK: scf.for
// CHECK: } {loop_annotation =
func.func @fold_columns(%x: tensor<64x384xi32>, %init: tensor<384xi32>) -> tensor<384xi32> {
  %y = linalg.reduce { arith.maxui } ins(%x : tensor<64x384xi32>) outs(%init : tensor<384xi32>) dimensions = [0]
  return %y : tensor<384xi32>
}
