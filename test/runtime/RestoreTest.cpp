//===- RestoreTest.cpp - Checkpoints on every device ----------------------===//

#include "Execution.h"
#include "Peer.h"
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

constexpr fp8rt_exchange exchanges[] = {FP8RT_EXCHANGE_BROADCAST,
                                        FP8RT_EXCHANGE_GATHER_ROUNDS,
                                        FP8RT_EXCHANGE_NONE};

/// Three e4m3 codes and a scale for each of three tensors, on tp=2,pp=4. All
/// ranks shard the first, all hold the second, and the stages share the third.
class Filled {
public:
  Filled(const Peer &peer, uint8_t code, float scale) {
    unsigned rank = peer.group.rank();
    boxes = {{"sharded", 3 * rank, 24, 0},
             {"replicated", 0, 3, rank},
             {"tied", 3 * (rank % 2), 6, rank / 2}};
    for (Box &box : boxes) {
      box.codes = peer.make(std::vector(3, code), FP8RT_E4M3);
      box.scales = peer.make(Floats{scale});
      box.quantization = {&wholeShard, box.scales};
      shards.push_back({box.name, box.codes, &box.offset, &box.whole,
                        box.replica, &box.quantization});
    }
  }

  void expect(uint8_t code, float scale) const {
    for (const Box &box : boxes) {
      EXPECT_EQ(box.codes.read<uint8_t>(), std::vector(3, code)) << box.name;
      EXPECT_THAT(box.scales.read(), ElementsAre(scale)) << box.name;
    }
  }

  std::vector<fp8rt_shard> shards;

private:
  struct Box {
    const char *name;
    int64_t offset, whole;
    uint32_t replica;
    Tensor codes{}, scales{};
    fp8rt_quantization quantization{};
  };

  static constexpr int64_t wholeShard = -1;
  std::vector<Box> boxes;
};

class Shards : public PeerTest {};

TEST_P(Shards, EightRanksGetTheirFloat8Back) {
  constexpr uint8_t four = 0x48, eight = 0x50;
  Place place;
  onPeers(8, [&](Peer &peer) {
    for (int serial : {0, 1}) {
      std::string path = fmt::format("{}-{}", place.path, serial);
      fp8rt::CheckpointOptions options;
      options.serial = serial;
      fp8rt::save(path, &peer.group, Filled(peer, four, 1).shards, options);
      for (fp8rt_exchange exchange : exchanges) {
        options.exchange = exchange;
        Filled state(peer, eight, 2);
        fp8rt::load(path, &peer.group, state.shards, options);
        state.expect(four, 1);
      }
      Tensor whole = peer.blank(24);
      fp8rt_shard values{"sharded", whole};
      fp8rt::load(path, &peer.group, {&values, 1});
      EXPECT_THAT(whole.read(), Each(4));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Checkpoint, Shards,
                         testing::Values(Transport::Threads, Transport::Gloo,
                                         Transport::Nccl),
                         [](const auto &info) { return nameOf(info.param); });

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

    for (fp8rt_exchange exchange : exchanges) {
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

/// The same state on two stages, of which these hold each tensor.
Draft staged(Draft draft, const std::vector<std::vector<uint32_t>> &stages) {
  for (const char *name : {"rows", "columns", "whole"}) {
    unsigned index = draft.tensor(name, State, {4, 6}, 0).index();
    auto &holders = draft.program.tensors[index]->holders;
    holders = std::make_unique<fb::HoldersT>();
    holders->positions = stages[index];
  }
  return draft;
}

TEST_P(Execution, StagesSaveAndRestoreOnlyWhatTheyHold) {
  Place place;
  constexpr uint64_t bytes = 24 * sizeof(float);
  std::vector<fp8rt_checkpoint_traffic> traffic(2);
  auto counting = [&] {
    fp8rt::CheckpointOptions options;
    options.traffic = &traffic[firstRank];
    return options;
  };
  run(staged(draftOn({2}), {{0}, {1}, {0, 1}}), stateFrom(1),
      [&](fp8rt::Session &session) {
        fp8rt::save(session, place.path, {}, counting());
        EXPECT_EQ(traffic[firstRank].written, bytes + bytes / 2);
      });
  start(staged(draftOn({2}), {{1}, {0, 1}, {1}}), [&](fp8rt::Session &session) {
    fp8rt::restore(session, place.path, {}, counting());
    session.load();
    expectState(session, 1);
    // The tied tensor comes from the stage that has nothing else to read.
    EXPECT_EQ(traffic[firstRank].received, firstRank == 0 ? 0 : bytes);
  });
  start(stateful(draftOn({2})), [&](fp8rt::Session &session) {
    fp8rt::restore(session, place.path);
    session.load();
    expectState(session, 1);
  });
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
  });
}

TEST_P(Execution, ADamagedShardIsNamedAndChangesNothing) {
  namespace fs = std::filesystem;
  constexpr const char *name = "shard-00002-model-00001-of-00002.safetensors";
  Place place, older;
  fs::path shard = fs::path(place.path) / name;
  const std::pair<const char *, std::function<void()>> damages[] = {
      {"cut short", [&] { fs::resize_file(shard, file_size(shard) - 1); }},
      {"damaged",
       [&] { std::fstream(shard).seekp(-1, std::ios::end).put('!'); }},
      {"No such file", [&] { fs::remove(shard); }},
      {"stale", [&] { fs::rename(fs::path(older.path) / name, shard); }}};
  run(stateful(draftOn({2})), stateFrom(3), [&](fp8rt::Session &session) {
    fp8rt::save(session, older.path);
    for (const auto &[words, damage] : damages) {
      session.resetState(stateFrom(1));
      fp8rt::save(session, place.path);
      session.resetState(stateFrom(2));
      if (firstRank == 0)
        damage();
      EXPECT_THAT(
          errorOf([&] { fp8rt::restore(session, place.path); }),
          AllOf(HasSubstr(name), HasSubstr("tensor '"), HasSubstr(words)));
      expectState(session, 2);
    }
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
