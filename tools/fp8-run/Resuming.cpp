//===- Resuming.cpp - Takes over a checkpoint -----------------------------===//

#include "Resuming.h"

#include "fp8rt/Checkpoints.h"
#include "support/Errors.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>

namespace fp8::tools {

namespace fs = std::filesystem;

namespace {

bool isPythonValues(const std::string &name) {
  return name.starts_with("fp8c.values.");
}

/// The checkpoint's tensors that the program neither reads nor saves.
std::set<std::string> findUnused(const fp8rt::Program &program,
                                 const std::string &path) {
  fp8rt::Checkpoint checkpoint(path);
  std::set<std::string> unused;
  for (uint32_t index = checkpoint.describe().tensors; index-- > 0;)
    unused.insert(checkpoint.tensor(index).info.name);
  for (uint32_t index = 0; index < program.describe().tensors; ++index) {
    fp8rt::Program::Tensor tensor = program.tensor(index);
    if (tensor.role != FP8RT_WEIGHT && tensor.role != FP8RT_STATE)
      continue;
    std::vector<const char *> names = program.aliases(index);
    names.insert(names.begin(), tensor.name);
    // Of a tied weight's names, only the first that is there is read.
    for (std::string name : names) {
      if (unused.erase(name))
        break;
      if (name.ends_with(".qdata") && unused.erase(name.erase(name.rfind('.'))))
        break;
    }
  }
  return unused;
}

bool isBareModel(const fs::path &path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent)
             ? path.extension() == ".safetensors"
             : fs::exists(path / "config.json", absent) &&
                   !fs::exists(path / "manifest.json", absent);
}

constexpr const char *useWeights =
    "To start from its weights, give it as --weights";

} // namespace

void resume(const fp8rt::Program &program, fp8rt::Session &session,
            const Options &options, bool trains, bool leads) {
  const std::string &path = *options.resume;
  try {
    fp8rt::restore(session, path);
  } catch (const std::exception &error) {
    if (std::strstr(error.what(), "has no tensor") || isBareModel(path))
      fail("{}. {}", error.what(), useWeights);
    throw;
  }
  if (!trains)
    return;
  std::set<std::string> unused = findUnused(program, path);
  // As for a Trainer, the recipe may change.
  for (const std::string &name : unused)
    if (!isPythonValues(name) && !name.ends_with("_amax_history"))
      fail("the program has no use for '{}', so the checkpoint '{}' is of "
           "another model or optimizer. {}",
           name, path, useWeights);
  if (leads && std::ranges::any_of(unused, isPythonValues))
    fmt::print(stderr,
               "fp8-run: warning: the settings that Python saved in '{}' are "
               "not read; the learning rate and the like come from the flags, "
               "--inputs or the defaults\n",
               path);
}

void checkNothingIsLost(const fp8rt::Program &program, const Options &options) {
  const std::string &path = *options.save;
  if (std::error_code absent;
      !fs::equivalent(path, options.resume.value_or(""), absent) &&
      !fs::equivalent(path, options.weights, absent))
    return;
  std::set<std::string> unused = findUnused(program, path);
  if (auto lost = std::ranges::find_if_not(unused, isPythonValues);
      lost != unused.end())
    fail("saving over '{}' would lose '{}', which the program has no use for; "
         "give --save another folder",
         path, *lost);
  if (!unused.empty())
    fail("saving over '{}' would lose the settings and extras that Python "
         "saved there; give --save another folder",
         path);
}

} // namespace fp8::tools
