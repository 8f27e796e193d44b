//===- RestoreTest.cpp - Checkpoints of sessions --------------------------===//

#include "Execution.h"
#include "fp8rt/Checkpoints.h"

namespace fp8::rt::test {
namespace {

using enum fb::Role;

/// One path for all ranks of a test, even if they are processes.
struct Place {
  TemporaryFolder own;
  std::optional<Meeting> meeting = nextMeeting();
  std::string path = (meeting ? meeting->folder : own.path) / "checkpoint";
};

/// The state `rows`, `columns` and `whole`, all [4, 6]. With two ranks, each
/// has two runs of columns, as in a fused layer.
Draft stateful(Draft draft) {
  fb::Slice rows = draft.tensor("rows", State, {4, 6}, 0),
            columns = draft.tensor("columns", State, {4, 6}, 0);
  draft.tensor("whole", State, {4, 6});
  draft.program.tensors.back()->trained = true;
  if (!draft.program.mesh.empty()) {
    draft.cut(rows, 0, {0}, {{0, 4}, {4, 0}});
    draft.cut(columns, 1, {0}, {{0, 2}, {3, 1}, {2, 1}, {4, 2}}, 2);
  }
  return draft;
}

Values stateFrom(float first) {
  Values values;
  values.with("rows", {4, 6}, ramp(24, first))
      .with("columns", {4, 6}, ramp(24, first + 100))
      .with("whole", {4, 6}, ramp(24, first + 200));
  return values;
}

void expectState(fp8rt::Session &session, float first) {
  for (uint32_t tensor = 0; tensor < 3; ++tensor) {
    Floats values(24);
    session.gather(tensor, std::as_writable_bytes(std::span(values)));
    EXPECT_EQ(values, ramp(24, first + 100 * float(tensor)));
  }
}

TEST_P(Execution, StateComesBackOnTheSameMeshAndOnOneRank) {
  Place place;
  run(stateful(draftOn({2})), stateFrom(1), [&](fp8rt::Session &session) {
    std::vector<fp8rt_checkpoint_traffic> traffic(apart() ? 1 : 2);
    fp8rt::CheckpointOptions options;
    options.traffic = traffic.data();
    fp8rt::Saving saving(session, place.path, {}, options);
    session.resetState(stateFrom(2));
    saving.wait();
    for (const fp8rt_checkpoint_traffic &rank : traffic)
      EXPECT_EQ(rank.written, 3 * 24 * sizeof(float) / 2);

    for (fp8rt_exchange exchange :
         {FP8RT_EXCHANGE_BROADCAST, FP8RT_EXCHANGE_GATHER_ROUNDS,
          FP8RT_EXCHANGE_NONE}) {
      session.resetState(stateFrom(2));
      options.exchange = exchange;
      fp8rt::restore(session, place.path, {}, options);
      expectState(session, 1);
    }
    session.resetState(stateFrom(2));
    session.writeState(fp8rt::Tensors(place.path));
    expectState(session, 1);
  });
  if (IsSkipped())
    return;
  fp8rt::Session alone(stateful(draftOn({})).openThroughApi());
  fp8rt::restore(alone, place.path);
  alone.load();
  expectState(alone, 1);
}

TEST_P(Execution, ARefusedRestoreChangesNothing) {
  Place place;
  run(stateful(draftOn({2})), stateFrom(1), [&](fp8rt::Session &session) {
    fp8rt::save(session, place.path);
    session.resetState(stateFrom(2));
    Held absent(here(), {2}, {5, 6});
    fp8rt_shard extra{"absent", absent};
    EXPECT_THAT(errorOf([&] {
                  fp8rt::restore(session, place.path, {&extra, firstRank == 0});
                }),
                HasSubstr("on rank 0: it has no tensor 'absent'"));
    expectState(session, 2);

    const char *only = "none of these";
    fp8rt::CheckpointOptions options;
    options.only = &only;
    options.only_count = 1;
    fp8rt::restore(session, place.path, {}, options);
    expectState(session, 2);

    if (firstRank == 0)
      std::fstream(place.path + "/shard-00002-model-00001-of-00002.safetensors")
          .seekp(-1, std::ios::end)
          .put('!');
    EXPECT_THAT(errorOf([&] { fp8rt::restore(session, place.path); }),
                AllOf(HasSubstr("shard-00002"), HasSubstr("damaged")));
    expectState(session, 2);
  });
}

TEST_P(Execution, SiblingsFrozenWeightsAndExtrasAreSavedToo) {
  Place place;
  Draft other = draftOn({2});
  fb::Slice more = other.tensor("more", State, {2}),
            y = other.tensor("y", Output, {2});
  other.copy(other.tensor("frozen", Weight, {2}), y);
  Values weights;
  weights.with("more", {2}, Floats{3, 4})
      .with("frozen", {2}, std::vector{5.0, 6.0}, FP8RT_F64);
  run(stateful(draftOn({2})), stateFrom(1), [&](fp8rt::Session &session) {
    fp8rt::Session sibling(other.openThroughApi(), session, true);
    sibling.load(weights);
    Held held(here(), {2}, {7, 8});
    fp8rt_shard extra{"extra", held};
    fp8rt::CheckpointOptions options;
    options.weights = weights.get();
    fp8rt::save(session, place.path, {&extra, 1}, options);
  });

  other.program.tensors[more.index()]->name = "renamed";
  other.program.tensors[more.index()]->aliases = {"more"};
  start(other, [&](fp8rt::Session &session) {
    Held held(here(), {2}, {0, 0});
    fp8rt_shard extra{"extra", held};
    fp8rt::restore(session, place.path, {&extra, 1});
    fp8rt::Tensors saved(place.path);
    EXPECT_EQ(saved.at("frozen").dtype, FP8RT_F64);
    session.load(saved);
    session.run(0);
    EXPECT_THAT(held.read(), ElementsAre(7, 8));
    expectRead(session, more, Floats{3, 4});
    expectRead(session, y, Floats{5, 6});
  });
}

} // namespace
} // namespace fp8::rt::test
