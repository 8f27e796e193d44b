// RUN: fp8-opt %s --split-input-file --verify-diagnostics

func.func @linear_c1_depth(%lhs: tensor<8x32xf32>, %rhs: tensor<32x64xf32>) {
  // expected-error @+1 {{cannot multiply 'tensor<8x32xf32>' by 'tensor<32x64xf32>'}}
  %y = fp8.linear "w" forward %lhs, %rhs : (tensor<8x32xf32>, tensor<32x64xf32>) -> tensor<8x64xf32>
  return
}

// -----

func.func @linear_c1_weight_rank(%lhs: tensor<8x32xf32>, %rhs: tensor<2x64x32xf32>) {
  // expected-error @+1 {{cannot multiply}}
  %y = fp8.linear "w" forward %lhs, %rhs : (tensor<8x32xf32>, tensor<2x64x32xf32>) -> tensor<8x64xf32>
  return
}

// -----

func.func @linear_c1_scalar(%lhs: tensor<f32>, %rhs: tensor<64x32xf32>) {
  // expected-error @+1 {{cannot multiply}}
  %y = fp8.linear "w" forward %lhs, %rhs : (tensor<f32>, tensor<64x32xf32>) -> tensor<8x64xf32>
  return
}

// -----

func.func @linear_c1_result(%lhs: tensor<8x32xf32>, %rhs: tensor<64x32xf32>) {
  // expected-error @+1 {{gives 'tensor<8x64xf32>', not 'tensor<64x8xf32>'}}
  %y = fp8.linear "w" forward %lhs, %rhs : (tensor<8x32xf32>, tensor<64x32xf32>) -> tensor<64x8xf32>
  return
}

// -----

func.func @linear_c1_input_grad(%lhs: tensor<8x32xf32>, %rhs: tensor<64x32xf32>) {
  // expected-error @+1 {{cannot multiply}}
  %y = fp8.linear "w" input_grad %lhs, %rhs : (tensor<8x32xf32>, tensor<64x32xf32>) -> tensor<8x64xf32>
  return
}

// -----

func.func @linear_c1_weight_grad(%lhs: tensor<8x64xf32>, %rhs: tensor<4x32xf32>) {
  // expected-error @+1 {{cannot multiply}}
  %y = fp8.linear "w" weight_grad %lhs, %rhs : (tensor<8x64xf32>, tensor<4x32xf32>) -> tensor<64x32xf32>
  return
}

// -----

func.func @linear_c2_product(%lhs: tensor<8x64xf32>, %rhs: tensor<64x32xf32>, %b: tensor<32xf32>) {
  // expected-error @+1 {{takes a bias only in the forward product}}
  %y = fp8.linear "w" input_grad %lhs, %rhs bias %b : (tensor<8x64xf32>, tensor<64x32xf32>, tensor<32xf32>) -> tensor<8x32xf32>
  return
}

// -----

func.func @linear_c2_shape(%lhs: tensor<8x32xf32>, %rhs: tensor<64x32xf32>, %b: tensor<8xf32>) {
  // expected-error @+1 {{needs a bias of 'tensor<64xf32>', not 'tensor<8xf32>'}}
  %y = fp8.linear "w" forward %lhs, %rhs bias %b : (tensor<8x32xf32>, tensor<64x32xf32>, tensor<8xf32>) -> tensor<8x64xf32>
  return
}

// -----

func.func @linear_c2_type(%lhs: tensor<8x32xf32>, %rhs: tensor<64x32xf32>, %b: tensor<64xbf16>) {
  // expected-error @+1 {{needs a bias of 'tensor<64xf32>', not 'tensor<64xbf16>'}}
  %y = fp8.linear "w" forward %lhs, %rhs bias %b : (tensor<8x32xf32>, tensor<64x32xf32>, tensor<64xbf16>) -> tensor<8x64xf32>
  return
}

// -----

func.func @linear_dynamic(%lhs: tensor<?x32xf32>, %rhs: tensor<64x32xf32>) {
  // expected-error @+1 {{operand #0 must be statically shaped}}
  %y = fp8.linear "w" forward %lhs, %rhs : (tensor<?x32xf32>, tensor<64x32xf32>) -> tensor<8x64xf32>
  return
}

// -----

func.func @scaled_matmul_c1(%lhs: tensor<8x32xf8E4M3FN>, %rhs: tensor<64x16xf32>) {
  // expected-error @+1 {{cannot multiply}}
  %y = fp8.scaled_matmul "w" forward %lhs, %rhs : (tensor<8x32xf8E4M3FN>, tensor<64x16xf32>) -> tensor<8x64xf32>
  return
}

// -----

func.func @scaled_matmul_c2(%lhs: tensor<8x32xf8E4M3FN>, %rhs: tensor<64x32xf32>, %b: tensor<8xf32>) {
  // expected-error @+1 {{needs a bias of 'tensor<64xf32>'}}
  %y = fp8.scaled_matmul "w" forward %lhs, %rhs bias %b : (tensor<8x32xf8E4M3FN>, tensor<64x32xf32>, tensor<8xf32>) -> tensor<8x64xf32>
  return
}

// -----

func.func @scaled_matmul_c3_lhs(%q: tensor<8x32xf8E4M3FN>, %d: tensor<1x1xf32>) {
  // expected-error @+1 {{needs 'tensor<8x1xf32>' for blocks [1, -1]}}
  %y = fp8.scaled_matmul "w" forward %q scale %d block [1, -1], %q
      : (tensor<8x32xf8E4M3FN>, tensor<1x1xf32>, tensor<8x32xf8E4M3FN>) -> tensor<8x8xf32>
  return
}

// -----

func.func @scaled_matmul_c3_rhs(%q: tensor<8x32xf8E4M3FN>) {
  // expected-error @+1 {{needs both scales and their block, or neither}}
  %y = fp8.scaled_matmul "w" forward %q, %q {rhs_block = array<i64: 1, -1>}
      : (tensor<8x32xf8E4M3FN>, tensor<8x32xf8E4M3FN>) -> tensor<8x8xf32>
  return
}
