//===- Fixture.h - Shards that own their data, and ranks --------*- C++ -*-===//

#ifndef FP8RT_TEST_CHECKPOINT_FIXTURE_H
#define FP8RT_TEST_CHECKPOINT_FIXTURE_H

#include "Support.h"
#include "fp8rt/Checkpoints.h"
#include "support/DType.h"

#include <cstring>

namespace fp8::rt::test {

namespace fs = std::filesystem;
using Extents = std::vector<int64_t>;
using Codes = std::vector<uint8_t>;

constexpr const char *firstShard =
    "shard-00001-model-00001-of-00001.safetensors";
constexpr const char *secondShard =
    "shard-00002-model-00001-of-00001.safetensors";

struct Values {
  template <typename T>
  Values(const std::vector<T> &values, fp8rt_dtype dtype = FP8RT_F32)
      : dtype(dtype), bytes(asText(std::as_bytes(std::span(values)))) {}

  template <typename T = float>
  std::vector<T> as() const {
    std::vector<T> values(bytes.size() / sizeof(T));
    std::ranges::copy(bytes, reinterpret_cast<char *>(values.data()));
    return values;
  }

  fp8rt_dtype dtype;
  std::string bytes;
};

struct Shard {
  std::string name;
  Values data;
  Extents shape, offsets, whole;
  uint32_t replica = 0;
  Extents block;
  std::optional<Values> scales, zeroPoints;
  fp8rt_packing packing = FP8RT_UNPACKED;
  uint32_t packedDim = 0;

  Shard withScales(Extents extents, Values given) && {
    block = std::move(extents);
    scales = std::move(given);
    return std::move(*this);
  }

  /// It lasts while the shard stays where it is.
  fp8rt_shard view() {
    auto flat = [](Values &values, int64_t &count) {
      count = values.bytes.size() / sizeOf(fb::DType(values.dtype));
      return fp8rt_buffer{values.bytes.data(), values.dtype, 1, &count};
    };
    if (zeroPoints)
      viewed.zeroPoints = flat(*zeroPoints, viewed.counts[1]);
    if (scales)
      viewed.quantization = {block.data(), flat(*scales, viewed.counts[0]),
                             zeroPoints ? &viewed.zeroPoints : nullptr, packing,
                             packedDim};
    return {name.c_str(),
            {data.bytes.data(), data.dtype, shape.size(), shape.data()},
            offsets.empty() ? nullptr : offsets.data(),
            whole.empty() ? nullptr : whole.data(),
            replica,
            scales ? &viewed.quantization : nullptr};
  }

  struct {
    int64_t counts[2];
    fp8rt_buffer zeroPoints;
    fp8rt_quantization quantization;
  } viewed{};
};

using Shards = std::vector<Shard>;

inline std::vector<fp8rt_shard> viewsOf(Shards &shards) {
  std::vector<fp8rt_shard> views;
  for (Shard &shard : shards)
    views.push_back(shard.view());
  return views;
}

/// A box of the matrix whose element (i, j) is `first + i * columns + j`.
inline Shard boxOf(const std::string &name, const Extents &whole,
                   const Extents &offsets, const Extents &shape,
                   float first = 0) {
  Floats values;
  for (int64_t row = offsets[0]; row < offsets[0] + shape[0]; ++row)
    for (int64_t column = 0; column < shape[1]; ++column)
      values.push_back(first + float(row * whole[1] + offsets[1] + column));
  return {name, values, shape, offsets, whole};
}

/// The same for part `index` of `count` along `dim`.
inline Shard partOf(const std::string &name, const Extents &whole, size_t dim,
                    int64_t index, int64_t count, float first = 0) {
  Extents offsets(2), shape = whole;
  offsets[dim] = whole[dim] * index / count;
  shape[dim] = whole[dim] * (index + 1) / count - offsets[dim];
  return boxOf(name, whole, offsets, shape, first);
}

inline Shard wholeOf(const std::string &name, const Extents &shape,
                     float first = 0) {
  return boxOf(name, shape, {0, 0}, shape, first);
}

/// With every byte of data and scales set to `byte`.
inline Shards filled(Shards shards, char byte = '\xFF') {
  for (Shard &shard : shards)
    for (Values *values : {&shard.data, shard.scales ? &*shard.scales : nullptr,
                           shard.zeroPoints ? &*shard.zeroPoints : nullptr})
      if (values)
        std::ranges::fill(values->bytes, byte);
  return shards;
}

inline std::string bytesIn(const Shards &shards) {
  std::string bytes;
  for (const Shard &shard : shards)
    bytes += shard.data.bytes + (shard.scales ? shard.scales->bytes : "") +
             (shard.zeroPoints ? shard.zeroPoints->bytes : "");
  return bytes;
}

inline std::vector<std::string> namesIn(const fs::path &folder) {
  std::vector<std::string> names;
  for (const fs::path &entry : fs::directory_iterator(folder))
    names.push_back(entry.filename());
  std::ranges::sort(names);
  return names;
}

/// Ranks are threads, and the checkpoint is at `path`.
class Checkpoints : public testing::Test {
protected:
  using ShardsOf = std::function<Shards(unsigned rank)>;
  using Options = fp8rt::CheckpointOptions;
  using Errors = std::vector<std::string>;

  Errors onRanks(unsigned count,
                 const std::function<void(fp8rt::Group &)> &body) {
    traffic.assign(count, {});
    std::vector groups = fp8rt::Group::ofThreads(count, patience / 1s);
    return errorsOf(count, [&](unsigned rank) { body(groups[rank]); });
  }

  Errors trySave(unsigned ranks, const ShardsOf &shardsOf,
                 const Options &options = {}) {
    return onRanks(ranks, [&](fp8rt::Group &group) {
      Shards shards = shardsOf(group.rank());
      fp8rt::save(path, &group, viewsOf(shards), counting(options, group));
    });
  }

  /// Loads into blank shards. They must come out as given, or stay blank.
  Errors tryLoad(unsigned ranks, const ShardsOf &expectedOf,
                 const Options &options = {}) {
    return onRanks(ranks, [&](fp8rt::Group &group) {
      Shards expected = expectedOf(group.rank()), shards = filled(expected);
      try {
        fp8rt::load(path, &group, viewsOf(shards), counting(options, group));
      } catch (const fp8rt::Error &) {
        EXPECT_TRUE(bytesIn(shards) == bytesIn(filled(expected)));
        throw;
      }
      for (size_t index = 0; index < shards.size(); ++index)
        EXPECT_TRUE(bytesIn({shards[index]}) == bytesIn({expected[index]}))
            << shards[index].name << " on rank " << group.rank();
    });
  }

  void save(unsigned ranks, const ShardsOf &shardsOf,
            const Options &options = {}) {
    EXPECT_THAT(trySave(ranks, shardsOf, options), Each("no error"));
  }
  void expectLoad(unsigned ranks, const ShardsOf &expectedOf,
                  const Options &options = {}) {
    EXPECT_THAT(tryLoad(ranks, expectedOf, options), Each("no error"));
  }

  static ShardsOf everywhere(const Shards &shards) {
    return [=](unsigned) { return shards; };
  }

  static Options exchanging(fp8rt_exchange exchange) {
    Options options;
    options.exchange = exchange;
    return options;
  }

  Options counting(Options options, const fp8rt::Group &group) {
    options.traffic = &traffic[group.rank()];
    return options;
  }

  TemporaryFolder folder;
  fs::path path = folder.path / "checkpoint";
  /// Of each rank, in the latest save or load.
  std::vector<fp8rt_checkpoint_traffic> traffic;
};

constexpr fp8rt_exchange exchanges[] = {FP8RT_EXCHANGE_BROADCAST,
                                        FP8RT_EXCHANGE_GATHER_ROUNDS,
                                        FP8RT_EXCHANGE_NONE};

} // namespace fp8::rt::test

#endif // FP8RT_TEST_CHECKPOINT_FIXTURE_H
