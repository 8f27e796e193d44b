//===- Limits.h - The most that a file may hold -----------------*- C++ -*-===//
//
// docs/formats.md lists these. Sizes are bounded in Checked.h, and ranks in
// Mesh.h.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_SUPPORT_LIMITS_H
#define FP8RT_SUPPORT_LIMITS_H

#include "support/Error.h"

namespace fp8::rt {

/// Of a tensor, or of a mesh.
constexpr size_t maxDims = 64;
/// Of a tensor in a checkpoint.
constexpr size_t maxPieces = 1 << 16;

/// Of a safetensors file; its other readers have the same.
constexpr size_t maxHeaderBytes = 100'000'000;
constexpr size_t maxManifestBytes = 256 << 20;
/// Of a model's index of shards, and of its config.
constexpr size_t maxIndexBytes = 100'000'000, maxConfigBytes = 16 << 20;

/// Of any JSON, and of each of its lists and objects.
constexpr size_t maxNesting = 64, maxItems = 1 << 22;

/// `unit` is plural, such as "bytes".
inline void checkLimit(size_t count, std::string_view unit, size_t limit) {
  if (count > limit)
    throw Error("{} {} are above the limit of {}", count, unit, limit);
}

inline void checkDims(size_t dims) { checkLimit(dims, "dimensions", maxDims); }

} // namespace fp8::rt

#endif // FP8RT_SUPPORT_LIMITS_H
