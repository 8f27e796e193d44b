//===- Encode.h - A recipe's codes and scales, on the host ------*- C++ -*-===//

#ifndef FP8RT_HUGGINGFACE_ENCODE_H
#define FP8RT_HUGGINGFACE_ENCODE_H

#include "program/TensorSet.h"

#include <array>
#include <functional>

namespace fp8::rt {

/// In a block: the whole dimension.
constexpr int64_t wholeDim = -1;

/// As for `fp8.scale`.
enum class ScaleRule { Exact, Pow2, E8M0 };

using BlockShape = std::array<int64_t, 2>;

/// The shape of the scales of a matrix.
std::vector<int64_t> gridOf(std::span<const int64_t> shape, BlockShape block);

/// Takes the next bytes of a tensor.
using ByteSink = std::function<void(Bytes)>;

/// Gives `sink` the tensor's elements as `dtype`.
void encodeWide(const GivenTensor &tensor, fb::DType dtype,
                const ByteSink &sink);

/// Rounds a matrix to `dtype`, and gives the sinks the bits that the compiler's
/// amax, scale and cast to e4m3 make of it. Scales dequantize, and are f32, or
/// bytes under E8M0. Throws Error if a value is not finite.
void encodeFloat8(const GivenTensor &matrix, fb::DType dtype, BlockShape block,
                  ScaleRule rule, const ByteSink &codes,
                  const ByteSink &scales);

} // namespace fp8::rt

#endif // FP8RT_HUGGINGFACE_ENCODE_H
