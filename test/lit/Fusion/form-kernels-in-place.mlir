// RUN: fp8-opt %s --fp8-legalize-matmuls --fp8-lower-to-generic --fp8-form-kernels | FileCheck %s

// CHECK-LABEL: func @scatter
// CHECK: %[[ZEROS:.*]] = fp8.launch @kernels::@{{.*}}() :
// CHECK: fp8.launch @kernels::@[[KERNEL:.*]](%arg0, %arg1) over %[[ZEROS]]
func.func @scatter(%g: tensor<6x8xf32>, %ids: tensor<6xi64>) -> tensor<100x8xf32> {
  %table = fp8.embedding_grad "t" %g, %ids : (tensor<6x8xf32>, tensor<6xi64>) -> tensor<100x8xf32>
  return %table : tensor<100x8xf32>
}

// CHECK-LABEL: func @tied
// CHECK-NEXT: %[[SUM:.*]] = fp8.launch {{.*}}(%arg0, %arg1) over %arg2
// CHECK-NEXT: return %[[SUM]]
func.func @tied(%g: tensor<6x8xf32>, %ids: tensor<6xi64>, %other: tensor<100x8xf32>) -> tensor<100x8xf32> {
  %table = fp8.embedding_grad "t" %g, %ids : (tensor<6x8xf32>, tensor<6xi64>) -> tensor<100x8xf32>
  %empty = tensor.empty() : tensor<100x8xf32>
  %sum = linalg.add ins(%table, %other : tensor<100x8xf32>, tensor<100x8xf32>)
                    outs(%empty : tensor<100x8xf32>) -> tensor<100x8xf32>
  return %sum : tensor<100x8xf32>
}

// Owners of ids, columns, and then the tokens in order. The table's size is in no loop.
// CHECK: func @[[KERNEL]]
// CHECK: fp8.parallel 32
// CHECK: fp8.parallel 8
// CHECK: scf.for %{{.*}} to %c6
// CHECK: scf.if
// CHECK: arith.addf
// CHECK: memref.store
