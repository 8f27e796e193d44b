//===- Options.cpp - The C API's options, checked -------------------------===//

#include "api/Options.h"

#include "api/Handles.h"
#include "comm/DirectoryStore.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

namespace fp8::rt {
namespace {

class HostStore final : public Store {
public:
  HostStore(const fp8rt_store &store, Timeout timeout)
      : store(store), timeout(timeout) {
    notNull(store.set, "store.set");
    notNull(store.get, "store.get");
  }

  void set(std::string_view key, std::string_view value) override {
    if (int code = store.set(store.context, std::string(key).c_str(),
                             value.data(), value.size()))
      throw Error("the host's store returned {} on setting '{}'", code, key);
  }

  std::string get(std::string_view key) override {
    const void *value = nullptr;
    size_t bytes = 0;
    if (int code = store.get(store.context, std::string(key).c_str(),
                             seconds(timeout), &value, &bytes))
      throw Error("the host's store returned {} on getting '{}'", code, key);
    return {static_cast<const char *>(value), bytes};
  }

private:
  fp8rt_store store;
  Timeout timeout;
};

/// Whether a launcher started `ranks` processes or more, all on this machine.
bool isOnOneMachine(unsigned ranks) {
  auto get = [](const char *name) {
    const char *value = std::getenv(name);
    return std::string(value ? value : "");
  };
  for (auto [all, here] :
       {std::pair("WORLD_SIZE", "LOCAL_WORLD_SIZE"),
        std::pair("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        std::pair("SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE")})
    if (!get(all).empty())
      return get(all) == get(here) &&
             std::strtoul(get(all).c_str(), nullptr, 10) >= ranks;
  return false;
}

Rendezvous rendezvousOf(const fp8rt_session_options &given) {
  if (given.rendezvous_dir && given.store)
    throw Error("give a rendezvous folder or a store, not both");
  Rendezvous rendezvous{given.rank, given.world_size, given.local_rank};
  // A sibling may open it again, when the caller's options are long gone.
  if (given.store)
    rendezvous.openStore = [store = *given.store](Timeout timeout) {
      return std::make_unique<HostStore>(store, timeout);
    };
  else
    rendezvous.openStore = [folder = std::string(given.rendezvous_dir),
                            rank = given.rank,
                            size = given.world_size](Timeout timeout) {
      return std::make_unique<DirectoryStore>(folder, rank, size, timeout);
    };
  if (const char *name = given.network_interface
                             ? given.network_interface
                             : std::getenv("GLOO_SOCKET_IFNAME"))
    rendezvous.interface = name;
  else if (isOnOneMachine(given.world_size))
    rendezvous.interface = "lo";
  return rendezvous;
}

/// Gives the fields that an older caller lacks their defaults.
fp8rt_session_options upgrade(const fp8rt_session_options *given) {
  constexpr std::array sizes{offsetof(fp8rt_session_options, first_gpu),
                             offsetof(fp8rt_session_options, nccl_groups),
                             sizeof(fp8rt_session_options)};
  fp8rt_session_options options{};
  if (std::ranges::count(sizes, given->struct_size) == 0)
    throw Error("the options' struct_size is {}, and this runtime's is {}",
                given->struct_size, sizeof options);
  std::memcpy(&options, given, given->struct_size);
  return options;
}

} // namespace

Timeout timeoutOf(double seconds) {
  constexpr double longest = 1e9;
  if (!(seconds >= 0 && seconds <= longest))
    throw Error("the timeout is {} s, and must be from 0 to {:g}", seconds,
                longest);
  if (seconds == 0)
    return SessionOptions().timeout;
  return std::chrono::ceil<Timeout>(std::chrono::duration<double>(seconds));
}

SessionOptions optionsOf(const fp8rt_session_options *callers) {
  if (!callers)
    return {};
  fp8rt_session_options given = upgrade(callers);
  SessionOptions options{.threads = given.threads,
                         .timeout = timeoutOf(given.timeout_seconds),
                         .cudaStream = given.cuda_stream,
                         .firstGpu = given.first_gpu,
                         .checksFinite = given.check_finite != 0};
  if (given.interrupted)
    options.isInterrupted = [ask = given.interrupted,
                             context = given.interrupt_context] {
      return ask(context) != 0;
    };
  if (given.log)
    options.log = [log = given.log, context = given.log_context](
                      const std::string &line) { log(context, line.c_str()); };
  for (size_t index = 0; index < given.nccl_group_count; ++index) {
    fp8rt_nccl_group &group = notNull(given.nccl_groups, "nccl_groups")[index];
    notNull(group.comm, "nccl_groups.comm");
    if (!options.lentComms
             .emplace(notNull(group.axis, "nccl_groups.axis"), &group.comm)
             .second)
      throw Error("two NCCL groups are given for axis '{}'", group.axis);
  }
  if (given.rendezvous_dir || given.store)
    options.rendezvous = rendezvousOf(given);
  return options;
}

} // namespace fp8::rt
