// RUN: fp8-opt %s --fp8-legalize-matmuls | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: fp8-opt %s --fp8-legalize-matmuls=target=sm_89 | FileCheck %s --check-prefixes=CHECK,GPU,SM89
// RUN: fp8-opt %s --fp8-legalize-matmuls=target=sm_90 | FileCheck %s --check-prefixes=CHECK,GPU,SM90
// RUN: fp8-opt %s --fp8-legalize-matmuls=target=sm_100 | FileCheck %s --check-prefixes=CHECK,GPU,SM100

!q = tensor<256x256xf8E4M3FN>
!y = tensor<256x256xbf16>

// SM89: tiles: cuBLASLt has no scales for its blocks on sm_89, so they are widened to f32
// SM90: mx: cuBLASLt has no scales for its blocks on sm_90, so they are widened to bf16
// SM100: tiles: cuBLASLt has no scales for its blocks on sm_100, so it becomes three products in bf16

// CHECK-LABEL: @tiles
// CPU: forward %arg0 scale %arg1 block [1, 128], {{.*}} block [1, 128] in panels : {{.*}}, tensor<8x2x32xf32>)
// SM89: forward {{.*}} : (tensor<256x256xf32>, tensor<256x256xf32>)
// SM90: forward %arg0 scale {{.*}} block [1, 128] in depth_major, %arg2 scale {{.*}} block [128, 128] in padded_rows
// SM100: forward {{.*}} : (tensor<256x768xbf16>, tensor<256x768xbf16>)
func.func @tiles(%x: !q, %dx: tensor<256x2xf32>, %w: !q {fp8.param = "w"}, %dw: tensor<2x2xf32>) -> !y {
  %y = fp8.scaled_matmul "tiles" forward %x scale %dx block [1, 128], %w scale %dw block [128, 128]
      : (!q, tensor<256x2xf32>, !q, tensor<2x2xf32>) -> !y
  return %y : !y
}

!e8m0 = tensor<256x8xf8E8M0FNU>

// CHECK-LABEL: @mx
// CPU: forward {{.*}} {pow2_scales} : ({{[^,]*}}, tensor<256x8xf32>,
// SM89: forward {{.*}} : (tensor<256x256xbf16>, tensor<256x256xbf16>)
// SM90: forward {{.*}} : (tensor<256x256xbf16>, tensor<256x256xbf16>)
// SM100: forward {{.*}} block [1, 32] in tiles, {{.*}} in tiles : {{.*}}tensor<2x2x32x4x4xf8E8M0FNU>)
func.func @mx(%q: !q, %d: !e8m0) -> !y {
  %y = fp8.scaled_matmul "mx" forward %q scale %d block [1, 32], %q scale %d block [1, 32]
      : (!q, !e8m0, !q, !e8m0) -> !y
  return %y : !y
}

!codes = tensor<256x256xi8>

// CHECK-LABEL: @int4_many_tokens
// CPU: fp8.pack %arg1 as si4 : {{.*}} -> tensor<256x256xi8, #fp8.packed<4>>
// GPU: -> tensor<128x256xi8>
// GPU: %[[W:.*]] = fp8.dequantize {{.*}} as si4 : {{.*}} -> tensor<256x256xbf16>
// GPU: forward %arg0, %[[W]] :
func.func @int4_many_tokens(%x: !y, %w: !codes {fp8.param = "w"}, %d: tensor<256x1xf32>) -> !y {
  %y = fp8.scaled_matmul "w" forward %x, %w scale %d block [1, -1] as si4 : (!y, !codes, tensor<256x1xf32>) -> !y
  return %y : !y
}

!few = tensor<8x256xbf16>

// CHECK-LABEL: @int8_few_tokens
// CPU: forward %arg0, {{.*}} as si8
// GPU-NOT: fp8.scaled_matmul
// GPU: iterator_types = ["parallel", "parallel", "reduction"]
// GPU-NOT: fp8.scaled_matmul
func.func @int8_few_tokens(%x: !few, %w: !codes, %d: tensor<256x1xf32>) -> !few {
  %y = fp8.scaled_matmul "w" forward %x, %w scale %d block [1, -1] as si8 : (!few, !codes, tensor<256x1xf32>) -> !few
  return %y : !few
}
