// RUN: fp8-opt %s --fp8-parallelize=mesh=dp=2 | FileCheck %s --implicit-check-not=fp8.all_slice

!scores = tensor<8x16x16xf32>

// No rank builds the mask of the whole batch, though the stage propagates twice.
// CHECK: linalg.broadcast {{.*}} outs(%{{.*}} : tensor<4x16x16xf32>)
func.func @main(%x: !scores, %mask: tensor<16x16xf32> {fp8.param = "mask"}) -> !scores {
  %e = tensor.empty() : !scores
  %masks = linalg.broadcast ins(%mask : tensor<16x16xf32>) outs(%e : !scores) dimensions = [0]
  %y = linalg.add ins(%x, %masks : !scores, !scores) outs(%e : !scores) -> !scores
  return %y : !scores
}
