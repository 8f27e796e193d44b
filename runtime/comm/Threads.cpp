//===- Threads.cpp - Ranks as threads of one process ----------------------===//
//
// Each ordered pair of members has a mailbox. The sender offers the address of
// its message there, and the receiver copies straight from it.
//
//===----------------------------------------------------------------------===//

#include "comm/Threads.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

namespace fp8::rt {
namespace {

struct Mailbox {
  enum State { Empty, Offered, Copying };
  std::atomic<State> state = Empty;
  std::span<const std::byte> message;
};

struct Departure {
  std::atomic<bool> happened = false;
  std::string reason;
};

/// What the members of a group share.
struct PostOffice {
  explicit PostOffice(size_t size) : mailboxes(size * size), departures(size) {}

  Mailbox &mailbox(unsigned from, unsigned to) {
    return mailboxes[from * departures.size() + to];
  }

  /// The office of every member's `number`th duplicate.
  std::shared_ptr<PostOffice> branch(uint64_t number) {
    std::lock_guard lock(mutex);
    auto &[office, takers] = branches[number];
    if (!office)
      office = std::make_shared<PostOffice>(departures.size());
    std::shared_ptr<PostOffice> taken = office;
    if (++takers == departures.size())
      branches.erase(number);
    return taken;
  }

  std::mutex mutex;
  std::map<uint64_t, std::pair<std::shared_ptr<PostOffice>, size_t>> branches;
  std::vector<Mailbox> mailboxes;
  std::vector<Departure> departures;
  Notifier notifier;
};

class ThreadCommunicator final : public HostCommunicator {
public:
  ThreadCommunicator(Membership group, std::shared_ptr<PostOffice> office)
      : HostCommunicator(std::move(group)), office(std::move(office)) {}

  ~ThreadCommunicator() override { abort(""); }

  std::unique_ptr<HostCommunicator> duplicate() override {
    return std::make_unique<ThreadCommunicator>(group,
                                                office->branch(duplicates++));
  }

private:
  void exchange(std::span<const Messages> messages) override {
    deadline = Clock::now() + group.timeout;
    for (unsigned peer = 0; peer < size(); ++peer)
      if (!messages[peer].out.empty()) {
        Mailbox &box = office->mailbox(rank(), peer);
        box.message = messages[peer].out;
        box.state = Mailbox::Offered;
      }
    office->notifier.notify();

    for (unsigned peer = 0; peer < size(); ++peer)
      if (!messages[peer].in.empty())
        receive(peer, messages[peer].in);
    for (unsigned peer = 0; peer < size(); ++peer)
      await(peer, office->mailbox(rank(), peer), Mailbox::Empty);
  }

  void receive(unsigned peer, std::span<std::byte> into) {
    Mailbox &box = office->mailbox(peer, rank());
    // A failing sender may withdraw its offer just as we take it.
    Mailbox::State seen;
    do {
      await(peer, box, seen = Mailbox::Offered);
    } while (!box.state.compare_exchange_strong(seen, Mailbox::Copying));

    size_t sent = box.message.size();
    if (sent == into.size())
      std::ranges::copy(box.message, into.data());
    box.state = Mailbox::Empty;
    office->notifier.notify();
    if (sent != into.size())
      throw Error("rank {} sent {} bytes where {} were due", group.ranks[peer],
                  sent, into.size());
  }

  void await(unsigned peer, const Mailbox &box, Mailbox::State wanted) {
    const Departure &departure = office->departures[peer];
    if (!office->notifier.wait(
            [&] { return box.state == wanted || departure.happened; },
            deadline))
      throw timedOut(peer);
    if (box.state != wanted)
      throw departed(peer, departure.reason);
  }

  void leave(std::string_view reason) noexcept override {
    // The caller may free its buffers next, so no peer may be left reading
    // them.
    for (unsigned peer = 0; peer < size(); ++peer) {
      std::atomic<Mailbox::State> &state = office->mailbox(rank(), peer).state;
      Mailbox::State seen = Mailbox::Offered;
      if (!state.compare_exchange_strong(seen, Mailbox::Empty))
        office->notifier.wait([&] { return state == Mailbox::Empty; });
    }
    Departure &departure = office->departures[rank()];
    departure.reason = reason;
    departure.happened = true;
    office->notifier.notify();
  }

  std::shared_ptr<PostOffice> office;
  Clock::time_point deadline;
  uint64_t duplicates = 0;
};

} // namespace

std::vector<std::unique_ptr<Communicator>>
createThreadCommunicators(const std::vector<unsigned> &ranks, Timeout timeout) {
  auto office = std::make_shared<PostOffice>(ranks.size());
  std::vector<std::unique_ptr<Communicator>> members(ranks.size());
  for (unsigned position = 0; position < ranks.size(); ++position)
    members[position] = std::make_unique<ThreadCommunicator>(
        Membership{ranks, position, timeout}, office);
  return members;
}

} // namespace fp8::rt
