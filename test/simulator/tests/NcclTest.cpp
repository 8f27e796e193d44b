//===- NcclTest.cpp - Collectives, and how they go wrong ------------------===//

#include "Fixture.h"

#include <nccl.h>

#include <barrier>
#include <cmath>
#include <thread>

using namespace fp8::sim;
using testing::ElementsAre;

namespace {

ncclUniqueId newId() {
  ncclUniqueId id;
  EXPECT_OK(ncclGetUniqueId(&id));
  return id;
}

ncclResult_t settle(ncclComm_t comm) {
  ncclResult_t status = ncclInProgress;
  while (status == ncclInProgress)
    EXPECT_OK(ncclCommGetAsyncError(comm, &status));
  return status;
}

struct Rank : Gpu {
  Rank(ncclUniqueId id, int rank, int size, bool blocking = true)
      : Gpu(rank), rank(rank), size(size) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking;
    EXPECT_EQ(ncclCommInitRankConfig(&comm, size, id, rank, &config),
              blocking ? ncclSuccess : ncclInProgress);
    EXPECT_OK(settle(comm));
  }
  ~Rank() { EXPECT_OK(ncclCommDestroy(comm)); }

  ncclResult_t allReduce(CUdeviceptr data, size_t count,
                         ncclDataType_t type = ncclInt32,
                         ncclRedOp_t op = ncclSum) {
    return ncclAllReduce(pointer(data), pointer(data), count, type, op, comm,
                         stream);
  }

  int rank, size;
  ncclComm_t comm = nullptr;
};

void onThreads(int size, const std::function<void(Rank &)> &body) {
  ncclUniqueId id = newId();
  std::vector<std::jthread> threads(size);
  for (int index = 0; index < size; ++index)
    threads[index] = std::jthread([=] {
      Rank rank(id, index, size);
      body(rank);
    });
}

/// Rank r brings the values 100 r + i, one for each rank i.
void expectCollectives(Rank &self) {
  int rank = self.rank, size = self.size;
  void *in = pointer(upload(sequence(size, 100 * rank)));
  CUdeviceptr result = allocate(4 * size);
  void *out = pointer(result);
  auto expect = [&](int count, int first, int step) {
    std::vector<int> values = download<int>(result, count);
    for (int i = 0; i < count; ++i)
      EXPECT_EQ(values[i], first + i * step) << "rank " << rank;
  };
  int hundreds = 50 * size * (size - 1);
  auto [comm, stream] = std::pair(self.comm, self.stream);
  EXPECT_OK(ncclAllReduce(in, out, size, ncclInt32, ncclSum, comm, stream));
  expect(size, hundreds, size);
  EXPECT_OK(ncclReduceScatter(in, out, 1, ncclInt32, ncclMax, comm, stream));
  expect(1, 100 * (size - 1) + rank, 0);
  EXPECT_OK(ncclAllGather(in, out, 1, ncclInt32, comm, stream));
  expect(size, 0, 100);
  EXPECT_OK(ncclAlltoAll(in, out, 1, ncclInt32, comm, stream));
  expect(size, rank, 100);
  EXPECT_OK(ncclBroadcast(in, out, size, ncclInt32, 1, comm, stream));
  expect(size, 100, 1);
  EXPECT_OK(ncclGroupStart());
  EXPECT_OK(
      ncclSend(in, size, ncclInt32, (rank + size - 1) % size, comm, stream));
  EXPECT_OK(ncclRecv(out, size, ncclInt32, (rank + 1) % size, comm, stream));
  EXPECT_OK(ncclGroupEnd());
  expect(size, (rank + 1) % size * 100, 1);
}

TEST(Nccl, RunsBetweenThreads) {
  for (int size : {2, 3, 4, 8})
    onThreads(size, expectCollectives);
}

TEST(NcclDeathTest, RunsBetweenProcesses) {
  // A fresh process, since one that has initialized the driver cannot fork.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  auto runRanks = [] {
    ncclUniqueId id = newId();
    for (int index = 0; index < 3; ++index)
      if (fork() == 0) {
        Rank rank(id, index, 3);
        expectCollectives(rank);
        _exit(testing::Test::HasFailure());
      }
    int passed = 0;
    for (int status = 0; wait(&status) > 0;)
      passed += status == 0;
    _exit(passed);
  };
  EXPECT_EXIT(runRanks(), testing::ExitedWithCode(3), "");
}

TEST(Nccl, ServesSeveralCommunicatorsOfARank) {
  ncclUniqueId pairs[] = {newId(), newId()};
  onThreads(4, [&](Rank &self) {
    ncclComm_t pair = nullptr;
    EXPECT_OK(ncclCommInitRank(&pair, 2, pairs[self.rank / 2], self.rank % 2));
    CUdeviceptr value = upload<int>({self.rank});
    EXPECT_OK(ncclAllReduce(pointer(value), pointer(value), 1, ncclInt32,
                            ncclMax, pair, self.stream));
    EXPECT_OK(self.allReduce(value, 1));
    EXPECT_THAT(download<int>(value, 1), ElementsAre(1 + 1 + 3 + 3));
    EXPECT_OK(ncclCommDestroy(pair));
  });
}

TEST(Nccl, RoundsAtEachHopAndDropsNaN) {
  onThreads(3, [](Rank &self) {
    // In bf16, 256 + 1 rounds to 256, where 256 + 2 is exact.
    CUdeviceptr sum =
        upload<uint16_t>({uint16_t(self.rank == 1 ? 0x4380 : 0x3f80)});
    CUdeviceptr most = upload<float>({self.rank == 2 ? NAN : self.rank});
    EXPECT_OK(self.allReduce(sum, 1, ncclBfloat16));
    EXPECT_OK(self.allReduce(most, 1, ncclFloat32, ncclMax));
    EXPECT_THAT(download<uint16_t>(sum, 1), ElementsAre(0x4380));
    EXPECT_THAT(download<float>(most, 1), ElementsAre(1));
  });
}

TEST(Nccl, ReplaysInAGraph) {
  onThreads(2, [](Rank &self) {
    CUdeviceptr value = upload<int>({1});
    EXPECT_OK(
        cuStreamBeginCapture(self.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    EXPECT_OK(self.allReduce(value, 1));
    CUgraphExec graph = instantiateCapture(self.stream);
    for (int replay = 0; replay < 3; ++replay)
      EXPECT_OK(cuGraphLaunch(graph, self.stream));
    EXPECT_THAT(download<int>(value, 1), ElementsAre(8));
    if (self.rank == 0)
      EXPECT_REFUSED(ncclCommFinalize(self.comm), ncclInvalidUsage,
                     "would hang");
    EXPECT_OK(cuGraphExecDestroy(graph));
  });
}

TEST(Nccl, FaultsOnMismatchedCollectives) {
  testing::internal::CaptureStderr();
  onThreads(2, [](Rank &self) {
    EXPECT_OK(self.allReduce(upload<int>({1, 2}), 1 + self.rank));
    EXPECT_EQ(cuStreamSynchronize(self.stream), CUDA_ERROR_LAUNCH_FAILED);
    EXPECT_EQ(settle(self.comm), ncclInvalidUsage);
  });
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::HasSubstr("rank 0 has ncclAllReduce of 1 int32 by sum, "
                                 "but rank 1 has ncclAllReduce of 2 int32"));
}

TEST(Nccl, WaitsForAnAbsentPeerUntilAborted) {
  onThreads(2, [](Rank &self) {
    if (self.rank == 1)
      return;
    EXPECT_OK(self.allReduce(upload<int>({1}), 1));
    for (int poll = 0; poll < 100; ++poll)
      EXPECT_EQ(cuStreamQuery(self.stream), CUDA_ERROR_NOT_READY);
    EXPECT_OK(ncclCommAbort(std::exchange(self.comm, nullptr)));
    EXPECT_OK(cuStreamSynchronize(self.stream));
  });
}

TEST(Nccl, DeadlocksWhenBothRanksSendFirst) {
  std::barrier bothStuck(2);
  onThreads(2, [&](Rank &self) {
    void *data = pointer(upload<int>({1}));
    int peer = 1 - self.rank;
    EXPECT_OK(ncclSend(data, 1, ncclInt32, peer, self.comm, self.stream));
    EXPECT_OK(ncclRecv(data, 1, ncclInt32, peer, self.comm, self.stream));
    for (int poll = 0; poll < 100; ++poll)
      EXPECT_EQ(cuStreamQuery(self.stream), CUDA_ERROR_NOT_READY);
    bothStuck.arrive_and_wait();
    EXPECT_OK(ncclCommAbort(std::exchange(self.comm, nullptr)));
  });
}

TEST(Nccl, MovesUninitializedMemoryButDoesNotReduceIt) {
  Rank self(newId(), 0, 1);
  CUdeviceptr out = upload<int>({0});
  EXPECT_OK(ncclAllGather(pointer(allocate(4)), pointer(out), 1, ncclInt32,
                          self.comm, self.stream));
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_REFUSED((self.allReduce(out, 1), cuCtxSynchronize()),
                 CUDA_ERROR_LAUNCH_FAILED,
                 "uninitialized byte 0 of the send buffer");
}

TEST(Nccl, StartsCollectivesThatOnlyAPeerWaitsFor) {
  std::atomic<bool> finished = false;
  onThreads(2, [&](Rank &self) {
    CUdeviceptr value = upload<int>({1});
    EXPECT_OK(self.allReduce(value, 1));
    if (self.rank == 1)
      return finished.wait(false);
    EXPECT_THAT(download<int>(value, 1), ElementsAre(2));
    finished = true;
    finished.notify_one();
  });
}

TEST(Nccl, QueuesNonBlockingCallsOnlyWhenPolled) {
  Rank self(newId(), 0, 1, /*blocking=*/false);
  CUdeviceptr in = upload<int>({1}), out = upload<int>({0});
  auto gather = [&] {
    return ncclAllGather(pointer(in), pointer(out), 1, ncclInt32, self.comm,
                         self.stream);
  };
  EXPECT_EQ(gather(), ncclInProgress);
  EXPECT_THAT(download<int>(out, 1), ElementsAre(0));
  EXPECT_REFUSED(gather(), ncclInvalidArgument, "polled to success");
  EXPECT_OK(settle(self.comm));
  EXPECT_THAT(download<int>(out, 1), ElementsAre(1));
}

TEST(Nccl, RacesWithAStreamThatDoesNotWait) {
  Rank self(newId(), 0, 1);
  CUdeviceptr value = upload<int>({1});
  EXPECT_OK(cuMemsetD8Async(value, 0, 4, newStream()));
  EXPECT_REFUSED((self.allReduce(value, 1), cuCtxSynchronize()),
                 CUDA_ERROR_LAUNCH_FAILED, "race between streams");
}

TEST(Nccl, RefusesBadArguments) {
  Setting ada("FP8SIM_ARCH", "sm_89");
  Rank self(newId(), 0, 1);
  CUdeviceptr data = allocate(16);
  auto invalid = ncclInvalidArgument;
  EXPECT_REFUSED(self.allReduce(data, 5), invalid, "20 bytes");
  EXPECT_REFUSED(self.allReduce(data, 1, ncclFloat8e4m3), invalid, "sm_90");
  EXPECT_REFUSED(ncclAllGather(pointer(data), pointer(data + 4), 2, ncclInt32,
                               self.comm, self.stream),
                 invalid, "overlap");
  EXPECT_REFUSED(
      ncclSend(pointer(data), 1, ncclInt32, 1, self.comm, self.stream), invalid,
      "no rank 1 among 1");
  EXPECT_REFUSED(ncclGroupEnd(), ncclInvalidUsage, "no group");

  ncclComm_t comm = nullptr;
  ncclConfig_t zeros{};
  EXPECT_REFUSED(ncclCommInitRank(&comm, 1, {}, 0), invalid, "ncclGetUniqueId");
  EXPECT_REFUSED(ncclCommInitRankConfig(&comm, 1, newId(), 0, &zeros), invalid,
                 "NCCL_CONFIG_INITIALIZER");
}

TEST(Nccl, RefusesTwoRanksOnOneGpu) {
  Gpu gpu;
  ncclUniqueId id = newId();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comms[2];
  for (int rank : {0, 1})
    EXPECT_EQ(ncclCommInitRankConfig(&comms[rank], 2, id, rank, &config),
              ncclInProgress);
  for (ncclComm_t comm : comms) {
    EXPECT_REFUSED(settle(comm), ncclInvalidUsage, "Duplicate GPU");
    EXPECT_OK(ncclCommAbort(comm));
  }
}

} // namespace
