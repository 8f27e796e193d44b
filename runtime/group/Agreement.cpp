//===- Agreement.cpp - Ranks compare their calls before data moves --------===//
//
// When all is well, that takes one exchange of two words. A rank adds a hash of
// each message that it sends, and subtracts one of each that it expects, so the
// ranks' balances cancel if the sizes fit. Only a failure is put into words.
//
//===----------------------------------------------------------------------===//

#include "group/Agreement.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <array>

namespace fp8::rt {
namespace {

struct Digest {
  /// 0 for a refusal.
  uint64_t signature = 0;
  uint64_t balance = 0;
};

uint64_t hashMessage(uint64_t from, uint64_t to, uint64_t count) {
  std::array words{from, to, count};
  return XXH3_64bits(words.data(), sizeof words);
}

Digest digest(const Request &request, unsigned rank) {
  std::string signature = request.signature();
  Digest result{XXH3_64bits(signature.data(), signature.size()) | 1};
  for (unsigned peer = 0; peer < request.ranks; ++peer)
    result.balance += hashMessage(rank, peer, request.sent[peer].count) -
                      hashMessage(peer, rank, request.received[peer].count);
  return result;
}

template <typename T>
std::vector<T> gather(Communicator &host, const T &ours) {
  std::vector<T> all(host.size());
  host.allGather({&ours, all.data(), sizeof ours}, fb::Stream::Compute);
  return all;
}

/// Every rank's text, of which the longest may be cut short.
std::vector<std::string> gatherTexts(Communicator &host,
                                     std::string_view ours) {
  std::array<char, 1024> text{};
  ours.copy(text.data(), text.size() - 1);
  std::vector<std::string> texts;
  for (const auto &each : gather(host, text))
    texts.emplace_back(each.data());
  return texts;
}

std::string explainSizes(Communicator &host, const Request &request) {
  std::vector<uint64_t> sent(host.size()), coming(host.size());
  std::ranges::transform(request.sent, sent.begin(), &Values::count);
  host.allToAll({sent.data(), coming.data(), sizeof(uint64_t)},
                fb::Stream::Compute);
  std::string ours;
  for (unsigned peer = 0; peer < host.size() && ours.empty(); ++peer)
    if (coming[peer] != request.received[peer].count)
      ours = fmt::format(
          "rank {} sends {} elements to rank {}, which expects {}", peer,
          coming[peer], host.rank(), request.received[peer].count);
  std::vector<std::string> texts = gatherTexts(host, ours);
  return fmt::format("the ranks disagree on the sizes in {}: {}",
                     request.signature(),
                     *std::ranges::find_if_not(texts, &std::string::empty));
}

} // namespace

std::optional<std::string> findDisagreement(Communicator &host,
                                            const Proposal &ours) {
  const auto *request = std::get_if<Request>(&ours);
  std::vector<Digest> digests =
      gather(host, request ? digest(*request, host.rank()) : Digest());
  auto explain = [&] {
    return gatherTexts(host, request ? request->signature()
                                     : std::get<std::string>(ours));
  };

  for (unsigned rank = 0; rank < host.size(); ++rank)
    if (digests[rank].signature == 0)
      return fmt::format("bad arguments on rank {}: {}", rank, explain()[rank]);
  uint64_t balance = 0;
  for (unsigned rank = 0; rank < host.size(); ++rank) {
    if (digests[rank].signature != digests[0].signature) {
      std::vector<std::string> calls = explain();
      return fmt::format(
          "the ranks disagree: rank 0 calls {}, but rank {} calls {}", calls[0],
          rank, calls[rank]);
    }
    balance += digests[rank].balance;
  }
  if (balance != 0)
    return explainSizes(host, *request);
  return std::nullopt;
}

} // namespace fp8::rt
