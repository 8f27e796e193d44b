//===- Mailbox.h - Messages between ranks, as files -------------*- C++ -*-===//
//
// Threads and processes use the same transport. A message is a file in the
// temporary folder, which its receiver deletes.
//
//===----------------------------------------------------------------------===//

#ifndef FP8SIM_NCCL_MAILBOX_H
#define FP8SIM_NCCL_MAILBOX_H

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace fp8::sim {

/// Messages keep their order within a channel and a pair of ranks.
enum class Channel { Greeting, Collective, PointToPoint };

struct Message {
  /// What the sender was doing, in words. The receiver must be doing the same.
  std::string subject;
  std::vector<uint8_t> body;
};

class Mailbox {
public:
  Mailbox(std::string_view group, int rank);

  /// Each gives the name of the next message to or from `peer`.
  std::string nextTo(int peer, Channel channel);
  std::string nextFrom(int peer, Channel channel);

  void post(const std::string &name, const Message &message);
  bool wasTaken(const std::string &name);
  std::optional<Message> take(const std::string &name);

  /// Leaves a posted message for its receiver, whatever becomes of the sender.
  void abandon(const std::string &name);

  /// Withdraws the messages that nobody has taken, and posts no more.
  void close();

private:
  std::string next(int from, int to, Channel channel, bool outgoing);

  std::string prefix;
  int rank;
  std::mutex mutex;
  std::map<std::tuple<int, int, Channel, bool>, uint64_t> sequence;
  std::vector<std::string> outstanding;
  bool closed = false;
};

} // namespace fp8::sim

#endif // FP8SIM_NCCL_MAILBOX_H
