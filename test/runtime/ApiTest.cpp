//===- ApiTest.cpp - The C API and its misuse -----------------------------===//

#include "Draft.h"

#include "comm/MemoryStore.h"

#include <cmath>

extern "C" fp8rt_status runFromC(const char *path, const float *x, float *y);

namespace fp8::rt::test {
namespace {

using enum fb::Role;
using testing::StrEq;

/// y = x + w on two ranks.
class Api : public testing::Test {
protected:
  Api() { draft.add(x, w, y); }

  static Values floats(const char *name,
                       const std::vector<int64_t> &shape = {32}) {
    Values values;
    values.with(name, shape, ramp(32));
    return values;
  }

  Draft draft{"cpu", {2}};
  fb::Slice x = draft.tensor("x", Input, {32}),
            w = draft.tensor("w", Weight, {32}),
            y = draft.tensor("y", Output, {32});
  TemporaryFolder folder;
};

TEST_F(Api, WorksFromC) {
  Draft doubling;
  fb::Slice in = doubling.tensor("x", Input, {32});
  doubling.add(in, in, doubling.tensor("y", Output, {32}));
  Floats result(32);
  fp8rt::check(runFromC(folder.write("m.fp8x", doubling.serialize()).c_str(),
                        ramp(32).data(), result.data()));
  EXPECT_EQ(result, ramp(32, 0, 2));
  EXPECT_THAT(errorOf([&] {
                fp8rt::check(runFromC((folder.path / "absent").c_str(), nullptr,
                                      nullptr));
              }),
              HasSubstr("absent': No such file"));
}

TEST_F(Api, DescribesAProgram) {
  fp8rt::Program program = draft.openThroughApi();
  EXPECT_THAT(program.describe(),
              testing::FieldsAre(StrEq("cpu"), testing::Ne(0U), 2, 1, 3, 1));
  EXPECT_THAT(program.axis(0), testing::FieldsAre(StrEq("axis0"), 2));
  EXPECT_THAT(program.entry(0),
              testing::FieldsAre(StrEq("main"), 1, 1,
                                 testing::Pointee(x.index()),
                                 testing::Pointee(y.index())));
  fp8rt_tensor_info weight = program.tensor(w.index());
  EXPECT_THAT(weight, testing::FieldsAre(StrEq("w"), FP8RT_F32, 1,
                                         testing::Pointee(32), 128));
  EXPECT_EQ(program.tensor(w.index()).role, FP8RT_WEIGHT);
  EXPECT_THAT(program.listing(), HasSubstr("0 launch add"));
  EXPECT_THAT(errorOf([&] { program.tensor(3); }), HasSubstr("no tensor 3"));
}

TEST_F(Api, RefusedCallsNameTheFaultAndChangeNothing) {
  fp8rt::Session session(draft.openThroughApi());
  auto refuses = [](const std::function<void()> &call,
                    const std::string &message) {
    EXPECT_THAT(errorOf(call), HasSubstr(message));
  };
  std::string file = folder.path / "w.safetensors";
  floats("w", {2, 16}).save(file);

  refuses([&] { session.run(0); }, "have not been loaded");
  refuses([&] { session.load(); }, "weight 'w' is missing from the given "
                                   "tensors; the program needs f32[32]");
  refuses([&] { session.load(fp8rt::Tensors(file)); },
          "weight 'w' is f32[2, 16] in '" + file +
              "', but the program needs f32[32]");
  refuses([&] { session.load(Values().with("w", {32}, ramp(32), FP8RT_I32)); },
          "'w' is i32[32]");
  session.load(floats("w"));
  refuses([&] { session.load(floats("w")); }, "loaded already");

  refuses([&] { session.setInputs(0, floats("other")); },
          "input 'x' is missing");
  refuses(
      [&] {
        session.setInputs(
            0, Values().with("x", {32}, std::vector<double>(32), FP8RT_F64));
      },
      "input 'x' is f64[32]");
  refuses([&] { session.run(0); }, "input 'x' has not been set");
  session.setInputs(0, floats("x"));

  refuses([&] { session.run(1); }, "no entry 1");
  refuses([&] { read(session, y, 32); }, "has not been computed");
  session.run(0);
  refuses([&] { read(session, y, 31); },
          "'y' has 128 bytes, and the buffer for it has 124");
  refuses([&] { read(session, w, 32); }, "weight 'w' cannot be read");
  refuses([&] { session.traffic(2, 0, FP8RT_SEND); },
          "rank 2 does not run in this process");
  refuses([&] { session.traffic(0, 1, FP8RT_SEND); }, "no entry 1");
  EXPECT_EQ(read(session, y, 32), ramp(32, 0, 2));
}

TEST_F(Api, RefusesBadOptionsAndNullHandles) {
  fp8rt::Program program = draft.openThroughApi();
  auto errorWith =
      [&](const std::function<void(fp8rt::SessionOptions &)> &spoil) {
        fp8rt::SessionOptions options = asRank(0, 2, folder.path);
        spoil(options);
        return errorOf([&] { fp8rt::Session(program, options); });
      };
  EXPECT_THAT(errorWith([](auto &options) { options.struct_size = 0; }),
              HasSubstr("struct_size is 0"));
  EXPECT_THAT(errorWith([](auto &options) { options.timeout_seconds = -1; }),
              HasSubstr("timeout is -1"));
  EXPECT_THAT(errorWith([](auto &options) { options.threads = ~0U; }),
              HasSubstr("threads are above the limit"));
  EXPECT_THAT(errorWith([](auto &options) { options.rank = 2; }),
              HasSubstr("no rank 2 in a world of 2"));
  EXPECT_EQ(errorOf([] { fp8rt::check(fp8rt_session_run(nullptr, 0)); }),
            "the argument 'session' is null");
}

TEST_F(Api, OptionsMayHaveTheirOlderSize) {
  fp8rt::SessionOptions options;
  options.struct_size = 72;
  // This lies beyond that size, and would refuse the weight.
  options.check_finite = 1;
  fp8rt::Session session(draft.openThroughApi(), options);
  Values weights;
  weights.with("w", {32}, Floats(32, NAN));
  EXPECT_EQ(errorOf([&] { session.load(weights); }), "no error");
}

TEST_F(Api, OptionsMayEndBeforeTheNcclGroups) {
  fp8rt::SessionOptions options;
  options.struct_size = 96;
  options.nccl_group_count = 1;
  EXPECT_EQ(errorOf([&] { fp8rt::Session(draft.openThroughApi(), options); }),
            "no error");
}

TEST_F(Api, TensorsAreCheckedAndFoundByName) {
  Values values = floats("a");
  EXPECT_EQ(static_cast<const float *>(values.at("a").data)[5], 5);
  EXPECT_THAT(errorOf([&] { values.at("b"); }), HasSubstr("no tensor 'b'"));
  EXPECT_THAT(errorOf([&] { values.with("a", {1}, ramp(1)); }),
              HasSubstr("listed twice"));
  EXPECT_THAT(errorOf([&] { values.with("b", {2}, ramp(1)); }),
              HasSubstr("f32[2] needs 8"));
}

TEST_F(Api, RanksMeetInTheHostsStore) {
  MemoryStore keys(patience);
  fp8rt_store store{
      &keys,
      [](void *context, const char *key, const void *value, size_t bytes) {
        static_cast<Store *>(context)->set(
            key, {static_cast<const char *>(value), bytes});
        return 0;
      },
      [](void *context, const char *key, double, const void **value,
         size_t *bytes) {
        thread_local std::string last;
        last = static_cast<Store *>(context)->get(key);
        *value = last.data();
        *bytes = last.size();
        return 0;
      }};
  fp8rt::Program program = draft.openThroughApi();
  auto join = [&](unsigned rank) {
    fp8rt::SessionOptions options = asRank(rank, 2, folder.path);
    options.rendezvous_dir = nullptr;
    options.store = &store;
    EXPECT_EQ(fp8rt::Session(program, options).maximum(-5 - int64_t(rank)), -5);
  };
  inParallel(2, join);

  store.set = [](void *, const char *, const void *, size_t) { return 7; };
  EXPECT_THAT(errorOf([&] { join(0); }),
              HasSubstr("the host's store returned 7"));
}

} // namespace

} // namespace fp8::rt::test
