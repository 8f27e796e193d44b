// RUN: fp8-opt %s --split-input-file --verify-diagnostics

module @mesh_c1_count {
  // expected-error @+1 {{has 2 axes but 1 sizes}}
  fp8.mesh ["dp", "tp"] = [2]
}

// -----

module @mesh_c1_names {
  // expected-error @+1 {{names "tp" twice}}
  fp8.mesh ["tp", "tp"] = [2, 2]
}

// -----

module @mesh_c1_size {
  // expected-error @+1 {{gives "tp" size 0}}
  fp8.mesh ["tp"] = [0]
}

// -----

module @mesh_c2 {
  // expected-error @+1 {{has more than 65536 ranks}}
  fp8.mesh ["dp", "tp"] = [256, 257]
}

// -----

module @mesh_c3 {
  fp8.mesh ["tp"] = [2]
  // expected-error @+1 {{is the module's second mesh}}
  fp8.mesh ["tp"] = [2]
}

// -----

fp8.mesh ["tp"] = [2]
func.func @sharding_c1(%x: tensor<8xf32>) {
  // expected-error @+1 {{has a sharding of 2 dimensions for a tensor of 1}}
  %y = fp8.reshard %x to <[{tp}, {}]> : tensor<8xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @sharding_c2_unknown(%x: tensor<8xf32>) {
  // expected-error @+1 {{is sharded over "dp", which is not an axis of the mesh}}
  %y = fp8.reshard %x to <[{dp}]> : tensor<8xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @sharding_c2_twice(%x: tensor<8xf32>) {
  // expected-error @+1 {{is sharded over "tp" twice}}
  %y = fp8.reshard %x to <[{tp, tp}]> : tensor<8xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @sharding_c3(%x: tensor<8xf32>) {
  // expected-error @+1 {{has chunks of 3 over "tp", which do not cover the 8 elements of dimension 0}}
  %y = fp8.reshard %x to <[{tp:3}]> : tensor<8xf32>
  return
}

// -----

fp8.mesh ["dp", "tp"] = [2, 2]
func.func @sharding_c3_nested(%x: tensor<8xf32>) {
  // expected-error @+1 {{do not cover the 6 elements}}
  %y = fp8.reshard %x to <[{dp:6, tp:2}]> : tensor<8xf32>
  return
}

// -----

module @empty_chunk {
  // expected-error @+1 {{a chunk must be positive}}
  func.func private @f() attributes {sharding = #fp8.sharding<[{tp:0}]>}
}

// -----

func.func @reshard_c1(%x: tensor<8xf32>) {
  // expected-error @+1 {{which is not an axis of the mesh}}
  %y = fp8.reshard %x to <[{tp}]> : tensor<8xf32>
  return
}

// -----

fp8.mesh ["tp"] = [2]
func.func @reshard_c2(%x: tensor<8xf32>) {
  // expected-error @+1 {{cannot make a value partial}}
  %y = fp8.reshard %x to <[{}], sum {tp}> : tensor<8xf32>
  return
}

// -----

fp8.mesh ["dp", "tp"] = [2, 2]
func.func @sharding_c4_extent(%x: tensor<12xf32>) {
  // expected-error @+1 {{multiples of 5}}
  %y = fp8.reshard %x to <[{tp parts [4, 1]}]> : tensor<12xf32>
  return
}

// -----

fp8.mesh ["dp", "tp"] = [2, 2]
func.func @sharding_c4_chunk(%x: tensor<12xf32>) {
  // expected-error @+1 {{multiples of 2}}
  %y = fp8.reshard %x to <[{tp:7 parts [1, 1]}]> : tensor<12xf32>
  return
}

// -----

fp8.mesh ["dp", "tp"] = [2, 2]
func.func @sharding_c4_inner(%x: tensor<12xf32>) {
  // expected-error @+1 {{the first axis of dimension 0}}
  %y = fp8.reshard %x to <[{dp, tp parts [1, 1]}]> : tensor<12xf32>
  return
}

// -----

fp8.mesh ["dp", "tp"] = [2, 2]
func.func @one_part(%x: tensor<12xf32>) {
  // expected-error @+1 {{parts must be two or more positive ratios}}
  %y = fp8.reshard %x to <[{tp parts [2]}]> : tensor<12xf32>
  return
}
