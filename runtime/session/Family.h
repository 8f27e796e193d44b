//===- Family.h - What the sessions of a process share ----------*- C++ -*-===//

#ifndef FP8RT_SESSION_FAMILY_H
#define FP8RT_SESSION_FAMILY_H

#include "comm/Reason.h"
#include "executor/Pool.h"
#include "session/Crew.h"
#include "session/World.h"
#include "support/Error.h"
#include "support/Interrupt.h"

#include <optional>

namespace fp8::rt {

class Session;

struct SessionOptions {
  /// For all of the process's ranks together; 0 is one for each usable CPU.
  unsigned threads = 0;
  Timeout timeout = std::chrono::minutes(5);
  /// Without it, all ranks run in this process.
  std::optional<Rendezvous> rendezvous;
  /// The caller's CUstream. Calls are then queued on it, and not waited for.
  void *cudaStream = nullptr;
  /// The GPU of rank 0, where all ranks run in this process.
  unsigned firstGpu = 0;
  bool checksFinite = false;
  /// Asked now and then during long work, on the caller's thread.
  std::function<bool()> isInterrupted;
  /// By the name of an axis, where the caller holds an ncclComm_t for it.
  std::map<std::string, void **> lentComms;
  std::function<void(const std::string &)> log;
};

/// This process's ranks, for programs of one target and mesh: their threads,
/// GPUs, links and shared memory. A rank's index here is its member number.
///
/// A failure ends the whole family: peers are told, and later work throws.
class Family {
public:
  /// Members are destroyed from the last up, each before what it uses.
  struct Rank {
    unsigned number;
    /// Null on the CPU.
    std::shared_ptr<Accelerator> gpu;
    /// By mesh axis; null until a program has a collective over it.
    std::vector<std::unique_ptr<Communicator>> communicators;
    Pool pool;

    void abort(std::string_view reason);
  };

  /// Meets the other processes, which must hold `first` too.
  Family(const Program &first, SessionOptions given);
  ~Family();

  /// Throws Error unless the program has the family's target and mesh.
  void checkFits(const Program &program) const;

  /// Makes each member a device for `program`, and the links that it needs.
  std::vector<std::unique_ptr<Device>> admit(const Program &program);

  /// Runs `work` on the caller's thread. If it throws, the family ends.
  template <typename Work>
  void endOnFailure(Work work);
  /// The same for `job(member)`, on each member's thread.
  template <typename Job>
  void onEachRank(Job job);

  /// Only on the caller's thread.
  template <typename... Args>
  void log(fmt::format_string<Args...> format, Args &&...args) const {
    if (options.log)
      options.log(fmt::format(format, std::forward<Args>(args)...));
  }

  /// The largest `value` of any process.
  int64_t maximum(int64_t value);

  /// Ends the family, and tells the peers why.
  void abort(std::string_view reason) noexcept;
  bool hasEnded() const { return failed; }
  void checkRunning() const;
  /// Also throws if another process has failed.
  void checkPeers() const;

  const SessionOptions options;
  std::optional<World> world;
  std::vector<std::unique_ptr<Rank>> ranks;
  /// In the order of their creation, which is the same in all processes.
  std::vector<Session *> sessions;
  /// Counts the loads, in each of which buffers may move.
  uint64_t loads = 0;

private:
  std::vector<std::unique_ptr<Device>> createDevices(const Program &program);
  void connect(const Program &program, unsigned axis);
  void connectThreads(const Mesh &mesh, unsigned axis);
  void noteFailure(std::string_view reason);
  /// What long work asks now and then, on the caller's thread.
  void checkCaller();
  /// The same, for waits in which a dead process would go unseen: those for
  /// NCCL, and for a store.
  void checkCallerAndPeers();

  /// Such as "cpu with mesh tp=2".
  std::string layout;
  /// Where the GPUs of one process meet.
  std::unique_ptr<Store> localStore;
  Crew crew;

  /// The first failure, which is the cause of any others.
  std::string failure;
  std::once_flag firstFailure;
  std::atomic<bool> failed = false;
  bool hasLoggedFailure = false;
};

template <typename Work>
void Family::endOnFailure(Work work) {
  try {
    Interruptible scope([this] { checkCaller(); });
    work();
  } catch (const std::exception &error) {
    noteFailure(reasonOf(error));
  }
  if (!failed)
    return;
  abort(failure);
  throw Error("{}", failure);
}

template <typename Job>
void Family::onEachRank(Job job) {
  endOnFailure([&] {
    crew.run([this, &job](unsigned member) {
      try {
        std::optional<Interruptible> scope;
        if (member > 0)
          scope.emplace([this] { checkRunning(); });
        else if (ranks[0]->gpu)
          scope.emplace([this] { checkCallerAndPeers(); });
        job(member);
      } catch (const std::exception &error) {
        noteFailure(reasonOf(error));
        // Ranks in this process are still at work, and must not wait for us.
        if (ranks.size() > 1)
          ranks[member]->abort(failure);
      }
    });
  });
}

} // namespace fp8::rt

#endif // FP8RT_SESSION_FAMILY_H
