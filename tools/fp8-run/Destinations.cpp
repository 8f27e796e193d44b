//===- Destinations.cpp - The paths that a run will write -----------------===//

#include "Destinations.h"

#include "fp8rt/Checkpoints.h"
#include "support/Errors.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <vector>

namespace fp8::tools {

namespace fs = std::filesystem;

namespace {

/// A file that rank 0 writes.
struct Destination {
  const char *flag, *noun;
  std::string path;
};

std::vector<Destination> destinationsOf(const Options &options) {
  std::vector<Destination> all{{"-o", "output", options.output},
                               {"--trace", "trace", options.trace}};
  std::erase_if(all, [](const Destination &each) { return each.path.empty(); });
  return all;
}

/// Absolute, with no links and no final slash.
fs::path resolve(const std::string &path) {
  std::error_code error;
  fs::path resolved = fs::weakly_canonical(fs::absolute(path), error);
  if (error)
    return path;
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

/// The checkpoint comes first, and makes its folder and those above it.
bool isMadeBySave(const fs::path &folder, const Options &options) {
  return options.save &&
         std::ranges::mismatch(folder, resolve(*options.save)).in1 ==
             folder.end();
}

bool isPartOfCheckpoint(const std::string &name) {
  return name.starts_with("shard-") || name == "manifest.json";
}

std::vector<fs::path> filesToKeep(const Options &options) {
  std::vector<fs::path> files{options.program, options.weights, options.inputs};
  std::error_code noFolder;
  for (const std::string &folder :
       {options.weights, options.resume.value_or(""),
        options.save.value_or("")})
    for (const fs::path &file : fs::directory_iterator(folder, noFolder))
      if (std::string name = file.filename();
          name.starts_with("model") || isPartOfCheckpoint(name))
        files.push_back(file);
  return files;
}

void checkAgainstSave(const Destination &destination, const Options &options) {
  fs::path file = resolve(destination.path), folder = resolve(*options.save);
  if (isMadeBySave(file, options))
    fail("{} and --save both name '{}'", destination.flag, destination.path);
  if (file.parent_path() == folder && isPartOfCheckpoint(file.filename()))
    fail("the {} '{}' would be taken for part of the checkpoint",
         destination.noun, destination.path);
}

} // namespace

bool getsADraft(const std::string &path) {
  std::error_code absent;
  return !fs::is_other(path, absent);
}

void checkDestinations(const Options &options) {
  for (const Destination &destination : destinationsOf(options))
    for (const fs::path &input : filesToKeep(options))
      if (std::error_code absent;
          fs::equivalent(destination.path, input, absent))
        fail("the {} would replace '{}'", destination.noun, input.string());
  if (!options.trace.empty() && !options.output.empty() &&
      resolve(options.trace) == resolve(options.output))
    fail("-o and --trace both name '{}'", options.trace);
  if (!options.save)
    return;
  fp8rt::check(fp8rt_checkpoint_check_destination(options.save->c_str()));
  for (const Destination &destination : destinationsOf(options))
    checkAgainstSave(destination, options);
}

void checkWritable(const Options &options) {
  for (const auto &[flag, noun, path] : destinationsOf(options)) {
    std::error_code absent;
    if (fs::is_directory(path, absent) || path.ends_with('/'))
      fail("cannot write '{}': it is a folder", path);
    fs::path folder = resolve(path).parent_path();
    if (!fs::exists(folder, absent) && isMadeBySave(folder, options))
      continue;
    fs::path changed = getsADraft(path) ? folder / "." : fs::path(path);
    if (access(changed.c_str(), W_OK) != 0)
      fail("cannot write '{}': {}", path, std::strerror(errno));
  }
}

} // namespace fp8::tools
