// RUN: fp8-opt %s --split-input-file --fp8-differentiate=of-loss=false --mlir-print-local-scope --verify-diagnostics | FileCheck %s

!x = tensor<4x8xbf16>
!w = tensor<6x8xbf16>
!y = tensor<4x6xbf16>

// CHECK-LABEL: func @main
// CHECK-DAG: %[[G:.*]] = fp8.barrier %arg3
// CHECK-DAG: %[[W:.*]] = fp8.barrier %arg1
// CHECK: fp8.linear "w" input_grad %[[G]], %[[W]]
// CHECK: %[[X:.*]] = fp8.barrier %arg0
// CHECK: fp8.linear "w" weight_grad %[[G]], %[[X]]
// CHECK: ["reduction", "parallel"]{{.*}} outs(%{{.*}} : tensor<6xf32>)
func.func @main(%x: !x {fp8.requires_grad}, %w: !w {fp8.param = "w"}, %b: tensor<6xbf16> {fp8.param = "b"}) -> !y {
  %y = fp8.linear "w" forward %x, %w bias %b : (!x, !w, tensor<6xbf16>) -> !y
  return %y : !y
}

// -----

!a = tensor<2x4x8xf32>
!b = tensor<2x8x6xf32>
!c = tensor<2x4x6xf32>

// A contraction's gradient is a contraction, which keeps only the other factor.
// CHECK-LABEL: func @main
// CHECK-NOT: fp8.barrier %arg0
// CHECK: %[[B:.*]] = fp8.barrier %arg1
// CHECK: ["parallel", "parallel", "reduction", "parallel"]} ins(%{{.*}}, %[[B]] :
// CHECK-NEXT: ^bb0
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: arith.addf
// CHECK-NEXT: linalg.yield
// CHECK-NOT: fp8.barrier
func.func @main(%a: !a {fp8.requires_grad}, %b: !b, %zeros: !c) -> !c {
  %c = linalg.batch_matmul ins(%a, %b : !a, !b) outs(%zeros : !c) -> !c
  return %c : !c
}

// -----

!x = tensor<4x8xf32>

// A sum passes its gradient on as it is.
// CHECK-LABEL: func @main
// CHECK: %[[G:.*]] = fp8.barrier %arg2
// CHECK-NEXT: return %{{.*}}, %[[G]], %[[G]] :
func.func @main(%x: !x {fp8.requires_grad}, %y: !x {fp8.requires_grad}) -> !x {
  %empty = tensor.empty() : !x
  %sum = linalg.add ins(%x, %y : !x, !x) outs(%empty : !x) -> !x
  return %sum : !x
}

// -----

// Rows that are read whole go back as rows, with an id each.
// CHECK-LABEL: func @main
// CHECK: fp8.embedding_grad "" {{.*}} : (tensor<3x8xf32>, tensor<3xi64>) -> tensor<5x8xf32>
func.func @main(%x: tensor<5x8xf32> {fp8.requires_grad}, %ids: tensor<3xindex>) -> tensor<3x8xf32> {
  %empty = tensor.empty() : tensor<3x8xf32>
  %rows = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                          iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<3xindex>) outs(%empty : tensor<3x8xf32>) {
  ^bb0(%id: index, %out: f32):
    %column = linalg.index 1 : index
    %element = tensor.extract %x[%id, %column] : tensor<5x8xf32>
    linalg.yield %element : f32
  } -> tensor<3x8xf32>
  return %rows : tensor<3x8xf32>
}

// -----

func.func @main(%x: tensor<8xf32> {fp8.requires_grad}, %start: tensor<f32>) -> tensor<f32> {
  // expected-error @+1 {{has no gradient: it reduces, but not to one sum, product, maximum or minimum}}
  %y = linalg.reduce ins(%x : tensor<8xf32>) outs(%start : tensor<f32>) dimensions = [0]
      (%term: f32, %total: f32) {
    %next = arith.subf %term, %total : f32
    linalg.yield %next : f32
  }
  return %y : tensor<f32>
}

// -----

!x = tensor<1x8x2x16xf32>
func.func @main(%x: !x {fp8.requires_grad}) -> tensor<1x2x8xf32> {
  // expected-error @+1 {{has no gradient for result 1}}
  %y, %sums = fp8.attention %x, %x, %x {scale = 0.25 : f32} : (!x, !x, !x) -> (!x, tensor<1x2x8xf32>)
  return %sums : tensor<1x2x8xf32>
}
