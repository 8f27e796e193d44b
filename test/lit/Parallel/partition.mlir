// RUN: fp8-opt %s --split-input-file --fp8-propagate --fp8-partition | FileCheck %s
// RUN: not fp8-opt %s --split-input-file --fp8-partition 2>&1 | FileCheck %s --check-prefix=EARLY
// EARLY: this has no sharding; propagate first

fp8.mesh ["dp", "tp"] = [2, 2]
!m = tensor<8x8xf32>
#whole = #fp8.sharding<[{}, {}]>
#rows = #fp8.sharding<[{tp}, {}]>
#columns = #fp8.sharding<[{}, {tp}]>

// CHECK-LABEL: @slice
// CHECK-SAME: -> (tensor<4x8xf32> {fp8.shape = array<i64: 8, 8>, fp8.sharding = #fp8.sharding<[{tp:4}, {}]>})
// CHECK-SAME: attributes {fp8.local}
// CHECK-NEXT: fp8.all_slice %arg0 over "tp" dim 0 chunk 4
func.func @slice(%x: !m {fp8.sharding = #whole}) -> (!m {fp8.sharding = #rows}) {
  return %x : !m
}

// CHECK-LABEL: @gather_inner_axis_first
// CHECK-NEXT: fp8.all_gather %arg0 over "tp" dim 0 chunk 2
// CHECK-NEXT: fp8.all_gather %{{.*}} over "dp" dim 0 chunk 4
func.func @gather_inner_axis_first(%x: !m {fp8.sharding = #fp8.sharding<[{dp, tp}, {}]>}) -> (!m {fp8.sharding = #whole}) {
  return %x : !m
}

// CHECK-LABEL: @all_to_all
// CHECK-NEXT: fp8.all_to_all %arg0 over "tp" gather 0 chunk 4 slice 1 chunk 4
// CHECK-NEXT: return
func.func @all_to_all(%x: !m {fp8.sharding = #rows}) -> (!m {fp8.sharding = #columns}) {
  return %x : !m
}

// CHECK-LABEL: @slice_before_gather
// CHECK-NEXT: fp8.all_slice %arg0 over "dp" dim 1
// CHECK-NEXT: fp8.all_gather %{{.*}} over "tp" dim 0 chunk 4 : tensor<4x4xf32>
func.func @slice_before_gather(%x: !m {fp8.sharding = #rows}) -> (!m {fp8.sharding = #fp8.sharding<[{}, {dp}]>}) {
  return %x : !m
}

// CHECK-LABEL: @one_rank_adds_the_bias
// CHECK: fp8.axis_index "tp"
// CHECK: %[[BIAS:.*]] = linalg.generic
// CHECK: arith.select
// CHECK: %[[Y:.*]] = fp8.linear {{.*}} bias %[[BIAS]] : (tensor<8x4xf32>, tensor<8x4xf32>,
// CHECK-NEXT: fp8.all_reduce sum %[[Y]] over "tp"
func.func @one_rank_adds_the_bias(%x: !m, %w: !m {fp8.sharding = #columns}, %b: tensor<8xf32>) -> !m {
  %y = fp8.linear "w" forward %x, %w bias %b : (!m, !m, tensor<8xf32>) -> !m
  return %y : !m
}

// CHECK-LABEL: @indices_count_from_the_whole
// CHECK-DAG: fp8.axis_index "tp"
// CHECK-DAG: %[[INDEX:.*]] = linalg.index 0
// CHECK-DAG: %[[CHUNK:.*]] = arith.constant 4 : index
// CHECK: %[[START:.*]] = arith.muli %{{.*}}, %[[CHUNK]]
// CHECK: arith.addi %[[INDEX]], %[[START]]
func.func @indices_count_from_the_whole(%x: tensor<8xindex> {fp8.sharding = #fp8.sharding<[{tp}]>}) -> tensor<8xindex> {
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%x : tensor<8xindex>) {
  ^bb0(%unused: index):
    %i = linalg.index 0 : index
    linalg.yield %i : index
  } -> tensor<8xindex>
  return %y : tensor<8xindex>
}

// -----

// Five rows over four ranks are 2, 2, 1 and 0. The empty rank still takes part.
// CHECK-LABEL: fp8.mesh ["tp"] = [4]
// CHECK: (%arg0: tensor<2x8xf32> {{.*}} {fp8.entry = "uneven", fp8.local, fp8.ranks = array<i64: 0, 1>}
// CHECK: fp8.all_reduce max
// CHECK: (%arg0: tensor<1x8xf32> {{.*}} {fp8.entry = "uneven", fp8.local, fp8.ranks = array<i64: 2>}
// CHECK: fp8.all_reduce max
// CHECK: (%arg0: tensor<0x8xf32> {{.*}} {fp8.entry = "uneven", fp8.local, fp8.ranks = array<i64: 3>}
// CHECK: fp8.all_reduce max
// CHECK-NOT: fp8.entry = "uneven"
fp8.mesh ["tp"] = [4]
func.func @uneven(%x: tensor<5x8xf32> {fp8.sharding = #fp8.sharding<[{tp}, {}]>}) -> tensor<1x1xf32> {
  %amax = fp8.amax %x block [-1, -1] : tensor<5x8xf32> -> tensor<1x1xf32>
  return %amax : tensor<1x1xf32>
}

// -----

// CHECK-LABEL: func @slice_of_an_empty_shard
// CHECK: -> (tensor<0x4xf32>
fp8.mesh ["dp"] = [2]
func.func @slice_of_an_empty_shard(%x: tensor<1x8xf32> {fp8.sharding = #fp8.sharding<[{dp}, {}]>}) -> tensor<1x4xf32> {
  %y = tensor.extract_slice %x[0, 4] [1, 4] [1, 1] : tensor<1x8xf32> to tensor<1x4xf32>
  return %y : tensor<1x4xf32>
}
