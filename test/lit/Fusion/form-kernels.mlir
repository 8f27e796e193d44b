// DEFINE: %{lower} = fp8-opt %s --fp8-normalize --fp8-legalize-matmuls --fp8-lower-to-generic --fp8-split-reductions
// RUN: %{lower} --fp8-form-kernels | FileCheck %s
// RUN: %{lower} --fp8-form-kernels=fuse=false | FileCheck %s --check-prefix=APART
// RUN: not %{lower} --fp8-form-kernels --fp8-form-kernels 2>&1 | FileCheck %s --check-prefix=TWICE
// RUN: not fp8-opt %s --fp8-form-kernels 2>&1 | FileCheck %s --check-prefix=EARLY
// TWICE: the name @kernels is reserved
// EARLY: the module has no target; legalize its matmuls first

fp8.mesh ["tp"] = [2]
!m = tensor<64x64xf32>
!q = tensor<64x64xf8E4M3FN>
!rows = tensor<64x1xf32>
!one = tensor<1x1xf32>

// CHECK-LABEL: @chain
// CHECK-NEXT: fp8.launch @kernels::@[[CHAIN:.*]](%arg0)
// CHECK-NEXT: return
// APART-LABEL: @chain
// APART-COUNT-3: fp8.launch
// APART-NEXT: return
func.func @chain(%x: !m) -> !m {
  %exp = math.exp %x : !m
  %narrow = arith.truncf %exp : !m to tensor<64x64xbf16>
  %y = arith.extf %narrow : tensor<64x64xbf16> to !m
  return %y : !m
}

// CHECK-LABEL: @row_scales_take_one_kernel
// CHECK-NEXT: fp8.launch {{.*}}(%arg0)
// CHECK-NEXT: return
func.func @row_scales_take_one_kernel(%x: !m) -> (!q, !rows) {
  %amax = fp8.amax %x block [1, -1] : !m -> !rows
  %s, %d = fp8.scale pow2 %amax for f8E4M3FN : !rows
  %q = fp8.cast %x scale %s block [1, -1] : (!m, !rows) -> !q
  return %q, %d : !q, !rows
}

// CHECK-LABEL: @softmax
// CHECK-NEXT: fp8.launch {{.*}}(%arg0)
// CHECK-NEXT: return
func.func @softmax(%x: !m) -> !m {
  %y = linalg.softmax dimension(1) ins(%x : !m) outs(%x : !m) -> !m
  return %y : !m
}

// A difference from a row's value is computed again, and never stored.
// CHECK-LABEL: @shift_is_not_stored
// CHECK-NEXT: fp8.launch {{.*}} -> tensor<64xf32>
// CHECK: fp8.all_reduce
func.func @shift_is_not_stored(%x: !m, %top: tensor<64xf32>, %zeros: tensor<64xf32>) -> (!m, tensor<64xf32>) {
  %empty = tensor.empty() : !m
  %tops = linalg.broadcast ins(%top : tensor<64xf32>) outs(%empty : !m) dimensions = [1]
  %shifted = arith.subf %x, %tops : !m
  %part = linalg.reduce { arith.addf } ins(%shifted : !m) outs(%zeros : tensor<64xf32>) dimensions = [1]
  %sum = fp8.all_reduce sum %part over "tp" : tensor<64xf32>
  %sums = linalg.broadcast ins(%sum : tensor<64xf32>) outs(%empty : !m) dimensions = [1]
  %y = arith.divf %shifted, %sums : !m
  return %y, %sum : !m, tensor<64xf32>
}

// CHECK-LABEL: @cast_and_its_transpose_share_a_read
// CHECK-NEXT: :2 = fp8.launch {{.*}}(%arg0)
// CHECK-NEXT: return
func.func @cast_and_its_transpose_share_a_read(%x: !m) -> (!q, !q) {
  %q = fp8.cast %x : (!m) -> !q
  %t = linalg.transpose ins(%q : !q) outs(%q : !q) permutation = [1, 0]
  return %q, %t : !q, !q
}

// No row may be cast until all have been seen.
// CHECK-LABEL: @tensor_scale_parts_kernels
// CHECK-NEXT: fp8.launch {{.*}}(%arg0) : {{.*}} -> tensor<1x1x512xi32>
// CHECK: fp8.launch {{.*}}(%arg0, {{.*}} -> tensor<512x512xf8E4M3FN>
// CHECK-NEXT: return
func.func @tensor_scale_parts_kernels(%x: tensor<512x512xf32>) -> tensor<512x512xf8E4M3FN> {
  %amax = fp8.amax %x block [-1, -1] : tensor<512x512xf32> -> !one
  %s, %d = fp8.scale exact %amax for f8E4M3FN : !one
  %q = fp8.cast %x scale %s block [-1, -1] : (tensor<512x512xf32>, !one) -> tensor<512x512xf8E4M3FN>
  return %q : tensor<512x512xf8E4M3FN>
}

// Equal kernels are one function, and none spans a step that it feeds.
// CHECK-LABEL: @steps_part_kernels
// CHECK-NEXT: fp8.launch @kernels::@[[EXP:[a-z0-9]+]](
// CHECK-NEXT: fp8.scaled_matmul
// CHECK-NEXT: fp8.launch @kernels::@[[EXP]](
// CHECK-NEXT: fp8.all_reduce
// CHECK-NEXT: fp8.launch
// CHECK-NEXT: return
func.func @steps_part_kernels(%x: !m) -> !m {
  %a = math.exp %x : !m
  %product = fp8.scaled_matmul "w" forward %a, %x : (!m, !m) -> !m
  %b = math.exp %product : !m
  %sum = fp8.all_reduce sum %b over "tp" : !m
  %y = arith.addf %sum, %b : !m
  return %y : !m
}

// Fusion keeps the rounding, and stores nothing in between.
// CHECK: func @[[CHAIN]](%arg0: memref<4096xf32>, %arg1: memref<4096xf32>)
// CHECK: math.exp
// CHECK-NEXT: arith.truncf
// CHECK-NEXT: arith.extf
// CHECK-NEXT: memref.store
