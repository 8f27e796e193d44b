//===- Reduction.h - NCCL's types and arithmetic ----------------*- C++ -*-===//

#ifndef FP8SIM_NCCL_REDUCTION_H
#define FP8SIM_NCCL_REDUCTION_H

#include <nccl.h>

#include <cstdint>

namespace fp8::sim {

struct ElementType {
  const char *name;
  size_t bytes;
  /// Folds `next` into `total`, and rounds to the type, as one hop does.
  void (*combine)(ncclRedOp_t op, uint8_t *total, const uint8_t *next,
                  size_t count);
};

const ElementType &elementType(ncclDataType_t type);
const char *operatorName(ncclRedOp_t op);

} // namespace fp8::sim

#endif // FP8SIM_NCCL_REDUCTION_H
