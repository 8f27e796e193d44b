// RUN: fp8-opt %s --split-input-file --fp8-differentiate --verify-diagnostics | FileCheck %s
// RUN: fp8-opt %{inputs}/two-layers.mlir --fp8-differentiate | FileCheck %s --check-prefix=KEPT
// RUN: fp8-opt %{inputs}/two-layers.mlir --fp8-differentiate='recompute=* reduce-dtype=bf16' | FileCheck %s --check-prefix=AGAIN

// A gradient is finished as early as it can be, and the input gets none.
// KEPT: {fp8.output = "up.grad"}{{.*}}{fp8.output = "down.grad"}
// KEPT: fp8.linear "down" forward
// KEPT-NOT: forward
// KEPT: fp8.linear "down" input_grad
// KEPT: %[[DOWN:.*]] = fp8.linear "down" weight_grad
// KEPT-NEXT: fp8.gradient "down" %[[DOWN]]
// KEPT-NOT: {{input_grad|forward}}
// KEPT: fp8.gradient "up"

// AGAIN: fp8.linear "down" forward
// AGAIN-DAG: %[[X:.*]] = fp8.barrier %arg0
// AGAIN-DAG: %[[UP:.*]] = fp8.barrier %arg1
// AGAIN: fp8.linear "up" forward %[[X]], %[[UP]]
// AGAIN: fp8.gradient "down" {{.*}} -> tensor<16x32xbf16>

!t = tensor<1x1xf32>

// CHECK-LABEL: @main
// CHECK: %[[SECOND:.*]] = fp8.linear "tied" weight_grad
// CHECK: %[[FIRST:.*]] = fp8.linear "tied" weight_grad
// CHECK: %[[SUM:.*]] = linalg.generic {{.*}} ins(%[[SECOND]], %[[FIRST]]
// CHECK: arith.addf
// CHECK: fp8.gradient "tied" %[[SUM]]
func.func @main(%x: !t, %w: !t {fp8.param = "tied"}) -> !t {
  %h = fp8.linear "tied" forward %x, %w : (!t, !t) -> !t
  %y = fp8.linear "tied" forward %h, %w : (!t, !t) -> !t
  return %y : !t
}

// -----

!t = tensor<1x1xf32>

// A frozen layer only passes the gradient on, and none goes through a detach.
// CHECK: no gradient reaches it
// CHECK-LABEL: @main
// CHECK-NOT: _grad
// CHECK: fp8.linear "frozen" input_grad
// CHECK-NOT: _grad
// CHECK: fp8.linear "trained" weight_grad
// CHECK-NOT: _grad
func.func @main(%x: !t, %a: !t {fp8.param = "cut"}, %b: !t {fp8.param = "trained"},
                %c: !t {fp8.param = "frozen", fp8.frozen}) -> !t {
  %0 = fp8.linear "cut" forward %x, %a : (!t, !t) -> !t
  %1 = fp8.detach %0 : !t
  %2 = fp8.linear "trained" forward %1, %b : (!t, !t) -> !t
  %3 = fp8.linear "frozen" forward %2, %c : (!t, !t) -> !t
  return %3 : !t
}

// -----

// expected-error @+1 {{must return the loss first, as a single float}}
func.func @main(%w: tensor<2xf32> {fp8.param = "w"}) -> tensor<2xf32> {
  return %w : tensor<2xf32>
}

// -----

// expected-error @+1 {{there is nothing to train}}
func.func @main(%x: tensor<f32>, %w: tensor<f32> {fp8.param = "w"}) -> tensor<f32> {
  return %x : tensor<f32>
}

// -----

// expected-error @+1 {{it is differentiated already}}
func.func @main(%w: tensor<f32> {fp8.param = "w"}) -> tensor<f32> {
  %kept = fp8.barrier %w : tensor<f32>
  return %kept : tensor<f32>
}
