; Uses an intrinsic that the simulator lacks.
target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @clock(ptr %out) {
  %time = call i64 @llvm.nvvm.read.ptx.sreg.globaltimer()
  store i64 %time, ptr %out
  ret void
}
