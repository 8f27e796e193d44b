; Each kernel is correct when %fault is 0. Other values plant the faults that
; its comment lists.
target triple = "nvptx64-nvidia-cuda"

@tile = internal addrspace(3) global [64 x i32] undef, align 4
@isLast = internal addrspace(3) global i32 undef, align 4

; out[i] = in[i + fault], for 64 threads in all.
define ptx_kernel void @shift(ptr dereferenceable(256) %in, ptr %out, i32 %fault) {
  %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %threads = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %first = mul i32 %block, %threads
  %i = add i32 %first, %tid
  %j = add i32 %i, %fault
  %from = getelementptr i32, ptr %in, i32 %j
  %value = load i32, ptr %from
  %to = getelementptr i32, ptr %out, i32 %i
  store i32 %value, ptr %to
  ret void
}

; Copies 16 bytes, from %fault bytes into the input.
define ptx_kernel void @vector(ptr noalias readonly %in, ptr noalias %out, i32 %fault)
    "nvvm.maxntid"="64" {
  %from = getelementptr i8, ptr %in, i32 %fault
  %value = load <4 x i32>, ptr %from, align 16, !invariant.load !{}
  store <4 x i32> %value, ptr %out, align 16
  ret void
}

; Reverses 64 values through shared memory, twice.
; 1: no barrier before the first read.  2: none after it.
; 3: none before the second read.       4: reads past the tile.
define ptx_kernel void @reverse(ptr %in, ptr %out, i32 %fault) {
  %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %overruns = icmp eq i32 %fault, 4
  %last = select i1 %overruns, i32 64, i32 63
  %mirror = sub i32 %last, %tid
  %own = getelementptr i32, ptr addrspace(3) @tile, i32 %tid
  %other = getelementptr i32, ptr addrspacecast (ptr addrspace(3) @tile to ptr), i32 %mirror
  %from = getelementptr i32, ptr %in, i32 %tid
  %value = load i32, ptr %from
  store i32 %value, ptr addrspace(3) %own
  call void @barrierUnless(i32 %fault, i32 1)
  %once = load i32, ptr %other
  call void @barrierUnless(i32 %fault, i32 2)
  store i32 %once, ptr addrspace(3) %own
  call void @barrierUnless(i32 %fault, i32 3)
  %twice = load i32, ptr %other
  %to = getelementptr i32, ptr %out, i32 %tid
  store i32 %twice, ptr %to
  ret void
}

; 1: thread 5 exits before the barrier.  2: it waits at another.
; 3: it misses a shuffle.
define ptx_kernel void @diverge(ptr %in, ptr %out, i32 %fault) {
  %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %chosen = icmp eq i32 %tid, 5
  %path = select i1 %chosen, i32 %fault, i32 0
  %shuffles = icmp ne i32 %path, 3
  br i1 %shuffles, label %shuffle, label %choose
shuffle:
  call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %tid, i32 1, i32 31)
  br label %choose
choose:
  switch i32 %path, label %usual [i32 1, label %exit
                                  i32 2, label %another]
usual:
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  br label %exit
another:
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  br label %exit
exit:
  ret void
}

; out[0] = the sum of a value from each of four blocks, taken by the last to
; finish. out[1] is the ticket counter, and out[4..8] holds the partial sums.
; 1: no fence before the ticket.  2: plain loads of the partial sums.
; 3: plain loads after a fence, which is correct.  4: invariant loads.
; 5: no barrier before the ticket.
define ptx_kernel void @ticket(ptr %in, ptr %out, i32 %fault) {
  %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %counter = getelementptr i32, ptr %out, i32 1
  %partials = getelementptr i32, ptr %out, i32 4
  %writes = icmp eq i32 %tid, 3
  br i1 %writes, label %write, label %written
write:
  %from = getelementptr i32, ptr %in, i32 %block
  %value = load i32, ptr %from
  %slot = getelementptr i32, ptr %partials, i32 %block
  store i32 %value, ptr %slot
  %unfenced = icmp eq i32 %fault, 1
  br i1 %unfenced, label %written, label %release
release:
  fence syncscope("device") acq_rel
  br label %written
written:
  call void @barrierUnless(i32 %fault, i32 5)
  %draws = icmp eq i32 %tid, 40
  br i1 %draws, label %draw, label %drawn
draw:
  %ticket = atomicrmw add ptr %counter, i32 1 monotonic
  store i32 %ticket, ptr addrspace(3) @isLast
  br label %drawn
drawn:
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  %place = load i32, ptr addrspace(3) @isLast
  %lastBlock = icmp eq i32 %place, 3
  %leads = icmp eq i32 %tid, 0
  %sums = and i1 %lastBlock, %leads
  br i1 %sums, label %choose, label %exit
choose:
  switch i32 %fault, label %volatile [i32 2, label %plain
                                      i32 3, label %acquire
                                      i32 4, label %invariant]
acquire:
  call void @llvm.nvvm.membar.gl()
  br label %plain
plain:
  %a = load <4 x i32>, ptr %partials
  br label %sum
volatile:
  %b = load volatile <4 x i32>, ptr %partials
  br label %sum
invariant:
  %c = load <4 x i32>, ptr %partials, !invariant.load !{}
  br label %sum
sum:
  %all = phi <4 x i32> [%a, %plain], [%b, %volatile], [%c, %invariant]
  %total = call i32 @llvm.vector.reduce.add.v4i32(<4 x i32> %all)
  store i32 %total, ptr %out
  store i32 0, ptr %counter
  br label %exit
exit:
  ret void
}

; out[0] += 1 for each thread.  1: without an atomic.
define ptx_kernel void @tally(ptr %in, ptr %out, i32 %fault) {
  %races = icmp eq i32 %fault, 1
  br i1 %races, label %plain, label %atomic
atomic:
  atomicrmw add ptr %out, i32 1 monotonic
  ret void
plain:
  %before = load i32, ptr %out
  %after = add i32 %before, 1
  store i32 %after, ptr %out
  ret void
}

define internal void @barrierUnless(i32 %fault, i32 %number) convergent {
  %skips = icmp eq i32 %fault, %number
  br i1 %skips, label %exit, label %barrier
barrier:
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  br label %exit
exit:
  ret void
}
