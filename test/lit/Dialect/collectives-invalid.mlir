// RUN: fp8-opt %s --split-input-file --verify-diagnostics

fp8.mesh ["tp"] = [2]
func.func @axis_index_c1() {
  // expected-error @+1 {{names 'dp', which is not an axis of the mesh}}
  %i = fp8.axis_index "dp" : tensor<i64>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_slice_c1(%x: tensor<8xf32>) {
  // expected-error @+1 {{names 'dp', which is not an axis of the mesh}}
  %y = fp8.all_slice %x over "dp" dim 0 chunk 4 : tensor<8xf32> -> tensor<4xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_slice_c2_dim(%x: tensor<8xf32>) {
  // expected-error @+1 {{names dimension 1 of a tensor of 1}}
  %y = fp8.all_slice %x over "tp" dim 1 chunk 4 : tensor<8xf32> -> tensor<4xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_slice_c2_cover(%x: tensor<8xf32>) {
  // expected-error @+1 {{has chunks of 3, which do not cover 8}}
  %y = fp8.all_slice %x over "tp" dim 0 chunk 3 : tensor<8xf32> -> tensor<3xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_slice_c2_uneven(%x: tensor<7xf32>) {
  // expected-error @+1 {{has a chunk of shape [4], but rank 1's is [3]}}
  %y = fp8.all_slice %x over "tp" dim 0 chunk 4 : tensor<7xf32> -> tensor<4xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_reduce_c1(%x: tensor<8xf32>) {
  // expected-error @+1 {{names 'dp', which is not an axis of the mesh}}
  %y = fp8.all_reduce sum %x over "dp" : tensor<8xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_reduce_c2_none() {
  // expected-error @+1 {{needs an input}}
  "fp8.all_reduce"() <{axis = "tp", combiner = 0 : i32}> : () -> ()
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_reduce_c2_mixed(%x: tensor<8xf32>, %y: tensor<8xbf16>) {
  // expected-error @+1 {{mixes 'f32' with 'bf16'}}
  %a, %b = fp8.all_reduce sum %x, %y over "tp" : tensor<8xf32>, tensor<8xbf16>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_reduce_c2_float8(%x: tensor<8xf8E4M3FN>) {
  // expected-error @+1 {{cannot combine 'f8E4M3FN'}}
  %y = fp8.all_reduce sum %x over "tp" : tensor<8xf8E4M3FN>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_gather_c1(%x: tensor<4xf32>) {
  // expected-error @+1 {{names 'dp', which is not an axis of the mesh}}
  %y = fp8.all_gather %x over "dp" dim 0 chunk 4 : tensor<4xf32> -> tensor<8xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_gather_c2(%x: tensor<4xf32>) {
  // expected-error @+1 {{has a chunk of shape [4], but rank 1's is [2]}}
  %y = fp8.all_gather %x over "tp" dim 0 chunk 4 : tensor<4xf32> -> tensor<6xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @reduce_scatter_c1(%x: tensor<8xf32>) {
  // expected-error @+1 {{names 'dp', which is not an axis of the mesh}}
  %y = fp8.reduce_scatter sum %x over "dp" dim 0 chunk 4 : tensor<8xf32> -> tensor<4xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @reduce_scatter_c2(%x: tensor<8xf32>) {
  // expected-error @+1 {{has a chunk of shape [8], but rank 0's is [4]}}
  %y = fp8.reduce_scatter sum %x over "tp" dim 0 chunk 4 : tensor<8xf32> -> tensor<8xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @reduce_scatter_c3(%x: tensor<8xi8>) {
  // expected-error @+1 {{cannot combine 'i8'}}
  %y = fp8.reduce_scatter max %x over "tp" dim 0 chunk 4 : tensor<8xi8> -> tensor<4xi8>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_to_all_c1(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{names 'dp', which is not an axis of the mesh}}
  %y = fp8.all_to_all %x over "dp" gather 0 chunk 4 slice 1 chunk 3 : tensor<4x6xf32> -> tensor<8x3xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_to_all_c2_gather(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{has chunks of 4, which do not cover 9}}
  %y = fp8.all_to_all %x over "tp" gather 0 chunk 4 slice 1 chunk 3 : tensor<4x6xf32> -> tensor<9x3xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_to_all_c2_slice(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{has a chunk of shape [8, 2], but rank 0's is [8, 3]}}
  %y = fp8.all_to_all %x over "tp" gather 0 chunk 4 slice 1 chunk 3 : tensor<4x6xf32> -> tensor<8x2xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_to_all_c3(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{with one row for each of the 2 ranks}}
  %y = fp8.all_to_all %x over "tp" gather 0 chunk 1 slice 0 chunk 1 : tensor<4x6xf32> -> tensor<4x6xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @broadcast_c1_axis(%x: tensor<8xf32>) {
  // expected-error @+1 {{names 'dp', which is not an axis of the mesh}}
  %y = fp8.broadcast %x over "dp" from 0 : tensor<8xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @broadcast_c1_peer(%x: tensor<8xf32>) {
  // expected-error @+1 {{names position 2 on an axis of 2 ranks}}
  %y = fp8.broadcast %x over "tp" from 2 : tensor<8xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @send_c1(%x: tensor<8xf32>) {
  // expected-error @+1 {{names position -1 on an axis of 2 ranks}}
  fp8.send %x over "tp" to -1 : tensor<8xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @send_c2(%x: tensor<8xf32>) {
  // expected-error @+1 {{makes rank 1 its own peer}}
  fp8.send %x over "tp" to 1 : tensor<8xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @recv_c1() {
  // expected-error @+1 {{names 'dp', which is not an axis of the mesh}}
  %x = fp8.recv over "dp" from 0 : tensor<8xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @recv_c2() attributes {fp8.ranks = array<i64: 0>} {
  // expected-error @+1 {{makes rank 0 its own peer}}
  %x = fp8.recv over "tp" from 0 : tensor<8xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_reduce_c3_max(%x: tensor<8xf32>) {
  // expected-error @+1 {{takes a maximum, which has no wire}}
  %y = fp8.all_reduce max %x over "tp" wire bf16 : tensor<8xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_gather_c3(%x: tensor<4xi32>) {
  // expected-error @+1 {{cannot narrow 'i32' to f16}}
  %y = fp8.all_gather %x over "tp" dim 0 chunk 4 wire f16 : tensor<4xi32> -> tensor<8xi32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @reduce_scatter_c3_wire(%x: tensor<8xbf16>) {
  // expected-error @+1 {{cannot narrow 'bf16' to f16}}
  %y = fp8.reduce_scatter sum %x over "tp" dim 0 chunk 4 wire f16 : tensor<8xbf16> -> tensor<4xbf16>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @all_to_all_c4(%x: tensor<2xf8E4M3FN>) {
  // expected-error @+1 {{cannot narrow 'f8E4M3FN' to e5m2}}
  %y = fp8.all_to_all %x over "tp" gather 0 chunk 1 slice 0 chunk 1 wire e5m2 : tensor<2xf8E4M3FN> -> tensor<2xf8E4M3FN>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @broadcast_c2(%x: tensor<2xf8E4M3FN>) {
  // expected-error @+1 {{cannot narrow 'f8E4M3FN' to bf16}}
  %y = fp8.broadcast %x over "tp" from 0 wire bf16 : tensor<2xf8E4M3FN>
  return
}
