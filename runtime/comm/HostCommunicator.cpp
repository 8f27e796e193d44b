//===- HostCommunicator.cpp - Collectives on host memory ------------------===//
//
// Small all-reduces are bound by latency: they are packed together, sent to all
// and summed by all, in one exchange. A large one is bound by bandwidth: each
// member sums one piece, and the pieces are gathered. Both add the members'
// terms in the same order, so the choice never shows in the result.
//
//===----------------------------------------------------------------------===//

#include "comm/HostCommunicator.h"

#include "comm/Reason.h"
#include "comm/Reduce.h"
#include "support/Checked.h"

#include <algorithm>

namespace fp8::rt {
namespace {

constexpr size_t batchBytes = 64 << 10;
constexpr size_t allWindowsBytes = 2 << 20;
/// Pieces are cut at multiples of this, and so between elements of any type.
constexpr size_t cacheLine = 64;

/// At most `bytes` of `all`, from `offset` on.
template <typename Byte>
std::span<Byte> clip(std::span<Byte> all, size_t offset, size_t bytes) {
  offset = std::min(offset, all.size());
  return all.subspan(offset, std::min(bytes, all.size() - offset));
}

std::span<const std::byte> sourceOf(Transfer transfer, unsigned piece = 0) {
  return {static_cast<const std::byte *>(transfer.source) +
              piece * transfer.bytes,
          transfer.bytes};
}

std::span<std::byte> resultOf(Transfer transfer, unsigned piece = 0) {
  return {static_cast<std::byte *>(transfer.result) + piece * transfer.bytes,
          transfer.bytes};
}

} // namespace

HostCommunicator::HostCommunicator(Membership membership)
    : group(std::move(membership)),
      windowBytes(
          std::max(batchBytes, roundUp(allWindowsBytes / size(), cacheLine))),
      windows(
          std::make_unique_for_overwrite<std::byte[]>(size() * windowBytes)),
      terms(size()), messages(size()) {
  for (unsigned member = 0; member < size(); ++member)
    terms[member] = window(member);
}

template <typename MessagesFor>
void HostCommunicator::exchangeWithEach(MessagesFor messagesFor) {
  if (failure)
    throw Error("the group was left after a failure: {}", *failure);
  for (unsigned peer = 0; peer < size(); ++peer)
    if (peer != rank())
      messages[peer] = messagesFor(peer);
  try {
    exchange(messages);
  } catch (const std::exception &error) {
    abort(reasonOf(error));
    throw;
  }
}

void HostCommunicator::allReduce(std::span<const Transfer> transfers,
                                 Reduction reduction, fb::Stream) {
  while (!transfers.empty()) {
    size_t count = 0, bytes = 0;
    while (count < transfers.size() &&
           bytes + transfers[count].bytes <= batchBytes)
      bytes += transfers[count++].bytes;
    if (count > 0)
      allReduceBatch(transfers.first(count), reduction);
    else
      allReduceLarge(transfers[count++], reduction);
    transfers = transfers.subspan(count);
  }
}

void HostCommunicator::allReduceBatch(std::span<const Transfer> transfers,
                                      Reduction reduction) {
  std::byte *batch = window(rank()), *end = batch;
  for (Transfer transfer : transfers)
    end = std::ranges::copy(sourceOf(transfer), end).out;
  size_t bytes = end - batch;
  exchangeWithEach([&](unsigned peer) {
    return Messages{{batch, bytes}, {window(peer), bytes}};
  });
  terms[rank()] = batch;
  reduce(batch, terms, bytes, reduction);
  for (Transfer transfer : transfers) {
    std::copy_n(batch, transfer.bytes, resultOf(transfer).data());
    batch += transfer.bytes;
  }
}

void HostCommunicator::allReduceLarge(Transfer transfer, Reduction reduction) {
  size_t pieceBytes = roundUp(divideUp(transfer.bytes, size()), cacheLine);
  auto pieceOf = [&](unsigned member) {
    return clip(resultOf(transfer), member * pieceBytes, pieceBytes);
  };
  reducePieces(pieceOf(rank()).data(), sourceOf(transfer), pieceBytes,
               reduction);
  exchangeWithEach(
      [&](unsigned peer) { return Messages{pieceOf(rank()), pieceOf(peer)}; });
}

/// Cuts `source` into a piece for each member, of which the last may be short
/// or empty, and reduces ours, one window at a time.
void HostCommunicator::reducePieces(std::byte *result,
                                    std::span<const std::byte> source,
                                    size_t pieceBytes, Reduction reduction) {
  for (size_t done = 0; done < pieceBytes; done += windowBytes) {
    auto termFor = [&](unsigned member) {
      return clip(clip(source, member * pieceBytes, pieceBytes), done,
                  windowBytes);
    };
    std::span<const std::byte> ours = termFor(rank());
    exchangeWithEach([&](unsigned peer) {
      return Messages{termFor(peer), {window(peer), ours.size()}};
    });
    terms[rank()] = ours.data();
    reduce(result, terms, ours.size(), reduction);
    result += ours.size();
  }
}

void HostCommunicator::reduceScatter(Transfer transfer, Reduction reduction,
                                     fb::Stream) {
  reducePieces(resultOf(transfer).data(),
               {sourceOf(transfer).data(), transfer.bytes * size()},
               transfer.bytes, reduction);
}

void HostCommunicator::allGather(Transfer transfer, fb::Stream) {
  exchangeWithEach([&](unsigned peer) {
    return Messages{sourceOf(transfer), resultOf(transfer, peer)};
  });
  std::ranges::copy(sourceOf(transfer), resultOf(transfer, rank()).data());
}

void HostCommunicator::allToAll(Transfer transfer, fb::Stream) {
  exchangeWithEach([&](unsigned peer) {
    return Messages{sourceOf(transfer, peer), resultOf(transfer, peer)};
  });
  std::ranges::copy(sourceOf(transfer, rank()),
                    resultOf(transfer, rank()).data());
}

void HostCommunicator::allToAllUneven(std::span<const Messages> parts,
                                      fb::Stream) {
  exchangeWithEach([&](unsigned peer) { return parts[peer]; });
  std::ranges::copy(parts[rank()].out, parts[rank()].in.data());
}

void HostCommunicator::broadcast(Transfer transfer, unsigned root,
                                 fb::Stream stream) {
  if (rank() != root)
    return recv(transfer, root, stream);
  exchangeWithEach(
      [&](unsigned) { return Messages{.out = sourceOf(transfer)}; });
  std::ranges::copy(sourceOf(transfer), resultOf(transfer).data());
}

void HostCommunicator::send(Transfer transfer, unsigned peer, fb::Stream) {
  exchangeWithEach([&](unsigned member) {
    return member == peer ? Messages{.out = sourceOf(transfer)} : Messages{};
  });
}

void HostCommunicator::recv(Transfer transfer, unsigned peer, fb::Stream) {
  exchangeWithEach([&](unsigned member) {
    return member == peer ? Messages{.in = resultOf(transfer)} : Messages{};
  });
}

void HostCommunicator::abort(std::string_view reason) noexcept {
  if (failure)
    return;
  failure = reason;
  leave(reason);
}

Error HostCommunicator::timedOut(unsigned peer) const {
  return Error("timed out after {:g} s waiting for rank {}",
               seconds(group.timeout), group.ranks[peer]);
}

Error HostCommunicator::departed(unsigned peer, std::string_view reason) const {
  if (reason.empty())
    return Error("rank {} left before the work was done", group.ranks[peer]);
  return Error("rank {} failed: {}", group.ranks[peer], reason);
}

} // namespace fp8::rt
