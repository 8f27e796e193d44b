//===- Modules.cpp - Loading PTX and launching its kernels ----------------===//

#include "driver/Entry.h"
#include "kernel/Launch.h"
#include "kernel/Module.h"
#include "support/Handles.h"

#include <cstdio>
#include <cstring>

using namespace fp8::sim;

namespace {

struct LoadedModule {
  Context &context;
  std::shared_ptr<const Module> code;
  /// These handles end with it.
  std::vector<CUfunction> functions;
};

struct Function {
  std::weak_ptr<LoadedModule> module;
  const KernelInfo &kernel;
};

} // namespace

static auto &modules =
    *new Handles<CUmodule, LoadedModule, CUDA_ERROR_INVALID_HANDLE>("module");
static auto &functions =
    *new Handles<CUfunction, Function, CUDA_ERROR_INVALID_HANDLE>("function");

/// 87 stands for PTX 8.7.
static int newestPtx(int driver) {
  int major = driver / 1000, minor = driver % 1000 / 10;
  // CUDA 12.6 brought no new PTX.
  return (major - 4) * 10 + minor - (major == 12 && minor >= 6);
}

static int oldestPtx(int capability) {
  return capability >= 100 ? 86 : capability >= 89 ? 78 : 0;
}

static void checkHeader(const char *ptx, const Chip &chip) {
  const char *versionLine = std::strstr(ptx, ".version");
  const char *targetLine = std::strstr(ptx, ".target");
  int major = 0, minor = 0, target = 0;
  char variant = 0;
  // NOLINTBEGIN(bugprone-unchecked-string-to-number-conversion)
  require(
      versionLine && targetLine &&
          std::sscanf(versionLine, ".version %2d.%1d", &major, &minor) == 2 &&
          std::sscanf(targetLine, ".target sm_%3d%c", &target, &variant) == 2,
      CUDA_ERROR_INVALID_IMAGE, "the image is not PTX");
  // NOLINTEND(bugprone-unchecked-string-to-number-conversion)
  int version = major * 10 + minor;
  require(version <= newestPtx(driverVersion()),
          CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
          "PTX {}.{} is too new for driver {}", major, minor, driverVersion());
  require(version >= oldestPtx(target), CUDA_ERROR_INVALID_PTX,
          "PTX {}.{} does not know sm_{}", major, minor, target);
  bool specific = variant == 'a' || variant == 'f';
  require(specific ? target == chip.capability : target <= chip.capability,
          CUDA_ERROR_INVALID_PTX, "PTX for sm_{}{} does not run on {}", target,
          std::string(specific, variant), chip.name);
}

static CUmodule load(const void *image) {
  Context &context = currentContext();
  require(image != nullptr, CUDA_ERROR_INVALID_VALUE, "the image is null");
  const char *ptx = static_cast<const char *>(image);
  checkHeader(ptx, context.chip);
  return modules.add(std::make_shared<LoadedModule>(
      context, std::make_shared<const Module>(ptx)));
}

static std::shared_ptr<LoadedModule> moduleOf(const Function &function) {
  std::shared_ptr<LoadedModule> module = function.module.lock();
  require(&module->context == &currentContext(), CUDA_ERROR_INVALID_HANDLE,
          "the function belongs to another context");
  return module;
}

static void checkLimits(const KernelInfo &kernel,
                        const CUlaunchConfig &config) {
  uint64_t threads =
      uint64_t{config.blockDimX} * config.blockDimY * config.blockDimZ;
  require(config.gridDimX - 1 < INT32_MAX && config.gridDimY - 1 < 65535 &&
              config.gridDimZ - 1 < 65535,
          CUDA_ERROR_INVALID_VALUE, "{} cannot have a grid of {}x{}x{}",
          kernel.name, config.gridDimX, config.gridDimY, config.gridDimZ);
  require(kernel.minThreads <= threads && threads <= kernel.maxThreads,
          CUDA_ERROR_INVALID_VALUE, "{} takes {} to {} threads a block, not {}",
          kernel.name, kernel.minThreads, kernel.maxThreads, threads);
  require(kernel.sharedBytes + config.sharedMemBytes <= maxSharedBytes,
          CUDA_ERROR_INVALID_VALUE, "{} cannot have {} bytes of shared memory",
          kernel.name, kernel.sharedBytes + config.sharedMemBytes);
  require(config.gridDimY == 1 && config.gridDimZ == 1 &&
              threads == config.blockDimX && config.numAttrs == 0,
          CUDA_ERROR_NOT_SUPPORTED,
          "only launches along x, without attributes, are simulated");
}

static void enqueueLaunch(const CUlaunchConfig &config, CUfunction handle,
                          void **parameters, void **extra) {
  const Function &function = functions[handle];
  std::shared_ptr<LoadedModule> module = moduleOf(function);
  const KernelInfo &kernel = function.kernel;
  checkLimits(kernel, config);
  require(!extra, CUDA_ERROR_NOT_SUPPORTED, "`extra` is not simulated");
  require(parameters || kernel.parameterCount == 0, CUDA_ERROR_INVALID_VALUE,
          "{} needs parameters", kernel.name);

  Launch launch{module->code, &kernel, config.gridDimX, config.blockDimX};
  launch.arguments.resize(kernel.parameterCount);
  for (size_t i = 0; i < kernel.parameterCount; ++i)
    std::memcpy(&launch.arguments[i], parameters[i], kernel.parameters[i].size);
  auto advance = [launch,
                  loaded = function.module](const Execution &execution) {
    require(!loaded.expired(), CUDA_ERROR_LAUNCH_FAILED,
            "its module has been unloaded");
    run(launch, execution);
    return true;
  };
  streamIn(config.hStream, module->context)
      .enqueue({fmt::format("kernel {}", kernel.name), advance});
  count(Counter::KernelLaunches);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return driverCall([&] { out(module) = load(image); });
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
  auto option = [&](CUjit_option wanted) -> void * {
    size_t index = std::find(options, options + count, wanted) - options;
    return index < count ? values[index] : nullptr;
  };
  return driverCall([&] {
    try {
      out(module) = load(image);
    } catch (const Refusal<CUresult> &refusal) {
      if (void *log = option(CU_JIT_ERROR_LOG_BUFFER))
        std::snprintf(static_cast<char *>(log),
                      reinterpret_cast<uintptr_t>(
                          option(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)),
                      "%s", refusal.what());
      throw;
    }
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return driverCall([&] {
    Context &context = currentContext();
    synchronize(context, scheduler().endOf(context));
    std::shared_ptr<LoadedModule> loaded = modules.remove(module);
    for (CUfunction function : loaded->functions)
      functions.remove(function);
  });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule handle,
                             const char *name) {
  return driverCall([&] {
    currentContext();
    const std::shared_ptr<LoadedModule> &module = modules.share(handle);
    out(function) = functions.add(
        std::make_shared<Function>(module, module->code->kernel(name)));
    module->functions.push_back(*function);
  });
}

CUresult cuFuncLoad(CUfunction function) {
  return driverCall([&] { moduleOf(functions[function]); });
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute,
                            CUfunction handle) {
  return driverCall([&] {
    const Function &function = functions[handle];
    moduleOf(function);
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
      out(value) = function.kernel.maxThreads;
    else if (attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
      out(value) = function.kernel.sharedBytes;
    else
      refuse(CUDA_ERROR_NOT_SUPPORTED, "function attribute {} is not simulated",
             static_cast<int>(attribute));
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY,
                        unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream,
                        void **parameters, void **extra) {
  return driverCall([&] {
    enqueueLaunch(
        {gridX, gridY, gridZ, blockX, blockY, blockZ, sharedBytes, stream},
        function, parameters, extra);
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function,
                          void **parameters, void **extra) {
  return driverCall(
      [&] { enqueueLaunch(*config, function, parameters, extra); });
}
