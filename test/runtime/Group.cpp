//===- Group.cpp - Devices and communicators of every kind ----------------===//

#include "Group.h"

#include "Machine.h"
#include "comm/DirectoryStore.h"
#include "comm/Gloo.h"
#include "comm/MemoryStore.h"
#include "comm/Threads.h"
#include "cpu/CpuDevice.h"
#include "cuda/Cuda.h"

#include <latch>

namespace fp8::rt::test {

std::unique_ptr<Device> createDevice(const Program &program, unsigned ordinal,
                                     unsigned threads) {
  if (!program.targetsCpu())
    return createCudaDevice(program.root(), openGpu({.ordinal = ordinal}));
  return createCpuDevice(
      program.root(),
      std::make_shared<KernelLibrary>(program.root(), chooseIsa()), threads);
}

const char *nameOf(Transport transport) {
  return std::array{"Threads", "Gloo", "Nccl"}[size_t(transport)];
}

std::vector<std::string> runGroup(Transport transport, unsigned size,
                                  Timeout timeout,
                                  const std::function<void(Member &)> &body) {
  auto program = Draft(transport == Transport::Nccl ? "sm_89" : "cpu").open();
  std::vector<unsigned> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 10);
  std::optional<Meeting> meeting = nextMeeting();
  std::unique_ptr<Store> store = std::make_unique<MemoryStore>(patience);
  if (meeting)
    store = std::make_unique<DirectoryStore>(meeting->folder, meeting->rank,
                                             size, patience);
  auto threads = createThreadCommunicators(ranks, timeout);
  unsigned members = meeting ? 1 : size;
  std::latch ready(members);

  return errorsOf(members, [&](unsigned thread) {
    unsigned position = meeting ? meeting->rank : thread;
    Member member{createDevice(*program, thread)};
    // Connecting counts against the timeout, so all start on it together.
    ready.arrive_and_wait();
    switch (transport) {
    case Transport::Threads:
      member.group = std::move(threads[position]);
      break;
    case Transport::Gloo:
      member.group = createGlooCommunicator(*store, "test",
                                            {ranks, position, timeout}, "lo");
      break;
    case Transport::Nccl:
      member.group = createNcclCommunicator(*member.device, *store, "test",
                                            position, size, timeout);
      break;
    }
    body(member);
  });
}

} // namespace fp8::rt::test
