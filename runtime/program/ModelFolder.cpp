//===- ModelFolder.cpp - A Hugging Face model's weights -------------------===//

#include "program/ModelFolder.h"

#include "huggingface/StoredCodes.h"
#include "program/Safetensors.h"
#include "support/Context.h"
#include "support/Folders.h"
#include "support/Json.h"
#include "support/Limits.h"

#include <algorithm>

namespace fp8::rt {

namespace fs = std::filesystem;

namespace {

/// For each tensor, the name of its shard.
std::map<std::string, std::string> readIndex(const fs::path &path) {
  MappedFile file(path);
  return within(fmt::format("'{}'", path.string()), [&] {
    Json index = parseJson(asText(file.bytes()), maxIndexBytes);
    std::map<std::string, std::string> shards;
    for (const auto &[name, shard] :
         fieldOf(index, "weight_map", Json::value_t::object).items()) {
      if (!shard.is_string())
        throw Error("'weight_map' gives tensor '{}' no file", name);
      shards.emplace(name, shard);
    }
    return shards;
  });
}

TensorSet readShards(const fs::path &folder) {
  TensorSet tensors(fmt::format("'{}'", folder.string()));
  std::map<std::string, TensorSet> shards;
  for (const auto &[name, file] : readIndex(folder / modelIndexName)) {
    if (!shards.contains(file))
      within(fmt::format("a shard that {} lists", modelIndexName),
             [&] { shards.emplace(file, readSafetensors(folder / file)); });
    if (!tensors.take(name, shards.at(file)))
      throw Error("{} puts tensor '{}' in '{}', which lacks it", modelIndexName,
                  name, (folder / file).string());
  }
  return tensors;
}

bool holdsPickles(const fs::path &folder) {
  return std::ranges::any_of(entriesOf(folder), [](const fs::path &file) {
    return file.extension() == ".bin";
  });
}

TensorSet readFiles(const fs::path &folder) {
  if (isListed(folder / modelFileName))
    return readSafetensors(folder / modelFileName);
  if (isListed(folder / modelIndexName))
    return readShards(folder);
  throw Error("the folder '{}' has neither {} nor {}{}", folder.string(),
              modelFileName, modelIndexName,
              holdsPickles(folder)
                  ? "; .bin files cannot be read, so load the model with "
                    "transformers and write it again with save_pretrained"
                  : "");
}

} // namespace

bool isModelFolder(const fs::path &folder) {
  return isListed(folder / modelFileName) || isListed(folder / modelIndexName);
}

TensorSet readModelFolder(const fs::path &folder) {
  TensorSet tensors = readFiles(folder);
  typeExponents(tensors);
  return tensors;
}

} // namespace fp8::rt
