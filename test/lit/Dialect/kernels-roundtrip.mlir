// RUN: fp8-opt %s | fp8-opt | FileCheck %s
// RUN: fp8-opt %s --mlir-print-op-generic | fp8-opt | FileCheck %s
// RUN: fp8-opt %s --emit-bytecode | fp8-opt | FileCheck %s

// CHECK-LABEL: @steps
func.func @steps(%x: tensor<2x4x32xf32>) {
  // CHECK: %[[FLAT:.*]] = fp8.view %arg0 : tensor<2x4x32xf32> -> tensor<8x32xf32>
  %flat = fp8.view %x : tensor<2x4x32xf32> -> tensor<8x32xf32>
  // CHECK: fp8.copy %[[FLAT]] {fp8.offsets = array<i64: 256>} : tensor<8x32xf32>
  %twin = fp8.copy %flat {fp8.offsets = array<i64: 256>} : tensor<8x32xf32>
  // CHECK: fp8.join %[[FLAT]], %arg0 : (tensor<8x32xf32>, tensor<2x4x32xf32>) -> tensor<512xf32>
  %both = fp8.join %flat, %x : (tensor<8x32xf32>, tensor<2x4x32xf32>) -> tensor<512xf32>
  // CHECK: fp8.pack %[[FLAT]] : tensor<8x32xf32> -> tensor<8x32xf32, #fp8.packed>
  %packed = fp8.pack %flat : tensor<8x32xf32> -> tensor<8x32xf32, #fp8.packed>
  // CHECK: fp8.launch @kernels::@sum(%[[FLAT]]) : (tensor<8x32xf32>) -> tensor<8xf8E4M3FN>
  %sums = fp8.launch @kernels::@sum(%flat) : (tensor<8x32xf32>) -> tensor<8xf8E4M3FN>
  // CHECK: fp8.wait 2
  fp8.wait 2
  return
}

module @kernels {
  // CHECK-LABEL: func @sum
  func.func @sum(%in: memref<256xf32>, %out: memref<8xf8E4M3FN>) {
    // CHECK: fp8.parallel 8 {
    fp8.parallel 8 {
    ^bb0(%row: index):
      // CHECK: %[[SUM:.*]] = fp8.parallel 32 fold ["addf"] -> f32 {
      %sum = fp8.parallel 32 fold ["addf"] -> f32 {
      ^bb0(%lane: index):
        %element = memref.load %in[%lane] : memref<256xf32>
        // CHECK: fp8.yield %{{.*}} : f32
        fp8.yield %element : f32
      }
      // CHECK: fp8.narrow %[[SUM]] : f32 to f8E4M3FN
      %code = fp8.narrow %sum : f32 to f8E4M3FN
      memref.store %code, %out[%row] : memref<8xf8E4M3FN>
      fp8.yield
    }
    return
  }
}
