//===- Context.cpp - A GPU's primary context ------------------------------===//

#include "gpu/Context.h"

#include "gpu/Scheduler.h"
#include "gpu/Stream.h"
#include "support/Refusal.h"

#include <unistd.h>

#include <deque>

namespace fp8::sim {

/// Never destroyed: the GPUs' threads may still run while the process exits.
static auto &contexts = *new std::deque<Context>;
static pid_t initializedBy = 0;

Context::Context(CUdevice device)
    : device(device), gpu(visibleGpus().at(device)), chip(simulatedChip()),
      memory(deviceMemoryBytes()) {}

void Context::requireUsable() const {
  require(retains != 0, CUDA_ERROR_CONTEXT_IS_DESTROYED,
          "the context has been released");
  require(fault == CUDA_SUCCESS, fault, "earlier work on GPU {} faulted", gpu);
}

void initializeDriver() {
  simulatedChip();
  require(!visibleGpus().empty(), CUDA_ERROR_NO_DEVICE, "no GPU is visible");
  if (initializedBy == 0)
    initializedBy = getpid();
  requireDriver();
}

void requireDriver() {
  require(initializedBy != 0, CUDA_ERROR_NOT_INITIALIZED,
          "cuInit has not been called");
  require(initializedBy == getpid(), CUDA_ERROR_NOT_INITIALIZED,
          "the process was forked after cuInit");
}

static Context *findPrimary(CUdevice device) {
  for (Context &context : contexts)
    if (context.device == device && context.retains != 0)
      return &context;
  return nullptr;
}

Context &retainPrimaryContext(CUdevice device) {
  Context *context = findPrimary(device);
  if (!context) {
    context = &contexts.emplace_back(device);
    context->legacyStream = new Stream(*context, Stream::Kind::Legacy);
    scheduler().start(*context);
  }
  ++context->retains;
  return *context;
}

void releasePrimaryContext(CUdevice device) {
  Context *context = findPrimary(device);
  require(context != nullptr, CUDA_ERROR_INVALID_CONTEXT,
          "the primary context of device {} is not retained", device);
  if (--context->retains != 0)
    return;
  scheduler().stop(*context);
  delete std::exchange(context->legacyStream, nullptr);
  context->memory.freeAll();
}

Context &contextOf(CUcontext handle) {
  for (Context &context : contexts)
    if (handleOf(&context) == handle && context.retains != 0)
      return context;
  refuse(CUDA_ERROR_INVALID_CONTEXT, "the context is not a retained one");
}

std::vector<Context *> &contextStack() {
  // Not destroyed with its thread, as static destructors make calls after that.
  thread_local auto &stack = *new std::vector<Context *>;
  return stack;
}

Context &currentContext() {
  requireDriver();
  require(!contextStack().empty(), CUDA_ERROR_INVALID_CONTEXT,
          "no context is current on this thread");
  contextStack().back()->requireUsable();
  return *contextStack().back();
}

} // namespace fp8::sim
