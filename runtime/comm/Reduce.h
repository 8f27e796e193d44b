//===- Reduce.h - Combines the members' buffers -----------------*- C++ -*-===//

#ifndef FP8RT_COMM_REDUCE_H
#define FP8RT_COMM_REDUCE_H

#include "comm/Communicator.h"

namespace fp8::rt {

/// Combines `bytes` from each of `terms`, in their order, into `result`. Floats
/// are summed in at least f32 and rounded once; integer sums wrap. `result` may
/// be one of the terms.
void reduce(std::byte *result, std::span<const std::byte *const> terms,
            size_t bytes, Reduction reduction);

} // namespace fp8::rt

#endif // FP8RT_COMM_REDUCE_H
