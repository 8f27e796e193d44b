// RUN: fp8-opt %s --split-input-file --verify-diagnostics

func.func @embedding_c1(%t: tensor<8xf32>, %i: tensor<2xi64>) {
  // expected-error @+1 {{needs a matrix as its table}}
  %y = fp8.embedding "t" %t, %i : (tensor<8xf32>, tensor<2xi64>) -> tensor<2xf32>
  return
}

// -----

func.func @embedding_c2(%t: tensor<8x4xf32>, %i: tensor<2xi64>) {
  // expected-error @+1 {{gives 'tensor<2x4xf32>', not 'tensor<2x8xf32>'}}
  %y = fp8.embedding "t" %t, %i : (tensor<8x4xf32>, tensor<2xi64>) -> tensor<2x8xf32>
  return
}

// -----

func.func @attention_c1_rank(%q: tensor<4x6x8xf32>, %k: tensor<2x5x2x8xf32>, %v: tensor<2x5x2x8xf32>) {
  // expected-error @+1 {{cannot attend from}}
  %y = fp8.attention %q, %k, %v {scale = 1.0 : f32}
      : (tensor<4x6x8xf32>, tensor<2x5x2x8xf32>, tensor<2x5x2x8xf32>) -> tensor<4x6x8xf32>
  return
}

// -----

func.func @attention_c1_batch(%q: tensor<2x4x6x8xf32>, %k: tensor<1x5x2x8xf32>, %v: tensor<1x5x2x8xf32>) {
  // expected-error @+1 {{cannot attend from}}
  %y = fp8.attention %q, %k, %v {scale = 1.0 : f32}
      : (tensor<2x4x6x8xf32>, tensor<1x5x2x8xf32>, tensor<1x5x2x8xf32>) -> tensor<2x4x6x8xf32>
  return
}

// -----

func.func @attention_c1_values(%q: tensor<2x4x6x8xf32>, %k: tensor<2x5x2x8xf32>, %v: tensor<2x4x2x8xf32>) {
  // expected-error @+1 {{cannot attend from}}
  %y = fp8.attention %q, %k, %v {scale = 1.0 : f32}
      : (tensor<2x4x6x8xf32>, tensor<2x5x2x8xf32>, tensor<2x4x2x8xf32>) -> tensor<2x4x6x8xf32>
  return
}

// -----

func.func @attention_c1_no_keys(%q: tensor<2x4x6x8xf32>, %k: tensor<2x0x2x8xf32>, %v: tensor<2x0x2x8xf32>) {
  // expected-error @+1 {{cannot attend from}}
  %y = fp8.attention %q, %k, %v {scale = 1.0 : f32}
      : (tensor<2x4x6x8xf32>, tensor<2x0x2x8xf32>, tensor<2x0x2x8xf32>) -> tensor<2x4x6x8xf32>
  return
}

// -----

func.func @attention_c1_result(%q: tensor<2x4x6x8xf32>, %k: tensor<2x5x2x8xf32>, %v: tensor<2x5x2x3xf32>) {
  // expected-error @+1 {{gives 'tensor<2x4x6x3xf32>'}}
  %y = fp8.attention %q, %k, %v {scale = 1.0 : f32}
      : (tensor<2x4x6x8xf32>, tensor<2x5x2x8xf32>, tensor<2x5x2x3xf32>) -> tensor<2x4x6x8xf32>
  return
}

// -----

func.func @attention_c1_mask_rank(%q: tensor<2x4x6x8xf32>, %k: tensor<2x5x2x8xf32>, %v: tensor<2x5x2x8xf32>, %m: tensor<4x5xi1>) {
  // expected-error @+1 {{needs a mask of [2, 6, 4, 5]}}
  %y = fp8.attention %q, %k, %v mask %m {scale = 1.0 : f32}
      : (tensor<2x4x6x8xf32>, tensor<2x5x2x8xf32>, tensor<2x5x2x8xf32>, tensor<4x5xi1>) -> tensor<2x4x6x8xf32>
  return
}

// -----

func.func @attention_c1_mask_keys(%q: tensor<2x4x6x8xf32>, %k: tensor<2x5x2x8xf32>, %v: tensor<2x5x2x8xf32>, %m: tensor<2x1x4x1xi1>) {
  // expected-error @+1 {{needs a mask of [2, 6, 4, 5]}}
  %y = fp8.attention %q, %k, %v mask %m {scale = 1.0 : f32}
      : (tensor<2x4x6x8xf32>, tensor<2x5x2x8xf32>, tensor<2x5x2x8xf32>, tensor<2x1x4x1xi1>) -> tensor<2x4x6x8xf32>
  return
}

// -----

func.func @attention_c2(%q: tensor<2x4x6x8xf32>, %k: tensor<2x5x4x8xf32>, %v: tensor<2x5x4x8xf32>) {
  // expected-error @+1 {{cannot share 4 key heads among 6 heads}}
  %y = fp8.attention %q, %k, %v {scale = 1.0 : f32}
      : (tensor<2x4x6x8xf32>, tensor<2x5x4x8xf32>, tensor<2x5x4x8xf32>) -> tensor<2x4x6x8xf32>
  return
}

// -----

func.func @attention_c3_position(%q: tensor<2x4x6x8xf32>, %k: tensor<2x5x2x8xf32>, %v: tensor<2x5x2x8xf32>, %p: tensor<i64>) {
  // expected-error @+1 {{only if it is causal}}
  %y = fp8.attention %q, %k, %v at %p {scale = 1.0 : f32}
      : (tensor<2x4x6x8xf32>, tensor<2x5x2x8xf32>, tensor<2x5x2x8xf32>, tensor<i64>) -> tensor<2x4x6x8xf32>
  return
}

// -----

func.func @attention_c3_window(%q: tensor<2x4x6x8xf32>, %k: tensor<2x5x2x8xf32>, %v: tensor<2x5x2x8xf32>) {
  // expected-error @+1 {{only if it is causal}}
  %y = fp8.attention %q, %k, %v {scale = 1.0 : f32, window = 2}
      : (tensor<2x4x6x8xf32>, tensor<2x5x2x8xf32>, tensor<2x5x2x8xf32>) -> tensor<2x4x6x8xf32>
  return
}

// -----

func.func @overwrite_c1_longer(%x: tensor<4x8xf32>, %u: tensor<4x9xf32>, %p: tensor<i64>) {
  // expected-error @+1 {{cannot write}}
  %y = fp8.overwrite %x with %u dim 1 at %p : (tensor<4x8xf32>, tensor<4x9xf32>, tensor<i64>) -> tensor<4x8xf32>
  return
}

// -----

func.func @overwrite_c1_other_dimension(%x: tensor<4x8xf32>, %u: tensor<3x2xf32>, %p: tensor<i64>) {
  // expected-error @+1 {{cannot write}}
  %y = fp8.overwrite %x with %u dim 1 at %p : (tensor<4x8xf32>, tensor<3x2xf32>, tensor<i64>) -> tensor<4x8xf32>
  return
}

// -----

func.func @overwrite_c1_dim(%x: tensor<4x8xf32>, %u: tensor<4x8xf32>, %p: tensor<i64>) {
  // expected-error @+1 {{along dimension -1}}
  %y = fp8.overwrite %x with %u dim -1 at %p : (tensor<4x8xf32>, tensor<4x8xf32>, tensor<i64>) -> tensor<4x8xf32>
  return
}
