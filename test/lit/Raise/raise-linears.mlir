// RUN: fp8-opt %s --fp8-raise-linears | FileCheck %s

!x = tensor<8x32xf32>
!w = tensor<64x32xf32>
!wt = tensor<32x64xf32>
!b = tensor<64xf32>
!y = tensor<8x64xf32>
!x3 = tensor<2x4x32xf32>
!y3 = tensor<2x4x64xf32>
#mk = affine_map<(m, n, k) -> (m, k)>
#km = affine_map<(m, n, k) -> (k, m)>
#nk = affine_map<(m, n, k) -> (n, k)>
#mn = affine_map<(m, n, k) -> (m, n)>

// CHECK: fp8.notes = [
// CHECK-SAME: linalg.matmul is no linear layer; it runs unquantized
// CHECK-SAME: linalg.batch_matmul is no linear layer

// CHECK-LABEL: @transposed_by_maps
// CHECK-NEXT: %[[Y:.*]] = fp8.linear "mlp.up" forward %arg0, %arg1 :
// CHECK-NEXT: return %[[Y]]
func.func @transposed_by_maps(%x: !x, %w: !w {fp8.param = "mlp.up.weight"}) -> !y {
  %zero = arith.constant dense<0.0> : !y
  %y = linalg.matmul indexing_maps = [#mk, #nk, #mn] ins(%x, %w : !x, !w) outs(%zero : !y) -> !y
  return %y : !y
}

// CHECK-LABEL: @transposed_by_an_op
// CHECK-NEXT: fp8.linear "w" forward %arg0, %arg1 :
func.func @transposed_by_an_op(%x: !x, %w: !w {fp8.param = "w"}) -> !y {
  %zero = arith.constant dense<0.0> : !y
  %e = tensor.empty() : !wt
  %wt = linalg.transpose ins(%w : !w) outs(%e : !wt) permutation = [1, 0]
  %y = linalg.matmul ins(%x, %wt : !x, !wt) outs(%zero : !y) -> !y
  return %y : !y
}

// CHECK-LABEL: @weight_stored_by_input_feature
// CHECK: %[[W:.*]] = linalg.transpose ins(%arg1
// CHECK: fp8.linear "w" forward %arg0, %[[W]] :
func.func @weight_stored_by_input_feature(%x: !x, %w: !wt {fp8.param = "w"}) -> !y {
  %zero = arith.constant dense<0.0> : !y
  %y = linalg.matmul ins(%x, %w : !x, !wt) outs(%zero : !y) -> !y
  return %y : !y
}

// CHECK-LABEL: @transposed_input
// CHECK: %[[X:.*]] = linalg.transpose ins(%arg0
// CHECK: fp8.linear "w" forward %[[X]], %arg1 :
func.func @transposed_input(%x: tensor<32x8xf32>, %w: !w {fp8.param = "w"}) -> !y {
  %zero = arith.constant dense<0.0> : !y
  %y = linalg.matmul indexing_maps = [#km, #nk, #mn] ins(%x, %w : tensor<32x8xf32>, !w) outs(%zero : !y) -> !y
  return %y : !y
}

// CHECK-LABEL: @weight_on_the_left
// CHECK: %[[Y:.*]] = fp8.linear "w" forward %arg0, %arg1 :
// CHECK: linalg.transpose ins(%[[Y]]
func.func @weight_on_the_left(%x: !x, %w: !w {fp8.param = "w"}) -> tensor<64x8xf32> {
  %zero = arith.constant dense<0.0> : tensor<64x8xf32>
  %y = linalg.matmul indexing_maps = [#mk, #nk, #mn] ins(%w, %x : !w, !x) outs(%zero : tensor<64x8xf32>) -> tensor<64x8xf32>
  return %y : tensor<64x8xf32>
}

// CHECK-LABEL: @matvec
// CHECK: fp8.linear "w" forward %arg0, %arg1 bias %arg2 : {{.*}} -> tensor<64xf32>
func.func @matvec(%x: tensor<32xf32>, %w: !w {fp8.param = "w"}, %b: !b) -> !b {
  %y = linalg.matvec ins(%w, %x : !w, tensor<32xf32>) outs(%b : !b) -> !b
  return %y : !b
}

// CHECK-LABEL: @broadcast_weight
// CHECK-NEXT: fp8.linear "w" forward %arg0, %arg1 : {{.*}} -> tensor<2x4x64xf32>
func.func @broadcast_weight(%x: !x3, %w: !w {fp8.param = "w"}) -> !y3 {
  %zero = arith.constant dense<0.0> : !y3
  %e = tensor.empty() : !wt
  %wt = linalg.transpose ins(%w : !w) outs(%e : !wt) permutation = [1, 0]
  %e3 = tensor.empty() : tensor<2x32x64xf32>
  %w3 = linalg.broadcast ins(%wt : !wt) outs(%e3 : tensor<2x32x64xf32>) dimensions = [0]
  %y = linalg.batch_matmul ins(%x, %w3 : !x3, tensor<2x32x64xf32>) outs(%zero : !y3) -> !y3
  return %y : !y3
}

// CHECK-LABEL: @heads_are_flattened
// CHECK-DAG: %[[X:.*]] = tensor.collapse_shape %arg0 {{.*}} into tensor<8x32xf32>
// CHECK-DAG: %[[W:.*]] = tensor.collapse_shape %arg1 {{.*}} into tensor<64x32xf32>
// CHECK: fp8.linear "w" forward %[[X]], %[[W]] :
func.func @heads_are_flattened(%x: tensor<8x2x16xf32>, %w: tensor<64x2x16xf32> {fp8.param = "w"}) -> !y {
  %zero = arith.constant dense<0.0> : !y
  %y = linalg.contract indexing_maps = [
      affine_map<(m, n, h, d) -> (m, h, d)>, affine_map<(m, n, h, d) -> (n, h, d)>, affine_map<(m, n, h, d) -> (m, n)>]
      ins(%x, %w : tensor<8x2x16xf32>, tensor<64x2x16xf32>) outs(%zero : !y) -> !y
  return %y : !y
}

// CHECK-LABEL: @converted_weight_and_wide_sum
// CHECK: fp8.linear "w" forward {{.*}} : (tensor<8x32xbf16>, tensor<64x32xbf16>) -> tensor<8x64xf32>
func.func @converted_weight_and_wide_sum(%x: tensor<8x32xbf16>, %w: !w {fp8.param = "w"}) -> !y {
  %zero = arith.constant dense<0.0> : !y
  %e = tensor.empty() : tensor<64x32xbf16>
  %narrow = linalg.copy ins(%w : !w) outs(%e : tensor<64x32xbf16>) -> tensor<64x32xbf16>
  %y = linalg.matmul indexing_maps = [#mk, #nk, #mn]
      ins(%x, %narrow : tensor<8x32xbf16>, tensor<64x32xbf16>) outs(%zero : !y) -> !y
  return %y : !y
}

// CHECK-LABEL: @bias_as_initial_value
// CHECK-NEXT: %[[Y:.*]] = fp8.linear "w" forward %arg0, %arg1 bias %arg2 :
// CHECK-NEXT: return %[[Y]]
func.func @bias_as_initial_value(%x: !x, %w: !w {fp8.param = "w"}, %b: !b) -> !y {
  %e = tensor.empty() : !y
  %bias = linalg.broadcast ins(%b : !b) outs(%e : !y) dimensions = [0]
  %y = linalg.matmul indexing_maps = [#mk, #nk, #mn] ins(%x, %w : !x, !w) outs(%bias : !y) -> !y
  return %y : !y
}

// CHECK-LABEL: @bias_after_unflattening
// CHECK-NEXT: %[[Y:.*]] = fp8.linear "w" forward %arg0, %arg1 bias %arg2 : {{.*}} -> tensor<2x4x64xf32>
// CHECK-NEXT: return %[[Y]]
func.func @bias_after_unflattening(%x: !x3, %w: !w {fp8.param = "w"}, %b: !b) -> !y3 {
  %zero = arith.constant dense<0.0> : !y
  %flat = tensor.collapse_shape %x [[0, 1], [2]] : !x3 into !x
  %y = linalg.matmul indexing_maps = [#mk, #nk, #mn] ins(%flat, %w : !x, !w) outs(%zero : !y) -> !y
  %nested = tensor.expand_shape %y [[0, 1], [2]] output_shape [2, 4, 64] : !y into !y3
  %e = tensor.empty() : !y3
  %bias = linalg.broadcast ins(%b : !b) outs(%e : !y3) dimensions = [0, 1]
  %sum = linalg.add ins(%bias, %nested : !y3, !y3) outs(%e : !y3) -> !y3
  return %sum : !y3
}

// CHECK-LABEL: @one_value_for_each_token_is_no_bias
// CHECK: %[[Y:.*]] = fp8.linear "w" forward %arg0, %arg1 :
// CHECK: linalg.add ins(%{{.*}}, %[[Y]] :
func.func @one_value_for_each_token_is_no_bias(%x: !x, %w: !w {fp8.param = "w"}, %b: tensor<8xf32>) -> !y {
  %e = tensor.empty() : !y
  %init = linalg.broadcast ins(%b : tensor<8xf32>) outs(%e : !y) dimensions = [1]
  %y = linalg.matmul indexing_maps = [#mk, #nk, #mn] ins(%x, %w : !x, !w) outs(%init : !y) -> !y
  return %y : !y
}

// CHECK-LABEL: @two_activations
// CHECK-NEXT: linalg.matmul
func.func @two_activations(%x: !x, %k: !wt, %init: !y) -> !y {
  %y = linalg.matmul ins(%x, %k : !x, !wt) outs(%init : !y) -> !y
  return %y : !y
}

// CHECK-LABEL: @a_weight_for_each_batch
// CHECK-NEXT: linalg.batch_matmul
func.func @a_weight_for_each_batch(%x: !x3, %w: tensor<2x32x64xf32> {fp8.param = "w"}, %init: !y3) -> !y3 {
  %y = linalg.batch_matmul ins(%x, %w : !x3, tensor<2x32x64xf32>) outs(%init : !y3) -> !y3
  return %y : !y3
}
