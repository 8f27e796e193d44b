//===- Export.cpp - The command that writes a model's folder --------------===//

#include "Export.h"

#include "fp8rt/export.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

namespace fp8::tools {

static bool hasTokenizer(const std::filesystem::path &folder) {
  return std::ranges::any_of(
      std::filesystem::directory_iterator(folder), [](const auto &entry) {
        std::string name = entry.path().filename();
        return name.starts_with("tokenizer") || name.starts_with("vocab.") ||
               name.ends_with(".model");
      });
}

void exportModel(const fp8rt::Checkpoint &checkpoint, const std::string &path,
                 const ExportOptions &options) {
  fp8rt_export_options given{.struct_size = sizeof given,
                             .base = options.base.c_str(),
                             .recipe = options.recipe.c_str(),
                             .skip = options.skip.c_str(),
                             .format = options.format.c_str(),
                             .dtype = options.dtype.c_str(),
                             .drop = options.drop.c_str(),
                             .max_shard_bytes = options.maxShardBytes};
  fp8rt::check(fp8rt_checkpoint_export(checkpoint.get(), path.c_str(), &given));
  if (!hasTokenizer(options.base))
    fmt::print(stderr,
               "fp8-ckpt: warning: '{}' has no tokenizer, so the export has "
               "none\n",
               options.base);
}

} // namespace fp8::tools
