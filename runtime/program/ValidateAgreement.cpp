//===- ValidateAgreement.cpp - Checks that ranks' collectives match -------===//

#include "program/Access.h"
#include "program/Validate.h"
#include "support/Context.h"

#include <xxhash.h>

#include <map>

namespace fp8::rt {
namespace {

/// What both ends of a series of collectives must see alike, as numbers.
using Signature = std::vector<uint64_t>;

/// What one schedule does along one axis in one sequence.
struct Conversation {
  Signature withAll;
  /// By the position of the other end.
  std::map<unsigned, Signature> sent, received;
};

void note(Conversation &conversation, const fb::Collective &collective,
          unsigned members) {
  fb::CollectiveKind kind = collective.kind();
  if (kind == fb::CollectiveKind::Send || kind == fb::CollectiveKind::Recv) {
    auto &log = kind == fb::CollectiveKind::Send ? conversation.sent
                                                 : conversation.received;
    log[collective.peer()].push_back(pieceBytes(collective, 0, members));
    return;
  }
  Signature &signature = conversation.withAll;
  signature.insert(signature.end(),
                   {uint64_t(kind), uint64_t(collective.dtype()),
                    uint64_t(collective.combiner()), collective.peer(),
                    countBuffers(collective)});
  for (size_t index = 0; index < countBuffers(collective); ++index)
    signature.push_back(pieceBytes(collective, index, members));
}

Conversation conversationOf(const fb::Schedule &schedule,
                            const fb::Sequence &sequence, const Mesh &mesh,
                            unsigned axis) {
  Conversation conversation;
  for (const fb::Call *call : *sequence.calls())
    for (const fb::Step *step :
         *schedule.functions()->Get(call->function())->steps())
      if (const auto *collective = step->action_as_Collective();
          collective && collective->axis() == axis)
        note(conversation, *collective, mesh.extent(axis));
  return conversation;
}

template <typename SequenceOf>
void checkAxis(const Mesh &mesh, unsigned axis,
               std::span<const fb::Schedule *const> schedules,
               SequenceOf sequenceOf) {
  std::map<const fb::Schedule *, Conversation> conversations;
  for (const fb::Schedule *schedule : schedules)
    if (!conversations.contains(schedule))
      conversations[schedule] =
          conversationOf(*schedule, *sequenceOf(*schedule), mesh, axis);

  for (unsigned rank = 0; rank < mesh.size(); ++rank) {
    const Conversation &mine = conversations[schedules[rank]];
    unsigned position = mesh.coordinate(rank, axis);
    auto expect = [&](unsigned peer, auto agrees) {
      unsigned other = mesh.neighbor(rank, axis, peer);
      if (!agrees(conversations[schedules[other]]))
        throw Error("ranks {} and {} disagree on their collectives", other,
                    rank);
    };
    auto holds = [&](const std::map<unsigned, Signature> &log,
                     const Signature &signature) {
      return log.contains(position) && log.at(position) == signature;
    };
    expect(0, [&](const Conversation &theirs) {
      return theirs.withAll == mine.withAll;
    });
    for (const auto &[peer, signature] : mine.sent)
      expect(peer, [&](const Conversation &theirs) {
        return holds(theirs.received, signature);
      });
    for (const auto &[peer, signature] : mine.received)
      expect(peer, [&](const Conversation &theirs) {
        return holds(theirs.sent, signature);
      });
  }
}

} // namespace

void validateAgreement(const fb::Program &program, const Mesh &mesh,
                       std::span<const fb::Schedule *const> schedules) {
  for (unsigned axis = 0; axis < mesh.countAxes(); ++axis) {
    within("at load", [&] {
      checkAxis(mesh, axis, schedules, [](const fb::Schedule &schedule) {
        return schedule.prepare();
      });
    });
    for (size_t entry = 0; entry < program.entries()->size(); ++entry)
      within(fmt::format("entry '{}'",
                         program.entries()->Get(entry)->name()->string_view()),
             [&] {
               checkAxis(mesh, axis, schedules,
                         [&](const fb::Schedule &schedule) {
                           return schedule.entries()->Get(entry);
                         });
             });
  }
}

uint64_t hashCollectives(const Program &program, unsigned axis) {
  const Mesh &mesh = program.mesh();
  Signature all{program.targetsCpu(), axis};
  for (unsigned each = 0; each < mesh.countAxes(); ++each)
    all.push_back(mesh.extent(each));
  auto append = [&](const Signature &part, uint64_t label) {
    all.insert(all.end(), {label, part.size()});
    all.insert(all.end(), part.begin(), part.end());
  };
  for (unsigned rank = 0; rank < mesh.size(); ++rank) {
    const fb::Schedule &schedule = program.scheduleOf(rank);
    std::vector<const fb::Sequence *> sequences{schedule.prepare()};
    for (const fb::Sequence *entry : *schedule.entries())
      sequences.push_back(entry);
    for (const fb::Sequence *sequence : sequences) {
      Conversation talk = conversationOf(schedule, *sequence, mesh, axis);
      append(talk.withAll, rank);
      for (const auto *log : {&talk.sent, &talk.received})
        for (const auto &[peer, signature] : *log)
          append(signature, 2 * peer + (log == &talk.sent));
    }
  }
  return XXH3_64bits(all.data(), std::span(all).size_bytes());
}

} // namespace fp8::rt
