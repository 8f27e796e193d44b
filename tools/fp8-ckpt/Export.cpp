//===- Export.cpp - The command that writes a model's folder --------------===//

#include "Export.h"

#include "fp8rt/export.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <vector>

namespace fp8::tools {

static bool hasTokenizer(const std::filesystem::path &folder) {
  return std::ranges::any_of(
      std::filesystem::directory_iterator(folder), [](const auto &entry) {
        std::string name = entry.path().filename();
        return name.starts_with("tokenizer") || name.starts_with("vocab.") ||
               name.ends_with(".model");
      });
}

using Names = std::vector<std::string>;

/// They are meant if only part of the model was saved, and otherwise show a
/// wrong base.
static void reportTaken(Names names, const std::string &base) {
  constexpr size_t mostListed = 12;
  if (size_t count = names.size(); count > mostListed) {
    names.resize(mostListed);
    names.push_back(fmt::format("and {} more", count - mostListed));
  }
  if (!names.empty())
    fmt::print(stderr,
               "fp8-ckpt: warning: the checkpoint lacks these, so they come "
               "from '{}': {}\n",
               base, fmt::join(names, ", "));
}

void exportModel(const fp8rt::Checkpoint &checkpoint, const std::string &path,
                 const ExportOptions &options) {
  Names taken;
  auto addTaken = [](void *names, const char *name) {
    static_cast<Names *>(names)->emplace_back(name);
  };
  fp8rt_export_options given{.struct_size = sizeof given,
                             .base = options.base.c_str(),
                             .recipe = options.recipe.c_str(),
                             .skip = options.skip.c_str(),
                             .format = options.format.c_str(),
                             .dtype = options.dtype.c_str(),
                             .drop = options.drop.c_str(),
                             .max_shard_bytes = options.maxShardBytes,
                             .on_base_tensor = addTaken,
                             .context = &taken};
  fp8rt::check(fp8rt_checkpoint_export(checkpoint.get(), path.c_str(), &given));
  reportTaken(std::move(taken), options.base);
  if (!hasTokenizer(options.base))
    fmt::print(stderr,
               "fp8-ckpt: warning: '{}' has no tokenizer, so the export has "
               "none\n",
               options.base);
}

} // namespace fp8::tools
