//===- ModelFolder.cpp - A Hugging Face model's weights -------------------===//

#include "program/ModelFolder.h"

#include "huggingface/StoredCodes.h"
#include "program/Safetensors.h"
#include "support/Context.h"

#include <nlohmann/json.hpp>

namespace fp8::rt {

namespace fs = std::filesystem;

namespace {

constexpr const char *singleName = "model.safetensors";
constexpr const char *indexName = "model.safetensors.index.json";

/// A link whose target is gone counts, so that opening it says what is wrong.
bool isListed(const fs::path &path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

/// For each tensor, the name of its shard.
std::map<std::string, std::string> readIndex(const fs::path &path) {
  MappedFile file(path);
  Bytes text = file.bytes();
  try {
    return nlohmann::json::parse(text.begin(), text.end()).at("weight_map");
  } catch (const nlohmann::json::exception &error) {
    throw Error("'{}' has no 'weight_map' from tensors to files: {}",
                path.string(), error.what());
  }
}

TensorSet readShards(const fs::path &folder) {
  TensorSet tensors(fmt::format("'{}'", folder.string()));
  std::map<std::string, TensorSet> shards;
  for (const auto &[name, file] : readIndex(folder / indexName)) {
    if (!shards.contains(file))
      within(fmt::format("a shard that {} lists", indexName),
             [&] { shards.emplace(file, readSafetensors(folder / file)); });
    if (!tensors.take(name, shards.at(file)))
      throw Error("{} puts tensor '{}' in '{}', which lacks it", indexName,
                  name, (folder / file).string());
  }
  return tensors;
}

bool holdsPickles(const fs::path &folder) {
  std::error_code unreadable;
  for (const fs::path &file : fs::directory_iterator(folder, unreadable))
    if (file.extension() == ".bin")
      return true;
  return false;
}

TensorSet readFiles(const fs::path &folder) {
  if (isListed(folder / singleName))
    return readSafetensors(folder / singleName);
  if (isListed(folder / indexName))
    return readShards(folder);
  throw Error("the folder '{}' has neither {} nor {}{}", folder.string(),
              singleName, indexName,
              holdsPickles(folder)
                  ? "; .bin files cannot be read, so load the model with "
                    "transformers and write it again with save_pretrained"
                  : "");
}

} // namespace

bool isModelFolder(const fs::path &folder) {
  return isListed(folder / singleName) || isListed(folder / indexName);
}

TensorSet readModelFolder(const fs::path &folder) {
  TensorSet tensors = readFiles(folder);
  typeExponents(tensors);
  return tensors;
}

} // namespace fp8::rt
