; For each thread i of the grid: totals[i] += in[i], then out[i] = totals[i].

target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @tally(ptr %in, ptr %out, ptr %totals) {
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %threads = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %first = mul i32 %block, %threads
  %i = add i32 %first, %thread
  %in.i = getelementptr i32, ptr %in, i32 %i
  %out.i = getelementptr i32, ptr %out, i32 %i
  %totals.i = getelementptr i32, ptr %totals, i32 %i
  %value = load i32, ptr %in.i, align 4
  %before = load i32, ptr %totals.i, align 4
  %after = add i32 %before, %value
  store i32 %after, ptr %totals.i, align 4
  store i32 %after, ptr %out.i, align 4
  ret void
}
