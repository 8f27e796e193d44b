//===- Writer.cpp - Writes a Hugging Face folder --------------------------===//

#include "huggingface/Writer.h"

#include "huggingface/Config.h"
#include "huggingface/Globs.h"
#include "program/ModelFolder.h"
#include "program/Safetensors.h"
#include "support/Context.h"
#include "support/DType.h"
#include "support/Folders.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

namespace fp8::rt {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t defaultShardBytes = 5'000'000'000;
/// Tokenizers, processors, chat templates, the model's own code, and licences.
constexpr std::string_view companions =
    "*.json, *.txt, *.model, *.model.v*, *.jinja, *.tiktoken, *.spm, *.bpe, "
    "*.codes, *.py, LICENSE*, NOTICE*, additional_chat_templates";
/// What describes the base's own weights.
constexpr std::string_view outdated =
    ".*, config.json, *.index.json, *quant*_config.json, adapter_config.json, "
    "trainer_state.json";

/// Runs `body`, whose failures in std::filesystem become Errors too.
template <typename Body>
void writing(const fs::path &target, Body body) {
  within(fmt::format("cannot export to '{}'", target.string()), [&] {
    try {
      body();
    } catch (const fs::filesystem_error &error) {
      throw Error("'{}': {}", error.path1().string(), error.code().message());
    }
  });
}

/// Copies contents, since the hub's cache is made of links to read-only files.
void copyTree(const fs::path &from, const fs::path &to) {
  if (!fs::is_directory(from))
    return createFile(to).write(MappedFile(from).bytes());
  fs::create_directory(to);
  for (const fs::path &entry : fs::directory_iterator(from))
    copyTree(entry, to / entry.filename());
}

void syncPath(const fs::path &path) {
  sync(Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC)));
}

/// The tensors that an item becomes.
std::vector<SafetensorsEntry> formsOf(const ExportPlan::Item &item) {
  if (!item.scheme)
    return {{item.name, item.dtype, item.source.shape}};
  bool isMx = item.scheme->rule == ScaleRule::E8M0;
  return {
      {item.name, fb::DType::E4M3, item.source.shape},
      {item.scaleName, isMx ? fb::DType::U8 : fb::DType::F32, item.scaleShape}};
}

} // namespace

ModelWriter::Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

ModelWriter::ModelWriter(const fs::path &path,
                         std::span<const ModelTensor> tensors,
                         const ExportOptions &options)
    : plan(planExport(tensors, options)) {
  for (const ExportPlan::Item &item : plan.items)
    unwritten.insert(item.source.name);
  writing(path, [&] {
    target = resolve(path);
    if (fs::exists(target) && fs::equivalent(target, options.base))
      throw Error("it is the base, whose weights would be lost");
    if (fs::exists(target) && fs::equivalent(target, "."))
      throw Error("an export replaces its folder, and cannot replace the "
                  "working directory; name a folder within it");
    fs::create_directories(target.parent_path());
    draft.path = target.parent_path() / (".fp8rt-" + uniqueToken());
    fs::create_directory(draft.path);

    createFile(draft.path / modelConfigName).write(asBytes(plan.config));
    for (const fs::path &file : fs::directory_iterator(options.base))
      if (isAmong(file.filename(), companions) &&
          !isAmong(file.filename(), outdated))
        copyTree(file, draft.path / file.filename());
    layOut(options.maxShardBytes ? options.maxShardBytes : defaultShardBytes);
    checkReplaceable();
  });
}

void ModelWriter::layOut(uint64_t maxShardBytes) {
  std::vector<std::vector<SafetensorsEntry>> shards(1);
  uint64_t total = 0, inShard = 0;
  for (const ExportPlan::Item &item : plan.items) {
    std::vector<SafetensorsEntry> forms = formsOf(item);
    uint64_t bytes = 0;
    for (const SafetensorsEntry &form : forms)
      bytes += bytesOf(form.dtype, form.shape);
    if (inShard > 0 && inShard + bytes > maxShardBytes) {
      shards.emplace_back();
      inShard = 0;
    }
    std::ranges::move(forms, std::back_inserter(shards.back()));
    inShard += bytes;
    total += bytes;
  }

  Json index = {{"metadata", {{"total_size", total}}}};
  for (size_t number = 0; number < shards.size(); ++number) {
    std::string file = shards.size() == 1
                           ? modelFileName
                           : fmt::format("model-{:05}-of-{:05}.safetensors",
                                         number + 1, shards.size());
    std::string header = layOutSafetensors(shards[number], {{"format", "pt"}});
    createFile(draft.path / file).write(asBytes(header));
    size_t offset = header.size();
    for (const auto &[name, dtype, shape] : shards[number]) {
      if (!places.emplace(name, Place{file, offset}).second)
        throw Error("tensor '{}' is listed twice", name);
      offset += bytesOf(dtype, shape);
      index["weight_map"][name] = file;
    }
  }
  if (shards.size() > 1)
    createFile(draft.path / modelIndexName)
        .write(asBytes(index.dump(2) + '\n'));
}

void ModelWriter::checkReplaceable() const {
  if (!fs::exists(target))
    return;
  constexpr std::string_view weights =
      "model.safetensors, model.safetensors.index.json, "
      "model-[0-9]*[0-9]-of-[0-9]*[0-9].safetensors";
  for (const fs::path &file : fs::recursive_directory_iterator(target))
    if (fs::path name = file.lexically_relative(target);
        !fs::exists(draft.path / name) && !isAmong(name, weights))
      throw Error("it holds '{}', which would be lost; choose another folder",
                  name.string());
}

ByteSink ModelWriter::sinkOf(const std::string &name) const {
  const Place &place = places.at(name);
  auto file = std::make_shared<Descriptor>(
      open((draft.path / place.file).c_str(), O_WRONLY | O_CLOEXEC));
  if (lseek(file->get(), off_t(place.offset), SEEK_SET) < 0)
    throw Error("{}", systemError());
  return [file](Bytes bytes) { file->write(bytes); };
}

void ModelWriter::write(const std::string &name, const GivenTensor &tensor) {
  auto writeItem = [&](const ExportPlan::Item &item) {
    if (tensor.dtype != item.source.dtype || tensor.shape != item.source.shape)
      throw Error("it is {}, but was announced as {}",
                  describe(tensor.dtype, tensor.shape),
                  describe(item.source.dtype, item.source.shape));
    if (item.scheme)
      encodeFloat8(tensor, item.dtype, item.block, item.scheme->rule,
                   sinkOf(item.name), sinkOf(item.scaleName));
    else
      encodeWide(tensor, item.dtype, sinkOf(item.name));
  };
  writing(target, [&] {
    within(fmt::format("tensor '{}'", name), [&] {
      if (!unwritten.contains(name))
        throw Error("it was not announced, or is tied, or is written already");
      for (const ExportPlan::Item &item : plan.items)
        if (item.source.name == name)
          writeItem(item);
    });
  });
  unwritten.erase(name);
}

void ModelWriter::finish() {
  writing(target, [&] {
    if (draft.path.empty())
      throw Error("the export is finished already");
    if (!unwritten.empty())
      throw Error("tensor '{}' has not been written", *unwritten.begin());
    for (const fs::path &file : fs::recursive_directory_iterator(draft.path))
      syncPath(file);
    syncPath(draft.path);
    checkReplaceable();
    if (fs::exists(target))
      draft.path =
          replaceFolder(target, draft.path, draft.path.string() + "-old");
    else
      fs::rename(draft.path, target);
    syncPath(target.parent_path());
    fs::remove_all(std::exchange(draft.path, {}));
  });
}

} // namespace fp8::rt
