// RUN: fp8-opt %s | fp8-opt | FileCheck %s
// RUN: fp8-opt %s --mlir-print-op-generic | fp8-opt | FileCheck %s
// RUN: fp8-opt %s --emit-bytecode | fp8-opt | FileCheck %s

// CHECK: fp8.mesh ["dp", "tp"] = [2, 2]
fp8.mesh ["dp", "tp"] = [2, 2]

// CHECK-LABEL: @shardings
// CHECK-SAME: #fp8.sharding<[]>
// CHECK-SAME: #fp8.sharding<[{dp:128, tp:64}, {}]>
// CHECK-SAME: #fp8.sharding<[{dp}], sum {tp}>
// CHECK-SAME: #fp8.sharding<[{}], max {dp, tp}>
// CHECK-SAME: #fp8.sharding<[{"not a keyword":3}]>
func.func private @shardings() attributes {all = [
  #fp8.sharding<[]>, #fp8.sharding<[{dp:128, tp:64}, {}]>, #fp8.sharding<[{dp}], sum {tp}>,
  #fp8.sharding<[{}], max {dp, tp}>, #fp8.sharding<[{"not a keyword":3}]>]}

// CHECK-LABEL: @reshard
func.func @reshard(%x: tensor<8x6xf32>) {
  // CHECK: fp8.reshard %arg0 to <[{tp}, {dp:4}]> : tensor<8x6xf32>
  %y = fp8.reshard %x to <[{tp}, {dp:4}]> : tensor<8x6xf32>
  return
}

// CHECK-LABEL: @collectives
func.func @collectives(%x: tensor<4x6xf32>, %y: tensor<2xf32>) {
  // CHECK: fp8.axis_index "tp" : tensor<i64>
  %position = fp8.axis_index "tp" : tensor<i64>
  // CHECK: fp8.all_slice %arg0 over "tp" dim 1 chunk 3 : tensor<4x6xf32> -> tensor<4x3xf32>
  %slice = fp8.all_slice %x over "tp" dim 1 chunk 3 : tensor<4x6xf32> -> tensor<4x3xf32>
  // CHECK: fp8.all_reduce max %arg0, %arg1 over "dp" : tensor<4x6xf32>, tensor<2xf32>
  %a, %b = fp8.all_reduce max %x, %y over "dp" : tensor<4x6xf32>, tensor<2xf32>
  // CHECK: fp8.all_gather %arg0 over "tp" dim 0 chunk 4 : tensor<4x6xf32> -> tensor<8x6xf32>
  %whole = fp8.all_gather %x over "tp" dim 0 chunk 4 : tensor<4x6xf32> -> tensor<8x6xf32>
  // CHECK: fp8.reduce_scatter sum %arg0 over "tp" dim 0 chunk 2 : tensor<4x6xf32> -> tensor<2x6xf32>
  %sum = fp8.reduce_scatter sum %x over "tp" dim 0 chunk 2 : tensor<4x6xf32> -> tensor<2x6xf32>
  // CHECK: fp8.all_to_all %arg0 over "tp" gather 0 chunk 4 slice 1 chunk 3 : tensor<4x6xf32> -> tensor<8x3xf32>
  %columns = fp8.all_to_all %x over "tp" gather 0 chunk 4 slice 1 chunk 3 : tensor<4x6xf32> -> tensor<8x3xf32>
  // CHECK: fp8.all_to_all %arg1 over "tp" gather 0 chunk 1 slice 0 chunk 1
  %swapped = fp8.all_to_all %y over "tp" gather 0 chunk 1 slice 0 chunk 1 : tensor<2xf32> -> tensor<2xf32>
  // CHECK: fp8.broadcast %arg1 over "dp" from 1 : tensor<2xf32>
  %second = fp8.broadcast %y over "dp" from 1 : tensor<2xf32>
  return
}

// CHECK-LABEL: @one_class
// CHECK-SAME: fp8.ranks = array<i64: 1, 3>
func.func @one_class(%x: tensor<0xf32>) attributes {fp8.local, fp8.ranks = array<i64: 1, 3>} {
  // CHECK: fp8.all_gather %arg0 over "tp" dim 0 chunk 4 : tensor<0xf32> -> tensor<3xf32>
  %whole = fp8.all_gather %x over "tp" dim 0 chunk 4 : tensor<0xf32> -> tensor<3xf32>
  // CHECK: fp8.send %{{.*}} over "tp" to 0 : tensor<3xf32>
  fp8.send %whole over "tp" to 0 : tensor<3xf32>
  // CHECK: fp8.recv over "tp" from 0 : tensor<8xf32>
  %received = fp8.recv over "tp" from 0 : tensor<8xf32>
  return
}
