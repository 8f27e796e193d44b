//===- KernelFaultTest.cpp - Faulty kernels, and their twins --------------===//

#include "Fixture.h"

using namespace fp8::sim;
using testing::ElementsAre;

namespace {

constexpr auto failed = CUDA_ERROR_LAUNCH_FAILED;
constexpr auto illegal = CUDA_ERROR_ILLEGAL_ADDRESS;

struct Kernel : testing::Test, Gpu {
  /// The input is the middle of a larger allocation, as a slice of an arena is.
  CUdeviceptr in = upload(sequence(192, -63)) + 256;
  CUdeviceptr out = upload(std::vector<int>(64));

  CUresult run(const char *name, unsigned blocks, unsigned threads, int fault) {
    EXPECT_OK(launch(loadKernel("faults", name), blocks, threads, stream, in,
                     out, fault));
    return cuStreamSynchronize(stream);
  }
};

TEST_F(Kernel, Copies) {
  EXPECT_OK(run("shift", 2, 32, 0));
  EXPECT_EQ(download<int>(out, 64), sequence(64, 1));
}

TEST_F(Kernel, ReadsPastItsArgument) {
  EXPECT_REFUSED(run("shift", 2, 32, 1), illegal,
                 "kernel shift: block 1, thread 31: out of bounds: reads 4 "
                 "bytes at offset 256 of argument 0, which has 256");
}

TEST_F(Kernel, ReadsBeforeItsArgument) {
  EXPECT_REFUSED(run("shift", 2, 32, -1), illegal,
                 "block 0, thread 0: out of bounds.*offset -4");
}

TEST_F(Kernel, WritesPastItsAllocation) {
  out = allocate(252);
  EXPECT_REFUSED(run("shift", 2, 32, 0), illegal, "writes.*argument 1");
}

TEST_F(Kernel, IsGivenTooSmallAnArgument) {
  in = upload(sequence(63));
  EXPECT_REFUSED(run("shift", 1, 32, 0), illegal, "argument 0 takes 256 bytes");
}

TEST_F(Kernel, IsGivenHostMemory) {
  int host[64];
  out = reinterpret_cast<CUdeviceptr>(host);
  EXPECT_REFUSED(run("shift", 1, 32, 0), illegal, "argument 1, which has 0");
}

TEST_F(Kernel, ReadsUninitializedGlobalMemory) {
  in = allocate(256);
  EXPECT_OK(cuMemsetD8Async(in, 0, 130, stream));
  EXPECT_OK(run("shift", 1, 32, 0));
  EXPECT_REFUSED(run("shift", 1, 64, 0), failed,
                 "thread 32: reads uninitialized byte 130 of argument 0");
}

TEST_F(Kernel, LoadsAVector) {
  EXPECT_OK(run("vector", 1, 1, 16));
  EXPECT_THAT(download<int>(out, 4), ElementsAre(5, 6, 7, 8));
  EXPECT_REFUSED(run("vector", 1, 1, 8), CUDA_ERROR_MISALIGNED_ADDRESS,
                 "misaligned: reads 16 bytes at offset 8");
}

TEST_F(Kernel, IsGivenAMisalignedArgument) {
  out += 4;
  EXPECT_REFUSED(run("vector", 1, 1, 0), CUDA_ERROR_MISALIGNED_ADDRESS,
                 "writes 16 bytes at offset 0");
}

TEST_F(Kernel, WritesThroughAnAlias) {
  out = in;
  EXPECT_OK(run("vector", 1, 1, 16));
  EXPECT_REFUSED(run("vector", 1, 1, 0), failed,
                 "writes argument 1 where it overlaps argument 0");
}

TEST_F(Kernel, UsesSharedMemoryWithBarriers) {
  EXPECT_OK(run("reverse", 1, 64, 0));
  EXPECT_EQ(download<int>(out, 64), sequence(64, 1));
}

TEST_F(Kernel, ReadsUninitializedSharedMemory) {
  EXPECT_REFUSED(run("reverse", 1, 64, 1), failed,
                 "uninitialized byte 252 of shared variable tile");
}

TEST_F(Kernel, OverwritesSharedMemoryThatIsBeingRead) {
  EXPECT_REFUSED(run("reverse", 1, 64, 2), failed,
                 "thread 32: race.*block 0, thread 31 wrote, with no barrier");
}

TEST_F(Kernel, ReadsSharedMemoryThatIsBeingWritten) {
  EXPECT_REFUSED(run("reverse", 1, 64, 3), failed,
                 "thread 32: race: writes.*thread 31 read, with no barrier");
}

TEST_F(Kernel, ReadsPastSharedMemory) {
  EXPECT_REFUSED(run("reverse", 1, 64, 4), illegal,
                 "offset 256 of shared variable tile");
}

TEST_F(Kernel, ExitsBeforeABarrier) {
  EXPECT_OK(run("diverge", 2, 64, 0));
  EXPECT_REFUSED(run("diverge", 1, 64, 1), failed,
                 "divergent barrier: thread 5 has exited");
}

TEST_F(Kernel, WaitsAtTwoBarriers) {
  EXPECT_REFUSED(run("diverge", 1, 64, 2), failed,
                 "divergent barrier: thread 5 is at another");
}

TEST_F(Kernel, MissesAShuffle) {
  EXPECT_REFUSED(run("diverge", 1, 64, 3), failed,
                 "divergent shuffle: thread 5 is in the mask");
}

TEST_F(Kernel, CountsWithAtomics) {
  EXPECT_OK(run("tally", 3, 1024, 0));
  EXPECT_THAT(download<int>(out, 1), ElementsAre(3072));
}

TEST_F(Kernel, RacesWithinABlock) {
  EXPECT_REFUSED(run("tally", 1, 32, 1), failed,
                 "thread 1: race.*argument 1.*no barrier");
}

TEST_F(Kernel, RacesAcrossBlocks) {
  EXPECT_REFUSED(run("tally", 2, 1, 1), failed,
                 "block 0, thread 0: race.*block 1, thread 0 wrote");
}

TEST_F(Kernel, FinishesInTheLastBlock) {
  for (int variant : {0, 3}) {
    EXPECT_OK(cuMemsetD8Async(out, 0, 4, stream));
    EXPECT_OK(run("ticket", 4, 64, variant));
    EXPECT_THAT(download<int>(out, 2), ElementsAre(1 + 2 + 3 + 4, 0));
  }
}

TEST_F(Kernel, TakesATicketWithoutAFence) {
  EXPECT_REFUSED(run("ticket", 4, 64, 1), failed, "no fence and atomic");
}

TEST_F(Kernel, TakesATicketWithoutABarrier) {
  EXPECT_REFUSED(run("ticket", 4, 64, 5), failed, "no fence and atomic");
}

TEST_F(Kernel, ReadsPartialSumsFromItsOwnCache) {
  EXPECT_REFUSED(run("ticket", 4, 64, 2), failed, "no fence and atomic");
}

TEST_F(Kernel, ReadsPartialSumsFromTheReadOnlyCache) {
  EXPECT_REFUSED(run("ticket", 4, 64, 4), failed, "read-only cache");
}

} // namespace
