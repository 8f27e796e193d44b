; Kernels that apply many operations to each element of their input, and store
; the results as one struct. The build links libdevice in and optimizes, as the
; compiler does.
target triple = "nvptx64-nvidia-cuda"

define internal ptr @element(ptr %array, i32 %bytes) alwaysinline {
  %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %threads = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %first = mul i32 %block, %threads
  %i = add i32 %first, %tid
  %offset = mul i32 %i, %bytes
  %address = getelementptr i8, ptr %array, i32 %offset
  ret ptr %address
}

define ptx_kernel void @narrow(ptr %in, ptr %out) {
  %from = call ptr @element(ptr %in, i32 4)
  %to = call ptr @element(ptr %out, i32 8)
  %x = load float, ptr %from
  %e4m3 = call i16 @llvm.nvvm.ff.to.e4m3x2.rn(float 1.0, float %x)
  store i16 %e4m3, ptr %to
  %e5m2 = call i16 @llvm.nvvm.ff.to.e5m2x2.rn(float 1.0, float %x)
  %e5m2.to = getelementptr i8, ptr %to, i32 2
  store i16 %e5m2, ptr %e5m2.to
  %bf16 = fptrunc float %x to bfloat
  %bf16.to = getelementptr i8, ptr %to, i32 4
  store bfloat %bf16, ptr %bf16.to
  %f16 = fptrunc float %x to half
  %f16.to = getelementptr i8, ptr %to, i32 6
  store half %f16, ptr %f16.to
  ret void
}

define ptx_kernel void @widen(ptr %in, ptr %out) {
  %from = call ptr @element(ptr %in, i32 2)
  %to = call ptr @element(ptr %out, i32 8)
  %x = load i16, ptr %from
  %e4m3 = call <2 x half> @llvm.nvvm.e4m3x2.to.f16x2.rn(i16 %x)
  store <2 x half> %e4m3, ptr %to
  %e5m2 = call <2 x half> @llvm.nvvm.e5m2x2.to.f16x2.rn(i16 %x)
  %e5m2.to = getelementptr i8, ptr %to, i32 4
  store <2 x half> %e5m2, ptr %e5m2.to
  ret void
}

define ptx_kernel void @lanes(ptr %in, ptr %out) {
  %from = call ptr @element(ptr %in, i32 4)
  %to = call ptr @element(ptr %out, i32 24)
  %x = load i32, ptr %from
  %bfly = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %x, i32 5, i32 31)
  store i32 %bfly, ptr %to
  %down = call i32 @llvm.nvvm.shfl.sync.down.i32(i32 -1, i32 %x, i32 3, i32 31)
  %down.to = getelementptr i8, ptr %to, i32 4
  store i32 %down, ptr %down.to
  %up = call i32 @llvm.nvvm.shfl.sync.up.i32(i32 -1, i32 %x, i32 2, i32 0)
  %up.to = getelementptr i8, ptr %to, i32 8
  store i32 %up, ptr %up.to
  %idx = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %x, i32 1, i32 u0x181f)
  %idx.to = getelementptr i8, ptr %to, i32 12
  store i32 %idx, ptr %idx.to
  %max = call i32 @llvm.nvvm.redux.sync.umax(i32 %x, i32 -1)
  %max.to = getelementptr i8, ptr %to, i32 16
  store i32 %max, ptr %max.to
  %prmt = call i32 @llvm.nvvm.prmt(i32 %x, i32 u0x80706050, i32 u0xf740)
  %prmt.to = getelementptr i8, ptr %to, i32 20
  store i32 %prmt, ptr %prmt.to
  ret void
}

define ptx_kernel void @roots(ptr %in, ptr %out) {
  %from = call ptr @element(ptr %in, i32 4)
  %to = call ptr @element(ptr %out, i32 12)
  %x = load float, ptr %from
  %approximate = call float @llvm.nvvm.sqrt.approx.f(float %x)
  store float %approximate, ptr %to
  %nearest = call float @llvm.sqrt.f32(float %x)
  %nearest.to = getelementptr i8, ptr %to, i32 4
  store float %nearest, ptr %nearest.to
  %up = call float @llvm.nvvm.sqrt.rp.f(float %x)
  %up.to = getelementptr i8, ptr %to, i32 8
  store float %up, ptr %up.to
  ret void
}

define ptx_kernel void @mathF32(ptr %in, ptr %out) {
  %from = call ptr @element(ptr %in, i32 4)
  %to = call ptr @element(ptr %out, i32 32)
  %x = load float, ptr %from
  %exp = call float @__nv_expf(float %x)
  store float %exp, ptr %to
  %log = call float @__nv_logf(float %x)
  %log.to = getelementptr i8, ptr %to, i32 4
  store float %log, ptr %log.to
  %tanh = call float @__nv_tanhf(float %x)
  %tanh.to = getelementptr i8, ptr %to, i32 8
  store float %tanh, ptr %tanh.to
  %erf = call float @__nv_erff(float %x)
  %erf.to = getelementptr i8, ptr %to, i32 12
  store float %erf, ptr %erf.to
  %sin = call float @__nv_sinf(float %x)
  %sin.to = getelementptr i8, ptr %to, i32 16
  store float %sin, ptr %sin.to
  %cos = call float @__nv_cosf(float %x)
  %cos.to = getelementptr i8, ptr %to, i32 20
  store float %cos, ptr %cos.to
  %rsqrt = call float @__nv_rsqrtf(float %x)
  %rsqrt.to = getelementptr i8, ptr %to, i32 24
  store float %rsqrt, ptr %rsqrt.to
  %pow = call float @__nv_powf(float %x, float 1.5)
  %pow.to = getelementptr i8, ptr %to, i32 28
  store float %pow, ptr %pow.to
  ret void
}

define ptx_kernel void @mathF64(ptr %in, ptr %out) {
  %from = call ptr @element(ptr %in, i32 8)
  %to = call ptr @element(ptr %out, i32 64)
  %x = load double, ptr %from
  %exp = call double @__nv_exp(double %x)
  store double %exp, ptr %to
  %log = call double @__nv_log(double %x)
  %log.to = getelementptr i8, ptr %to, i32 8
  store double %log, ptr %log.to
  %tanh = call double @__nv_tanh(double %x)
  %tanh.to = getelementptr i8, ptr %to, i32 16
  store double %tanh, ptr %tanh.to
  %erf = call double @__nv_erf(double %x)
  %erf.to = getelementptr i8, ptr %to, i32 24
  store double %erf, ptr %erf.to
  %sin = call double @__nv_sin(double %x)
  %sin.to = getelementptr i8, ptr %to, i32 32
  store double %sin, ptr %sin.to
  %cos = call double @__nv_cos(double %x)
  %cos.to = getelementptr i8, ptr %to, i32 40
  store double %cos, ptr %cos.to
  %rsqrt = call double @__nv_rsqrt(double %x)
  %rsqrt.to = getelementptr i8, ptr %to, i32 48
  store double %rsqrt, ptr %rsqrt.to
  %pow = call double @__nv_pow(double %x, double 1.5)
  %pow.to = getelementptr i8, ptr %to, i32 56
  store double %pow, ptr %pow.to
  ret void
}

declare float @__nv_expf(float)
declare float @__nv_logf(float)
declare float @__nv_tanhf(float)
declare float @__nv_erff(float)
declare float @__nv_sinf(float)
declare float @__nv_cosf(float)
declare float @__nv_rsqrtf(float)
declare float @__nv_powf(float, float)
declare double @__nv_exp(double)
declare double @__nv_log(double)
declare double @__nv_tanh(double)
declare double @__nv_erf(double)
declare double @__nv_sin(double)
declare double @__nv_cos(double)
declare double @__nv_rsqrt(double)
declare double @__nv_pow(double, double)
