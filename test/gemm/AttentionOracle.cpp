//===- AttentionOracle.cpp - Attention in f64 -----------------------------===//

#include "AttentionOracle.h"

#include "GuardedBuffer.h"

#include <fmt/ranges.h>

#include <cmath>
#include <list>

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

/// The place of each key that row `index` sees, and its weight.
std::vector<std::pair<size_t, double>> weigh(const AttentionProblem &p,
                                             const std::vector<double> &query,
                                             const std::vector<double> &key,
                                             size_t index) {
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
  for (auto &[at, score] : scores)
    score /= total;
  return scores;
}

void addTo(Exact &sum, Exact term, double factor) {
  sum.value += term.value * factor;
  sum.magnitude += term.magnitude * std::abs(factor);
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
  for (size_t index = 0; index < rows; ++index)
    for (auto [at, weight] : weigh(p, query, key, index))
      for (size_t d = 0; d < p.valueDepth; ++d)
        addTo(result[index * p.valueDepth + d], {weight, weight},
              value[at * p.valueDepth + d]);
  return result;
}

std::vector<Exact> differentiateExactly(const AttentionProblem &p) {
  std::vector<double> query = decodeAll(p.dtype, p.query),
                      key = decodeAll(p.dtype, p.key),
                      value = decodeAll(p.dtype, p.value),
                      given = decodeAll(p.dtype, p.resultGradient);
  std::vector<Exact> all(query.size() + key.size() + value.size());
  Exact *ofQuery = all.data(), *ofKey = ofQuery + query.size(),
        *ofValue = ofKey + key.size();
  for (size_t index = 0; index < p.batch * p.queries * p.heads; ++index) {
    auto weights = weigh(p, query, key, index);
    std::vector<Exact> slopes;
    Exact mean{};
    for (auto [at, weight] : weights) {
      Exact &slope = slopes.emplace_back();
      for (size_t d = 0; d < p.valueDepth; ++d) {
        double g = given[index * p.valueDepth + d];
        addTo(slope, {g, std::abs(g)}, value[at * p.valueDepth + d]);
        addTo(ofValue[at * p.valueDepth + d], {weight, weight}, g);
      }
      addTo(mean, slope, weight);
    }
    for (size_t j = 0; j < weights.size(); ++j) {
      auto [at, weight] = weights[j];
      addTo(slopes[j], mean, -1);
      for (size_t d = 0; d < p.depth; ++d) {
        addTo(ofQuery[index * p.depth + d], slopes[j],
              weight * p.scale * key[at * p.depth + d]);
        addTo(ofKey[at * p.depth + d], slopes[j],
              weight * p.scale * query[index * p.depth + d]);
      }
    }
  }
  return all;
}

static Codes runStep(Attention &attention, const AttentionProblem &p,
                     bool isGradient) {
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
  GuardedBuffer query(p.query, bytes), key(p.key, bytes), value(p.value, bytes);
  GuardedBuffer mask(p.mask,
                     p.maskType == fb::DType::Bool ? 1 : bytesOf(p.maskType));
  GuardedBuffer given(p.resultGradient, bytes);
  std::array counts{p.batch * p.queries * p.heads * p.valueDepth,
                    p.query.size(), p.key.size(), p.value.size()};
  std::list<GuardedBuffer> results;
  std::array<uint8_t *, 4> to{};
  for (size_t i = isGradient ? 1 : 0; i < (isGradient ? 4 : 1); ++i)
    to[i] = results.emplace_back(counts[i] * bytes).data();

  flatbuffers::FlatBufferBuilder builder;
  const fb::Attention &stored = *flatbuffers::GetTemporaryPointer(
      builder, fb::CreateAttention(builder, &step));
  (isGradient ? attention.planGradient(stored) : attention.plan(stored))
      ->run({query.data(), key.data(), value.data(),
             p.position ? &*p.position : nullptr, mask.data(), to[0], nullptr,
             given.data(), to[1], to[2], to[3]});

  Codes codes;
  for (size_t i = 0; i < to.size(); ++i)
    for (size_t at = 0; to[i] && at < counts[i]; ++at)
      std::memcpy(&codes.emplace_back(), to[i] + at * bytes, bytes);
  return codes;
}

Codes run(Attention &attention, const AttentionProblem &p) {
  return runStep(attention, p, false);
}

Codes runGradient(Attention &attention, const AttentionProblem &p) {
  return runStep(attention, p, true);
}

} // namespace fp8::rt::test
