// RUN: fp8-opt %s --fp8-lower-to-generic --fp8-split-reductions | FileCheck %s

// CHECK-LABEL: @rows_then_their_maxima
// CHECK: iterator_types = ["parallel", "reduction"]} ins(%arg0 {{.*}} outs(%{{.*}} : tensor<512xf32>)
// CHECK: tensor<512xf32>) outs(%arg1 : tensor<f32>)
func.func @rows_then_their_maxima(%x: tensor<512x2048xf32>, %init: tensor<f32>) -> tensor<f32> {
  %y = linalg.reduce { arith.maximumf } ins(%x : tensor<512x2048xf32>) outs(%init : tensor<f32>) dimensions = [0, 1]
  return %y : tensor<f32>
}

// Only the second stage starts from the initial value.
// CHECK-LABEL: @one_long_row
// CHECK: fp8.view %arg0 : tensor<65536xf32> -> tensor<64x1024xf32>
// CHECK-NOT: %arg1
// CHECK: tensor<64xf32>) outs(%arg1 : tensor<f32>)
func.func @one_long_row(%x: tensor<65536xf32>, %init: tensor<f32>) -> tensor<f32> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<65536xf32>) outs(%init : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}

// CHECK-LABEL: @results_enough
// CHECK-NEXT: ins(%arg0 : tensor<512x2048xf32>) outs(%arg1 :
func.func @results_enough(%x: tensor<512x2048xf32>, %init: tensor<512xf32>) -> tensor<512xf32> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<512x2048xf32>) outs(%init : tensor<512xf32>) dimensions = [1]
  return %y : tensor<512xf32>
}

// CHECK-LABEL: @short_sums_stay_whole_but_widen
// CHECK: ins(%arg0 : tensor<64xbf16>) outs(%{{.*}} : tensor<f32>)
// CHECK: arith.addf {{.*}} : f32
// CHECK: arith.truncf {{.*}} : f32 to bf16
func.func @short_sums_stay_whole_but_widen(%x: tensor<64xbf16>, %init: tensor<bf16>) -> tensor<bf16> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<64xbf16>) outs(%init : tensor<bf16>) dimensions = [0]
  return %y : tensor<bf16>
}
