//===- Weights.h - A model's tensors, from a checkpoint ---------*- C++ -*-===//

#ifndef FP8RT_HUGGINGFACE_WEIGHTS_H
#define FP8RT_HUGGINGFACE_WEIGHTS_H

#include "huggingface/Plan.h"

namespace fp8::rt {

/// Fills a buffer with all of a checkpoint's tensor.
using ReadSaved =
    std::function<void(const ModelTensor &, std::span<std::byte>)>;

/// Exports those of the `saved` tensors that are the model's, and the weights
/// of the base folder that they lack. Returns the names of the latter.
std::vector<std::string> exportSaved(std::span<const ModelTensor> saved,
                                     const ReadSaved &read,
                                     const std::filesystem::path &path,
                                     const ExportOptions &options);

/// Whether a checkpoint's tensor is training state, or is to be dropped.
bool isLeftOut(const std::string &name, const ExportOptions &options);

} // namespace fp8::rt

#endif // FP8RT_HUGGINGFACE_WEIGHTS_H
