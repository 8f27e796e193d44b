// RUN: fp8-opt %s --fp8-check-input | FileCheck %s

fp8.mesh ["tp"] = [2]
!v = tensor<8xf32>

// CHECK-LABEL: @default_names
// CHECK-SAME: {fp8.input = "arg0"}, {{.*}} {fp8.param = "w"}, {{.*}} {fp8.input = "arg2"})
// CHECK-SAME: {fp8.output = "y"}, {{.*}} {fp8.output = "out1"}) {
func.func @default_names(%a: !v, %w: !v {fp8.param = "w"}, %b: !v) -> (!v {fp8.output = "y"}, !v) {
  return %a, %b : !v, !v
}

// CHECK-LABEL: @collectives_make_it_local
// CHECK-SAME: attributes {fp8.local}
func.func @collectives_make_it_local(%x: !v) -> !v {
  %y = fp8.all_reduce sum %x over "tp" : !v
  return %y : !v
}

// Half of the weight above.
// CHECK-LABEL: @shard_of_a_shared_weight
func.func @shard_of_a_shared_weight(%w: tensor<4xf32> {fp8.param = "w", fp8.sharding = #fp8.sharding<[{tp}]>})
    attributes {fp8.local} {
  return
}
