// RUN: fp8-opt %s --fp8-merge-collectives | FileCheck %s
// RUN: fp8-opt %s --fp8-merge-collectives=max-bytes=31 | FileCheck %s --check-prefix=LARGE

fp8.mesh ["dp", "tp"] = [2, 2]
!v = tensor<8xf32>

// CHECK-LABEL: @independent
// CHECK-NEXT: %[[NEGATED:.*]] = arith.negf %arg1
// CHECK-NEXT: %[[BOTH:.*]]:2 = fp8.all_reduce max %arg0, %[[NEGATED]] over "tp"
// CHECK-NEXT: return %[[BOTH]]#0, %[[BOTH]]#1
// LARGE-LABEL: @independent
// LARGE-NEXT: fp8.all_reduce max %arg0 over
func.func @independent(%x: !v, %y: !v) -> (!v, !v) {
  %a = fp8.all_reduce max %x over "tp" : !v
  %negated = arith.negf %y : !v
  %b = fp8.all_reduce max %negated over "tp" : !v
  return %a, %b : !v, !v
}

// CHECK-LABEL: @dependent
// CHECK-COUNT-2: fp8.all_reduce max %{{[a-z0-9]+}} over
func.func @dependent(%x: !v) {
  %a = fp8.all_reduce max %x over "tp" : !v
  %b = fp8.all_reduce max %a over "tp" : !v
  return
}

// The last can run once, at load.
// CHECK-LABEL: @unlike
// CHECK-COUNT-5: fp8.all_reduce {{max|sum}} %arg{{[0-9]}} over
func.func @unlike(%x: !v, %narrow: tensor<8xbf16>, %w: !v {fp8.param = "w"}) {
  %first = fp8.all_reduce max %x over "tp" : !v
  %combiner = fp8.all_reduce sum %x over "tp" : !v
  %axis = fp8.all_reduce max %x over "dp" : !v
  %type = fp8.all_reduce max %narrow over "tp" : tensor<8xbf16>
  %frozen = fp8.all_reduce max %w over "tp" : !v
  return
}

// CHECK-LABEL: @around_a_receive
// CHECK-COUNT-2: fp8.all_reduce max %arg0 over
func.func @around_a_receive(%x: !v) attributes {fp8.ranks = array<i64: 0, 1>} {
  %a = fp8.all_reduce max %x over "tp" : !v
  %r = fp8.recv over "dp" from 1 : !v
  %b = fp8.all_reduce max %x over "tp" : !v
  return
}
