; The kernels of Kernels.cpp, for a GPU. A block has 32 threads.

target triple = "nvptx64-nvidia-cuda"

define internal ptr @element(ptr %array) alwaysinline {
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %first = mul i32 %block, 32
  %i = add i32 %first, %thread
  %address = getelementptr float, ptr %array, i32 %i
  ret ptr %address
}

define ptx_kernel void @add(ptr %a, ptr %b, ptr %out) {
  %a.i = call ptr @element(ptr %a)
  %b.i = call ptr @element(ptr %b)
  %out.i = call ptr @element(ptr %out)
  %x = load float, ptr %a.i, align 4
  %y = load float, ptr %b.i, align 4
  %sum = fadd float %x, %y
  store float %sum, ptr %out.i, align 4
  ret void
}

define ptx_kernel void @tally(ptr %in, ptr %out, ptr %scratch) {
  %in.i = call ptr @element(ptr %in)
  %out.i = call ptr @element(ptr %out)
  %scratch.i = call ptr @element(ptr %scratch)
  %x = load float, ptr %in.i, align 4
  %y = load float, ptr %scratch.i, align 4
  %sum = fadd float %x, %y
  store float %sum, ptr %scratch.i, align 4
  store float %sum, ptr %out.i, align 4
  ret void
}
