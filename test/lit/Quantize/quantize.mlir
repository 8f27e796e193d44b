// Each recipe, on all three products. Operand 0 is x, 1 is W, and 2 is g.

// RUN: fp8-opt %s --fp8-quantize | FileCheck %s --check-prefix=TENSOR
// RUN: fp8-opt %s --fp8-quantize=recipe=rowwise | FileCheck %s --check-prefix=ROW --implicit-check-not=E5M2 --implicit-check-not=exact
// RUN: fp8-opt %s --fp8-quantize=recipe=rowwise_with_gw_hp | FileCheck %s --check-prefix=HP --implicit-check-not=E5M2 --implicit-check-not=exact
// RUN: fp8-opt %s --fp8-quantize=recipe=blockwise | FileCheck %s --check-prefix=BLOCK --implicit-check-not=E5M2 --implicit-check-not=pow2
// RUN: fp8-opt %s --fp8-quantize=recipe=mxfp8 | FileCheck %s --check-prefix=MX --implicit-check-not=E5M2 --implicit-check-not=exact
// RUN: fp8-opt %s --fp8-quantize=recipe=delayed | FileCheck %s --check-prefix=DELAYED
// RUN: fp8-opt %s --fp8-quantize=recipe=int8_weight | FileCheck %s --check-prefix=INT8
// RUN: fp8-opt %s --fp8-quantize='recipe=int4_weight group-size=16' | FileCheck %s --check-prefix=INT4
// RUN: fp8-opt %s --fp8-quantize=recipe=none | FileCheck %s --check-prefix=NONE --implicit-check-not=fp8.cast

!x = tensor<4x8x32xbf16>
!w = tensor<64x32xbf16>
!g = tensor<4x8x64xbf16>

func.func @main(%x: !x, %w: !w {fp8.param = "w"}, %g: !g, %b: tensor<64xbf16>) -> (!g, !x, !w) {
  %y = fp8.linear "w" forward %x, %w bias %b : (!x, !w, tensor<64xbf16>) -> !g
  %dx = fp8.linear "w" input_grad %g, %w : (!g, !w) -> !x
  %dw = fp8.linear "w" weight_grad %g, %x : (!g, !x) -> !w
  return %y, %dx, %dw : !g, !x, !w
}

// One cast of each tensor serves both of its products.
// TENSOR: fp8.layers = [{name = "w", recipe = "tensorwise"}]
// TENSOR: %[[AX:.*]] = fp8.amax %arg0 block [-1, -1, -1]
// TENSOR: %[[SX:.*]], %[[DX:.*]] = fp8.scale exact %[[AX]] for f8E4M3FN
// TENSOR: %[[X:.*]] = fp8.cast %arg0 scale %[[SX]]
// TENSOR: %[[AW:.*]] = fp8.amax %arg1 block [-1, -1]
// TENSOR: %[[SW:.*]], %[[DW:.*]] = fp8.scale exact %[[AW]] for f8E4M3FN
// TENSOR: %[[W:.*]] = fp8.cast %arg1 scale %[[SW]]
// TENSOR: forward %[[X]] scale %[[DX]] block [-1, -1, -1], %[[W]] scale %[[DW]] block [-1, -1] bias %arg3
// TENSOR: %[[AG:.*]] = fp8.amax %arg2 block [-1, -1, -1]
// TENSOR: %[[SG:.*]], %[[DG:.*]] = fp8.scale exact %[[AG]] for f8E5M2
// TENSOR: %[[G:.*]] = fp8.cast %arg2 scale %[[SG]]
// TENSOR-NEXT: input_grad %[[G]] scale %[[DG]] {{.*}}, %[[W]] scale %[[DW]]
// TENSOR-NEXT: weight_grad %[[G]] scale %[[DG]] {{.*}}, %[[X]] scale %[[DX]]

// Each block spans just what its product sums over.
// ROW: fp8.scale pow2
// ROW: forward {{.*}} block [1, 1, -1], {{.*}} block [1, -1] bias
// ROW: input_grad {{.*}} block [1, 1, -1], {{.*}} block [-1, 1] :
// ROW: weight_grad {{.*}} block [-1, -1, 1], {{.*}} block [-1, -1, 1] :

// HP: forward {{.*}} block [1, 1, -1], {{.*}} block [1, -1] bias
// HP: input_grad {{.*}} block [1, 1, -1], {{.*}} block [-1, -1] :
// HP-NEXT: weight_grad %arg2, %arg0 :

// BLOCK: forward {{.*}} block [1, 1, 128], %[[W:[0-9]+]] scale {{.*}} block [128, 128] bias
// BLOCK: input_grad {{.*}} block [1, 1, 128], %[[W]] scale {{.*}} block [128, 128] :
// BLOCK: weight_grad {{.*}} block [1, 128, 1], {{.*}} block [1, 128, 1] :

// MX: fp8.scale e8m0
// MX: forward {{.*}} block [1, 1, 32], {{.*}} block [1, 32] bias {{.*}}xf8E8M0FNU>
// MX: input_grad {{.*}} block [1, 1, 32], {{.*}} block [32, 1] :
// MX: weight_grad {{.*}} block [1, 32, 1], {{.*}} block [1, 32, 1] :

// The weight has no history.
// DELAYED: func.func @main
// DELAYED-SAME: tensor<16xf32> {fp8.sharding = #fp8.sharding<[{}]>, fp8.state = "w.input_amax_history"}
// DELAYED-SAME: fp8.state = "w.grad_amax_history"}) ->
// DELAYED-SAME: {fp8.state = "w.input_amax_history"}
// DELAYED-SAME: {fp8.state = "w.grad_amax_history"}
// DELAYED: %[[AW:.*]] = fp8.amax %arg1 block [-1, -1]
// DELAYED-NEXT: fp8.scale exact %[[AW]] for f8E4M3FN

// INT8: %[[A:.*]] = fp8.amax %arg1 block [1, -1]
// INT8: fp8.affine_scale %[[A]] for si8
// INT8: forward %arg0, %{{[^ ]*}} scale %{{[^ ]*}} block [1, -1] as si8 bias

// One set of codes serves both products of the weight.
// INT4: %[[HIGH:.*]] = fp8.amax positive %arg1 block [1, 16]
// INT4: %[[LOW:.*]] = fp8.amax negative %arg1 block [1, 16]
// INT4: %[[S:.*]], %[[D:.*]], %[[Z:.*]] = fp8.affine_scale %[[HIGH]], %[[LOW]] for ui4
// INT4: %[[W:.*]] = fp8.cast %arg1 scale %[[S]] zero %[[Z]] block [1, 16] as ui4
// INT4: forward %arg0, %[[W]] scale %[[D]] zero %[[Z]] block [1, 16] as ui4 bias
// INT4: %[[WIDE:.*]] = fp8.dequantize %[[W]] scale %[[D]] zero %[[Z]]
// INT4: input_grad %arg2, %[[WIDE]] :
// INT4: weight_grad %arg2, %arg0 :

// NONE: fp8.scaled_matmul "w" forward %arg0, %arg1 bias %arg3 :
// NONE: fp8.scaled_matmul "w" input_grad %arg2, %arg1 :
// NONE: fp8.scaled_matmul "w" weight_grad %arg2, %arg0 :
