//===- StackGuard.cpp - An error in place of a stack overflow -------------===//
//
// MLIR's parsers, printers and walks all recurse, and so do some passes. Depth
// needs no brackets: aliases, signs, bytecode and chains of ops give it too. No
// check of the input could foresee them all, so the overflow itself is caught.
//
//===----------------------------------------------------------------------===//

#include "Pipelines/StackGuard.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Signals.h"

#include <csignal>
#include <pthread.h>
#include <unistd.h>

namespace mlir::fp8 {
namespace {

/// A large frame may first touch memory this far beyond the stack's end.
constexpr uintptr_t kOvershoot = 1 << 20;

/// All that the handler needs, since it may not allocate.
struct StackGuard {
  uintptr_t lowest, highest;
  llvm::SmallString<256> message;
  struct sigaction previous;
  std::array<char, 1 << 17> handlerStack;
} stackGuard;

void handleFault(int signal, siginfo_t *fault, void *) {
  auto address = reinterpret_cast<uintptr_t>(fault->si_addr);
  if (address >= stackGuard.lowest && address < stackGuard.highest) {
    llvm::sys::RunInterruptHandlers();
    (void)write(STDERR_FILENO, stackGuard.message.data(),
                stackGuard.message.size());
    _exit(1);
  }
  sigaction(signal, &stackGuard.previous, nullptr);
  std::raise(signal);
}

} // namespace

void exitOnStackOverflow(const char *tool) {
  pthread_attr_t thread;
  // Without /proc the stack's place is unknown, and an overflow stays a crash.
  if (pthread_getattr_np(pthread_self(), &thread) != 0)
    return;
  void *end = nullptr;
  size_t bytes = 0;
  pthread_attr_getstack(&thread, &end, &bytes);
  pthread_attr_destroy(&thread);
  stackGuard.lowest = reinterpret_cast<uintptr_t>(end) - kOvershoot;
  stackGuard.highest = reinterpret_cast<uintptr_t>(end) + bytes;
  stackGuard.message = llvm::formatv("{0}: error: the input is nested or "
                                     "chained too deeply for a stack of "
                                     "{1} MiB; 'ulimit -s' sets that size\n",
                                     tool, llvm::divideCeil(bytes, 1 << 20))
                           .str();

  // This makes LLVM install its handlers now. Later, they would replace ours.
  llvm::sys::SetInterruptFunction(nullptr);
  stack_t spare{.ss_sp = stackGuard.handlerStack.data(),
                .ss_size = stackGuard.handlerStack.size()};
  sigaltstack(&spare, nullptr);
  struct sigaction action{};
  action.sa_sigaction = handleFault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &action, &stackGuard.previous);
}

} // namespace mlir::fp8
