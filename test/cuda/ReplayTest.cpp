//===- ReplayTest.cpp - Calls, graphs, streams and events -----------------===//

#include "Fixture.h"

#include "cuda/Graphs.h"

#include <algorithm>
#include <thread>

namespace fp8::rt::test {
namespace {

/// State that shows how often a call has run: each run moves a 1 one cell on.
class Odometer {
public:
  explicit Odometer(Device &device)
      : device(device), cells(device, start()), spare(device, start()) {}

  void enqueue() {
    ++enqueued;
    device.copy(spare.data(), cells.data(), cells.bytes());
    device.copy(cells.data() + 1, spare.data(), cells.bytes() - sizeof(int));
  }
  void call(uint64_t key) {
    device.replay(key, [&] { enqueue(); });
  }
  int runs() const { return std::ranges::count(cells.read(), 1) - 1; }

  int enqueued = 0;

private:
  static std::vector<int32_t> start() {
    std::vector<int32_t> values(256);
    values[0] = 1;
    return values;
  }

  Device &device;
  Ints cells, spare;
};

TEST(Replay, RunsEachCallOnceAndEnqueuesOnlyTheFirstTwo) {
  auto device = createDevice();
  Odometer odometer(*device);
  Counter instantiations("graph_instantiations"), launches("graph_launches");
  for (int call = 1; call <= 5; ++call) {
    odometer.call(7);
    EXPECT_EQ(odometer.runs(), call);
    EXPECT_EQ(odometer.enqueued, std::min(call, 2));
    EXPECT_EQ(launches(), call - 1);
  }
  EXPECT_EQ(instantiations(), 1);
}

TEST(Replay, KeepsAGraphForEachKey) {
  auto device = createDevice();
  Odometer first(*device), second(*device);
  for (int round = 0; round < 4; ++round) {
    first.call(1);
    second.call(2);
    second.call(2);
  }
  EXPECT_EQ(first.runs(), 4);
  EXPECT_EQ(second.runs(), 8);
  EXPECT_EQ(first.enqueued + second.enqueued, 4);
}

TEST(Replay, ForgetsTheLeastRecentlyUsedGraph) {
  auto device = createDevice();
  Odometer old(*device), busy(*device);
  for (int call = 0; call < 2; ++call) {
    busy.call(0);
    old.call(1);
  }
  for (uint64_t key = 2; key <= cuda::Graphs::capacity; ++key) {
    device->replay(key, [] {});
    busy.call(0);
  }
  old.call(1);
  EXPECT_EQ(busy.enqueued, 2);
  EXPECT_EQ(old.enqueued, 3);
  EXPECT_EQ(old.runs(), 3);
}

TEST(Replay, EnqueuesEveryCallWithGraphsOff) {
  auto device = createDevice({.graphs = false});
  Odometer odometer(*device);
  Counter launches("graph_launches");
  for (int call = 0; call < 4; ++call)
    odometer.call(7);
  EXPECT_EQ(odometer.runs(), 4);
  EXPECT_EQ(odometer.enqueued, 4);
  EXPECT_EQ(launches(), 0);
}

TEST(Replay, NeitherAllocatesNorWaits) {
  auto device = createDevice();
  Odometer odometer(*device);
  Counter allocations("allocations"), frees("frees");
  Counter synchronizations("synchronizations");
  for (int call = 0; call < 4; ++call)
    odometer.call(7);
  EXPECT_EQ(allocations() + frees() + synchronizations(), 0);
  EXPECT_EQ(odometer.runs(), 4);
}

TEST(Replay, RecoversFromAFailureDuringCapture) {
  auto device = createDevice();
  Odometer odometer(*device);
  odometer.call(7);
  auto failHalfway = [&] {
    odometer.enqueue();
    throw Error("a step went wrong");
  };
  EXPECT_THAT([&] { device->replay(7, failHalfway); },
              failsWith("a step went wrong"));
  EXPECT_EQ(odometer.runs(), 1);
  odometer.call(7);
  odometer.call(7);
  EXPECT_EQ(odometer.runs(), 3);
}

TEST(Replay, RecoversFromACaptureThatTheDriverInvalidates) {
  auto device = createDevice();
  Odometer odometer(*device);
  odometer.call(7);
  EXPECT_THAT([&] { device->replay(7, [&] { device->allocate(16); }); },
              failsWith("CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"));
  odometer.call(7);
  EXPECT_EQ(odometer.runs(), 2);
}

TEST(Replay, LetsOtherThreadsAllocateDuringCapture) {
  auto device = createDevice(), other = createDevice();
  Counter allocations("allocations");
  for (int call = 0; call < 2; ++call)
    device->replay(7, [&] {
      std::jthread([&] { EXPECT_NO_THROW(other->allocate(16)); });
    });
  EXPECT_EQ(allocations(), 2);
}

TEST(Replay, MovesBetweenThreads) {
  auto device = createDevice({.ordinal = 1});
  Odometer odometer(*device);
  for (int call = 0; call < 4; ++call)
    std::thread([&] { odometer.call(7); }).join();
  EXPECT_EQ(odometer.runs(), 4);
}

TEST(Replay, LeavesTheCallersContextCurrent) {
  cuda::Gpu callers(0);
  cuda::Gpu::Scope scope(callers);
  auto currentContext = [] {
    CUcontext context = nullptr;
    cuda::check(cuda::driver().ctxPopCurrent(&context), "pop");
    cuda::check(cuda::driver().ctxPushCurrent(context), "push");
    return context;
  };
  CUcontext before = currentContext();
  {
    auto device = createDevice({.ordinal = 1});
    Odometer odometer(*device);
    odometer.call(7);
    odometer.call(7);
    EXPECT_EQ(currentContext(), before);
  }
  EXPECT_EQ(currentContext(), before);
}

/// The caller fills the input and reads the output on its own stream, with no
/// other ordering. The simulator runs only the work that the read depends on.
void checkOrderOn(const cuda::Gpu &gpu, CUstream stream) {
  auto device = createDevice({.stream = stream});
  Ints input(*device, {0}), output(*device, {0});
  const cuda::Driver &api = cuda::driver();
  cuda::Gpu::Scope scope(gpu);
  for (int call = 1; call <= 3; ++call) {
    int32_t result = 0;
    cuda::check(api.memsetD8Async(cuda::toDevicePointer(input.data()), call,
                                  sizeof result, stream),
                "fill");
    device->replay(
        7, [&] { device->copy(output.data(), input.data(), sizeof result); });
    cuda::check(api.memcpyDtoHAsync(&result,
                                    cuda::toDevicePointer(output.data()),
                                    sizeof result, stream),
                "read");
    EXPECT_EQ(result, call * 0x01010101);
  }
}

TEST(Replay, IsOrderedOnTheCallersStream) {
  cuda::Gpu gpu(0);
  cuda::Streams callers(gpu, nullptr);
  checkOrderOn(gpu, callers.compute());
}

TEST(Replay, IsOrderedOnTheLegacyStream) {
  checkOrderOn(cuda::Gpu(0), CU_STREAM_LEGACY);
}

} // namespace
} // namespace fp8::rt::test
