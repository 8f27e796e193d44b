// RUN: fp8-opt %s --split-input-file --verify-diagnostics --fp8-join-stages | FileCheck %s

!t = tensor<8xf32>
module attributes {fp8.stage_count = 3} {
  fp8.mesh ["pp"] = [3]

  // Of two equal tensors the later stays, and a scalar comes to a tensor.
  // CHECK: %[[A:.*]] = fp8.handoff %arg0 from 0 to 2
  // CHECK: %[[B:.*]] = fp8.handoff %arg0 from 0 to 1
  // CHECK: %[[S:.*]] = fp8.handoff %arg1 from 0 to 2
  // CHECK: %[[A1:.*]] = fp8.handoff %[[A]] from 2 to 1
  // CHECK-NEXT: %[[SUM:.*]] = arith.addf %[[A1]], %[[B]]
  // CHECK-NEXT: %[[S1:.*]] = fp8.handoff %[[S]] from 2 to 1
  // CHECK-NEXT: fp8.dropout %[[SUM]] seed %[[S1]]
  func.func @main(%x: !t, %seed: tensor<i64>) -> !t {
    %a = fp8.handoff %x from 0 to 2 : !t
    %b = fp8.handoff %x from 0 to 1 : !t
    %s = fp8.handoff %seed from 0 to 2 : tensor<i64>
    %sum = arith.addf %a, %b : !t
    %y = fp8.dropout %sum seed %s {rate = 0.5, stream = 0} : !t, tensor<i64>
    return %y : !t
  }
}

// -----

module attributes {fp8.stage_count = 2} {
  func.func @handoff_c1_equal(%x: tensor<8xf32>) {
    // expected-error @+1 {{needs two different stages among the module's 2}}
    %y = fp8.handoff %x from 1 to 1 : tensor<8xf32>
    return
  }
}

// -----

func.func @handoff_c1_missing(%x: tensor<8xf32>) {
  // expected-error @+1 {{needs two different stages among the module's 1}}
  %y = fp8.handoff %x from 0 to 1 : tensor<8xf32>
  return
}
