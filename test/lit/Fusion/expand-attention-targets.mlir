// RUN: fp8-opt %s --fp8-expand-attention=target=cpu | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: fp8-opt %s --fp8-expand-attention=target=sm_90 | FileCheck %s --check-prefixes=CHECK,GPU
// RUN: not fp8-opt %s --fp8-expand-attention=target=tpu 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// UNKNOWN: error: {{.*}}tpu

!q = tensor<2x4x6x8xbf16>
!k = tensor<2x5x2x8xbf16>
!real = tensor<2x1x1x5xi1>
!bias = tensor<1x6x4x5xbf16>
!one = tensor<1x1x1x8xf16>

// GPU: lone: cuDNN wants more than one key, so attention holds every score in memory
// CPU-NOT: cuDNN
// CHECK: learned: its mask is trained, so attention's gradient holds every score in memory

// For cuDNN the mask is a bias, and a query that sees no key is zeroed apart.
// CHECK-LABEL: @padded
// CPU: fp8.attention %arg0, %arg1, %arg1 mask %arg2
// CPU: fp8.attention_grad %arg0 of %arg0, %arg1, %arg1 mask %arg2
// GPU: arith.maximumf
// GPU: arith.constant -3.276800e+04 : bf16
// GPU: %[[Y:.*]] = fp8.attention {{.*}} tensor<2x1x1x5xbf16>)
// GPU: linalg.generic {{.*}} ins(%{{.*}}, %[[Y]] : tensor<2x1x4xf32>,
// GPU: %[[G:.*]] = linalg.generic {{.*}} ins(%{{.*}}, %arg0 : tensor<2x1x4xf32>,
// GPU: fp8.attention_grad %[[G]] of {{.*}} tensor<2x1x1x5xbf16>,
func.func @padded(%q: !q, %k: !k, %real: !real) -> (!q, !q) {
  %y = fp8.attention %q, %k, %k mask %real {scale = 0.5 : f32, causal} : (!q, !k, !k, !real) -> !q
  %d:3 = fp8.attention_grad %q of %q, %k, %k mask %real {scale = 0.5 : f32, causal}
      : (!q, !k, !k, !real, !q) -> (!q, !k, !k)
  return %y, %d#0 : !q, !q
}

// CHECK-LABEL: @lone
// CPU: fp8.attention
// GPU-NOT: fp8.attention
func.func @lone(%x: !one) -> !one {
  %y = fp8.attention %x, %x, %x {scale = 0.5 : f32} : (!one, !one, !one) -> !one loc("lone")
  return %y : !one
}

// CHECK-LABEL: @learned
// CHECK-NOT: fp8.attention_grad
func.func @learned(%q: !q, %k: !k, %bias: !bias) -> !bias {
  %d:4 = fp8.attention_grad %q of %q, %k, %k mask %bias {scale = 0.5 : f32}
      : (!q, !k, !k, !bias, !q) -> (!q, !k, !k, !bias) loc("learned")
  return %d#3 : !bias
}
