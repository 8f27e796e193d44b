//===- Plan.h - What an export makes of each tensor -------------*- C++ -*-===//

#ifndef FP8RT_HUGGINGFACE_PLAN_H
#define FP8RT_HUGGINGFACE_PLAN_H

#include "huggingface/Formats.h"

namespace fp8::rt {

constexpr const char *headName = "lm_head.weight";

/// fp8rt/export.h documents these two.
struct ExportOptions {
  std::filesystem::path base;
  std::string recipe, skip, format, dtype, drop;
  uint64_t maxShardBytes = 0;
};

struct ModelTensor {
  /// An Unknown one is a matrix that may be a layer's.
  enum class Kind { Plain, Linear, Transposed, Unreplaced, Unknown };

  std::string name;
  fb::DType dtype;
  std::vector<int64_t> shape;
  Kind kind = Kind::Plain;
  std::string tiedTo;
};

struct ExportPlan {
  struct Item {
    std::string name;
    /// The tensor whose values it has.
    ModelTensor source;
    /// What those are rounded to, before any quantizing.
    fb::DType dtype;
    /// The rest counts only with a scheme.
    const ExportScheme *scheme = nullptr;
    BlockShape block{};
    std::string scaleName;
    std::vector<int64_t> scaleShape;
  };

  std::vector<Item> items;
  /// The text of config.json.
  std::string config;
};

/// Throws Error for any export that transformers would not load as it is meant.
ExportPlan planExport(std::span<const ModelTensor> tensors,
                      const ExportOptions &options);

} // namespace fp8::rt

#endif // FP8RT_HUGGINGFACE_PLAN_H
