// RUN: fp8-opt %s --split-input-file --verify-diagnostics

func.func @view_count(%x: tensor<8x32xf32>) {
  // expected-error @+1 {{have same element count}}
  %y = fp8.view %x : tensor<8x32xf32> -> tensor<8xf32>
  return
}

// -----

func.func @join_c1(%x: tensor<64xf32>) {
  // expected-error @+1 {{cannot make 'tensor<64xf32>' of 128 elements}}
  %y = fp8.join %x, %x : (tensor<64xf32>, tensor<64xf32>) -> tensor<64xf32>
  return
}

// -----

func.func @join_c2(%x: tensor<8xf32>) {
  // expected-error @+1 {{has a piece of 32 bytes, which is no multiple of 256}}
  %y = fp8.join %x, %x : (tensor<8xf32>, tensor<8xf32>) -> tensor<16xf32>
  return
}

// -----

func.func @pack_c1_rank(%x: tensor<8xf32>) {
  // expected-error @+1 {{must turn a plain matrix into a #fp8.packed one}}
  %y = fp8.pack %x : tensor<8xf32> -> tensor<8xf32, #fp8.packed>
  return
}

// -----

func.func @pack_c1_encoding(%x: tensor<8x32xf32>) {
  // expected-error @+1 {{must turn a plain matrix into a #fp8.packed one}}
  %y = fp8.pack %x : tensor<8x32xf32> -> tensor<8x32xf32>
  return
}

// -----

func.func @launch_c1_missing(%x: tensor<8x32xf32>) {
  // expected-error @+1 {{names no kernel: @kernels::@absent}}
  fp8.launch @kernels::@absent(%x) : (tensor<8x32xf32>) -> ()
  return
}

// -----

func.func private @kernel(memref<256xf32>)
func.func @launch_c1_types(%x: tensor<8x32xf32>) {
  // expected-error @+1 {{passes ('memref<256xf32>', 'memref<8xf32>') to a kernel that takes ('memref<256xf32>')}}
  %y = fp8.launch @kernel(%x) : (tensor<8x32xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @wait_for_none() {
  // expected-error @+1 {{whose value is positive}}
  fp8.wait 0
  return
}

// -----

func.func @parallel_c1_index(%x: f32) {
  // expected-error @+1 {{needs a body that takes an index and yields its results}}
  fp8.parallel 8 {
  ^bb0(%i: i32):
    fp8.yield
  }
  return
}

// -----

func.func @parallel_c1_yield(%x: f32) {
  // expected-error @+1 {{needs a body that takes an index and yields its results}}
  fp8.parallel 8 {
  ^bb0(%i: index):
    fp8.yield %x : f32
  }
  return
}

// -----

func.func @parallel_c2_unknown(%x: f32) {
  // expected-error @+1 {{needs a known fold for each result}}
  %y = fp8.parallel 8 fold ["subf"] -> f32 {
  ^bb0(%i: index):
    fp8.yield %x : f32
  }
  return
}

// -----

func.func @parallel_c2_count(%x: f32) {
  // expected-error @+1 {{needs a known fold for each result}}
  %y = fp8.parallel 8 fold ["addf", "addf"] -> f32 {
  ^bb0(%i: index):
    fp8.yield %x : f32
  }
  return
}

// -----

func.func @batch_matmul_c1(%a: tensor<2x4x8xf32>, %b: tensor<2x8x4xf32>) {
  // expected-error @+1 {{cannot multiply}}
  %y = fp8.batch_matmul %a, %b : (tensor<2x4x8xf32>, tensor<2x8x4xf32>) -> tensor<2x4x4xf32>
  return
}

// -----

func.func @batch_matmul_c2(%a: tensor<2x4x8xf16>) {
  // expected-error @+1 {{cannot round its sums to 'bf16'}}
  %y = fp8.batch_matmul %a, %a : (tensor<2x4x8xf16>, tensor<2x4x8xf16>) -> tensor<2x4x4xbf16>
  return
}

// -----

func.func private @kernel(memref<8xf32>)
func.func @launch_c2(%x: tensor<4xf32>) {
  // expected-error @+1 {{overwrites 'tensor<4xf32>', which must be its first results}}
  %y = fp8.launch @kernel() over %x : tensor<4xf32> : () -> tensor<8xf32>
  return
}

// -----

func.func @pack_c2(%q: tensor<8x32xi8>) {
  // expected-error @+1 {{gives #fp8.packed<4> just for 4-bit codes}}
  %p = fp8.pack %q as ui4 : tensor<8x32xi8> -> tensor<8x32xi8, #fp8.packed>
  return
}
