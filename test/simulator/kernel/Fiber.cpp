//===- Fiber.cpp - A stack that can be left and resumed -------------------===//

#include "kernel/Fiber.h"

#include <sys/mman.h>

namespace fp8::sim {

static constexpr size_t stackBytes = 256 << 10, pageBytes = 4096;
static constexpr int savedRegisters = 6;

/// Leaves the current stack, noting it in `from`, and returns on `to`.
[[gnu::naked, gnu::noinline]] static void switchStacks(void ** /*from*/,
                                                       void * /*to*/) {
  asm(R"(
    .irp saved, rbp, rbx, r12, r13, r14, r15
    push %\saved
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp saved, r15, r14, r13, r12, rbx, rbp
    pop %\saved
    .endr
    ret
  )");
}

Fiber::Fiber() : stack(stackBytes, PROT_READ | PROT_WRITE) {
  mprotect(stack.data(), pageBytes, PROT_NONE);
  // Tops at one offset in their pages would share a few cache sets.
  thread_local size_t created = 0;
  top = stack.data() + stackBytes - created++ * 320 % pageBytes;
}

void Fiber::reset(void (*entry)()) {
  void **frame = reinterpret_cast<void **>(top);
  *--frame = nullptr;
  *--frame = reinterpret_cast<void *>(entry);
  own = frame - savedRegisters;
}

void Fiber::resume() { switchStacks(&resumer, own); }

void Fiber::suspend() { switchStacks(&own, resumer); }

bool Fiber::holds(uint64_t address) const {
  return address - reinterpret_cast<uint64_t>(stack.data()) < stackBytes;
}

} // namespace fp8::sim
