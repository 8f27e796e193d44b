// RUN: fp8-opt %s --fp8-mix-precision | FileCheck %s --check-prefix=MASTER
// RUN: fp8-opt %s --fp8-mix-precision=param-dtype=bf16 | FileCheck %s --check-prefix=BF16
// RUN: not fp8-opt %s --fp8-mix-precision=param-dtype=i8 2>&1 | FileCheck %s --check-prefix=WRONG

// WRONG: param-dtype: 'i8' is not f32, bf16 or f16

!wide = tensor<8x8xf32>
!narrow = tensor<8x8xbf16>

// MASTER-LABEL: @only_trained_weights_get_masters
// MASTER-SAME: %arg1: tensor<8x8xf32> {fp8.param = "w"}, %arg2: tensor<8x8xbf16>
// MASTER: %[[COPY:.*]] = linalg.generic {{.*}} ins(%arg1
// MASTER: arith.truncf {{.*}} to bf16
// MASTER: %[[H:.*]] = fp8.linear "w" forward %arg0, %[[COPY]]
// MASTER-NEXT: fp8.linear "v" forward %[[H]], %arg2
func.func @only_trained_weights_get_masters(
    %x: !narrow, %w: !narrow {fp8.param = "w"}, %v: !narrow {fp8.param = "v", fp8.frozen}) -> !narrow {
  %h = fp8.linear "w" forward %x, %w : (!narrow, !narrow) -> !narrow
  %y = fp8.linear "v" forward %h, %v : (!narrow, !narrow) -> !narrow
  return %y : !narrow
}

// MASTER-LABEL: @layers_run_narrow
// MASTER-NEXT: fp8.linear "a" forward %arg0, %arg1

// Nothing is widened between two layers.
// BF16-LABEL: @layers_run_narrow
// BF16: %[[H:.*]] = fp8.linear "a" {{.*}} -> tensor<8x8xbf16>
// BF16-NOT: arith.extf
// BF16: fp8.linear "b" forward %[[H]], {{.*}} -> tensor<8x8xbf16>
// BF16: arith.extf
// BF16: return {{.*}} : tensor<8x8xf32>
func.func @layers_run_narrow(%x: !wide, %a: !wide {fp8.param = "a"}, %b: !wide {fp8.param = "b"}) -> !wide {
  %h = fp8.linear "a" forward %x, %a : (!wide, !wide) -> !wide
  %y = fp8.linear "b" forward %h, %b : (!wide, !wide) -> !wide
  return %y : !wide
}
