// RUN: fp8-opt %s --split-input-file --verify-diagnostics

func.func @dropout_c1(%x: tensor<8xf32>, %seed: tensor<i64>) {
  // expected-error @+1 {{needs a rate from 0 to 1, not 1.5}}
  %y = fp8.dropout %x seed %seed {rate = 1.5, stream = 0} : tensor<8xf32>, tensor<i64>
  return
}

// -----

func.func @embedding_grad_c1(%g: tensor<2xf32>, %i: tensor<2xi64>) {
  // expected-error @+1 {{needs a matrix as its table}}
  %t = fp8.embedding_grad "t" %g, %i : (tensor<2xf32>, tensor<2xi64>) -> tensor<8xf32>
  return
}

// -----

func.func @embedding_grad_c2(%g: tensor<3x4xf32>, %i: tensor<2xi64>) {
  // expected-error @+1 {{takes 'tensor<2x4xf32>', not 'tensor<3x4xf32>'}}
  %t = fp8.embedding_grad "t" %g, %i : (tensor<3x4xf32>, tensor<2xi64>) -> tensor<8x4xf32>
  return
}

// -----

!q = tensor<2x4x6x8xf32>
!k = tensor<2x5x2x8xf32>
func.func @attention_grad_c1(%q: !q, %k: !k) {
  // expected-error @+1 {{takes a gradient of 'tensor<2x4x6x8xf32>', not 'tensor<2x5x2x8xf32>'}}
  %d:3 = fp8.attention_grad %k of %q, %k, %k {scale = 1.0 : f32} : (!q, !k, !k, !k) -> (!q, !k, !k)
  return
}

// -----

!q = tensor<2x4x6x8xf32>
!k = tensor<2x5x4x8xf32>
func.func @attention_grad_c2(%q: !q, %k: !k) {
  // expected-error @+1 {{cannot share 4 key heads among 6 heads}}
  %d:3 = fp8.attention_grad %q of %q, %k, %k {scale = 1.0 : f32} : (!q, !k, !k, !q) -> (!q, !k, !k)
  return
}

// -----

!q = tensor<2x4x6x8xf32>
func.func @attention_grad_c3(%q: !q) {
  // expected-error @+1 {{takes a position or a window only if it is causal}}
  %d:3 = fp8.attention_grad %q of %q, %q, %q {scale = 1.0 : f32, window = 2} : (!q, !q, !q, !q) -> (!q, !q, !q)
  return
}

// -----

!q = tensor<2x4x6x8xf32>
func.func @attention_grad_c4(%q: !q, %real: tensor<2x1x1x4xi1>) {
  // expected-error @+1 {{gives the gradient of a mask, but has no mask of 'tensor<2x1x1x4xf32>'}}
  %d:4 = fp8.attention_grad %q of %q, %q, %q mask %real {scale = 1.0 : f32}
      : (!q, !q, !q, tensor<2x1x1x4xi1>, !q) -> (!q, !q, !q, tensor<2x1x1x4xf32>)
  return
}

// -----

func.func @gradient_c1_name(%w: tensor<8xf32> {fp8.param = "w"}) {
  // expected-error @+1 {{names no argument of its shape: 'v'}}
  %g = fp8.gradient "v" %w : tensor<8xf32> -> tensor<8xf32>
  return
}

// -----

func.func @gradient_c1_shape(%w: tensor<8xf32> {fp8.param = "w"}, %x: tensor<4xf32>) {
  // expected-error @+1 {{names no argument of its shape: 'w'}}
  %g = fp8.gradient "w" %x : tensor<4xf32> -> tensor<4xf32>
  return
}
