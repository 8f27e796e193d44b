//===- Dequantize.h - From saved codes to values ----------------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_DEQUANTIZE_H
#define FP8RT_CHECKPOINT_DEQUANTIZE_H

#include "checkpoint/Manifest.h"
#include "checkpoint/Shard.h"

namespace fp8::rt::checkpoint {

/// The value of a scale or zero point, which f32 holds exactly.
float factorAt(const Array &factor, size_t index);

/// The values in `box`, as f32. The arrays are on the host, and their frames
/// hold the box's codes and cells.
Array dequantize(const Quantization &quantization, const Box &box,
                 const Array &codes, std::span<const Array> factors);

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_DEQUANTIZE_H
