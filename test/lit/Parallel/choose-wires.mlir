// RUN: fp8-opt %s --fp8-choose-wires=wire=e4m3 | FileCheck %s --check-prefixes=CHECK,E4M3
// RUN: fp8-opt %s --fp8-choose-wires=wire=f16 | FileCheck %s --check-prefixes=CHECK,F16
// RUN: not fp8-opt %s --fp8-choose-wires=wire=int8 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// UNKNOWN: unknown wire 'int8'; choose from f16, bf16, e4m3 and e5m2

fp8.mesh ["tp"] = [2]

// CHECK-LABEL: @wider_floats
// E4M3-COUNT-5: wire e4m3
// F16-COUNT-5: wire f16
func.func @wider_floats(%x: tensor<2x4xf32>) {
  %0 = fp8.all_gather %x over "tp" dim 0 chunk 2 : tensor<2x4xf32> -> tensor<4x4xf32>
  %1 = fp8.all_to_all %x over "tp" gather 0 chunk 2 slice 1 chunk 2 : tensor<2x4xf32> -> tensor<4x2xf32>
  %2 = fp8.broadcast %x over "tp" from 1 : tensor<2x4xf32>
  %3 = fp8.reduce_scatter sum %x over "tp" dim 0 chunk 1 : tensor<2x4xf32> -> tensor<1x4xf32>
  %4 = fp8.all_reduce sum %x over "tp" : tensor<2x4xf32>
  return
}

// CHECK-LABEL: @sixteen_bits
// E4M3-COUNT-2: wire e4m3
// F16-NEXT: fp8.broadcast %arg0 over "tp" from 1 :
// F16-NEXT: fp8.all_reduce sum %arg0 over "tp" wire bf16 :
// CHECK-NEXT: wire e5m2
func.func @sixteen_bits(%x: tensor<4xbf16>) {
  %0 = fp8.broadcast %x over "tp" from 1 : tensor<4xbf16>
  %1 = fp8.all_reduce sum %x over "tp" : tensor<4xbf16>
  %2 = fp8.all_reduce sum %x over "tp" wire e5m2 : tensor<4xbf16>
  return
}

// CHECK-LABEL: @a_narrow_statistic_is_still_summed_in_f32
// CHECK: fp8.all_reduce sum %{{.*}} over "tp" wire bf16
func.func @a_narrow_statistic_is_still_summed_in_f32(%rows: tensor<2x4xbf16>, %zero: tensor<2xbf16>) {
  %sum = linalg.reduce { arith.addf } ins(%rows : tensor<2x4xbf16>) outs(%zero : tensor<2xbf16>) dimensions = [1]
  %0 = fp8.all_reduce sum %sum over "tp" : tensor<2xbf16>
  return
}

// CHECK-LABEL: @what_stays
// CHECK-NOT: wire
func.func @what_stays(%x: tensor<4xf32>, %ids: tensor<4xi32>, %codes: tensor<4xf8E5M2>, %loss: tensor<f32>,
                      %rows: tensor<1x4xf32>, %given: tensor<1xf32>, %w: tensor<4xf32> {fp8.param = "w"}) {
  %0 = fp8.all_reduce max %x over "tp" : tensor<4xf32>
  %1 = fp8.all_reduce sum %ids over "tp" : tensor<4xi32>
  %2 = fp8.broadcast %codes over "tp" from 0 : tensor<4xf8E5M2>
  %3 = fp8.all_reduce sum %loss over "tp" : tensor<f32>
  %at_load = fp8.broadcast %w over "tp" from 0 : tensor<4xf32>

  %sum = linalg.reduce { arith.addf } ins(%rows : tensor<1x4xf32>) outs(%given : tensor<1xf32>) dimensions = [1]
  %statistic = fp8.all_reduce sum %sum over "tp" : tensor<1xf32>

  %amax = fp8.amax %x block [-1] : tensor<4xf32> -> tensor<1xf32>
  %s, %d = fp8.scale exact %amax for f8E4M3FN : tensor<1xf32>
  %4 = fp8.broadcast %amax over "tp" from 0 : tensor<1xf32>
  %5 = fp8.broadcast %d over "tp" from 0 : tensor<1xf32>
  %scales = fp8.all_gather %given over "tp" dim 0 chunk 1 : tensor<1xf32> -> tensor<2xf32>
  %6 = fp8.dequantize %codes scale %scales block [2] : (tensor<4xf8E5M2>, tensor<2xf32>) -> tensor<4xf32>
  return
}
