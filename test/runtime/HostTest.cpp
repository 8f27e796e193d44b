//===- HostTest.cpp - The host's NCCL communicators and its log -----------===//

#include "Draft.h"
#include "Group.h"
#include "Machine.h"
#include "cuda/Gpu.h"
#include "cuda/Nccl.h"

namespace fp8::rt::test {
namespace {

using testing::ElementsAre, testing::StartsWith;

/// The sum of two ranks' numbers.
struct Summing : Draft {
  explicit Summing(const char *target) : Draft(target, {2}) {
    cut(x, 0, {0}, {{0, 1}, {1, 1}});
    collective(fb::CollectiveKind::AllReduce, 0, {x}, {y});
  }

  fb::Slice x = tensor("x", fb::Role::Weight, {2}, 4),
            y = tensor("y", fb::Role::Output, {1});
};

class LentNccl : public testing::Test {
protected:
  /// Each rank makes its communicator as the rank that `numberOf` gives.
  template <typename Body>
  void run(
      Body body,
      unsigned (*numberOf)(unsigned) = [](unsigned rank) { return rank; }) {
    if (auto reason = reasonToSkip(2, /*onGpus=*/true))
      GTEST_SKIP() << *reason;
    ncclUniqueId id;
    ASSERT_EQ(api.getUniqueId(&id), ncclSuccess);
    inParallel(2, [&](unsigned rank) {
      cuda::Gpu gpu(rank);
      cuda::Gpu::Scope scope(gpu);
      ncclComm_t comm = nullptr;
      ASSERT_EQ(api.commInitRankConfig(&comm, 2, id, numberOf(rank), nullptr),
                ncclSuccess);
      fp8rt_nccl_group group{"axis0", comm};
      fp8rt::SessionOptions options = asRank(rank, 2, folder.path);
      options.nccl_groups = &group;
      options.nccl_group_count = 1;
      body(options, group);
      if (group.comm)
        EXPECT_EQ(api.commDestroy(comm), ncclSuccess);
    });
  }

  const cuda::Nccl &api = cuda::nccl();
  TemporaryFolder folder;
  Summing draft{"sm_89"};
  fp8rt::Program program = draft.openThroughApi();
};

TEST_F(LentNccl, ServesOneSessionAfterAnother) {
  run([&](const fp8rt::SessionOptions &options, fp8rt_nccl_group &group) {
    for (float first : {1.0F, 10.0F}) {
      fp8rt::Session session(program, options);
      session.load(Values().with("x", {2}, Floats{first, 2}));
      // The later calls launch a graph, which must be gone with the session.
      for (int call = 0; call < 3; ++call)
        session.run(0);
      float sum = 0;
      session.gather(draft.y.index(),
                     std::as_writable_bytes(std::span(&sum, 1)));
      EXPECT_EQ(sum, first + 2);
    }
    EXPECT_NE(group.comm, nullptr);
  });
}

TEST_F(LentNccl, IsAbortedWithTheSession) {
  run([&](const fp8rt::SessionOptions &options, fp8rt_nccl_group &group) {
    fp8rt::Session session(program, options);
    errorOf([&] { session.maximum(0); });
    session.abort("enough");
    EXPECT_EQ(group.comm, nullptr);
  });
}

TEST_F(LentNccl, MustHaveTheRanksInOrder) {
  run(
      [&](const fp8rt::SessionOptions &options, fp8rt_nccl_group &group) {
        EXPECT_THAT(errorOf([&] { fp8rt::Session(program, options); }),
                    HasSubstr("in NCCL group 'axis0' is that of rank"));
        EXPECT_NE(group.comm, nullptr);
      },
      [](unsigned rank) { return 1 - rank; });
}

TEST(LentNcclOptions, AreCheckedBeforeRanksMeet) {
  TemporaryFolder folder;
  auto errorWith = [&](const char *target,
                       std::vector<fp8rt_nccl_group> groups) {
    fp8rt::SessionOptions options = asRank(0, 2, folder.path);
    options.nccl_groups = groups.data();
    options.nccl_group_count = groups.size();
    return errorOf(
        [&] { fp8rt::Session(Summing(target).openThroughApi(), options); });
  };
  void *comm = &folder;
  EXPECT_THAT(errorWith("cpu", {{"axis0", comm}}),
              HasSubstr("needs a GPU program"));
  EXPECT_THAT(errorWith("sm_89", {{"tp", comm}}),
              HasSubstr("axis 'tp', which the mesh lacks"));
  EXPECT_THAT(errorWith("sm_89", {{"axis0", nullptr}}),
              HasSubstr("'nccl_groups.comm' is null"));
  EXPECT_THAT(errorWith("sm_89", {{"axis0", comm}, {"axis0", comm}}),
              HasSubstr("two NCCL groups"));
}

TEST(Log, TellsOfLinksLoadsAndTheEnd) {
  std::vector<std::string> lines;
  fp8rt::SessionOptions options;
  options.log_context = &lines;
  options.log = [](void *context, const char *line) {
    static_cast<std::vector<std::string> *>(context)->emplace_back(line);
  };
  fp8rt::Session session(Summing("cpu").openThroughApi(), options);
  session.load(Values().with("x", {2}, Floats{1, 2}));
  session.run(0);
  session.abort("enough");
  session.abort("again");
  EXPECT_THAT(lines,
              ElementsAre("axis 'axis0' is connected",
                          StartsWith("loaded: 8 bytes of weights, 0 of state"),
                          "the session has ended: enough"));
}

} // namespace
} // namespace fp8::rt::test
