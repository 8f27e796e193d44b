//===- AttentionOracle.h - Attention in f64 ---------------------*- C++ -*-===//

#ifndef FP8_TEST_GEMM_ATTENTIONORACLE_H
#define FP8_TEST_GEMM_ATTENTIONORACLE_H

#include "Oracle.h"
#include "cpu/attention/Attention.h"

#include <array>
#include <optional>

namespace fp8::rt::test {

/// The schema's Attention step, with its data.
struct AttentionProblem {
  size_t batch = 1, queries = 1, keys = 1, heads = 1, keyHeads = 1;
  size_t depth = 8, valueDepth = 8;
  fb::DType dtype = fb::DType::F32;
  float scale = 0.25F;
  bool causal = false;
  uint64_t window = 0;
  std::optional<int64_t> position;
  fb::DType maskType = fb::DType::Bool;
  std::array<size_t, 4> maskShape{};
  /// `mask` is empty if there is none.
  Codes query, key, value, mask;
  /// Only for gradients.
  Codes resultGradient;

  std::string describe() const;
};

/// The magnitude is that of the weighted values.
std::vector<Exact> attendExactly(const AttentionProblem &problem);

/// Returns the result's codes, with buffers guarded as for a product.
Codes run(Attention &attention, const AttentionProblem &problem);

// The same two for the gradients of the query, key and value, end to end.
std::vector<Exact> differentiateExactly(const AttentionProblem &problem);
Codes runGradient(Attention &attention, const AttentionProblem &problem);

} // namespace fp8::rt::test

#endif // FP8_TEST_GEMM_ATTENTIONORACLE_H
