// RUN: fp8-opt %s --fp8-legalize-matmuls=target=cpu --fp8-expand-narrow-floats | FileCheck %s --check-prefixes=CHECK,CPU --implicit-check-not=nvvm
// RUN: fp8-opt %s --fp8-legalize-matmuls=target=sm_90 --fp8-expand-narrow-floats | FileCheck %s --check-prefixes=CHECK,GPU

module {
  module @kernels {
    // CHECK-LABEL: @each_result_rounds
    // CHECK: arith.mulf {{.*}} : f32
    // CHECK-NEXT: arith.truncf {{.*}} : f32 to f16
    // CHECK-NEXT: arith.extf {{.*}} : f16 to f32
    // CHECK-NEXT: math.exp {{.*}} : f32
    // CHECK-NEXT: arith.truncf {{.*}} : f32 to f16
    func.func @each_result_rounds(%x: f16) -> f16 {
      %square = arith.mulf %x, %x : f16
      %y = math.exp %square : f16
      return %y : f16
    }

    // CHECK-LABEL: @bf16
    // CPU-NOT: arith.truncf
    // CPU: arith.bitcast {{.*}} : i16 to bf16
    // GPU: arith.truncf {{.*}} : f32 to bf16
    func.func @bf16(%x: f32) -> bf16 {
      %y = arith.truncf %x : f32 to bf16
      return %y : bf16
    }

    // The GPU's first operand lands in the high byte.
    // CHECK-LABEL: @encode
    // CPU: arith.trunci {{.*}} : vector<2xi32> to vector<2xi8>
    // GPU: %[[X:.*]]:2 = vector.to_elements %arg0
    // GPU: nvvm.convert.f32x2.to.f8x2 %[[X]]#1, %[[X]]#0 {{.*}}<rn>{{.*}}<satfinite>{{.*}}f8E4M3FN
    func.func @encode(%x: vector<2xf32>) -> vector<2xf8E4M3FN> {
      %q = fp8.narrow %x : vector<2xf32> to vector<2xf8E4M3FN>
      return %q : vector<2xf8E4M3FN>
    }

    // CHECK-LABEL: @decode
    // CPU: arith.extui {{.*}} : i8 to i32
    // GPU: nvvm.convert.f8x2.to.f16x2 {{.*}}f8E5M2
    func.func @decode(%q: f8E5M2) -> f32 {
      %x = arith.extf %q : f8E5M2 to f32
      return %x : f32
    }

    // 464 is halfway from the largest value to the next, were there one.
    // CHECK-LABEL: @truncf_does_not_saturate
    // CHECK: %[[LIMIT:.*]] = arith.constant 4.640000e+02 : f32
    // CHECK: arith.cmpf ogt, %{{.*}}, %[[LIMIT]]
    func.func @truncf_does_not_saturate(%x: f32) -> f8E4M3FN {
      %q = arith.truncf %x : f32 to f8E4M3FN
      return %q : f8E4M3FN
    }
  }
}
