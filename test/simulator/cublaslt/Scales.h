//===- Scales.h - The scale modes of A and B --------------------*- C++ -*-===//

#ifndef FP8SIM_CUBLASLT_SCALES_H
#define FP8SIM_CUBLASLT_SCALES_H

#include "cublaslt/Problem.h"
#include "gpu/Memory.h"

namespace fp8::sim {

/// Refuses the modes, and the pairs of them, that cuBLASLt refuses on `chip`.
void checkScales(const Problem &problem, const Chip &chip);

/// The scales of the rows of op(A), or of the columns of op(B).
class Scales {
public:
  Scales(const Execution &execution, Scale scale, int64_t lines, int64_t depth,
         const char *name);

  /// How much of the sum one scale covers.
  int64_t getBlockDepth() const { return blockDepth; }
  float at(int64_t line, int64_t block) const {
    return values[line * blocks + block];
  }

private:
  int64_t blockDepth, blocks;
  std::vector<float> values;
};

} // namespace fp8::sim

#endif // FP8SIM_CUBLASLT_SCALES_H
