//===- AttentionOracle.cpp - Attention in f64 -----------------------------===//

#include "AttentionOracle.h"

#include "GuardedBuffer.h"

#include <fmt/ranges.h>

#include <cmath>

namespace fp8::rt::test {
namespace {

struct Row {
  size_t batch, query, head;
};

/// What is added to a score: minus infinity if the key is hidden.
double biasOf(const AttentionProblem &p, Row row, size_t key) {
  __int128 distance = __int128(p.position.value_or(0)) + row.query - key;
  if (p.causal && (distance < 0 || (p.window && distance >= p.window)))
    return -INFINITY;
  if (p.mask.empty())
    return 0;
  std::array at{row.batch, row.head, row.query, key};
  size_t index = 0;
  for (size_t dim = 0; dim < at.size(); ++dim)
    index = index * p.maskShape[dim] + at[dim] % p.maskShape[dim];
  if (p.maskType == fb::DType::Bool)
    return p.mask[index] ? 0 : -INFINITY;
  return decode(p.maskType, p.mask[index]);
}

} // namespace

std::string AttentionProblem::describe() const {
  return fmt::format(
      "{}, batch {}, {} queries at {}, {} keys, {} heads on {}, depths {} and "
      "{}, causal {}, window {}, {} mask {}",
      fb::EnumNameDType(dtype), batch, queries, position.value_or(0), keys,
      heads, keyHeads, depth, valueDepth, causal, window,
      fb::EnumNameDType(maskType), maskShape);
}

std::vector<Exact> attendExactly(const AttentionProblem &p) {
  std::vector<double> query = decodeAll(p.dtype, p.query),
                      key = decodeAll(p.dtype, p.key),
                      value = decodeAll(p.dtype, p.value);
  size_t rows = p.batch * p.queries * p.heads;
  std::vector<Exact> result(rows * p.valueDepth);
  for (size_t index = 0; index < rows; ++index) {
    Row row{index / p.heads / p.queries, index / p.heads % p.queries,
            index % p.heads};
    std::vector<std::pair<size_t, double>> scores;
    double largest = -INFINITY, total = 0;
    for (size_t j = 0; j < p.keys; ++j) {
      double bias = biasOf(p, row, j), dot = 0;
      if (bias == -INFINITY)
        continue;
      size_t at = (row.batch * p.keys + j) * p.keyHeads +
                  row.head / (p.heads / p.keyHeads);
      for (size_t d = 0; d < p.depth; ++d)
        dot += query[index * p.depth + d] * key[at * p.depth + d];
      scores.emplace_back(at, dot * p.scale + bias);
      largest = std::max(largest, scores.back().second);
    }
    for (auto &[at, score] : scores)
      total += score = std::exp(score - largest);
    for (auto [at, weight] : scores)
      for (size_t d = 0; d < p.valueDepth; ++d) {
        double term = weight / total * value[at * p.valueDepth + d];
        result[index * p.valueDepth + d].value += term;
        result[index * p.valueDepth + d].magnitude += std::abs(term);
      }
  }
  return result;
}

Codes run(Attention &attention, const AttentionProblem &p) {
  fb::AttentionT step;
  step.batch = p.batch;
  step.queries = p.queries;
  step.keys = p.keys;
  step.heads = p.heads;
  step.key_heads = p.keyHeads;
  step.depth = p.depth;
  step.value_depth = p.valueDepth;
  step.dtype = p.dtype;
  step.scale = p.scale;
  step.causal = p.causal;
  step.window = p.window;
  if (!p.mask.empty())
    step.mask = std::make_unique<fb::Slice>();
  step.mask_dtype = p.maskType;
  step.mask_shape.assign(p.maskShape.begin(), p.maskShape.end());

  size_t bytes = bytesOf(p.dtype);
  Codes codes(p.batch * p.queries * p.heads * p.valueDepth);
  GuardedBuffer query(p.query, bytes), key(p.key, bytes), value(p.value, bytes);
  GuardedBuffer mask(p.mask,
                     p.maskType == fb::DType::Bool ? 1 : bytesOf(p.maskType));
  GuardedBuffer result(codes.size() * bytes);

  flatbuffers::FlatBufferBuilder builder;
  attention
      .plan(*flatbuffers::GetTemporaryPointer(
          builder, fb::CreateAttention(builder, &step)))
      ->run({query.data(), key.data(), value.data(),
             p.position ? &*p.position : nullptr, mask.data(), result.data()});

  for (size_t i = 0; i < codes.size(); ++i)
    std::memcpy(&codes[i], result.data() + i * bytes, bytes);
  return codes;
}

} // namespace fp8::rt::test
