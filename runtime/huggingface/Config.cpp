//===- Config.cpp - A model's config.json ---------------------------------===//

#include "huggingface/Config.h"

#include "support/Context.h"
#include "support/File.h"
#include "support/Limits.h"

namespace fp8::rt {

OrderedJson readModelConfig(const std::filesystem::path &folder) {
  std::filesystem::path path = folder / modelConfigName;
  MappedFile file(path);
  return within(fmt::format("'{}'", path.string()), [&] {
    auto config = parseJson<OrderedJson>(asText(file.bytes()), maxConfigBytes);
    if (!config.is_object())
      throw Error("it does not hold a JSON object");
    return config;
  });
}

} // namespace fp8::rt
