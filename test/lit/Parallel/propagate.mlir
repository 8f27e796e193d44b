// RUN: fp8-opt %s --fp8-normalize --fp8-propagate | FileCheck %s

fp8.mesh ["dp", "tp"] = [2, 2]
!m = tensor<8x8xf32>
!v = tensor<8xf32>
#whole = #fp8.sharding<[{}, {}]>
#rows = #fp8.sharding<[{tp}, {}]>
#columns = #fp8.sharding<[{}, {tp}]>

// CHECK: {name = "colwise", style = "colwise"}, {name = "rowwise", style = "rowwise"}
// CHECK-SAME: tensor.collapse_shape cannot keep dimension 1 split over tp

// The sharding flows back into the bias.
// CHECK-LABEL: @colwise
// CHECK-SAME: %arg2: tensor<8xf32> {fp8.sharding = #fp8.sharding<[{tp:4}]>}
// CHECK-NEXT: fp8.linear {{.*}} [#fp8.sharding<[{}, {tp:4}]>]
// CHECK-NEXT: return
func.func @colwise(%x: !m, %w: !m {fp8.sharding = #rows}, %b: !v) -> !m {
  %y = fp8.linear "colwise" forward %x, %w bias %b : (!m, !m, !v) -> !m
  return %y : !m
}

// The weight decides, so the input moves.
// CHECK-LABEL: @rowwise
// CHECK-NEXT: %[[X:.*]] = fp8.reshard %arg0 to <[{}, {tp:4}]>
// CHECK-NEXT: %[[Y:.*]] = fp8.linear "rowwise" forward %[[X]], %arg1 {{.*}} sum {tp}>]
// CHECK-NEXT: fp8.reshard %[[Y]] to <[{}, {}]>
func.func @rowwise(%x: !m {fp8.sharding = #rows}, %w: !m {fp8.sharding = #columns}) -> !m {
  %y = fp8.linear "rowwise" forward %x, %w : (!m, !m) -> !m
  return %y : !m
}

// CHECK-LABEL: @partial_sums_add_before_they_combine
// CHECK-NOT: fp8.reshard
// CHECK: arith.addf
// CHECK: fp8.reshard
// CHECK: math.exp
func.func @partial_sums_add_before_they_combine(%x: !m, %w: !m {fp8.sharding = #columns}) -> !m {
  %a = fp8.linear "a" forward %x, %w : (!m, !m) -> !m
  %b = fp8.linear "b" forward %x, %w : (!m, !m) -> !m
  %sum = arith.addf %a, %b : !m
  %y = math.exp %sum : !m
  return %y : !m
}

// CHECK-LABEL: @partial_sums_with_different_splits
// CHECK-SAME: -> (tensor<8x8xf32> {fp8.sharding = #fp8.sharding<[{dp:4}, {}]>})
func.func @partial_sums_with_different_splits(%x: !m {fp8.sharding = #fp8.sharding<[{dp}, {}]>},
    %z: !m {fp8.sharding = #whole}, %w: !m {fp8.sharding = #columns}) -> !m {
  %a = fp8.linear "a" forward %x, %w : (!m, !m) -> !m
  %b = fp8.linear "b" forward %z, %w : (!m, !m) -> !m
  %sum = arith.addf %a, %b : !m
  return %sum : !m
}

// CHECK-LABEL: @amax_is_partial_where_its_block_is_cut
// CHECK-NEXT: block [-1, -1] {fp8.sharding = [#fp8.sharding<[{}, {}], max {dp, tp}>]}
// CHECK-NEXT: block [1, -1] {fp8.sharding = [#fp8.sharding<[{dp:4}, {}], max {tp}>]}
// CHECK-NEXT: block [4, 2] {fp8.sharding = [#fp8.sharding<[{dp:1}, {tp:2}]>]}
func.func @amax_is_partial_where_its_block_is_cut(%x: !m {fp8.sharding = #fp8.sharding<[{dp}, {tp}]>})
    -> (tensor<1x1xf32>, tensor<8x1xf32>, tensor<2x4xf32>) {
  %a = fp8.amax %x block [-1, -1] : !m -> tensor<1x1xf32>
  %b = fp8.amax %x block [1, -1] : !m -> tensor<8x1xf32>
  %c = fp8.amax %x block [4, 2] : !m -> tensor<2x4xf32>
  return %a, %b, %c : tensor<1x1xf32>, tensor<8x1xf32>, tensor<2x4xf32>
}

// CHECK-LABEL: @reshape_keeps_an_outer_split
// CHECK-NEXT: tensor.collapse_shape %arg0 {{.*}} [#fp8.sharding<[{tp:32}]>]
func.func @reshape_keeps_an_outer_split(%x: !m {fp8.sharding = #rows}) -> tensor<64xf32> {
  %y = tensor.collapse_shape %x [[0, 1]] : !m into tensor<64xf32>
  return %y : tensor<64xf32>
}

// CHECK-LABEL: @reshape_makes_parts_of_an_inner_split
// CHECK-NEXT: tensor.collapse_shape {{.*}} [#fp8.sharding<[{tp:12 parts [1, 1, 1]}]>]
func.func @reshape_makes_parts_of_an_inner_split(%x: tensor<3x8xf32> {fp8.sharding = #columns}) -> tensor<24xf32> {
  %y = tensor.collapse_shape %x [[0, 1]] : tensor<3x8xf32> into tensor<24xf32>
  return %y : tensor<24xf32>
}

// CHECK-LABEL: @reshape_loses_the_inner_of_two_splits
// CHECK-NEXT: fp8.reshard %arg0 to <[{dp:4}, {}]>
func.func @reshape_loses_the_inner_of_two_splits(%x: !m {fp8.sharding = #fp8.sharding<[{dp}, {tp}]>}) -> tensor<64xf32> {
  %y = tensor.collapse_shape %x [[0, 1]] : !m into tensor<64xf32>
  return %y : tensor<64xf32>
}

// No collective multiplies.
// CHECK-LABEL: @product_gathers
// CHECK-NEXT: fp8.reshard %arg0 to <[{}, {}]>
func.func @product_gathers(%x: !m {fp8.sharding = #columns}, %init: !v) -> !v {
  %y = linalg.reduce { arith.mulf } ins(%x : !m) outs(%init : !v) dimensions = [1]
  return %y : !v
}

// CHECK-LABEL: @reversal_gathers
// CHECK-NEXT: fp8.reshard %arg0 to <[{}, {}]>
func.func @reversal_gathers(%x: !m {fp8.sharding = #rows}) -> !m {
  %y = tensor.extract_slice %x[7, 0] [8, 4] [-1, 1] : !m to tensor<8x4xf32>
  %z = tensor.concat dim(1) %y, %y : (tensor<8x4xf32>, tensor<8x4xf32>) -> !m
  return %z : !m
}

// CHECK-LABEL: @state_returns_as_it_came
// CHECK-NEXT: fp8.reshard %arg1 to <[{tp:4}, {}]>
func.func @state_returns_as_it_came(%old: !m {fp8.state = "s", fp8.sharding = #rows},
                                    %new: !m {fp8.sharding = #columns}) -> (!m {fp8.state = "s"}) {
  return %new : !m
}

// Both steps of the broadcast are sliced at their source.
// CHECK-LABEL: @broadcast_is_computed_in_slices
// CHECK: %[[WIDE:.*]] = linalg.generic {{.*}} ins(%arg1 {{.*}} [#fp8.sharding<[{}, {tp:4}]>]
// CHECK: %[[NEGATED:.*]] = linalg.generic {{.*}} ins(%[[WIDE]] : {{.*}} [#fp8.sharding<[{}, {tp:4}]>]
// CHECK: linalg.generic {{.*}} ins(%arg0, %[[NEGATED]] :
func.func @broadcast_is_computed_in_slices(%x: !m {fp8.sharding = #columns},
                                           %v: !v {fp8.sharding = #fp8.sharding<[{}]>}) -> !m {
  %empty = tensor.empty() : !m
  %wide = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                          iterator_types = ["parallel", "parallel"]} ins(%v : !v) outs(%empty : !m) {
  ^bb0(%in: f32, %out: f32):
    %exp = math.exp %in : f32
    linalg.yield %exp : f32
  } -> !m
  %negated = arith.negf %wide : !m
  %y = arith.mulf %x, %negated : !m
  return %y : !m
}
