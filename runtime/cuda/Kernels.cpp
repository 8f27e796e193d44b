//===- Kernels.cpp - A program's kernels on one GPU -----------------------===//

#include "cuda/Kernels.h"

#include "support/Error.h"

#include <algorithm>
#include <array>

namespace fp8::rt::cuda {
namespace {

constexpr uint64_t maxBlocks = (1U << 31) - 1;
constexpr unsigned maxThreads = 1024;
constexpr size_t logBytes = 8192;

/// A newer GPU than the target will do, as the driver compiles PTX for it.
void checkTarget(std::string_view target, const Gpu &gpu) {
  constexpr std::array architectures{89U, 90U, 100U};
  const auto *needed = std::ranges::find(architectures, target, [](unsigned n) {
    return fmt::format("sm_{}", n);
  });
  if (needed == architectures.end())
    throw Error("a GPU cannot run a program for target '{}'", target);
  if (gpu.architecture() >= *needed)
    return;
  std::string remedy =
      gpu.architecture() < architectures.front()
          ? "float8 needs sm_89 or later, so compile with --target cpu"
          : fmt::format("compile with --target sm_{}", gpu.architecture());
  throw Error("wrong GPU architecture: the program was compiled for {}, but "
              "this is {}; {}",
              target, gpu.name(), remedy);
}

std::string findPtx(const fb::Program &program) {
  std::string_view target = program.target()->string_view();
  for (const fb::Binary *binary : *program.binaries())
    if (binary->isa()->string_view() == target)
      return {reinterpret_cast<const char *>(binary->code()->data()),
              binary->code()->size()};
  throw Error("the program has kernels, but no PTX for {}", target);
}

} // namespace

Owned<CUmodule> compilePtx(const Gpu &gpu, const std::string &ptx) {
  std::string log(logBytes + 1, '\0');
  std::array options{CU_JIT_ERROR_LOG_BUFFER,
                     CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void *, 2> values{log.data(), reinterpret_cast<void *>(logBytes)};
  CUmodule module = nullptr;
  CUresult result = driver().moduleLoadDataEx(
      &module, ptx.c_str(), options.size(), options.data(), values.data());
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
    throw Error("the NVIDIA driver is too old for the program's PTX; update "
                "the driver. Its compiler says:\n{}",
                log.c_str());
  if (result != CUDA_SUCCESS)
    throw Error("cannot compile the program's PTX for {}: {}. The driver's "
                "compiler says:\n{}",
                gpu.name(), describe(result), log.c_str());
  return gpu.own(module, driver().moduleUnload);
}

Kernels::Kernels(const Gpu &gpu, const fb::Program &program, CUstream stream)
    : gpu(gpu) {
  checkTarget(program.target()->string_view(), gpu);
  if (program.kernels()->size() == 0)
    return;
  Gpu::Scope scope(gpu);
  module = compilePtx(gpu, findPtx(program));
  kernels.reserve(program.kernels()->size());
  for (const fb::Kernel *description : *program.kernels())
    kernels.push_back(load(*description, stream));
}

Kernels::Kernel Kernels::load(const fb::Kernel &description,
                              CUstream stream) const {
  Kernel kernel{.name = description.name()->str(),
                .blocks = static_cast<unsigned>(description.tasks()),
                .threads = description.threads(),
                .argCount = description.arg_bytes()->size()};
  if (description.tasks() > maxBlocks || kernel.threads == 0 ||
      kernel.threads > maxThreads)
    throw Error("kernel '{}' asks for {} blocks of {} threads, but a GPU runs "
                "up to {} blocks of 1 to {}",
                kernel.name, description.tasks(), kernel.threads, maxBlocks,
                maxThreads);
  // This also loads the code, which a lazy driver would leave to a launch.
  check(driver().moduleGetFunction(&kernel.function, module.get(),
                                   kernel.name.c_str()),
        fmt::format("find kernel '{}' in the program's PTX", kernel.name));

  kernel.values.resize(kernel.argCount);
  if (size_t bytes = description.scratch_bytes()) {
    kernel.scratch = gpu.allocate(bytes);
    check(driver().memsetD8Async(toDevicePointer(kernel.scratch.get()), 0,
                                 bytes, stream),
          "clear a kernel's scratch memory");
    kernel.values.push_back(kernel.scratch.get());
  }
  for (void *&value : kernel.values)
    kernel.parameters.push_back(&value);
  return kernel;
}

void Kernels::launch(unsigned index, std::span<void *const> args,
                     CUstream stream) {
  if (index >= kernels.size())
    throw Error("the program has no kernel {}", index);
  Kernel &kernel = kernels[index];
  if (args.size() != kernel.argCount)
    throw Error("kernel '{}' takes {} arguments, not {}", kernel.name,
                kernel.argCount, args.size());
  if (kernel.blocks == 0)
    return;

  std::ranges::copy(args, kernel.values.begin());
  Gpu::Scope scope(gpu);
  CUresult result = driver().launchKernel(
      kernel.function, kernel.blocks, 1, 1, kernel.threads, 1, 1,
      /*sharedMemBytes=*/0, stream, kernel.parameters.data(), nullptr);
  if (result != CUDA_SUCCESS)
    throw Error("cannot launch kernel '{}': {}", kernel.name, describe(result));
}

} // namespace fp8::rt::cuda
