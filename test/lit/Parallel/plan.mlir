// The automatic plan.

// RUN: fp8-opt %s --split-input-file --fp8-normalize --fp8-plan=mesh=tp=2 | FileCheck %s

!m = tensor<8x8xf32>

// CHECK-LABEL: @gated
// CHECK-SAME: "up", fp8.sharding = #fp8.sharding<[{tp:4}, {}]>
// CHECK-SAME: "gate", fp8.sharding = #fp8.sharding<[{tp:4}, {}]>
// CHECK-SAME: "down", fp8.sharding = #fp8.sharding<[{}, {tp:4}]>
func.func @gated(%x: !m, %up: !m {fp8.param = "up"}, %gate: !m {fp8.param = "gate"}, %down: !m {fp8.param = "down"}) -> !m {
  %a = fp8.linear "up" forward %x, %up : (!m, !m) -> !m
  %b = fp8.linear "gate" forward %x, %gate : (!m, !m) -> !m
  %h = arith.mulf %a, %b : !m
  %y = fp8.linear "down" forward %h, %down : (!m, !m) -> !m
  return %y : !m
}

// -----

!m = tensor<8x8xf32>

// CHECK-LABEL: @chain
// CHECK-SAME: "a", fp8.sharding = #fp8.sharding<[{tp:4}, {}]>
// CHECK-SAME: "b", fp8.sharding = #fp8.sharding<[{}, {tp:4}]>
// CHECK-SAME: "c", fp8.sharding = #fp8.sharding<[{tp:4}, {}]>
// CHECK-SAME: "d", fp8.sharding = #fp8.sharding<[{}, {tp:4}]>
func.func @chain(%x: !m, %a: !m {fp8.param = "a"}, %b: !m {fp8.param = "b"},
                 %c: !m {fp8.param = "c"}, %d: !m {fp8.param = "d"}) -> !m {
  %1 = fp8.linear "a" forward %x, %a : (!m, !m) -> !m
  %2 = fp8.linear "b" forward %1, %b : (!m, !m) -> !m
  %3 = fp8.linear "c" forward %2, %c : (!m, !m) -> !m
  %4 = fp8.linear "d" forward %3, %d : (!m, !m) -> !m
  return %4 : !m
}

// -----

!m = tensor<8x8xf32>

// The pair is the block's two layers, not those that write and read the stream.
// CHECK-LABEL: @residual_stream
// CHECK-SAME: "up", fp8.sharding = #fp8.sharding<[{tp:4}, {}]>
// CHECK-SAME: "down", fp8.sharding = #fp8.sharding<[{}, {tp:4}]>
// CHECK-SAME: "head", fp8.sharding = #fp8.sharding<[{tp:4}, {}]>
func.func @residual_stream(%x: !m, %embed: !m {fp8.param = "embed"}, %up: !m {fp8.param = "up"},
                           %down: !m {fp8.param = "down"}, %head: !m {fp8.param = "head"}) -> !m {
  %stream = fp8.linear "embed" forward %x, %embed : (!m, !m) -> !m
  %h = fp8.linear "up" forward %stream, %up : (!m, !m) -> !m
  %update = fp8.linear "down" forward %h, %down : (!m, !m) -> !m
  %sum = arith.addf %stream, %update : !m
  %y = fp8.linear "head" forward %sum, %head : (!m, !m) -> !m
  return %y : !m
}

// -----

!x = tensor<8x48xf32>
!w = tensor<48x48xf32>
!heads = tensor<8x3x16xf32>

// Three heads of 16 are dealt out as two and one, not as 24 features each.
// CHECK-LABEL: @heads
// CHECK-SAME: "v", fp8.sharding = #fp8.sharding<[{tp:32}, {}]>
// CHECK-SAME: "o", fp8.sharding = #fp8.sharding<[{}, {tp:32}]>
func.func @heads(%x: !x, %v: !w {fp8.param = "v"}, %o: !w {fp8.param = "o"}) -> !x {
  %values = fp8.linear "v" forward %x, %v : (!x, !w) -> !x
  %heads = tensor.expand_shape %values [[0], [1, 2]] output_shape [8, 3, 16] : !x into !heads
  %mixed = linalg.softmax dimension(2) ins(%heads : !heads) outs(%heads : !heads) -> !heads
  %flat = tensor.collapse_shape %mixed [[0], [1, 2]] : !heads into !x
  %y = fp8.linear "o" forward %flat, %o : (!x, !w) -> !x
  return %y : !x
}

// -----

!m = tensor<8x8xf32>

// CHECK-LABEL: @stated_shardings_stay
// CHECK-SAME: {fp8.sharding = #fp8.sharding<[{tp}, {}]>}
// CHECK-SAME: "w", fp8.sharding = #fp8.sharding<[{}, {}]>
fp8.mesh ["tp"] = [2]
func.func @stated_shardings_stay(%x: !m {fp8.sharding = #fp8.sharding<[{tp}, {}]>},
                                 %w: !m {fp8.param = "w", fp8.sharding = #fp8.sharding<[{}, {}]>}) -> !m {
  %y = fp8.linear "w" forward %x, %w : (!m, !m) -> !m
  return %y : !m
}

// -----

!m = tensor<8x8xf32>

// One weight cannot be split both ways, so its layers make no pair.
// CHECK-LABEL: @tied_weight
// CHECK: fp8.reshard %arg1 to <[{tp:4}, {}]>
// CHECK: fp8.linear "first"
// CHECK: fp8.reshard %arg1 to <[{tp:4}, {}]>
// CHECK: fp8.linear "second"
func.func @tied_weight(%x: !m, %w: !m {fp8.param = "w"}) -> !m {
  %h = fp8.linear "first" forward %x, %w : (!m, !m) -> !m
  %y = fp8.linear "second" forward %h, %w : (!m, !m) -> !m
  return %y : !m
}
