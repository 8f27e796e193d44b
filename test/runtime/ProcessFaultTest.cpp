//===- ProcessFaultTest.cpp - A process fails at each kind of step --------===//
//
// Each rank is a new run of this test program, since the simulator's threads
// would not survive a fork. Rank 1 of three brings its fate upon itself.
//
//===----------------------------------------------------------------------===//

#include "Draft.h"
#include "Machine.h"
#include "comm/DirectoryStore.h"
#include "fp8rt/Checkpoints.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace fp8::rt::test {
namespace {

namespace fs = std::filesystem;
using Kind = fb::CollectiveKind;

enum class Fate { Killed, Stopped, Late };
constexpr std::array fateNames{"killed", "stopped", "late"};
constexpr unsigned worldSize = 3, victimRank = 1;
constexpr Timeout shortTimeout = 4s;

struct Moment {
  /// How the name of what the victim is about to do begins.
  std::string_view step;
  /// What the survivors are doing when they fail.
  std::string_view stage;
  Kind kind = Kind::AllReduce;

  bool isBeforeAnyLink() const {
    return stage == "meet" && step.find("axis") == step.npos;
  }
  /// The victim has given its address, and does not answer.
  bool isWhileDialing() const {
    return step == "get world" || step == "get axis";
  }
};

constexpr auto moments = std::to_array<Moment>({
    {"meet", "meet"},
    {"set rank", "meet"},
    {"set world", "meet"},
    {"get world", "meet"},
    {"set axis", "meet"},
    {"get axis", "meet"},
    {"load", "load"},
    {"call", "call", Kind::AllReduce},
    {"call", "call", Kind::AllGather},
    {"call", "call", Kind::ReduceScatter},
    {"call", "call", Kind::AllToAll},
    {"call", "call", Kind::Broadcast},
    {"call", "call", Kind::Send},
    {"gather", "gather"},
    {"save", "save"},
    {"write", "save"},
    {"restore", "restore"},
});

/// Rank r gives 10r, 10r + 1 and 10r + 2.
Floats resultOf(Kind kind, unsigned rank) {
  switch (kind) {
  case Kind::AllReduce:
    return {30, 33, 36};
  case Kind::AllGather:
    return {0, 1, 2, 10, 11, 12, 20, 21, 22};
  case Kind::ReduceScatter:
    return {30.F + 3.F * float(rank)};
  case Kind::AllToAll:
    return ramp(3, float(rank), 10);
  case Kind::Broadcast:
    return {10, 11, 12};
  default:
    return {0, 1, 2};
  }
}

/// Its tensors are a weight, the output, and state that the ranks divide.
fp8rt::Program programFor(const char *target, const Moment &moment) {
  Draft draft(target, {worldSize});
  fb::Slice w = draft.tensor("w", fb::Role::Weight, {3});
  fb::Slice y = draft.tensor("y", fb::Role::Output,
                             {std::ssize(resultOf(moment.kind, 0))});
  draft.cut(draft.tensor("s", fb::Role::State, {3}), 0, {0},
            {{0, 1}, {1, 1}, {2, 1}});
  if (moment.step == "load") {
    fb::Slice sum = draft.prepared(y.bytes());
    draft.copy(sum, y);
    draft.current = draft.prepare;
    draft.collective(moment.kind, 0, {w}, {sum});
  } else if (moment.kind == Kind::Send) {
    // A chain: one survivor sends to the victim, and one receives from it.
    draft.copy(w, y);
    draft.collective(Kind::Send, 0, {w}, {}).peer = 1;
    draft.current = draft.separate(1);
    draft.collective(Kind::Recv, 0, {}, {y}).peer = 0;
    draft.collective(Kind::Send, 0, {y}, {}).peer = 2;
    draft.current = draft.separate(2);
    draft.collective(Kind::Recv, 0, {}, {y}).peer = 1;
  } else {
    draft.collective(moment.kind, 0, {w}, {y}).peer =
        moment.kind == Kind::Broadcast ? victimRank : 0;
  }
  return draft.openThroughApi();
}

/// One process of a case.
struct Player {
  const char *target;
  Fate fate;
  Moment moment;
  unsigned rank;
  fs::path folder;

  std::string_view stage;
  Clock::time_point stageBegan;
  std::optional<DirectoryStore> keys;
  bool isStruck = false;

  /// Where no timeout should be needed, there is none to speak of.
  Timeout timeout() const {
    bool goesUnseen = moment.isBeforeAnyLink() || moment.isWhileDialing();
    return fate == Fate::Stopped || (fate == Fate::Killed && goesUnseen)
               ? shortTimeout
               : patience;
  }

  void reach(std::string_view step) {
    if (rank != victimRank || !step.starts_with(moment.step) ||
        std::exchange(isStruck, true))
      return;
    if (fate == Fate::Late)
      return std::this_thread::sleep_for(300ms);
    raise(fate == Fate::Killed ? SIGKILL : SIGSTOP);
  }

  void begin(std::string_view next) {
    stage = next;
    stageBegan = Clock::now();
    reach(next);
  }

  /// Passes through to the folder, so that each use of it is a step.
  fp8rt_store watchedStore() {
    return {this,
            [](void *self, const char *key, const void *value, size_t bytes) {
              auto &player = *static_cast<Player *>(self);
              player.reach(fmt::format("set {}", key));
              player.keys->set(key, {static_cast<const char *>(value), bytes});
              return 0;
            },
            [](void *self, const char *key, double, const void **value,
               size_t *bytes) {
              static std::string last;
              auto &player = *static_cast<Player *>(self);
              player.reach(fmt::format("get {}", key));
              last = player.keys->get(key);
              *value = last.data();
              *bytes = last.size();
              return 0;
            }};
  }

  void strikeAtNextWrite() {
    static Player *self;
    self = this;
    std::signal(SIGXFSZ, [](int) { self->reach("write"); });
    rlimit nothing{0, RLIM_INFINITY};
    setrlimit(RLIMIT_FSIZE, &nothing);
  }

  /// Starting a process must not count against the timeout.
  void awaitOthers() const {
    std::ofstream(folder / fmt::format("ready-{}", rank)) << "";
    Clock::time_point deadline = Clock::now() + patience;
    for (unsigned other = 0; other < worldSize; ++other)
      while (!fs::exists(folder / fmt::format("ready-{}", other))) {
        if (Clock::now() > deadline)
          throw Error("rank {} has not started", other);
        std::this_thread::sleep_for(10ms);
      }
  }

  void play() {
    fs::path meeting = folder / "meet", saved = folder / "saves/checkpoint";
    awaitOthers();
    fp8rt::Program program = programFor(target, moment);
    fp8rt::SessionOptions options = asRank(rank, worldSize, meeting);
    options.timeout_seconds = seconds(timeout());
    fp8rt_store store = watchedStore();
    begin("meet");
    if (rank == victimRank) {
      keys.emplace(meeting, rank, worldSize, timeout());
      options.rendezvous_dir = nullptr;
      options.store = &store;
    }
    fp8rt::Session session(program, options);
    keys.reset();
    auto beginTogether = [&](std::string_view next) {
      // The victim may pass this barrier, and fail, before the others have.
      stage = next;
      session.maximum(0);
      begin(next);
    };

    beginTogether("load");
    session.load(Values()
                     .with("w", {3}, ramp(3, 10.F * float(rank)))
                     .with("s", {3}, ramp(3, 7)));
    beginTogether("call");
    Floats y(resultOf(moment.kind, rank).size()), s(3);
    int64_t count = std::ssize(y);
    fp8rt_buffer output{y.data(), FP8RT_F32, 1, &count};
    session.call(0, {}, {&output, 1});
    beginTogether("save");
    if (rank == victimRank && moment.step == "write")
      strikeAtNextWrite();
    fp8rt::save(session, saved);
    session.resetState();
    beginTogether("restore");
    fp8rt::restore(session, saved);
    beginTogether("gather");
    fp8rt::check(fp8rt_session_gather(session.get(), 2, s.data(), 12));
    if (y != resultOf(moment.kind, rank) || s != ramp(3, 7))
      throw Error("wrong result");
  }

  /// Includes the time that freeing the session takes.
  std::string report() {
    std::string error = errorOf([&] { play(); });
    if (Clock::now() - stageBegan > 3 * timeout())
      return "far past the timeout: " + error;
    return fmt::format("{}: {}", stage, error);
  }
};

class ProcessFault
    : public testing::TestWithParam<std::tuple<const char *, Fate>> {
protected:
  const char *const target = std::get<0>(GetParam());
  const Fate fate = std::get<1>(GetParam());
  const bool onGpus = target != std::string_view("cpu");

  /// Does not return if this process is a rank.
  void playIfAsked() const {
    const char *role = std::getenv("FP8_TEST_ROLE");
    if (!role)
      return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    unsigned number = std::stoul(role), rank = number % worldSize;
    Player player{target, fate, moments.at(number / worldSize), rank,
                  fs::temp_directory_path()};
    std::ofstream(player.folder / fmt::format("said-{}", rank))
        << player.report();
    _exit(0);
  }

  static pid_t start(size_t role, const fs::path &folder) {
    const testing::TestInfo &test =
        *testing::UnitTest::GetInstance()->current_test_info();
    std::string self = fs::canonical("/proc/self/exe"),
                filter = fmt::format("--gtest_filter={}.{}",
                                     test.test_suite_name(), test.name());
    std::array<char *, 3> words{self.data(), filter.data()};
    Setting which("FP8_TEST_ROLE", std::to_string(role).c_str());
    Setting where("TMPDIR", folder.c_str());
    posix_spawn_file_actions_t quiet;
    posix_spawn_file_actions_init(&quiet);
    posix_spawn_file_actions_addopen(&quiet, STDOUT_FILENO, "/dev/null",
                                     O_WRONLY, 0);
    pid_t pid = 0;
    int error =
        posix_spawn(&pid, self.c_str(), &quiet, nullptr, words.data(), environ);
    posix_spawn_file_actions_destroy(&quiet);
    if (error)
      throw Error("cannot start '{}'", self);
    return pid;
  }

  bool applies(const Moment &moment) const {
    if (onGpus && (moment.isBeforeAnyLink() || moment.step == "set axis"))
      return false;
    return fate != Fate::Late || moment.step != "write";
  }

  /// What a survivor's message must hold.
  std::string causeFor(const Moment &moment, unsigned rank) const {
    bool isInNccl =
        onGpus && (moment.stage == "meet" || moment.stage == "load" ||
                   moment.stage == "call");
    if (fate == Fate::Stopped && isInNccl)
      return "timed out after 4 s";
    // Rank 2 dials rank 0 first, which may be held up or gone.
    if (moment.isWhileDialing() && !isInNccl)
      return rank == 0 ? "rank 1" : "rank [01]";
    if (fate == Fate::Killed && !moment.isBeforeAnyLink())
      return "lost the connection to rank 1";
    return moment.stage == "meet" ? "rank 1"
                                  : "timed out after 4 s waiting for rank 1";
  }

  void check(const Moment &moment, const fs::path &folder,
             const std::array<pid_t, worldSize> &pids) const {
    for (unsigned rank : {0U, 2U, victimRank}) {
      SCOPED_TRACE(fmt::format("rank {} at '{}' with {}", rank, moment.step,
                               fb::EnumNameCollectiveKind(moment.kind)));
      int status = 0;
      waitpid(pids[rank], &status, WUNTRACED);
      std::string said = readFile(folder / fmt::format("said-{}", rank));
      if (fate == Fate::Late) {
        EXPECT_EQ(said, "gather: no error");
      } else if (rank != victimRank) {
        EXPECT_THAT(
            said, testing::ContainsRegex(fmt::format("^{}: .*{}", moment.stage,
                                                     causeFor(moment, rank))));
      } else if (fate == Fate::Killed) {
        EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << said;
      } else {
        EXPECT_TRUE(WIFSTOPPED(status)) << said;
      }
      if (WIFSTOPPED(status)) {
        kill(pids[rank], SIGKILL);
        waitpid(pids[rank], nullptr, 0);
      }
    }
    if (fate == Fate::Late)
      EXPECT_TRUE(fs::is_empty(folder / "meet"));
    else if (moment.stage == "save")
      EXPECT_TRUE(fs::is_empty(folder / "saves"));
  }
};

TEST_P(ProcessFault, AtEachStep) {
  playIfAsked();
  if (auto reason = reasonToSkip(worldSize, onGpus))
    GTEST_SKIP() << *reason;
  // Several at once, so that their timeouts overlap.
  constexpr size_t atOnce = 6;
  std::array<TemporaryFolder, moments.size()> folders;
  std::array<std::array<pid_t, worldSize>, moments.size()> pids{};
  for (size_t index = 0; index < moments.size() + atOnce; ++index) {
    if (size_t old = index - atOnce; index >= atOnce && applies(moments[old]))
      check(moments[old], folders[old].path, pids[old]);
    if (index >= moments.size() || !applies(moments[index]))
      continue;
    fs::create_directory(folders[index].path / "saves");
    for (unsigned rank = 0; rank < worldSize; ++rank)
      pids[index][rank] = start(index * worldSize + rank, folders[index].path);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Failure, ProcessFault,
    testing::Combine(testing::Values("cpu", "sm_89"),
                     testing::Values(Fate::Killed, Fate::Stopped, Fate::Late)),
    [](const auto &info) {
      return fmt::format("{}_{}", std::get<0>(info.param),
                         fateNames[size_t(std::get<1>(info.param))]);
    });

} // namespace

} // namespace fp8::rt::test
