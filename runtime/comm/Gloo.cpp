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

#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/unbound_buffer.h>

#include <array>
#include <csignal>
#include <map>

namespace fp8::rt {
namespace {

using GlooBuffer = std::unique_ptr<gloo::transport::UnboundBuffer>;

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

class GlooStore final : public gloo::rendezvous::Store {
public:
  GlooStore(rt::Store &store, std::string_view name)
      : store(store), prefix(fmt::format("{}/", name)) {}

  void set(const std::string &key, const std::vector<char> &data) override {
    store.set(prefix + key, {data.data(), data.size()});
  }

  std::vector<char> get(const std::string &key) override {
    std::string value = store.get(prefix + key);
    return {value.begin(), value.end()};
  }

  using Store::wait;
  void wait(const std::vector<std::string> &keys) override {
    for (const std::string &key : keys)
      get(key);
  }

private:
  rt::Store &store;
  std::string prefix;
};

/// A store on links that exist already. As Gloo connects, all members set a key
/// at the same points, and before they ask for those of the others.
class GatheringStore final : public Store {
public:
  explicit GatheringStore(Communicator &links) : links(links) {}

  void set(std::string_view key, std::string_view value) override {
    std::vector<std::string> keys = gatherStrings(links, key),
                             values = gatherStrings(links, value);
    for (size_t member = 0; member < keys.size(); ++member)
      known[keys[member]] = values[member];
  }

  std::string get(std::string_view key) override {
    auto found = known.find(key);
    if (found == known.end())
      throw Error("no rank has given Gloo's key '{}'", key);
    return found->second;
  }

private:
  Communicator &links;
  std::map<std::string, std::string, std::less<>> known;
};

class GlooCommunicator final : public HostCommunicator {
public:
  GlooCommunicator(Store &store, std::string_view name, Membership membership,
                   const std::string &interface)
      : HostCommunicator(std::move(membership)), interface(interface),
        peers(size()) {
    SigpipeShield shield;
    gloo::transport::tcp::attr address;
    address.iface = interface;
    std::shared_ptr<gloo::transport::Device> device =
        gloo::transport::tcp::CreateDevice(address);
    context = std::make_unique<gloo::rendezvous::Context>(rank(), size());
    context->setTimeout(group.timeout);
    GlooStore glooStore(store, name);
    context->connectFullMesh(glooStore, device);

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
    GatheringStore store(*this);
    return std::make_unique<GlooCommunicator>(store, "", group, interface);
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
    GlooBuffer farewell;
    /// Waits for a message that is never sent, and so fails with the link.
    GlooBuffer silence;
    GlooBuffer in, out;
  };

  /// Turns Gloo's failures into an Error that names the peer.
  template <typename Visit>
  void forEachPeer(Visit visit) {
    for (unsigned index = 0; index < size(); ++index) {
      try {
        if (index != rank())
          visit(peers[index], index);
      } catch (const gloo::IoException &) {
        throw Clock::now() >= deadline ? timedOut(index) : explainLoss(index);
      }
    }
  }

  void exchange(std::span<const Messages> messages) override {
    SigpipeShield shield;
    deadline = Clock::now() + group.timeout;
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
    forEachPeer([&](Peer &peer, unsigned) {
      if (peer.in)
        waiter.await(*peer.in, [&] { return peer.in->waitRecv(timeLeft()); });
      if (peer.out)
        waiter.await(*peer.out, [&] { return peer.out->waitSend(timeLeft()); });
      peer.in.reset();
      peer.out.reset();
    });
    deadline = Clock::time_point::max();
  }

  Timeout timeLeft() const {
    return std::max(Timeout(1),
                    std::chrono::ceil<Timeout>(deadline - Clock::now()));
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
    for (unsigned index = 0; index < size(); ++index)
      if (index != rank())
        sayFarewell(index, text);
    // Closes the links: every buffer holds them open too.
    context.reset();
    peers.clear();
  }

  /// Returns whether the peer was still there to hear it.
  bool sayFarewell(unsigned index, std::string &text) {
    constexpr Timeout patience(100);
    try {
      GlooBuffer buffer =
          context->createUnboundBuffer(text.data(), text.size() + 1);
      buffer->send(index, Farewell);
      return buffer->waitSend(patience);
    } catch (const std::exception &) {
      return false;
    }
  }

  std::string interface;
  std::unique_ptr<gloo::rendezvous::Context> context;
  std::vector<Peer> peers;
  GlooWaiter waiter;
  Clock::time_point deadline = Clock::time_point::max();
};

} // namespace

std::unique_ptr<Communicator>
createGlooCommunicator(Store &store, std::string_view name, Membership group,
                       const std::string &interface) {
  auto explain = [&](const std::exception &error) {
    return Error("cannot connect the ranks over {}: {}",
                 interface.empty()
                     ? "the host's name"
                     : fmt::format("network interface '{}'", interface),
                 error.what());
  };
  try {
    return std::make_unique<GlooCommunicator>(store, name, std::move(group),
                                              interface);
  } catch (const gloo::Exception &error) {
    throw explain(error);
  } catch (const gloo::EnforceNotMet &error) {
    throw explain(error);
  }
}

} // namespace fp8::rt
