// RUN: fp8-opt %s --fp8-legalize-matmuls=target=sm_90 --split-input-file --verify-diagnostics
// RUN: not fp8-opt %s --fp8-legalize-matmuls=target=sm_80 --split-input-file 2>&1 | FileCheck %s
// CHECK: unknown target 'sm_80'; the targets are cpu, sm_89, sm_90 and sm_100

func.func @fnuz(%x: tensor<8xf32>) {
  // expected-error @+1 {{'f8E4M3FNUZ' runs only on the CPU, not on sm_90}}
  %q = fp8.cast %x : (tensor<8xf32>) -> tensor<8xf8E4M3FNUZ>
  return
}

// -----

func.func @packed(%x: tensor<8x8xf32>, %w: tensor<8x8xf32, #fp8.packed>) {
  // expected-error @+1 {{is packed already}}
  %y = fp8.scaled_matmul "w" forward %x, %w : (tensor<8x8xf32>, tensor<8x8xf32, #fp8.packed>) -> tensor<8x8xf32>
  return
}
