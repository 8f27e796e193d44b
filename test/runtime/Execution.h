//===- Execution.h - Tests for every target and layout ----------*- C++ -*-===//

#ifndef FP8RT_TEST_RUNTIME_EXECUTION_H
#define FP8RT_TEST_RUNTIME_EXECUTION_H

#include "Group.h"
#include "Machine.h"
#include "cuda/Cuda.h"

namespace fp8::rt::test {

/// A caller's floats, on the host or on a GPU.
class Held {
public:
  /// They start `skipped` floats after an aligned address.
  Held(std::optional<unsigned> gpu, std::vector<int64_t> shape, Floats values,
       size_t skipped = 0)
      : gpu(gpu), shape(std::move(shape)), skipped(skipped),
        device(createDevice(*Draft(gpu ? "sm_89" : "cpu").open(),
                            gpu.value_or(0))),
        array(*device, padded(std::move(values))) {}

  operator fp8rt_buffer() const {
    return {static_cast<float *>(array.data()) + skipped,
            FP8RT_F32,
            shape.size(),
            shape.data(),
            gpu ? FP8RT_CUDA : FP8RT_HOST,
            gpu.value_or(0)};
  }

  Floats read() const {
    Floats all = array.read();
    return {all.begin() + skipped, all.end()};
  }

  void write(Floats values) const {
    device->upload(array.data(), padded(std::move(values)).data(),
                   array.bytes());
  }

private:
  Floats padded(Floats values) const {
    values.insert(values.begin(), skipped, 0);
    return values;
  }

  std::optional<unsigned> gpu;
  std::vector<int64_t> shape;
  size_t skipped;
  std::unique_ptr<Device> device;
  Array<float> array;
};

/// Calls entry 0, and returns the bytes copied.
inline size_t call(fp8rt::Session &session,
                   const std::vector<fp8rt_buffer> &inputs,
                   const std::vector<fp8rt_buffer> &outputs,
                   void *stream = nullptr) {
  return session.call(0, inputs, outputs, stream);
}

/// The target, and whether each rank has a session of its own, as a process
/// does.
class Execution
    : public testing::TestWithParam<std::tuple<const char *, bool>> {
protected:
  using Body = std::function<void(fp8rt::Session &)>;

  static Draft draftOn(const std::vector<unsigned> &mesh) {
    return Draft(std::get<0>(GetParam()), mesh);
  }
  static bool onGpus() { return std::get<0>(GetParam()) != std::string("cpu"); }
  static bool apart() { return std::get<1>(GetParam()); }

  /// Where the first rank of this thread's session keeps its memory.
  static std::optional<unsigned> here() {
    return onGpus() ? std::optional(firstRank % countCudaDevices())
                    : std::nullopt;
  }

  /// Runs `body` in each session.
  static void start(const Draft &draft, const Body &body,
                    bool checksFinite = false) {
    fp8rt::Program program = draft.openThroughApi();
    unsigned ranks = program.describe().ranks;
    if (auto reason = reasonToSkip(ranks, onGpus()))
      GTEST_SKIP() << *reason;
    unsigned sessions = apart() ? ranks : 1;
    auto runSession = [&](unsigned rank, const std::filesystem::path &folder) {
      firstRank = rank;
      fp8rt::SessionOptions options = sessions > 1
                                          ? asRank(rank, sessions, folder)
                                          : fp8rt::SessionOptions();
      options.check_finite = checksFinite;
      fp8rt::Session session(program, options);
      body(session);
    };
    if (std::optional<Meeting> meeting = nextMeeting())
      return runSession(meeting->rank, meeting->folder);
    TemporaryFolder folder;
    inParallel(sessions, [&](unsigned rank) { runSession(rank, folder.path); });
    EXPECT_TRUE(std::filesystem::is_empty(folder.path));
  }

  /// The same, after loading `weights`.
  static void run(const Draft &draft, const Values &weights, const Body &body) {
    start(draft, [&](fp8rt::Session &session) {
      session.load(weights);
      body(session);
    });
  }

  template <typename T>
  static void expectRead(fp8rt::Session &session, fb::Slice tensor,
                         const std::vector<T> &expected) {
    if (firstRank == 0)
      EXPECT_EQ(read<T>(session, tensor, expected.size()), expected);
    else
      session.read(tensor.index(), {});
  }

  static inline thread_local unsigned firstRank;
};

} // namespace fp8::rt::test

#endif // FP8RT_TEST_RUNTIME_EXECUTION_H
