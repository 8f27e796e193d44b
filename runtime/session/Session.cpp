//===- Session.cpp - The ranks that one process runs ----------------------===//

#include "session/Session.h"

#include "comm/MemoryStore.h"
#include "comm/Threads.h"
#include "cpu/CpuDevice.h"
#include "cuda/Cuda.h"
#include "program/Access.h"
#include "support/DType.h"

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

static std::set<unsigned> axesWithCollectives(const fb::Program &program) {
  std::set<unsigned> axes;
  for (const fb::Schedule *schedule : *program.schedules())
    for (const fb::Function *function : *schedule->functions())
      for (const fb::Step *step : *function->steps())
        if (const auto *collective = step->action_as_Collective())
          axes.insert(collective->axis());
  return axes;
}

void Session::Rank::abort(std::string_view reason) {
  for (const std::unique_ptr<Communicator> &communicator : communicators)
    if (communicator)
      communicator->abort(reason);
}

void Session::noteFailure(std::string_view reason) {
  std::call_once(firstFailure, [&] {
    failure = reason;
    failed = true;
  });
}

void Session::abort(std::string_view reason) noexcept {
  noteFailure(reason);
  // First, as that is where the peers of a GPU rank look for the cause.
  if (world)
    world->all().abort(failure);
  for (const std::unique_ptr<Rank> &rank : ranks)
    rank->abort(failure);
}

template <typename Work>
void Session::endOnFailure(Work work) {
  try {
    work();
  } catch (const std::exception &error) {
    noteFailure(error.what());
  }
  if (!failed)
    return;
  abort(failure);
  throw Error("{}", failure);
}

template <typename Job>
void Session::onEachRank(Job job) {
  endOnFailure([&] {
    crew.run([this, &job](unsigned member) {
      try {
        job(*ranks[member]);
      } catch (const std::exception &error) {
        noteFailure(error.what());
        // Ranks in this process are still at work, and must not wait for us.
        if (ranks.size() > 1)
          ranks[member]->abort(failure);
      }
    });
  });
}

Session::Session(std::shared_ptr<const Program> opened, SessionOptions options)
    : program(std::move(opened)), cudaStream(options.cudaStream),
      ranks(countLocalRanks(*program, options)), crew(ranks.size()),
      defined(program->root().tensors()->size()) {
  if (options.rendezvous)
    world.emplace(*program, std::move(*options.rendezvous), options.timeout);
  else
    localStore = std::make_unique<MemoryStore>(options.timeout);
  for (unsigned member = 0; member < ranks.size(); ++member) {
    ranks[member] =
        std::make_unique<Rank>(world ? world->place().rank : member);
    ranks[member]->communicators.resize(program->mesh().countAxes());
  }

  endOnFailure([&] {
    createDevices(options.threads ? options.threads : countUsableCpus());
    // A rank that has no device is missed here, and not after a timeout.
    maximum(0);
    for (unsigned axis : axesWithCollectives(program->root()))
      connect(axis, options.timeout);
    if (world)
      world->finishConnecting();
  });
}

Session::~Session() {
  // Together, since closing a GPU's communicator may wait for its peers.
  crew.run([this](unsigned member) { ranks[member].reset(); });
}

void Session::createDevices(unsigned threads) {
  const fb::Program &root = program->root();
  unsigned count = ranks.size();
  if (program->targetsCpu()) {
    auto library = std::make_shared<KernelLibrary>(root, chooseIsa());
    // Ranks wait for each other, so a spare thread for some would gain nothing.
    for (const std::unique_ptr<Rank> &rank : ranks)
      rank->device =
          createCpuDevice(root, library, std::max(threads / count, 1U));
    return;
  }

  unsigned gpus = countCudaDevices();
  if (gpus < count)
    throw Error("the program's {} ranks need one GPU each, and the number "
                "visible is {}",
                count, gpus);
  onEachRank([&](Rank &rank) {
    unsigned ordinal = world ? world->place().localRank % gpus : rank.number;
    rank.device = createCudaDevice(
        root, {.ordinal = ordinal, .stream = cudaStream, .graphs = count == 1});
  });
}

void Session::connect(unsigned axis, Timeout timeout) {
  const Mesh &mesh = program->mesh();
  auto nameOfGroup = [&](const Rank &rank) {
    return fmt::format("axis-{}-from-{}", axis,
                       mesh.neighbor(rank.number, axis, 0));
  };
  if (!program->targetsCpu())
    return onEachRank([&](Rank &rank) {
      rank.communicators[axis] = createNcclCommunicator(
          *rank.device, world ? world->store() : *localStore, nameOfGroup(rank),
          mesh.coordinate(rank.number, axis), mesh.extent(axis), timeout);
    });

  for (const std::unique_ptr<Rank> &rank : ranks) {
    std::vector<unsigned> group = mesh.group(rank->number, axis);
    if (world) {
      rank->communicators[axis] = world->connect(nameOfGroup(*rank), group);
    } else if (rank->number == group.front()) {
      for (auto &member : createThreadCommunicators(group, timeout)) {
        Rank &owner = *ranks[group[member->rank()]];
        owner.communicators[axis] = std::move(member);
      }
    }
  }
}

void Session::checkRunning() const {
  if (failed)
    throw Error("the session has ended after a failure: {}", failure);
}

void Session::checkLoaded() const {
  checkRunning();
  if (!loaded)
    throw Error("the session's weights have not been loaded");
}

void Session::load(const TensorSet &weights) {
  checkRunning();
  if (loaded)
    throw Error("the session's weights have been loaded already");
  for (size_t index = 0; index < defined.size(); ++index) {
    const fb::Tensor &tensor = program->tensor(index);
    defined[index] = tensor.role() == fb::Role::State;
    if (tensor.role() == fb::Role::Weight || tensor.role() == fb::Role::State)
      weights.match(tensor);
  }

  auto checkPeers = [this] {
    checkRunning();
    if (world)
      world->all().poll();
  };
  onEachRank([&](Rank &rank) {
    rank.executor = std::make_unique<Executor>(
        *program, rank.number, *rank.device, rank.communicators, checkPeers);
    rank.executor->load(weights);
  });
  loaded = true;
}

void Session::setInputs(unsigned entry, const TensorSet &inputs) {
  checkLoaded();
  std::map<unsigned, const HostTensor *> given;
  for (unsigned tensor : *program->entry(entry).inputs())
    given[tensor] = inputs.match(program->tensor(tensor));
  onEachRank([&](Rank &rank) {
    for (auto [tensor, whole] : given)
      rank.executor->write(tensor, *whole);
  });
  for (auto [tensor, whole] : given)
    defined[tensor] = true;
}

void Session::run(unsigned index) {
  checkLoaded();
  const fb::Entry &entry = program->entry(index);
  for (unsigned tensor : *entry.inputs())
    if (!defined[tensor])
      throw Error("input '{}' has not been set",
                  program->tensor(tensor).name()->string_view());
  onEachRank([this, index](Rank &rank) {
    rank.executor->run(index);
    if (!cudaStream)
      rank.executor->synchronize();
  });
  for (unsigned tensor : *entry.outputs())
    defined[tensor] = true;
}

void Session::read(unsigned index, std::span<std::byte> whole) {
  checkLoaded();
  const fb::Tensor &tensor = program->tensor(index);
  std::string_view name = tensor.name()->string_view();
  if (tensor.role() != fb::Role::Output && tensor.role() != fb::Role::State)
    throw Error("{} '{}' cannot be read; only outputs and state can",
                nameOf(tensor.role()), name);
  if (!defined[index])
    throw Error("output '{}' has not been computed", name);
  bool assembles = ranks[0]->number == 0;
  size_t bytes = bytesOf(tensor.dtype(), spanOf(tensor.shape()));
  if (assembles && whole.size() != bytes)
    throw Error("'{}' has {} bytes, and the buffer for it has {}", name, bytes,
                whole.size());

  if (cudaStream)
    onEachRank([](Rank &rank) { rank.executor->synchronize(); });
  endOnFailure([&] {
    for (unsigned holder = 0; holder < program->mesh().size(); ++holder) {
      Part part(tensor, program->mesh(), holder);
      bool isLocal = !world || holder == ranks[0]->number;
      if (!part.isFirstCopy() || !(isLocal || assembles))
        continue;
      std::vector<std::byte> data = isLocal
                                        ? executorOf(holder).read(index)
                                        : std::vector<std::byte>(part.bytes());
      Transfer transfer{data.data(), data.data(), data.size()};
      if (!isLocal)
        world->all().recv(transfer, holder, fb::Stream::Compute);
      if (assembles)
        part.place(whole.data(), data.data());
      else
        world->all().send(transfer, 0, fb::Stream::Compute);
    }
  });
}

int64_t Session::maximum(int64_t value) {
  checkRunning();
  if (world)
    endOnFailure([&] { value = world->maximum(value); });
  return value;
}

const Executor &Session::executorOf(unsigned rank) const {
  checkLoaded();
  unsigned member = rank - ranks[0]->number;
  if (member >= ranks.size())
    throw Error("rank {} does not run in this process", rank);
  return *ranks[member]->executor;
}

} // namespace fp8::rt
