// RUN: fp8-opt %s --fp8-propagate --fp8-cast-before-gather --fp8-propagate | FileCheck %s

fp8.mesh ["tp"] = [2]
!x = tensor<8x8xf32>
!q = tensor<8x8xf8E4M3FN>
!s = tensor<1x1xf32>
#rows = #fp8.sharding<[{tp}, {}]>

// CHECK-LABEL: @codes_travel
// CHECK-NEXT: %[[AMAX:.*]] = fp8.amax %arg0 {{.*}} max {tp}
// CHECK-NEXT: fp8.reshard %[[AMAX]]
// CHECK: %[[Q:.*]] = fp8.cast %arg0
// CHECK-NEXT: fp8.reshard %[[Q]] to <[{}, {}]> : tensor<8x8xf8E4M3FN>
func.func @codes_travel(%x: !x {fp8.sharding = #rows}) -> !q {
  %whole = fp8.reshard %x to <[{}, {}]> : !x
  %amax = fp8.amax %whole block [-1, -1] : !x -> !s
  %s, %d = fp8.scale exact %amax for f8E4M3FN : !s
  %q = fp8.cast %whole scale %s block [-1, -1] : (!x, !s) -> !q
  return %q : !q
}

// CHECK-LABEL: @wide_values_travel_anyway
// CHECK-NEXT: %[[WHOLE:.*]] = fp8.reshard %arg0
// CHECK-NEXT: fp8.cast %[[WHOLE]]
// CHECK-NEXT: return
func.func @wide_values_travel_anyway(%x: !x {fp8.sharding = #rows}) -> (!q, !x) {
  %whole = fp8.reshard %x to <[{}, {}]> : !x
  %q = fp8.cast %whole : (!x) -> !q
  return %q, %whole : !q, !x
}

// CHECK-LABEL: @partial_sums_combine_first
// CHECK: %[[SUM:.*]] = fp8.reshard {{.*}} : tensor<8x8xf32>
// CHECK-NEXT: fp8.cast %[[SUM]]
func.func @partial_sums_combine_first(%x: !x, %w: !x {fp8.sharding = #fp8.sharding<[{}, {tp}]>}) -> !q {
  %y = fp8.linear "w" forward %x, %w : (!x, !x) -> !x
  %q = fp8.cast %y : (!x) -> !q
  return %q : !q
}
