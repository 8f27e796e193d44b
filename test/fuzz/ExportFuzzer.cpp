//===- ExportFuzzer.cpp - Reads an export's options and config.json -------===//
//
// An input has a line each for the recipe, skip, format and dtype. The rest is
// the config of a small model. The export is planned, and nothing is written.
//
//===----------------------------------------------------------------------===//

#include "Scratch.h"

#include "huggingface/Config.h"
#include "huggingface/Plan.h"
#include "support/Error.h"

using namespace fp8::rt;

bool parses(std::string_view input) {
  using enum ModelTensor::Kind;
  constexpr auto bf16 = fp8::fb::DType::BF16;
  static const Scratch base(modelConfigName);
  static const std::vector<ModelTensor> tensors{
      {"embed_tokens.weight", bf16, {256, 128}, Plain},
      {"layers.0.up.weight", bf16, {256, 128}, Linear},
      {"layers.0.down.weight", bf16, {128, 96}, Unreplaced},
      {"layers.0.experts.up", bf16, {2, 128, 128}, Plain},
      {headName, bf16, {256, 128}, Linear, "embed_tokens.weight"}};

  ExportOptions options{base.folder};
  for (std::string *value :
       {&options.recipe, &options.skip, &options.format, &options.dtype}) {
    *value = input.substr(0, input.find('\n'));
    input.remove_prefix(std::min(value->size() + 1, input.size()));
  }
  base.fill(input);
  ExportPlan plan;
  try {
    plan = planExport(tensors, options);
  } catch (const Error &) {
    return false;
  }
  require(Json::parse(plan.config).is_object(), "the new config is an object");
  return true;
}
