//===- Module.cpp - The host code that stands for some PTX ----------------===//

#include "kernel/Module.h"

#include "kernel/Block.h"
#include "support/Refusal.h"
#include "support/Settings.h"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

namespace fs = std::filesystem;

namespace fp8::sim {

static std::string contentsOf(const fs::path &path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(text).str();
}

static fs::path findSource(std::string_view ptx) {
  for (const std::string &folder : kernelFolders()) {
    std::error_code missing;
    for (const fs::directory_entry &file :
         fs::recursive_directory_iterator(folder, missing))
      if (file.path().extension() == ".ptx" && file.file_size() == ptx.size() &&
          contentsOf(file) == ptx)
        return fs::absolute(file).replace_extension(".ll");
  }
  refuse(CUDA_ERROR_FILE_NOT_FOUND,
         "no .ptx file in FP8SIM_KERNELS equals the image");
}

static void runRetarget(const fs::path &source, const fs::path &result) {
  const char *arguments[] = {FP8SIM_RETARGET, source.c_str(), result.c_str(),
                             nullptr};
  pid_t child = 0;
  int status = 0;
  bool ran = posix_spawn(&child, arguments[0], nullptr, nullptr,
                         const_cast<char **>(arguments), environ) == 0 &&
             TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child;
  require(ran && status == 0, CUDA_ERROR_INVALID_PTX, "{} failed on {}",
          arguments[0], source.string());
}

/// The name of the result depends on the IR and on the tool, so it is never
/// stale. The tool renames it into place, so it is never half written.
static fs::path retarget(const fs::path &source) {
  require(fs::exists(source), CUDA_ERROR_FILE_NOT_FOUND, "{} is missing",
          source.string());
  size_t key = std::hash<std::string>()(contentsOf(source)) ^
               fs::last_write_time(FP8SIM_RETARGET).time_since_epoch().count();
  fs::path result =
      fs::path(source).replace_extension(fmt::format("{:016x}.so", key));
  if (!fs::exists(result))
    runRetarget(source, result);
  return result;
}

Module::Module(std::string_view ptx) {
  void *library = dlopen(retarget(findSource(ptx)).c_str(), RTLD_NOW);
  if (!library)
    refuse(CUDA_ERROR_INVALID_PTX, "{}", dlerror());
  info = static_cast<const ModuleInfo *>(dlsym(library, moduleSymbol));
  if (info->hooks->call)
    return;
  for (Import *import : std::span(info->imports, info->importCount))
    import->intrinsic = &findIntrinsic(import->name);
  *info->hooks = Block::hooks();
}

const KernelInfo &Module::kernel(std::string_view name) const {
  for (const KernelInfo &kernel : std::span(info->kernels, info->kernelCount))
    if (kernel.name == name)
      return kernel;
  refuse(CUDA_ERROR_NOT_FOUND, "the module has no kernel {}", name);
}

} // namespace fp8::sim
