//===- Launch.cpp - Ranks as processes ------------------------------------===//

#include "Launch.h"

#include "Signals.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <map>
#include <utility>

namespace fp8::tools {
namespace {

struct Launcher {
  const char *rank, *size, *localRank;
};

/// Innermost first, since launchers nest: srun may start torchrun.
constexpr Launcher launchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_RANK"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"}};

std::optional<uint32_t> numberIn(const char *variable) {
  const char *text = std::getenv(variable);
  if (!text)
    return std::nullopt;
  uint32_t number = 0;
  auto [end, error] = std::from_chars(text, text + std::strlen(text), number);
  if (error != std::errc() || *end)
    fail("{} is '{}', which is not a whole number", variable, text);
  return number;
}

/// The children and their rendezvous folder. Destroying it removes both.
class Children {
public:
  Children()
      : folder(std::filesystem::temp_directory_path() / "fp8-run-XXXXXX") {
    // We take these signals in wait(), so that they cannot cut the cleaning
    // short.
    std::signal(SIGCHLD, SIG_DFL);
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    for (int signal : stopSignals())
      sigaddset(&awaited, signal);
    sigprocmask(SIG_BLOCK, &awaited, &originalMask);
    if (!mkdtemp(folder.data()))
      fail("cannot make the folder '{}': {}", folder, std::strerror(errno));
  }

  ~Children() {
    for (auto [pid, rank] : running)
      kill(pid, SIGKILL);
    for (auto [pid, rank] : running)
      waitpid(pid, nullptr, 0);
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }

  void start(uint32_t rank, uint32_t size,
             const std::function<void(const Placement &)> &body) {
    pid_t parent = getpid(), pid = fork();
    if (pid < 0)
      fail("cannot start rank {}: {}", rank, std::strerror(errno));
    if (pid > 0) {
      running[pid] = rank;
      return;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
      _exit(1);
    sigprocmask(SIG_SETMASK, &originalMask, nullptr);
    std::exit(
        reportingErrors(fmt::format("fp8-run: rank {}", rank).c_str(), [&] {
          body({rank, size, rank, folder, /*isOurs=*/true});
          return 0;
        }));
  }

  /// After a failure the others have a moment to say what they saw.
  int wait() {
    constexpr timespec grace{.tv_sec = 2};
    while (!running.empty()) {
      int signal = sigtimedwait(&awaited, nullptr,
                                failed && !dismissed ? &grace : nullptr);
      if (signal == SIGCHLD)
        reap();
      else if (signal > 0 && dismissed)
        break;
      else if (signal > 0)
        interrupt(signal);
      else if (errno != EINTR)
        dismiss();
    }
    return failed ? 1 : 0;
  }

private:
  void interrupt(int signal) {
    if (!std::exchange(interrupted, true))
      fmt::print(stderr, "fp8-run: error: stopped by signal {} ({})\n", signal,
                 strsignal(signal));
    failed = true;
    for (auto [pid, rank] : running)
      kill(pid, signal);
  }

  /// Rank 0 may have a draft to finish or remove, however slow its disk is.
  void dismiss() {
    dismissed = true;
    for (auto [pid, rank] : running) {
      kill(pid, rank == 0 ? SIGTERM : SIGKILL);
      kill(pid, SIGCONT);
    }
  }

  void reap() {
    int status = 0;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      auto child = running.extract(pid);
      if (!child)
        continue;
      if (WIFSIGNALED(status) && !interrupted && !dismissed)
        fmt::print(
            stderr, "fp8-run: error: rank {} was killed by signal {} ({})\n",
            child.mapped(), WTERMSIG(status), strsignal(WTERMSIG(status)));
      failed |= status != 0;
    }
  }

  std::string folder;
  sigset_t awaited, originalMask;
  std::map<pid_t, uint32_t> running;
  bool failed = false, interrupted = false, dismissed = false;
};

} // namespace

Placement placementFromLauncher(const std::string &folder) {
  for (const Launcher &launcher : launchers)
    if (auto rank = numberIn(launcher.rank), size = numberIn(launcher.size);
        rank && size)
      return {*rank, *size, numberIn(launcher.localRank).value_or(*rank),
              folder};
  fail("--rendezvous needs this process's rank: start it with torchrun, mpirun "
       "or srun, or set RANK and WORLD_SIZE");
}

int launchProcesses(uint32_t ranks,
                    const std::function<void(const Placement &)> &body) {
  constexpr uint32_t limit = 1024;
  if (ranks > limit)
    fail("the program has {} ranks, and --processes starts at most {}", ranks,
         limit);
  Children children;
  for (uint32_t rank = 0; rank < ranks; ++rank)
    children.start(rank, ranks, body);
  return children.wait();
}

} // namespace fp8::tools
