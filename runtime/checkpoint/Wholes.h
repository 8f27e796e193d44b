//===- Wholes.h - A checkpoint as whole tensors -----------------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_WHOLES_H
#define FP8RT_CHECKPOINT_WHOLES_H

#include "checkpoint/Checkpoint.h"

namespace fp8::rt::checkpoint {

/// Throws Error unless these tensors, and their scales and zero points, match
/// their checksums.
void verify(const Checkpoint &checkpoint, std::span<const std::string> names);

/// Writes one safetensors file, a slab at a time.
void merge(const Checkpoint &checkpoint, const std::filesystem::path &path);

/// Its tensors, whose boxes are checked and read when they are used. Quantized
/// ones are f32, and also there as NAME.qdata, NAME.scale and NAME.zero_point.
TensorSet tensorsOf(const std::shared_ptr<const Checkpoint> &checkpoint);

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_WHOLES_H
