//===- Gloo.cpp - Ranks as processes, over TCP ----------------------------===//
//
// Gloo carries our messages; its own collectives would round at each hop.
//
// A member that leaves sends each peer a farewell with its reason. So when one
// rank dies and its peers give up in turn, every survivor can name the first.
//
//===----------------------------------------------------------------------===//

#include "comm/Gloo.h"

#include "comm/GlooWaiter.h"
#include "comm/Strings.h"
#include "support/Context.h"

#include <gloo/common/error.h>
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>

#include <array>
#include <csignal>

namespace fp8::rt {
namespace {

using gloo::transport::UnboundBuffer;
using GlooBuffer = std::unique_ptr<UnboundBuffer>;

/// Takes this member's addresses, and gives those of every member.
using Introduction =
    std::function<std::vector<std::string>(const std::string &ours)>;

/// Gloo matches messages by slot, and aborts the process if their sizes differ.
/// With a slot for each size, such a mismatch is a timeout instead.
enum Slot : uint64_t { Farewell, Silence, FirstSized };

/// Gloo writes to sockets that a peer may have closed. This keeps the SIGPIPE
/// from the current thread and any it starts, whatever the host's handlers are.
class SigpipeShield {
public:
  SigpipeShield() {
    sigemptyset(&sigpipe);
    sigaddset(&sigpipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe, &previous);
  }

  ~SigpipeShield() {
    timespec now{};
    sigtimedwait(&sigpipe, nullptr, &now);
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

private:
  sigset_t sigpipe, previous;
};

std::string nameOfInterface(const std::string &interface) {
  return interface.empty() ? "the host's name"
                           : fmt::format("network interface '{}'", interface);
}

class GlooCommunicator final : public HostCommunicator {
public:
  GlooCommunicator(Membership membership, std::string interface,
                   const Introduction &introduce)
      : HostCommunicator(std::move(membership)),
        interface(std::move(interface)), peers(size()) {
    SigpipeShield shield;
    connect(introduce(listen()));
    context->setTimeout(group.timeout);
    forEachPeer([&](Peer &peer, unsigned index) {
      peer.farewell = context->createUnboundBuffer(peer.reason.data(),
                                                   peer.reason.size() - 1);
      peer.farewell->recv(index, Farewell);
      peer.silence = context->createUnboundBuffer(nullptr, 0);
      peer.silence->recv(index, Silence);
    });
    // After this, all are listening for farewells.
    std::vector<char> greetings(size());
    allGather({"", greetings.data(), 1}, fb::Stream::Compute);
  }

  ~GlooCommunicator() override { abort(""); }

  std::unique_ptr<HostCommunicator> duplicate() override {
    return std::make_unique<GlooCommunicator>(
        group, interface,
        [this](const std::string &ours) { return gatherStrings(*this, ours); });
  }

  void poll() override {
    if (hasLeft())
      return;
    forEachPeer([&](Peer &peer, unsigned index) {
      if (isConnected(peer))
        return;
      if (!saidFarewell(peer) || peer.reason[0])
        throw explainLoss(index);
    });
  }

private:
  struct Peer {
    std::array<char, 1024> reason{};
    bool reasonArrived = false;
    GlooBuffer farewell, ownFarewell;
    /// Waits for a message that is never sent, and so fails with the link.
    GlooBuffer silence;
    GlooBuffer in, out;
  };

  /// Opens a socket for each peer. Returns their addresses, end to end.
  std::string listen() {
    gloo::transport::tcp::attr place;
    place.iface = interface;
    context = gloo::transport::tcp::CreateDevice(place)->createContext(rank(),
                                                                       size());
    // Gloo waits five times this long for a connection.
    context->setTimeout(std::max(group.timeout / 5, Timeout(1)));
    std::string addresses;
    for (unsigned index = 0; index < size(); ++index)
      if (index != rank()) {
        std::vector<char> own = context->createPair(index)->address().bytes();
        addresses.append(own.begin(), own.end());
      }
    return addresses;
  }

  void connect(const std::vector<std::string> &addresses) {
    forEachPeer([&](Peer &, unsigned index) {
      size_t bytes = addresses[index].size() / (size() - 1);
      auto ours =
          addresses[index].begin() + bytes * (rank() - (rank() > index));
      try {
        context->getPair(index)->connect({ours, ours + bytes});
      } catch (const gloo::Exception &error) {
        throw Error("cannot connect to rank {} over {}: {}", group.ranks[index],
                    nameOfInterface(interface), error.what());
      }
    });
  }

  /// Turns Gloo's failures into an Error that names the peer.
  template <typename Visit>
  void forEachPeer(Visit visit) {
    for (unsigned index = 0; index < size(); ++index) {
      try {
        if (index != rank())
          visit(peers[index], index);
      } catch (const gloo::IoException &) {
        throw explainLoss(index);
      }
    }
  }

  void exchange(std::span<const Messages> messages) override {
    SigpipeShield shield;
    Clock::time_point deadline = Clock::now() + group.timeout;
    forEachPeer([&](Peer &peer, unsigned index) {
      auto [out, in] = messages[index];
      if (!in.empty()) {
        peer.in = context->createUnboundBuffer(in.data(), in.size());
        peer.in->recv(index, FirstSized + in.size());
      }
      if (!out.empty()) {
        peer.out = context->createUnboundBuffer(
            const_cast<std::byte *>(out.data()), out.size());
        peer.out->send(index, FirstSized + out.size());
      }
    });
    forEachPeer([&](Peer &peer, unsigned index) {
      auto finish = [&](GlooBuffer &buffer, GlooWaiter::Wait wait) {
        // Gloo tells a message that is partly received nothing of a lost link.
        // A wake-up can hide one that is complete, so look a few more times.
        unsigned looksLeft = 3;
        auto mayCome = [&] {
          looksLeft -= !isConnected(peer);
          return looksLeft > 0 && Clock::now() < deadline;
        };
        if (buffer && !waiter.await(*buffer, wait, mayCome))
          throw isConnected(peer) ? timedOut(index) : explainLoss(index);
        buffer.reset();
      };
      finish(peer.in, &UnboundBuffer::waitRecv);
      finish(peer.out, &UnboundBuffer::waitSend);
    });
  }

  static bool isConnected(Peer &peer) {
    try {
      peer.silence->abortWaitRecv();
      peer.silence->waitRecv();
      return true;
    } catch (const gloo::IoException &) {
      return false;
    }
  }

  /// For a peer whose link has closed, so that the answer comes at once.
  static bool saidFarewell(Peer &peer) {
    try {
      peer.reasonArrived =
          peer.reasonArrived || (peer.farewell && peer.farewell->waitRecv());
      return peer.reasonArrived;
    } catch (const gloo::IoException &) {
      return false;
    }
  }

  Error explainLoss(unsigned index) {
    if (saidFarewell(peers[index]))
      return departed(index, peers[index].reason.data());
    return Error("lost the connection to rank {}", group.ranks[index]);
  }

  void leave(std::string_view reason) noexcept override {
    SigpipeShield shield;
    std::string text(reason.substr(0, sizeof(Peer::reason) - 2));
    // A peer that has stopped reading times out, and that closes every link. So
    // all are sent before any is waited for.
    constexpr Timeout patience(100);
    forEachListener([&](Peer &peer, unsigned index) {
      peer.ownFarewell =
          context->createUnboundBuffer(text.data(), text.size() + 1);
      peer.ownFarewell->send(index, Farewell);
    });
    forEachListener([&](Peer &peer, unsigned) {
      if (peer.ownFarewell)
        peer.ownFarewell->waitSend(patience);
    });
    // Closes the links: every buffer holds them open too.
    context.reset();
    peers.clear();
  }

  /// Passes over the peers that are no longer there to hear us.
  template <typename Visit>
  void forEachListener(Visit visit) {
    for (unsigned index = 0; index < size(); ++index) {
      try {
        if (index != rank())
          visit(peers[index], index);
      } catch (const std::exception &) {
        peers[index].ownFarewell.reset();
      }
    }
  }

  std::string interface;
  std::shared_ptr<gloo::transport::Context> context;
  std::vector<Peer> peers;
  GlooWaiter waiter;
};

} // namespace

std::unique_ptr<Communicator>
createGlooCommunicator(Store &store, std::string_view name, Membership group,
                       const std::string &interface) {
  auto introduce = [&](const std::string &ours) {
    auto keyOf = [&](unsigned rank) {
      return fmt::format("{}/{}", name, rank);
    };
    store.set(keyOf(group.ranks[group.position]), ours);
    std::vector<std::string> all;
    for (unsigned rank : group.ranks) {
      all.push_back(within(fmt::format("rank {} did not join", rank),
                           [&] { return store.get(keyOf(rank)); }));
      if (all.back().size() != ours.size())
        throw Error("the store's '{}' has {} bytes, not {}", keyOf(rank),
                    all.back().size(), ours.size());
    }
    return all;
  };
  auto explain = [&](const std::exception &error) {
    return Error("cannot connect the ranks over {}: {}",
                 nameOfInterface(interface), error.what());
  };
  try {
    return std::make_unique<GlooCommunicator>(group, interface, introduce);
  } catch (const gloo::Exception &error) {
    throw explain(error);
  } catch (const gloo::EnforceNotMet &error) {
    throw explain(error);
  }
}

} // namespace fp8::rt
