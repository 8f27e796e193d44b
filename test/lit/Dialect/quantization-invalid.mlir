// RUN: fp8-opt %s --split-input-file --verify-diagnostics

func.func @amax_c1_rank(%x: tensor<8x32xf32>) {
  // expected-error @+1 {{needs 2 extents, each positive or -1}}
  %a = fp8.amax %x block [1] : tensor<8x32xf32> -> tensor<8x1xf32>
  return
}

// -----

func.func @amax_c1_zero(%x: tensor<8x32xf32>) {
  // expected-error @+1 {{has block [1, 0]}}
  %a = fp8.amax %x block [1, 0] : tensor<8x32xf32> -> tensor<8x1xf32>
  return
}

// -----

func.func @amax_c1_negative(%x: tensor<8x32xf32>) {
  // expected-error @+1 {{has block [1, -2]}}
  %a = fp8.amax %x block [1, -2] : tensor<8x32xf32> -> tensor<8x1xf32>
  return
}

// -----

func.func @amax_c2(%x: tensor<8x32xf32>) {
  // expected-error @+1 {{needs 'tensor<8x2xf32>' for blocks [1, 20]}}
  %a = fp8.amax %x block [1, 20] : tensor<8x32xf32> -> tensor<8x1xf32>
  return
}

// -----

func.func @scale_c1_zero(%a: tensor<8x1xf32>) {
  // expected-error @+1 {{under which the scale is not finite}}
  %s, %d = fp8.scale exact %a for f8E5M2 {floor = 0.0 : f32} : tensor<8x1xf32>
  return
}

// -----

func.func @scale_c1_overflow(%a: tensor<8x1xf32>) {
  // expected-error @+1 {{under which the scale is not finite}}
  %s, %d = fp8.scale exact %a for f8E5M2 {floor = 1.0e-35 : f32} : tensor<8x1xf32>
  return
}

// -----

func.func @scale_c1_nan(%a: tensor<8x1xf32>) {
  // expected-error @+1 {{under which the scale is not finite}}
  %s, %d = fp8.scale exact %a for f8E5M2 {floor = 0x7FC00000 : f32} : tensor<8x1xf32>
  return
}

// -----

func.func @cast_c1_count(%x: tensor<8x32xf32>, %s: tensor<8x1xf32>) {
  // expected-error @+1 {{needs 'tensor<1x32xf32>' for blocks [-1, 1]}}
  %q = fp8.cast %x scale %s block [-1, 1] : (tensor<8x32xf32>, tensor<8x1xf32>) -> tensor<8x32xf8E4M3FN>
  return
}

// -----

func.func @cast_c1_no_block(%x: tensor<8x32xf32>, %s: tensor<8x1xf32>) {
  // expected-error @+1 {{needs both scales and their block, or neither}}
  %q = "fp8.cast"(%x, %s) <{operandSegmentSizes = array<i32: 1, 1, 0>}>
      : (tensor<8x32xf32>, tensor<8x1xf32>) -> tensor<8x32xf8E4M3FN>
  return
}

// -----

func.func @cast_to_wide(%x: tensor<8x32xf32>) {
  // expected-error @+1 {{result #0 must be}}
  %q = fp8.cast %x : (tensor<8x32xf32>) -> tensor<8x32xbf16>
  return
}

// -----

func.func @dequantize_c1(%q: tensor<8x32xf8E4M3FN>, %d: tensor<8x1xf32>) {
  // expected-error @+1 {{needs 'tensor<1x1xf32>' for blocks [-1, -1]}}
  %x = fp8.dequantize %q scale %d block [-1, -1] : (tensor<8x32xf8E4M3FN>, tensor<8x1xf32>) -> tensor<8x32xf32>
  return
}

// -----

func.func @affine_scale_c1(%amax: tensor<8x1xf32>) {
  // expected-error @+1 {{which is not a positive, normal f32}}
  %s, %d, %z = fp8.affine_scale %amax for si8 {eps = 0.0 : f32} : tensor<8x1xf32>
  return
}

// -----

func.func @cast_c2_no_format(%x: tensor<8x32xf32>) {
  // expected-error @+1 {{needs the format of its integers}}
  %q = fp8.cast %x : (tensor<8x32xf32>) -> tensor<8x32xi8>
  return
}

// -----

func.func @dequantize_c2_floats(%q: tensor<8x32xf8E4M3FN>) {
  // expected-error @+1 {{has an integer format for codes of 'f8E4M3FN'}}
  %x = fp8.dequantize %q as si4 : (tensor<8x32xf8E4M3FN>) -> tensor<8x32xf32>
  return
}

// -----

func.func @cast_c3_floats(%x: tensor<8x32xf32>, %s: tensor<8x1xf32>, %z: tensor<8x1xi8>) {
  // expected-error @+1 {{takes zero points only for integers}}
  %q = fp8.cast %x scale %s zero %z block [1, -1] : (tensor<8x32xf32>, tensor<8x1xf32>, tensor<8x1xi8>) -> tensor<8x32xf8E4M3FN>
  return
}

// -----

func.func @dequantize_c3_count(%q: tensor<8x32xi8>, %d: tensor<8x1xf32>, %z: tensor<1x1xi8>) {
  // expected-error @+1 {{and one for each scale}}
  %x = fp8.dequantize %q scale %d zero %z block [1, -1] as ui8 : (tensor<8x32xi8>, tensor<8x1xf32>, tensor<1x1xi8>) -> tensor<8x32xf32>
  return
}
