//===- Checkpoints.cpp - Saving and restoring a session's state -----------===//

#include "session/Session.h"

#include "checkpoint/Checkpoint.h"
#include "comm/Threads.h"
#include "program/Access.h"

namespace fp8::rt {

using namespace checkpoint;

static std::vector<std::string> namesOf(const fb::Tensor &tensor) {
  std::vector names{tensor.name()->str()};
  for (std::string_view alias : aliasesOf(tensor))
    names.emplace_back(alias);
  return names;
}

/// Adds a shard for each box of the rank's part. Its buffer has been allocated.
static void addPart(std::vector<Shard> &shards, const fb::Tensor &tensor,
                    const Part &part, std::byte *data,
                    const Family::Rank &rank) {
  std::vector<std::string> names = namesOf(tensor);
  Shape whole(tensor.shape()->begin(), tensor.shape()->end());
  auto add = [&](const Box &box, const Box &frame) {
    shards.push_back({.name = names[0],
                      .whole = whole,
                      .box = box,
                      .array = {tensor.dtype(), frame, data, rank.gpu},
                      .replica = rank.number,
                      .aliases = {names.begin() + 1, names.end()},
                      .isOfSession = true});
  };
  forEachBox(part, add);
  if (Box all = Box::whole(whole); all.size() == 0)
    add(all, all);
}

/// Every rank offers all of it, and so each reads only the share that it
/// writes.
static Shard shardOfWeight(const fb::Tensor &tensor, const GivenTensor &given,
                           unsigned rank, Gpus &gpus) {
  Box whole = Box::whole(given.shape);
  Array array{given.dtype, whole, const_cast<std::byte *>(given.data.data()),
              gpus.open(given.gpu), given.reader};
  if (given.file) {
    array.data = nullptr;
    array.reader = [&given, whole](const Box &box, std::byte *to,
                                   const Box &frame) {
      copyBox(box, sizeOf(given.dtype), to, frame, given.data.data(), whole);
      given.file->evict();
    };
  }
  return {.name = tensor.name()->str(),
          .whole = given.shape,
          .box = whole,
          .array = array,
          .replica = rank,
          .isOfSession = true};
}

void Session::forEachState(
    const std::function<void(Session &, unsigned)> &visit) {
  for (Session *session : shared->sessions)
    for (size_t index = 0; index < session->defined.size(); ++index)
      if (session->state == state &&
          session->program->tensor(index).role() == fb::Role::State)
        visit(*session, index);
}

std::vector<Outcome> Session::withHostLinks(
    const std::function<Outcome(unsigned, Communicator &)> &job) {
  shared->checkRunning();
  std::vector<std::unique_ptr<Communicator>> threads;
  if (!shared->world)
    threads = createThreadCommunicators(allRanks(executors.size()),
                                        shared->options.timeout);

  std::vector<Outcome> outcomes(executors.size());
  std::optional<std::string> refusal;
  shared->onEachRank([&](unsigned member) {
    Communicator &links =
        shared->world ? shared->world->all() : *threads[member];
    try {
      executors[member]->synchronize();
      outcomes[member] = job(member, links);
    } catch (const Refusal &error) {
      if (member == 0)
        refusal = error.what();
    } catch (const std::exception &error) {
      links.abort(reasonOf(error));
      throw;
    }
  });
  if (refusal)
    throw Error("{}", *refusal);
  return outcomes;
}

std::vector<Shard> Session::shardsToSave(unsigned member,
                                         const TensorSet *weights) {
  checkLoaded();
  const Family::Rank &rank = *shared->ranks[member];
  std::vector<Shard> shards;
  std::set<std::string_view> seen;
  forEachState([&](Session &session, unsigned index) {
    const fb::Tensor &tensor = session.program->tensor(index);
    const Memory &memory = session.executors[member]->buffers();
    if (memory.isFilled(index) &&
        seen.insert(tensor.name()->string_view()).second)
      addPart(shards, tensor, memory.partOf(index), memory.dataOf(index), rank);
  });
  if (!weights)
    return shards;

  Gpus gpus;
  for (const Session *session : shared->sessions)
    for (const fb::Tensor *tensor : *session->program->root().tensors())
      if (session->state == state && tensor->role() == fb::Role::Weight &&
          seen.insert(tensor->name()->string_view()).second)
        shards.push_back(shardOfWeight(*tensor, *weights->match(*tensor),
                                       rank.number, gpus));
  return shards;
}

static void addExtras(std::vector<Shard> &shards, unsigned member,
                      const Session::Extras &extras) {
  if (member == 0)
    std::ranges::move(extras(), std::back_inserter(shards));
}

std::vector<Outcome> Session::save(const checkpoint::Request &request,
                                   const Extras &extras,
                                   const TensorSet *weights) {
  return withHostLinks([&](unsigned member, Communicator &links) {
    return checkpoint::save(links, request, [&] {
      std::vector<Shard> shards = shardsToSave(member, weights);
      addExtras(shards, member, extras);
      return shards;
    });
  });
}

std::vector<Outcome> Session::restore(const checkpoint::Request &request,
                                      const Extras &extras) {
  ++state->changes;
  return withHostLinks([&](unsigned member, Communicator &links) {
    std::vector<std::pair<Memory *, unsigned>> restored;
    auto describe = [&](const Checkpoint &saved) {
      std::vector<Shard> shards;
      std::set<const std::byte *> seen;
      forEachState([&](Session &session, unsigned index) {
        const fb::Tensor &tensor = session.program->tensor(index);
        Memory &memory = session.executors[member]->buffers();
        if (request.only && !request.only->contains(tensor.name()->str()))
          return;
        if (!saved.choose(namesOf(tensor))) {
          if (request.allowsMissing)
            return;
          throw Error("it has no tensor '{}'", tensor.name()->string_view());
        }
        memory.allocate(index);
        restored.emplace_back(&memory, index);
        if (seen.insert(memory.dataOf(index)).second)
          addPart(shards, tensor, memory.partOf(index), memory.dataOf(index),
                  *shared->ranks[member]);
      });
      addExtras(shards, member, extras);
      return shards;
    };
    Outcome outcome = checkpoint::load(links, request, describe);
    for (auto [memory, index] : restored)
      memory->markFilled(index);
    return outcome;
  });
}

} // namespace fp8::rt
