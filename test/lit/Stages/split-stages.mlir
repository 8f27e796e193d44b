// RUN: fp8-opt %s --split-input-file --verify-diagnostics --fp8-split-stages | FileCheck %s

!t = tensor<8x8xf32>
module attributes {fp8.stage_count = 2} {
  fp8.mesh ["pp", "tp"] = [2, 2]

  // Both stages negate the input. Only the first has `a`, and only the second `y`.
  // CHECK-LABEL: func.func @main(
  // CHECK-SAME: fp8.param = "a", fp8.stages = array<i64: 0>
  // CHECK-SAME: tensor<0xf32> {fp8.output = "y", fp8.shape = array<i64: 8, 8>, fp8.stages = array<i64: 1>}
  // CHECK-SAME: fp8.ranks = array<i64: 0, 1>, fp8.stage = 0
  // CHECK-NEXT: arith.negf
  // CHECK-NEXT: fp8.linear "a"
  // CHECK-NEXT: %[[H:.*]] = fp8.linear "b"
  // CHECK-NEXT: fp8.send %[[H]] over "pp" to 1
  // CHECK-NEXT: tensor.empty
  // CHECK-NEXT: %[[NEXT:.*]] = fp8.recv over "pp" from 1
  // CHECK-NEXT: return %{{.*}}, %[[NEXT]]

  // CHECK: func.func @
  // CHECK-NOT: fp8.param = "a"
  // CHECK-SAME: fp8.entry = "main", fp8.local, fp8.ranks = array<i64: 2, 3>, fp8.stage = 1
  // CHECK-NEXT: arith.negf
  // CHECK-NEXT: fp8.recv over "pp" from 0
  // CHECK-NEXT: %[[Y:.*]] = fp8.linear "tied"
  // CHECK-NEXT: %[[SUM:.*]] = arith.addf
  // CHECK-NEXT: fp8.send %[[SUM]] over "pp" to 0
  // CHECK-NEXT: return %[[Y]], %[[SUM]]
  func.func @main(%x: !t, %a: !t {fp8.param = "a"}, %tied: !t {fp8.state = "tied"})
      -> (!t {fp8.output = "y"}, !t {fp8.state = "tied"}) attributes {fp8.local} {
    %shared = arith.negf %x : !t
    %0 = fp8.linear "a" forward %tied, %a : (!t, !t) -> !t
    %h = fp8.linear "b" forward %0, %shared : (!t, !t) -> !t
    %1 = fp8.handoff %h from 0 to 1 : !t
    %y = fp8.linear "tied" forward %1, %tied : (!t, !t) -> !t
    %next = arith.addf %y, %shared : !t
    return %y, %next : !t, !t
  }
}

// -----

!t = tensor<8x8xf32>
module attributes {fp8.stage_count = 2} {
  fp8.mesh ["pp"] = [2]
  func.func @main(%x: !t) -> !t attributes {fp8.local} {
    // expected-error @+1 {{is on stage 0, and is not handed to stage 1}}
    %0 = fp8.linear "a" forward %x, %x : (!t, !t) -> !t
    %1 = fp8.handoff %0 from 0 to 1 : !t
    %2 = arith.addf %0, %1 : !t
    return %2 : !t
  }
}
