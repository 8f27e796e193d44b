// RUN: fp8-opt %s --fp8-cut-collectives=pieces=2 | FileCheck %s
// Products this small gain nothing.
// RUN: fp8-opt %s --fp8-cut-collectives=target=sm_90 | FileCheck %s --check-prefix=WHOLE
// WHOLE-NOT: fp8.join

fp8.mesh ["tp"] = [2]
!m = tensor<32x64xf32>
!half = tensor<16x64xf32>
!w = tensor<64x64xf32>

// CHECK-LABEL: @sum
// CHECK: %[[A:.*]] = fp8.scaled_matmul {{.*}} -> tensor<16x64xf32>
// CHECK-NEXT: %[[FIRST:.*]] = fp8.all_reduce sum %[[A]]
// CHECK: %[[B:.*]] = fp8.scaled_matmul
// CHECK-NEXT: %[[SECOND:.*]] = fp8.all_reduce sum %[[B]]
// CHECK-NEXT: fp8.join %[[FIRST]], %[[SECOND]]
func.func @sum(%x: !m, %w: !w) -> !m {
  %part = fp8.scaled_matmul "w" forward %x, %w : (!m, !w) -> !m
  %y = fp8.all_reduce sum %part over "tp" : !m
  return %y : !m
}

// A piece has some rows of each rank's chunk.
// CHECK-LABEL: @scatter
// CHECK: fp8.view %arg0 {{.*}} -> tensor<2x2x512xf32>
// CHECK: fp8.reduce_scatter {{.*}} chunk 8 : tensor<16x64xf32> -> tensor<8x64xf32>
// CHECK: fp8.reduce_scatter {{.*}} chunk 8
// CHECK-NEXT: fp8.join
func.func @scatter(%x: !m, %w: !w) -> !half {
  %part = fp8.scaled_matmul "w" forward %x, %w : (!m, !w) -> !m
  %y = fp8.reduce_scatter sum %part over "tp" dim 0 chunk 16 : !m -> !half
  return %y : !half
}

// CHECK-LABEL: @gather
// CHECK: %[[A:.*]] = fp8.all_gather {{.*}} chunk 8
// CHECK: %[[B:.*]] = fp8.all_gather {{.*}} chunk 8
// CHECK-NEXT: fp8.scaled_matmul "w" forward %[[A]]
// CHECK-NEXT: fp8.scaled_matmul "w" forward %[[B]]
// CHECK-NEXT: fp8.join
func.func @gather(%x: !half, %w: !w) -> !m {
  %all = fp8.all_gather %x over "tp" dim 0 chunk 16 : !half -> !m
  %y = fp8.scaled_matmul "w" forward %all, %w : (!m, !w) -> !m
  return %y : !m
}

// CHECK-LABEL: @product_read_twice
// CHECK-NOT: fp8.join
func.func @product_read_twice(%x: !m, %w: !w) -> (!m, !m) {
  %part = fp8.scaled_matmul "w" forward %x, %w : (!m, !w) -> !m
  %y = fp8.all_reduce sum %part over "tp" : !m
  return %y, %part : !m, !m
}
