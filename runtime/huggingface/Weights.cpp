//===- Weights.cpp - A model's tensors, from a checkpoint -----------------===//
//
// A checkpoint has names, but no modules. So this goes by transformers' habits
// of naming, and refuses where they do not decide.
//
//===----------------------------------------------------------------------===//

#include "huggingface/Weights.h"

#include "huggingface/Config.h"
#include "huggingface/Globs.h"
#include "huggingface/StoredCodes.h"
#include "huggingface/Writer.h"
#include "program/ModelFolder.h"
#include "support/DType.h"
#include "support/Error.h"
#include "support/Folders.h"

#include <algorithm>

namespace fp8::rt {
namespace {

namespace fs = std::filesystem;
using Kind = ModelTensor::Kind;

constexpr std::string_view trainingState =
    "optimizer.*, fp8c.values.*, dropout.seed, *.exp_avg, *.exp_avg_sq, "
    "*.momentum_buffer, *_amax_history";
// These three are for the last part of a module's path.
constexpr std::string_view tokenTables =
    "embed_tokens, wte, word_embeddings, embed_in, tok_embeddings";
constexpr std::string_view otherTables =
    "wpe, shared, embed_positions, *_embeddings, *_embedding, "
    "relative_attention_bias";
constexpr std::string_view linearLayers =
    "*_proj, proj_*, project_*, c_attn, c_fc, q_attn, dense, dense_*, query, "
    "key, value, query_key_value, qkv, Wqkv, fc[12], fc_in, fc_out, w[123], "
    "w[qkvoi], wi_[01], [qkvo], *_lin, lin[12], lm_head, embed_out, score, "
    "classifier, pre_classifier, qa_outputs, seq_relationship";
constexpr std::string_view modelsWithConv1D =
    "gpt2, openai-gpt, imagegpt, decision_transformer, clvp";
/// What a model with a head calls its base model, if not by its model_type.
constexpr std::string_view baseModels = "model, transformer, *bert, *berta";

std::string settingAt(const OrderedJson &config, const char *place) {
  OrderedJson::json_pointer pointer(place);
  return config.contains(pointer) && config[pointer].is_string()
             ? config[pointer].get<std::string>()
             : "";
}

/// Empty unless the tensor is a matrix that is some module's weight.
std::string moduleOf(const ModelTensor &tensor) {
  if (!tensor.name.ends_with(".weight") || tensor.shape.size() != 2 ||
      !isWideFloat(tensor.dtype))
    return "";
  std::string path = tensor.name.substr(0, tensor.name.rfind('.'));
  return path.substr(path.rfind('.') + 1);
}

Kind guessKind(const ModelTensor &tensor, const OrderedJson &config) {
  std::string module = moduleOf(tensor);
  if (module.empty() || isAmong(module, tokenTables) ||
      isAmong(module, otherTables))
    return Kind::Plain;
  if (isAmong(module, "c_*, q_attn") &&
      isAmong(settingAt(config, "/model_type"), modelsWithConv1D))
    return Kind::Transposed;
  if (!isAmong(module, linearLayers))
    return Kind::Unknown;
  // Falcon's layers are a subclass, and T5's kin keep `wo` in f32.
  bool isUnreplaced = (settingAt(config, "/model_type") == "falcon" &&
                       tensor.name != headName) ||
                      (module == "wo" &&
                       isAmong(settingAt(config, "/model_type"), "*t5, udop"));
  return isUnreplaced ? Kind::Unreplaced : Kind::Linear;
}

/// A tensor of the export, with its name where it is read from.
struct Origin {
  ModelTensor tensor;
  const ModelTensor *saved = nullptr;
  const GivenTensor *inBase = nullptr;
};

using Origins = std::map<std::string, Origin>;

bool isTokenTable(const Origins::value_type &entry) {
  return isAmong(moduleOf(entry.second.tensor), tokenTables);
}

TensorSet readBase(const fs::path &base) {
  for (const fs::path &file : entriesOf(base))
    if (isAmong(file.filename(), "model.safetensors*, pytorch_model*.bin"))
      return readModelFolder(base);
  return TensorSet();
}

/// The name that transformers' modules now have for a tensor of older files.
std::string modernized(std::string name, const OrderedJson &config) {
  if (name == "embed_out.weight" &&
      settingAt(config, "/model_type") == "gpt_neox")
    return headName;
  for (auto [old, now] : {std::pair("Norm.gamma", "Norm.weight"),
                          std::pair("Norm.beta", "Norm.bias")})
    if (std::string_view suffix = old; name.ends_with(suffix))
      name.replace(name.size() - suffix.size(), suffix.size(), now);
  return name;
}

bool isBaseModel(const std::string &module, const OrderedJson &config) {
  return isAmong(module, baseModels) ||
         module == settingAt(config, "/model_type");
}

/// A checkpoint may hold the model in a module or a dict of the user's. Its
/// path is what comes before the base model in the name of the token table.
Origins unwrapped(const Origins &saved, const Origins &inBase,
                  const OrderedJson &config) {
  auto table = std::ranges::find_if(saved, isTokenTable);
  if (table == saved.end() || inBase.contains(table->first))
    return saved;
  const std::string &path = table->first;
  std::string wrapper;
  for (size_t start = 0, end; (end = path.find('.', start)) != path.npos;
       start = end + 1)
    if (isBaseModel(path.substr(start, end - start), config))
      wrapper = path.substr(0, start);

  Origins result;
  for (auto [name, origin] : saved) {
    if (!name.starts_with(wrapper))
      return saved;
    origin.tensor.name = name.substr(wrapper.size());
    result[name.substr(wrapper.size())] = origin;
  }
  return result;
}

/// What goes before the names in `shorter` to make those in `longer`: files
/// hold the base model alone, or under a prefix and beside a head.
std::string findPrefix(const Origins &longer, const Origins &shorter,
                       const OrderedJson &config) {
  for (const auto &[name, origin] : longer) {
    std::string module = name.substr(0, name.find('.')),
                rest = name.substr(name.find('.') + 1);
    if (isBaseModel(module, config) && !shorter.contains(name) &&
        shorter.contains(rest) && !longer.contains(rest))
      return module + '.';
  }
  return "";
}

Origins prefixed(const std::string &prefix, const Origins &origins) {
  Origins result;
  for (auto [name, origin] : origins) {
    origin.tensor.name = prefix + name;
    result.emplace(prefix + name, std::move(origin));
  }
  return result;
}

/// The saved tensors take the place of the base's.
Origins merge(const Origins &saved, const Origins &inBase,
              const OrderedJson &config, const fs::path &base) {
  if (inBase.empty())
    return saved;
  Origins all = prefixed(findPrefix(saved, inBase, config), inBase);
  // If it is not tied, the base's head has another name, and would be stale.
  bool mayLackHead =
      config.value("tie_word_embeddings", OrderedJson()) != false;
  for (const auto &[name, origin] :
       prefixed(findPrefix(all, saved, config), saved)) {
    const ModelTensor &tensor = origin.tensor;
    auto old = all.find(name);
    if (old == all.end() && (name != headName || !mayLackHead))
      throw Error(
          "the checkpoint has '{}', which the model in '{}' lacks; "
          "drop it, or if the model has gained it, give a base with only "
          "config and tokenizer",
          origin.saved->name, base.string());
    if (old != all.end() && old->second.tensor.shape != tensor.shape)
      throw Error("'{}' is {} in the checkpoint, but {} in '{}'", name,
                  describe(tensor.dtype, tensor.shape),
                  describe(old->second.tensor.dtype, old->second.tensor.shape),
                  base.string());
    all.insert_or_assign(name, origin);
  }
  return all;
}

std::vector<std::byte> dataOf(const ModelTensor &saved, const ReadSaved &read) {
  std::vector<std::byte> data(bytesOf(saved.dtype, saved.shape));
  read(saved, data);
  return data;
}

/// A tied model's state_dict() has both names too, so only values can tell.
void checkHeadIsTied(const Origins &all, const ReadSaved &read,
                     const fs::path &base) {
  auto head = all.find(headName);
  auto table = std::ranges::find_if(all, isTokenTable);
  if (head != all.end() && head->second.saved && table != all.end() &&
      table->second.saved &&
      dataOf(*head->second.saved, read) != dataOf(*table->second.saved, read))
    throw Error("'{}' and '{}' differ in the checkpoint, but the model in '{}' "
                "ties them; give a base whose tie_word_embeddings is false",
                head->first, table->first, base.string());
}

/// Files leave out a tied head, or hold a copy that training has outdated.
void tieHead(Origins &all, const OrderedJson &config,
             const ExportOptions &options) {
  OrderedJson tied = config.value("tie_word_embeddings", OrderedJson());
  if (tied == false || (tied.is_null() && all.contains(headName)))
    return;
  std::string model = settingAt(config, "/architectures/0");
  if (isAmong(model, "*ForMaskedLM, *ForConditionalGeneration, *PreTraining")) {
    if (options.recipe == "none")
      return;
    throw Error("the head of {} is tied in a way that names do not show; "
                "quantize it with Trainer.export_hf",
                model);
  }
  auto table = std::ranges::find_if(all, isTokenTable);
  // Without an architecture, a prefix shows that the model has a head.
  bool hasHead = all.contains(headName) ||
                 isAmong(model, "*ForCausalLM, *LMHeadModel") ||
                 (model.empty() && table != all.end() &&
                  isAmong(table->first, "model.*, transformer.*"));
  if (!hasHead)
    return;
  if (table == all.end())
    throw Error("config.json ties the head to an embedding, but there is none");
  if (auto head = all.find(headName); head != all.end() && head->second.saved) {
    if (table->second.saved)
      return;
    // A program has one name for tied weights, which may be the head's.
    table->second = {head->second.tensor, head->second.saved};
    table->second.tensor.name = table->first;
  }
  ModelTensor head = table->second.tensor;
  head.tiedTo = std::exchange(head.name, headName);
  all.insert_or_assign(headName, Origin{head});
}

} // namespace

bool isLeftOut(const std::string &name, const ExportOptions &options) {
  return isAmong(name, trainingState) || isAmong(name, options.drop);
}

std::vector<std::string> exportSaved(std::span<const ModelTensor> saved,
                                     const ReadSaved &read,
                                     const fs::path &path,
                                     const ExportOptions &options) {
  OrderedJson config = readModelConfig(options.base);
  TensorSet base = readBase(options.base);
  Origins fromCheckpoint, fromBase;
  for (const ModelTensor &tensor : saved) {
    std::string name = modernized(tensor.name, config);
    fromCheckpoint[name] = {{name, tensor.dtype, tensor.shape}, &tensor};
  }
  if (fromCheckpoint.empty())
    throw Error("the checkpoint holds no weights");
  for (const auto &[stored, tensor] : base.all()) {
    if (findScale(base, stored))
      throw Error("'{}' holds '{}' as codes; give a base with wide weights, or "
                  "with only config and tokenizer",
                  options.base.string(), stored);
    std::string name = modernized(stored, config);
    fromBase[name] = {{name, tensor.dtype, tensor.shape}, nullptr, &tensor};
  }
  Origins all = merge(unwrapped(fromCheckpoint, fromBase, config), fromBase,
                      config, options.base);
  // Where the config does not say, files without a head show the tie.
  if (OrderedJson tied = config.value("tie_word_embeddings", OrderedJson());
      tied == true ||
      (tied.is_null() && !fromBase.empty() && !fromBase.contains(headName)))
    checkHeadIsTied(all, read, options.base);
  tieHead(all, config, options);

  std::vector<ModelTensor> tensors;
  for (const auto &[name, origin] : all) {
    tensors.push_back(origin.tensor);
    tensors.back().kind = guessKind(origin.tensor, config);
  }
  ModelWriter writer(path, tensors, options);
  std::vector<std::string> taken;
  for (const auto &[name, origin] : all) {
    const ModelTensor &tensor = origin.tensor;
    if (origin.saved) {
      std::vector<std::byte> data = dataOf(*origin.saved, read);
      writer.write(name, {tensor.dtype, tensor.shape, data});
    } else if (origin.inBase) {
      writer.write(name, *origin.inBase);
      origin.inBase->file->evict();
      taken.push_back(name);
    }
  }
  writer.finish();
  return taken;
}

} // namespace fp8::rt
