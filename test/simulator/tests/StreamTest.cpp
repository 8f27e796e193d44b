//===- StreamTest.cpp - Lazy streams, and races between them --------------===//

#include "Fixture.h"

#include <thread>

using namespace fp8::sim;
using testing::ElementsAre;

namespace {

struct Streams : testing::Test, Gpu {
  CUstream other = newStream();
  CUdeviceptr source = upload<int>({1}), target = upload<int>({0});

  void write() { EXPECT_OK(cuMemsetD32Async(source, 2, 1, stream)); }
  void read() { EXPECT_OK(cuMemcpyDtoDAsync(target, source, 4, other)); }
};

TEST_F(Streams, RunNothingUntilAsked) {
  int *pinned = nullptr;
  EXPECT_OK(cuMemAllocHost(reinterpret_cast<void **>(&pinned), 4));
  EXPECT_OK(cuMemcpyDtoHAsync(pinned, source, 4, stream));
  EXPECT_OK(cuStreamSynchronize(other));
  EXPECT_EQ(*pinned, -1);
  EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
  while (cuStreamQuery(stream) == CUDA_ERROR_NOT_READY)
    ;
  EXPECT_EQ(*pinned, 1);
  EXPECT_OK(cuMemFreeHost(pinned));
}

CUevent timedEvent() {
  CUevent event = nullptr;
  EXPECT_OK(cuEventCreate(&event, CU_EVENT_DEFAULT));
  return event;
}

TEST_F(Streams, EventsTakeTheTimeAtWhichTheStreamReachesThem) {
  CUevent start = timedEvent(), end = timedEvent();
  float milliseconds = 0;
  EXPECT_OK(cuEventRecord(start, stream));
  EXPECT_OK(cuEventRecord(end, stream));
  EXPECT_OK(cuEventSynchronize(start));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, start, end),
            CUDA_ERROR_NOT_READY);
  EXPECT_OK(cuEventSynchronize(end));
  EXPECT_OK(cuEventElapsedTime(&milliseconds, start, end));
  EXPECT_GE(milliseconds, 20);
}

TEST_F(Streams, OnlyTimedEventsOutsideGraphsHaveTimes) {
  CUevent start = timedEvent(), end = timedEvent();
  float milliseconds = 0;
  EXPECT_OK(cuEventRecord(start, stream));
  EXPECT_REFUSED(cuEventElapsedTime(&milliseconds, start, end),
                 CUDA_ERROR_INVALID_HANDLE, "has not been recorded");
  EXPECT_REFUSED(cuEventElapsedTime(&milliseconds, start, recordEvent(stream)),
                 CUDA_ERROR_INVALID_HANDLE, "CU_EVENT_DISABLE_TIMING");
  {
    Gpu second(1);
    EXPECT_REFUSED(cuEventElapsedTime(&milliseconds, start, timedEvent()),
                   CUDA_ERROR_INVALID_HANDLE, "different contexts");
  }
  EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  EXPECT_OK(cuEventRecord(end, stream));
  EXPECT_OK(cuGraphLaunch(instantiateCapture(stream), stream));
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_REFUSED(cuEventElapsedTime(&milliseconds, start, end),
                 CUDA_ERROR_CAPTURED_EVENT, "during a capture");
}

TEST_F(Streams, ReadWithoutAWaitSeesTheOldValue) {
  write();
  read();
  int seen = 0;
  EXPECT_OK(cuMemcpyDtoHAsync(&seen, target, 4, other));
  EXPECT_EQ(seen, 1);
  EXPECT_REFUSED(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED,
                 "a fill: race between streams.*a copy reads");
}

TEST_F(Streams, RaceFaultsEvenInTheLuckyOrder) {
  write();
  read();
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_REFUSED(cuStreamSynchronize(other), CUDA_ERROR_LAUNCH_FAILED,
                 "a copy: race between streams.*a fill writes");
  EXPECT_REFUSED(cuMemsetD8(target, 0, 4), CUDA_ERROR_LAUNCH_FAILED,
                 "earlier work on GPU 0 faulted");
}

TEST_F(Streams, OverwritingWhatIsStillBeingReadFaults) {
  read();
  write();
  EXPECT_REFUSED(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED, "race");
}

TEST_F(Streams, EventsOrderBothDirections) {
  write();
  EXPECT_OK(cuStreamWaitEvent(other, recordEvent(stream), 0));
  read();
  EXPECT_OK(cuStreamWaitEvent(stream, recordEvent(other), 0));
  EXPECT_OK(cuMemsetD32Async(source, 3, 1, stream));
  EXPECT_THAT(download<int>(target, 1), ElementsAre(2));
}

TEST_F(Streams, AnEventCoversOnlyEarlierWork) {
  EXPECT_OK(cuStreamWaitEvent(other, recordEvent(stream), 0));
  write();
  read();
  EXPECT_REFUSED(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED, "race");
}

TEST_F(Streams, AHostWaitOrdersLaterWork) {
  write();
  EXPECT_OK(cuEventSynchronize(recordEvent(stream)));
  read();
  EXPECT_THAT(download<int>(target, 1), ElementsAre(2));
}

TEST_F(Streams, OnlyBlockingStreamsFollowASynchronousUpload) {
  int value = 5;
  EXPECT_OK(cuMemcpyHtoD(source, &value, 4));
  value = 6;
  EXPECT_OK(cuMemcpyDtoDAsync(target, source, 4, newStream(CU_STREAM_DEFAULT)));
  EXPECT_THAT(download<int>(target, 1), ElementsAre(5));

  EXPECT_OK(cuMemcpyHtoD(source, &value, 4));
  read();
  EXPECT_REFUSED(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED, "race");
}

TEST_F(Streams, KernelsRaceOnlyOnTheBytesThatTheyTouch) {
  CUfunction tally = loadKernel("faults", "tally");
  CUdeviceptr counts = upload<int>({0, 0});
  EXPECT_OK(launch(tally, 1, 32, stream, counts, counts, 0));
  EXPECT_OK(launch(tally, 2, 32, other, counts, counts + 4, 0));
  EXPECT_THAT(download<int>(counts, 2), ElementsAre(32, 64));

  EXPECT_OK(launch(tally, 1, 32, stream, counts, counts, 0));
  EXPECT_OK(launch(tally, 1, 32, other, counts, counts, 0));
  EXPECT_REFUSED(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED,
                 "kernel tally: race between streams");
}

} // namespace
