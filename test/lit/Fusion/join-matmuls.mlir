// RUN: fp8-opt %s --split-input-file --fp8-join-matmuls | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: fp8-opt %s --split-input-file --fp8-join-matmuls=target=sm_90 | FileCheck %s --check-prefixes=CHECK,GPU
// RUN: not fp8-opt %s --split-input-file --fp8-join-matmuls=target=sm_1 2>&1 | FileCheck %s --check-prefix=TARGET
// TARGET: unknown target 'sm_1'

!x = tensor<4x32xf8E4M3FN>
!w = tensor<16x32xf8E4M3FN>
!y = tensor<4x16xf32>

// CHECK-LABEL: @main
// CHECK-DAG: tensor.concat dim(0) %arg1, %arg3
// CHECK-DAG: tensor.concat dim(0) %arg2, %arg4
// CHECK: %[[BOTH:.*]] = fp8.scaled_matmul "a + b" {{.*}} -> tensor<4x32xf32>
// CHECK-NEXT: %[[A:.*]] = tensor.extract_slice %[[BOTH]][0, 0] [4, 16]
// CHECK-NEXT: %[[B:.*]] = tensor.extract_slice %[[BOTH]][0, 16] [4, 16]
// CHECK-NEXT: return %[[A]], %[[B]]
func.func @main(%x: !x, %a: !w {fp8.param = "a"}, %sa: tensor<16x1xf32> {fp8.param = "sa"},
                %b: !w {fp8.param = "b"}, %sb: tensor<16x1xf32> {fp8.param = "sb"}) -> (!y, !y) {
  %0 = fp8.scaled_matmul "a" forward %x, %a scale %sa block [1, -1] : (!x, !w, tensor<16x1xf32>) -> !y
  %1 = fp8.scaled_matmul "b" forward %x, %b scale %sb block [1, -1] : (!x, !w, tensor<16x1xf32>) -> !y
  return %0, %1 : !y, !y
}

// -----

!x = tensor<4x32xf8E4M3FN>
!w = tensor<16x32xf8E4M3FN>
!y = tensor<4x16xf32>
!s = tensor<1x1xf32>

// A whole weight's scale becomes each of its rows'.
// CHECK-LABEL: @main
// CPU: fp8.scaled_matmul "a + b" {{.*}} block [1, -1] : {{.*}} tensor<32x1xf32>)
// GPU-NEXT: fp8.scaled_matmul "a"
// GPU-NEXT: fp8.scaled_matmul "b"
func.func @main(%x: !x, %a: !w {fp8.param = "a"}, %sa: !s {fp8.param = "sa"},
                %b: !w {fp8.param = "b"}, %sb: !s {fp8.param = "sb"}) -> (!y, !y) {
  %0 = fp8.scaled_matmul "a" forward %x, %a scale %sa block [-1, -1] : (!x, !w, !s) -> !y
  %1 = fp8.scaled_matmul "b" forward %x, %b scale %sb block [-1, -1] : (!x, !w, !s) -> !y
  return %0, %1 : !y, !y
}

// -----

!m = tensor<16x16xf32>

// One is no weight, one is read twice, and one has another input.
// CHECK-LABEL: @main
// CHECK-NOT: tensor.concat
func.func @main(%x: !m, %a: !m {fp8.param = "a"}, %given: !m, %tied: !m {fp8.param = "tied"},
                %next: !m {fp8.param = "next"}) -> (!m, !m, !m, !m) {
  %0 = fp8.scaled_matmul "a" forward %x, %a : (!m, !m) -> !m
  %1 = fp8.scaled_matmul "given" forward %x, %given : (!m, !m) -> !m
  %2 = fp8.scaled_matmul "tied" forward %x, %tied : (!m, !m) -> !m
  %3 = fp8.scaled_matmul "next" forward %0, %next : (!m, !m) -> !m
  return %1, %2, %3, %tied : !m, !m, !m, !m
}
