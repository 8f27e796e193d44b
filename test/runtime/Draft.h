//===- Draft.h - Programs written by hand -----------------------*- C++ -*-===//

#ifndef FP8RT_TEST_RUNTIME_DRAFT_H
#define FP8RT_TEST_RUNTIME_DRAFT_H

#include "Support.h"
#include "program/Program.h"

namespace fp8::rt::test {

/// A program of one schedule, with the functions `prepare` and `main`.
class Draft {
public:
  explicit Draft(const std::string &target = "cpu",
                 const std::vector<unsigned> &mesh = {});

  /// Returns a slice of the tensor's first `bytes`, by default the whole.
  fb::Slice tensor(const std::string &name, fb::Role role,
                   std::vector<int64_t> shape, std::optional<size_t> bytes = {},
                   fb::DType dtype = fb::DType::F32);
  void cut(fb::Slice tensor, unsigned dim, std::vector<unsigned> axes,
           std::vector<fb::Range> ranges, unsigned parts = 1);
  fb::Slice scratch(size_t bytes);
  fb::Slice prepared(size_t bytes, uint64_t key = 0);

  /// Adds the kernel "add" or "tally", for a multiple of 32 floats.
  unsigned kernel(const std::string &name, size_t floats, size_t grain = 1);

  // Steps go to the end of `current`.
  fb::LaunchT &add(fb::Slice a, fb::Slice b, fb::Slice result);
  void copy(fb::Slice source, fb::Slice result);
  fb::MatmulT &matmul(uint64_t m, uint64_t n, uint64_t k, fb::Slice lhs,
                      fb::Slice rhs, fb::Slice result);
  fb::CollectiveT &collective(fb::CollectiveKind kind, unsigned axis,
                              std::vector<fb::Slice> sources,
                              std::vector<fb::Slice> results,
                              fb::Stream stream = fb::Stream::Compute);
  void wait(unsigned step, fb::Stream stream);
  /// Labels the last step.
  void label(const char *layer) const { current->steps.back()->label = layer; }

  /// Moves `rank` to a new schedule with an empty `main`, and returns that.
  fb::FunctionT *separate(unsigned rank);

  fb::ScheduleT &schedule() { return *program.schedules[0]; }
  std::string
  serialize(uint32_t version = uint32_t(fb::Version::Current)) const;
  std::shared_ptr<const Program> open() const {
    return std::make_shared<Program>(asBytes(serialize()), "draft");
  }
  fp8rt::Program openThroughApi() const {
    return fp8rt::Program(asBytes(serialize()));
  }

  fb::ProgramT program;
  fb::FunctionT *prepare, *main, *current;

private:
  template <typename Action>
  Action &append(fb::Stream stream = fb::Stream::Compute);
};

/// Wraps `program` as a file, with a checksum that matches it.
std::string frame(std::span<const uint8_t> program, uint32_t version);

/// A tensor set that owns its data.
class Values : public fp8rt::Tensors {
public:
  template <typename T>
  Values &with(const char *name, const std::vector<int64_t> &shape,
               const std::vector<T> &data, fp8rt_dtype dtype = FP8RT_F32) {
    Bytes bytes = std::as_bytes(std::span(data));
    add({name, dtype, shape.size(), shape.data(), bytes.size()},
        storage.emplace_back(bytes.begin(), bytes.end()).data());
    return *this;
  }

private:
  std::vector<std::vector<std::byte>> storage;
};

/// The options of one rank that meets the others in `folder`, over loopback.
fp8rt::SessionOptions asRank(unsigned rank, unsigned size,
                             const std::filesystem::path &folder);

template <typename T = float>
std::vector<T> read(fp8rt::Session &session, fb::Slice tensor, size_t count) {
  std::vector<T> values(count);
  session.read(tensor.index(), std::as_writable_bytes(std::span(values)));
  return values;
}

} // namespace fp8::rt::test

#endif // FP8RT_TEST_RUNTIME_DRAFT_H
