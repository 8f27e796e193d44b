// RUN: fp8-opt %s --fp8-overlap=memory=1000000000 | FileCheck %s
// RUN: fp8-opt %s --fp8-overlap=memory=1000 | FileCheck %s --check-prefix=TIGHT

!m = tensor<4096x4096xbf16>
!shard = tensor<2048x4096xbf16>

module attributes {fp8.target = "sm_90"} {
  fp8.mesh ["dp"] = [2]

  // CHECK-LABEL: @gather_starts_early
  // CHECK-NEXT: fp8.all_gather
  // CHECK-NEXT: fp8.scaled_matmul "a"
  // TIGHT-LABEL: @gather_starts_early
  // TIGHT-NEXT: fp8.scaled_matmul "a"
  // TIGHT-NEXT: fp8.all_gather
  func.func @gather_starts_early(%x: !m, %a: !m, %shard: !shard) -> !m {
    %h = fp8.scaled_matmul "a" forward %x, %a : (!m, !m) -> !m
    %b = fp8.all_gather %shard over "dp" dim 0 chunk 2048 : !shard -> !m
    %y = fp8.scaled_matmul "b" forward %h, %b : (!m, !m) -> !m
    return %y : !m
  }

  // CHECK-LABEL: @work_fills_a_wait
  // CHECK-NEXT: fp8.all_reduce
  // CHECK-NEXT: fp8.scaled_matmul "free"
  // CHECK-NEXT: fp8.scaled_matmul "waits"
  // TIGHT-LABEL: @work_fills_a_wait
  // TIGHT-NEXT: fp8.all_reduce
  // TIGHT-NEXT: fp8.scaled_matmul "waits"
  func.func @work_fills_a_wait(%x: !m, %w: !m) -> !m {
    %sum = fp8.all_reduce sum %x over "dp" : !m
    %a = fp8.scaled_matmul "waits" forward %sum, %w : (!m, !m) -> !m
    %b = fp8.scaled_matmul "free" forward %x, %w : (!m, !m) -> !m
    %y = fp8.scaled_matmul "both" forward %a, %b : (!m, !m) -> !m
    return %y : !m
  }

  // The second could start at once, but another class of ranks may not see it so.
  // CHECK-LABEL: @collectives_keep_their_order
  // CHECK-NEXT: fp8.scaled_matmul "a"
  // CHECK-NEXT: fp8.all_reduce
  // CHECK-NEXT: fp8.all_gather
  func.func @collectives_keep_their_order(%x: !m, %shard: !shard) -> !m {
    %h = fp8.scaled_matmul "a" forward %x, %x : (!m, !m) -> !m
    %sum = fp8.all_reduce sum %h over "dp" : !m
    %b = fp8.all_gather %shard over "dp" dim 0 chunk 2048 : !shard -> !m
    %y = fp8.scaled_matmul "b" forward %sum, %b : (!m, !m) -> !m
    return %y : !m
  }
}
