// RUN: fp8-opt %s --fp8-cut-stages=mesh=pp=2 | FileCheck %s
// RUN: fp8-opt %s --fp8-cut-stages='mesh=pp=2 split-at=0.down' | FileCheck %s --check-prefix=ASKED
// RUN: fp8-opt %s --fp8-cut-stages=mesh=tp=2 | FileCheck %s --check-prefix=UNCUT
// RUN: fp8-opt %s --fp8-cut-stages=mesh=pp=2 --fp8-differentiate=of-loss=false | FileCheck %s --check-prefix=BACK
// RUN: not fp8-opt %s --fp8-differentiate=of-loss=false --fp8-cut-stages=mesh=pp=2 2>&1 | FileCheck %s --check-prefix=LATE

!t = tensor<8x8xf32>

// Each stage gets two layers, and one tensor crosses.
// CHECK: fp8.stage_count = 2
// CHECK: %[[DOWN:.*]] = fp8.linear "blocks.0.down"
// CHECK-NEXT: %[[SENT:.*]] = fp8.handoff %[[DOWN]] from 0 to 1
// CHECK-NEXT: linalg.add ins(%arg0, %[[SENT]]
// CHECK-NOT: fp8.handoff

// An input needs no handoff.
// ASKED: %[[UP:.*]] = fp8.linear "blocks.0.up"
// ASKED-NEXT: fp8.handoff %[[UP]] from 0 to 1
// ASKED-NOT: fp8.handoff

// UNCUT-NOT: {{handoff|stage}}

// BACK: fp8.linear "blocks.1.up" input_grad
// BACK: fp8.handoff %{{.*}} from 1 to 0
// BACK: fp8.linear "blocks.0.down" input_grad

// LATE: @main is differentiated already, and cannot be cut into stages
func.func @main(%x: !t, %a: !t {fp8.param = "a"}, %b: !t {fp8.param = "b"},
                %c: !t {fp8.param = "c"}, %d: !t {fp8.param = "d"}) -> !t {
  %empty = tensor.empty() : !t
  %0 = fp8.linear "blocks.0.up" forward %x, %a : (!t, !t) -> !t
  %1 = fp8.linear "blocks.0.down" forward %0, %b : (!t, !t) -> !t
  %2 = linalg.add ins(%x, %1 : !t, !t) outs(%empty : !t) -> !t
  %3 = fp8.linear "blocks.1.up" forward %2, %c : (!t, !t) -> !t
  %4 = fp8.linear "blocks.1.down" forward %3, %d : (!t, !t) -> !t
  %5 = linalg.add ins(%2, %4 : !t, !t) outs(%empty : !t) -> !t
  return %5 : !t
}
