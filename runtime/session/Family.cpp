//===- Family.cpp - What the sessions of a process share ------------------===//

#include "session/Family.h"

#include "comm/MemoryStore.h"
#include "comm/Threads.h"
#include "cpu/CpuDevice.h"
#include "cuda/Cuda.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

namespace fp8::rt {

static unsigned countLocalRanks(const Program &program,
                                const SessionOptions &options) {
  constexpr unsigned limit = 1024;
  unsigned count = options.rendezvous ? 1 : program.mesh().size();
  if (count > limit)
    throw Error("the program has {} ranks, and one process runs at most {}",
                count, limit);
  if (options.threads > limit)
    throw Error("{} threads are above the limit of {}", options.threads, limit);
  if (options.cudaStream && (program.targetsCpu() || count > 1))
    throw Error(
        "a CUDA stream needs a GPU program, with one rank in this process");
  return count;
}

static void checkLentComms(const Program &program,
                           const SessionOptions &options) {
  for (const auto &[name, comm] : options.lentComms) {
    if (program.targetsCpu() || !options.rendezvous)
      throw Error(
          "an NCCL group needs a GPU program, and a process that is one rank");
    if (std::ranges::none_of(*program.root().mesh(), [&](const fb::Axis *axis) {
          return axis->name()->string_view() == name;
        }))
      throw Error("an NCCL group is given for axis '{}', which the mesh lacks",
                  name);
  }
}

static std::set<unsigned> axesWithCollectives(const fb::Program &program) {
  std::set<unsigned> axes;
  for (const fb::Schedule *schedule : *program.schedules())
    for (const fb::Function *function : *schedule->functions())
      for (const fb::Step *step : *function->steps())
        if (const auto *collective = step->action_as_Collective())
          axes.insert(collective->axis());
  return axes;
}

static std::string nameOfAxis(const Program &program, unsigned axis) {
  return program.root().mesh()->Get(axis)->name()->str();
}

static std::string describeLayout(const fb::Program &program) {
  std::vector<std::string> axes;
  for (const fb::Axis *axis : *program.mesh())
    axes.push_back(
        fmt::format("{}={}", axis->name()->string_view(), axis->size()));
  return fmt::format("{} with mesh [{}]", program.target()->string_view(),
                     fmt::join(axes, ","));
}

Family::Family(const Program &first, SessionOptions given)
    : options(std::move(given)), ranks(countLocalRanks(first, options)),
      layout(describeLayout(first.root())), crew(ranks.size()) {
  Interruptible scope([this] { checkCaller(); });
  checkLentComms(first, options);
  if (options.rendezvous) {
    world.emplace(first, *options.rendezvous, options.timeout);
    log("rank {} of {} has met the others, for {}", world->place().rank,
        world->place().size, layout);
  } else {
    localStore = std::make_unique<MemoryStore>(options.timeout);
  }
  for (unsigned member = 0; member < ranks.size(); ++member) {
    ranks[member] =
        std::make_unique<Rank>(world ? world->place().rank : member);
    ranks[member]->communicators.resize(first.mesh().countAxes());
  }
}

Family::~Family() {
  // Together, since closing a GPU's communicator may wait for its peers.
  crew.run([this](unsigned member) { ranks[member].reset(); });
}

void Family::checkFits(const Program &program) const {
  if (std::string other = describeLayout(program.root()); other != layout)
    throw Error("a program for {} cannot be the sibling of one for {}", other,
                layout);
}

std::vector<std::unique_ptr<Device>> Family::admit(const Program &program) {
  std::vector<std::unique_ptr<Device>> devices;
  endOnFailure([&] {
    devices = createDevices(program);
    // A rank that has no device is missed here, and not after a timeout.
    if (world)
      world->checkSame(program);
    for (unsigned axis : axesWithCollectives(program.root()))
      if (!ranks[0]->communicators[axis]) {
        connect(program, axis);
        log("axis '{}' is connected", nameOfAxis(program, axis));
      }
    if (world)
      world->finishConnecting();
  });
  return devices;
}

std::vector<std::unique_ptr<Device>>
Family::createDevices(const Program &program) {
  const fb::Program &root = program.root();
  unsigned count = ranks.size();
  std::vector<std::unique_ptr<Device>> devices(count);
  if (program.targetsCpu()) {
    auto library = std::make_shared<KernelLibrary>(root, chooseIsa());
    unsigned threads = options.threads ? options.threads : countUsableCpus();
    // Ranks wait for each other, so a spare thread for some would gain nothing.
    for (std::unique_ptr<Device> &device : devices)
      device = createCpuDevice(root, library, std::max(threads / count, 1U));
    return devices;
  }

  unsigned gpus = countCudaDevices();
  if (gpus < count)
    throw Error("the program's {} ranks need one GPU each, and the number "
                "visible is {}",
                count, gpus);
  if (options.firstGpu >= gpus)
    throw Error("there is no GPU {}: the number visible is {}",
                options.firstGpu, gpus);
  unsigned first = world ? world->place().localRank % gpus : options.firstGpu;
  onEachRank([&](unsigned member) {
    std::shared_ptr<Accelerator> &gpu = ranks[member]->gpu;
    if (!gpu)
      gpu = openGpu({.ordinal = (first + member) % gpus,
                     .stream = options.cudaStream,
                     .graphs = count == 1});
    devices[member] = createCudaDevice(root, gpu);
  });
  return devices;
}

void Family::connect(const Program &program, unsigned axis) {
  const Mesh &mesh = program.mesh();
  if (program.targetsCpu() && !world)
    return connectThreads(mesh, axis);

  std::string axisName = nameOfAxis(program, axis);
  onEachRank([&](unsigned member) {
    Rank &rank = *ranks[member];
    std::unique_ptr<Communicator> &links = rank.communicators[axis];
    std::string name = fmt::format("axis-{}-from-{}", axis,
                                   mesh.neighbor(rank.number, axis, 0));
    unsigned position = mesh.coordinate(rank.number, axis);
    if (program.targetsCpu()) {
      Interruptible scope([this] { checkCallerAndPeers(); });
      links = world->connect(name, mesh.group(rank.number, axis));
    } else if (auto lent = options.lentComms.find(axisName);
               lent != options.lentComms.end()) {
      links = borrowNcclCommunicator(rank.gpu, lent->second, axisName, position,
                                     mesh.extent(axis), options.timeout);
    } else {
      links = createNcclCommunicator(
          rank.gpu, world ? world->store() : *localStore, name, position,
          mesh.extent(axis), options.timeout);
    }
  });
}

void Family::connectThreads(const Mesh &mesh, unsigned axis) {
  for (unsigned first = 0; first < ranks.size(); ++first) {
    if (mesh.coordinate(first, axis) != 0)
      continue;
    std::vector<unsigned> group = mesh.group(first, axis);
    for (auto &member : createThreadCommunicators(group, options.timeout)) {
      Rank &owner = *ranks[group[member->rank()]];
      owner.communicators[axis] = std::move(member);
    }
  }
}

int64_t Family::maximum(int64_t value) {
  checkRunning();
  if (world)
    endOnFailure([&] { value = world->maximum(value); });
  return value;
}

void Family::Rank::abort(std::string_view reason) {
  for (const std::unique_ptr<Communicator> &communicator : communicators)
    if (communicator)
      communicator->abort(reason);
}

void Family::noteFailure(std::string_view reason) {
  std::call_once(firstFailure, [&] {
    try {
      failure = reason;
    } catch (const std::bad_alloc &) {
      failure = "out of memory"; // Short enough to need none.
    }
    failed = true;
  });
}

void Family::abort(std::string_view reason) noexcept {
  noteFailure(reason);
  // First, as that is where the peers of a GPU rank look for the cause.
  if (world)
    world->all().abort(failure);
  for (const std::unique_ptr<Rank> &rank : ranks)
    rank->abort(failure);
  try {
    if (!std::exchange(hasLoggedFailure, true))
      log("the session has ended: {}", failure);
  } catch (const std::bad_alloc &) {
    hasLoggedFailure = false;
  }
}

void Family::checkRunning() const {
  if (failed)
    throw Error("the session has ended after a failure: {}", failure);
}

void Family::checkPeers() const {
  checkRunning();
  if (world)
    world->all().poll();
}

void Family::checkCallerAndPeers() {
  checkCaller();
  checkPeers();
}

void Family::checkCaller() {
  checkRunning();
  if (!options.isInterrupted || !options.isInterrupted())
    return;
  // Noted at once, since a clean-up in progress would swallow the exception.
  noteFailure("interrupted");
  throw Error("{}", failure);
}

} // namespace fp8::rt
