//===- CallTest.cpp - Calls on the caller's buffers -----------------------===//

#include "Execution.h"
#include "cuda/Gpu.h"
#include "cuda/Library.h"

#include <barrier>

namespace fp8::rt::test {
namespace {

using enum fb::Role;
using fb::CollectiveKind::AllReduce;

/// y = x + x, summed over the mesh's axis if it has one.
Draft doubling(Draft draft) {
  fb::Slice x = draft.tensor("x", Input, {64}),
            y = draft.tensor("y", Output, {64}), twice = draft.scratch(256);
  draft.add(x, x, twice);
  if (draft.program.mesh.empty())
    draft.copy(twice, y);
  else
    draft.collective(AllReduce, 0, {twice}, {y});
  return draft;
}

TEST_P(Execution, ACallUsesWhicheverBuffersItIsGiven) {
  run(doubling(draftOn({})), Values(), [&](fp8rt::Session &session) {
    Held a(here(), {64}, ramp(64)), b(here(), {64}, ramp(64)),
        c(here(), {64}, ramp(64));
    // Often enough for each pair to be captured and replayed.
    for (float first : ramp(4))
      for (auto [x, y] : {std::pair(&a, &b), {&b, &c}, {&a, &c}}) {
        x->write(ramp(64, first));
        y->write(Floats(64, -1));
        EXPECT_EQ(call(session, {*x}, {*y}), 0U);
        EXPECT_EQ(y->read(), ramp(64, 2 * first, 2));
      }
  });
}

TEST_P(Execution, MisalignedOrDistantBuffersAreCopied) {
  run(doubling(draftOn({})), Values(), [&](fp8rt::Session &session) {
    size_t alignment = onGpus() ? 64 : 16;
    for (size_t skipped : {size_t(1), alignment / 2, alignment}) {
      Held x(here(), {64}, ramp(64), skipped),
          y(here(), {64}, Floats(64), skipped);
      EXPECT_EQ(call(session, {x}, {y}), skipped == alignment ? 0U : 512U);
      EXPECT_EQ(y.read(), ramp(64, 0, 2));
    }
    Held onHost({}, {64}, ramp(64, 1)), y(here(), {64}, Floats(64));
    EXPECT_EQ(call(session, {onHost}, {y}), onGpus() ? 256U : 0U);
    EXPECT_EQ(call(session, {y}, {onHost}), onGpus() ? 256U : 0U);
    EXPECT_EQ(onHost.read(), ramp(64, 4, 4));
  });
}

TEST_P(Execution, EveryProcessGetsAnOutputThatEveryRankHoldsWhole) {
  run(doubling(draftOn({2})), Values(), [&](fp8rt::Session &session) {
    Held x(here(), {64}, ramp(64)), y(here(), {64}, Floats(64));
    // Only a second GPU needs a copy of the input.
    EXPECT_EQ(call(session, {x}, {y}), onGpus() && !apart() ? 256U : 0U);
    EXPECT_EQ(y.read(), ramp(64, 0, 4));
  });
}

TEST_P(Execution, PartsAreCutFromInputsAndJoinedIntoOutputs) {
  // A rank's two columns of x come out as its row of y, and the reverse.
  Draft draft = draftOn({2});
  fb::Slice x = draft.tensor("x", Input, {3, 4}, 24),
            y = draft.tensor("y", Output, {2, 6}, 24),
            z = draft.tensor("z", Output, {3, 4}, 24);
  draft.cut(x, 1, {0}, {{0, 2}, {2, 2}});
  draft.cut(y, 0, {0}, {{0, 1}, {1, 1}});
  draft.cut(z, 1, {0}, {{2, 2}, {0, 2}});
  draft.copy(x, y);
  draft.copy(x, z);
  const std::array parts{Floats{0, 1, 4, 5, 8, 9}, Floats{2, 3, 6, 7, 10, 11}};

  run(draft, Values(), [&](fp8rt::Session &session) {
    for (std::optional<unsigned> where : {here(), std::optional<unsigned>()}) {
      Held whole(where, {3, 4}, ramp(12));
      if (apart()) {
        EXPECT_THAT(session.localShape(z.index()), ElementsAre(3, 2));
        Held part(where, {3, 2}, parts[firstRank]);
        for (const Held *input : {&whole, &part}) {
          Held row(where, {1, 6}, Floats(6)), columns(where, {3, 2}, Floats(6));
          call(session, {*input}, {row, columns});
          EXPECT_EQ(row.read(), parts[firstRank]);
          EXPECT_EQ(columns.read(), parts[firstRank]);
        }
        continue;
      }
      Held rows(where, {2, 6}, Floats(12)), swapped(where, {3, 4}, Floats(12));
      // Only the first row of y is both contiguous and aligned.
      EXPECT_EQ(call(session, {whole}, {rows, swapped}),
                where == here() ? 120U : 144U);
      EXPECT_EQ(rows.read(), (Floats{0, 1, 4, 5, 8, 9, 2, 3, 6, 7, 10, 11}));
      EXPECT_EQ(swapped.read(), (Floats{2, 3, 0, 1, 6, 7, 4, 5, 10, 11, 8, 9}));
    }
  });
}

TEST_P(Execution, StateThatIsAnOutputIsCopiedAndLasts) {
  Draft draft = draftOn({});
  fb::Slice x = draft.tensor("x", Input, {64}),
            s = draft.tensor("s", State, {64}), next = draft.scratch(256);
  draft.program.entries[0]->outputs.push_back(s.index());
  draft.add(s, x, next);
  draft.copy(next, s);
  run(draft, Values(), [&](fp8rt::Session &session) {
    for (float calls : {1.F, 2.F, 3.F}) {
      Held ones(here(), {64}, Floats(64, 1)), sum(here(), {64}, Floats(64));
      EXPECT_EQ(call(session, {ones}, {sum}), 256U);
      EXPECT_EQ(sum.read(), Floats(64, calls));
    }
  });
}

TEST(Call, RefusesWrongBuffersAndChangesNothing) {
  fp8rt::Session session(doubling(Draft()).openThroughApi());
  session.load();
  Held x({}, {64}, ramp(64)), y({}, {64}, Floats(64));
  auto errorWith = [&](const std::function<void(fp8rt_buffer &)> &spoil) {
    fp8rt_buffer input = x;
    spoil(input);
    return errorOf([&] { call(session, {input}, {y}); });
  };
  EXPECT_EQ(errorWith([](auto &input) { input.dtype = FP8RT_I32; }),
            "input 'x' is i32[64], but the program needs f32[64]");
  EXPECT_EQ(errorWith([](auto &input) { input.dims = 0; }),
            "input 'x' is f32[], but the program needs f32[64]");
  EXPECT_EQ(errorWith([](auto &input) { input.memory = FP8RT_CUDA; }),
            "input 'x' is on GPU 0, but the program is for the CPU");
  EXPECT_EQ(errorWith([](auto &input) { input.data = nullptr; }),
            "the data of input 'x' is null");
  EXPECT_EQ(errorWith([&](auto &input) { input = y; }),
            "output 'y' overlaps another tensor of the call");
  EXPECT_EQ(errorOf([&] { call(session, {}, {y}); }),
            "entry 'main' has 1 inputs and 1 outputs, not 0 and 1");
  EXPECT_THAT(errorOf([&] { call(session, {x}, {y}, CU_STREAM_LEGACY); }),
              HasSubstr("stream needs a GPU program"));
  EXPECT_EQ(y.read(), Floats(64));
  call(session, {x}, {y});
  EXPECT_EQ(y.read(), ramp(64, 0, 2));
}

TEST(Call, LeavesNothingOfTheCallersForRunOrRead) {
  fp8rt::Session session(doubling(Draft()).openThroughApi());
  session.load();
  Held x({}, {64}, ramp(64)), y({}, {64}, Floats(64));
  call(session, {x}, {y});
  EXPECT_THAT(errorOf([&] { session.run(0); }), HasSubstr("has not been set"));
  session.setInputs(0, Values().with("x", {64}, ramp(64, 1)));
  session.run(0);
  EXPECT_EQ(x.read(), ramp(64));
  EXPECT_EQ(y.read(), ramp(64, 0, 2));
}

// The rest rely on the simulator, which counts calls, does no work until it is
// waited for, and faults on a race between streams.

TEST(SimulatedCall, FollowsEarlierWorkOnItsStreamAndEarlierCalls) {
  // Poison would wait for the GPU.
  Setting clean("FP8RT_POISON", "0");
  cuda::Gpu gpu(0);
  cuda::Gpu::Scope scope(gpu);
  const cuda::Driver &api = cuda::driver();
  CUstream other = nullptr;
  ASSERT_EQ(api.streamCreateWithPriority(&other, CU_STREAM_NON_BLOCKING, 0),
            CUDA_SUCCESS);
  auto addressOf = [](fp8rt_buffer buffer) {
    return cuda::toDevicePointer(buffer.data);
  };
  for (unsigned ranks : {1, 2}) {
    fp8rt::Session session(doubling(Draft("sm_89", {ranks})).openThroughApi());
    session.load();
    Held source(0, {64}, ramp(64)), x(0, {64}, Floats(64)),
        y(0, {64}, Floats(64)), z(0, {64}, Floats(64));
    for (int round = 0; round < 3; ++round) {
      api.memcpyDtoDAsync(addressOf(x), addressOf(source), 256, other);
      call(session, {x}, {y}, other);
      call(session, {y}, {z}, CU_STREAM_LEGACY);
      if (ranks == 1)
        EXPECT_EQ(api.streamQuery(CU_STREAM_LEGACY), CUDA_ERROR_NOT_READY);
      Floats result(64);
      api.memcpyDtoHAsync(result.data(), addressOf(z), 256, CU_STREAM_LEGACY);
      EXPECT_EQ(result, ramp(64, 0, 4 * ranks * ranks));
    }
  }
  api.streamDestroy(other);
}

TEST(SimulatedCall, TheFirstRankTakesTheChosenGpu) {
  fp8rt::SessionOptions options;
  options.first_gpu = 3;
  fp8rt::Program program = doubling(Draft("sm_89")).openThroughApi();
  fp8rt::Session session(program, options);
  session.load();
  Held x(3, {64}, ramp(64)), y(3, {64}, Floats(64)), far(5, {64}, Floats(64));
  EXPECT_EQ(call(session, {x}, {y}), 0U);
  EXPECT_EQ(call(session, {y}, {far}), 256U);
  EXPECT_EQ(far.read(), ramp(64, 0, 4));
  options.first_gpu = 8;
  EXPECT_THAT(errorOf([&] { fp8rt::Session(program, options); }),
              HasSubstr("there is no GPU 8"));
}

TEST(SimulatedCall, RanksCaptureTogetherThoughOnlyOnesBuffersMove) {
  int64_t (*count)(const char *) = nullptr;
  cuda::Library("libcuda.so.1", "use ctest").bind(count, "fp8simCounter");
  fp8rt::Program program = doubling(Draft("sm_89", {2})).openThroughApi();
  TemporaryFolder folder;
  int64_t before = count("graph_instantiations");
  std::vector<int64_t> graphs;
  std::barrier called(2, [&]() noexcept {
    graphs.push_back(count("graph_instantiations") - before);
  });
  inParallel(2, [&](unsigned rank) {
    fp8rt::Session session(program, asRank(rank, 2, folder.path));
    session.load();
    Held a(rank, {64}, ramp(64)), b(rank, {64}, ramp(64)),
        y(rank, {64}, Floats(64));
    for (int round = 0; round < 6; ++round) {
      call(session, {rank == 1 && round % 2 ? b : a}, {y});
      EXPECT_EQ(y.read(), ramp(64, 0, 4));
      called.arrive_and_wait();
    }
  });
  EXPECT_THAT(graphs, ElementsAre(0, 0, 2, 4, 4, 4));
}

} // namespace
} // namespace fp8::rt::test
