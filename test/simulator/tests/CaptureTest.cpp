//===- CaptureTest.cpp - Graphs, and what capture forbids -----------------===//

#include "Fixture.h"

#include <thread>

using namespace fp8::sim;
using testing::ElementsAre;

namespace {

constexpr auto notInCapture = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;

struct Capture : testing::Test, Gpu {
  CUstream side = newStream();
  CUfunction tally = loadKernel("faults", "tally");
  CUdeviceptr count = upload<int>({0}), copy = upload<int>({0});
  CUgraph graph = nullptr;

  void begin(CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) {
    EXPECT_OK(cuStreamBeginCapture(stream, mode));
  }
  void add32() { EXPECT_OK(launch(tally, 1, 32, stream, count, count, 0)); }
  void fork() { EXPECT_OK(cuStreamWaitEvent(side, recordEvent(stream), 0)); }
  void copyOnSide() { EXPECT_OK(cuMemcpyDtoDAsync(copy, count, 4, side)); }
  void join() { EXPECT_OK(cuStreamWaitEvent(stream, recordEvent(side), 0)); }

  void expectSpoiled() {
    EXPECT_REFUSED(cuStreamEndCapture(stream, &graph),
                   CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "invalidated");
    EXPECT_EQ(graph, nullptr);
  }
};

TEST_F(Capture, ReplaysForksAndJoins) {
  begin();
  add32();
  fork();
  copyOnSide();
  join();
  add32();
  CUgraphExec executable = instantiateCapture(stream);
  EXPECT_THAT(download<int>(count, 1), ElementsAre(0));

  int64_t launches = fp8simCounter("graph_launches");
  EXPECT_OK(cuGraphLaunch(executable, stream));
  EXPECT_OK(cuGraphLaunch(executable, side));
  EXPECT_OK(cuGraphExecDestroy(executable));
  EXPECT_EQ(fp8simCounter("graph_launches"), launches + 2);
  int copied = 0;
  EXPECT_OK(cuMemcpyDtoHAsync(&copied, copy, 4, side));
  EXPECT_EQ(copied, 96);
  EXPECT_THAT(download<int>(count, 1), ElementsAre(128));
}

TEST_F(Capture, BranchesOfAGraphCanRace) {
  begin();
  fork();
  add32();
  copyOnSide();
  join();
  EXPECT_OK(cuGraphLaunch(instantiateCapture(stream), stream));
  EXPECT_REFUSED(cuStreamSynchronize(stream), CUDA_ERROR_LAUNCH_FAILED, "race");
}

TEST_F(Capture, ReplayOnFreedMemoryFaults) {
  begin();
  add32();
  CUgraphExec executable = instantiateCapture(stream);
  EXPECT_OK(cuMemFree(count));
  EXPECT_OK(cuGraphLaunch(executable, stream));
  EXPECT_REFUSED(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS,
                 "out of bounds");
}

TEST_F(Capture, RefusesAnUnjoinedFork) {
  begin();
  fork();
  copyOnSide();
  EXPECT_REFUSED(cuStreamEndCapture(stream, &graph),
                 CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "forked stream");
  EXPECT_OK(cuStreamSynchronize(side));
}

TEST_F(Capture, RefusesCallsThatCannotBeReplayed) {
  CUdeviceptr address = 0;
  int host = 0;
  std::function<CUresult()> calls[] = {
      [&] { return cuMemAlloc(&address, 4); },
      [&] { return cuMemFree(copy); },
      [&] { return cuStreamSynchronize(stream); },
      [&] { return cuStreamQuery(stream); },
      [&] { return cuStreamQuery(side); },
      [&] { return cuCtxSynchronize(); },
      [&] { return cuMemcpyHtoD(copy, &host, 4); },
      [&] { return cuMemcpyHtoDAsync(copy, &host, 4, stream); }};
  for (const auto &call : calls) {
    begin();
    EXPECT_REFUSED(call(), notInCapture, "not permitted during capture");
    expectSpoiled();
  }
}

TEST_F(Capture, KeepsEventsInsideAndOutsideApart) {
  CUevent outside = recordEvent(side);
  begin();
  EXPECT_REFUSED(cuStreamWaitEvent(stream, outside, 0),
                 CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "from outside");
  expectSpoiled();

  begin();
  CUevent inside = recordEvent(stream);
  EXPECT_REFUSED(cuEventQuery(inside), CUDA_ERROR_CAPTURED_EVENT, "capture");
  expectSpoiled();
  EXPECT_REFUSED(cuStreamWaitEvent(side, inside, 0), CUDA_ERROR_INVALID_VALUE,
                 "has ended");
}

TEST_F(Capture, RefusesTheWrongStream) {
  auto mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
  EXPECT_REFUSED(cuStreamBeginCapture(nullptr, mode), notInCapture, "legacy");
  begin();
  EXPECT_REFUSED(cuStreamBeginCapture(stream, mode), CUDA_ERROR_ILLEGAL_STATE,
                 "already");
  fork();
  EXPECT_REFUSED(cuStreamEndCapture(side, &graph),
                 CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "another stream");
  expectSpoiled();

  begin();
  EXPECT_OK(cuStreamBeginCapture(side, mode));
  EXPECT_REFUSED(cuStreamWaitEvent(stream, recordEvent(side), 0),
                 CUDA_ERROR_STREAM_CAPTURE_MERGE, "merge");
  expectSpoiled();
  EXPECT_OK(cuStreamEndCapture(side, &graph));
}

TEST_F(Capture, RefusesAnImplicitWaitByTheLegacyStream) {
  stream = newStream(CU_STREAM_DEFAULT);
  begin();
  EXPECT_REFUSED(cuMemsetD8(copy, 0, 4), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                 "legacy");
  expectSpoiled();
}

TEST_F(Capture, RestrictsOtherThreadsOnlyInGlobalMode) {
  auto onAnotherThread = [&](const std::function<CUresult()> &call) {
    CUresult status = CUDA_SUCCESS;
    std::thread([&] {
      Gpu same;
      status = call();
    }).join();
    return status;
  };
  CUdeviceptr address = 0;
  auto allocation = [&] { return cuMemAlloc(&address, 4); };
  auto end = [&] { return cuStreamEndCapture(stream, &graph); };
  begin();
  EXPECT_OK(onAnotherThread(allocation));
  EXPECT_REFUSED(onAnotherThread(end), CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                 "another thread");
  EXPECT_OK(end());

  begin(CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_REFUSED(onAnotherThread(allocation), notInCapture, "global capture");
  expectSpoiled();
}

} // namespace
