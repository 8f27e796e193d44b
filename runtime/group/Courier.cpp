//===- Courier.cpp - Carries out a collective on one device ---------------===//
//
// Communicators only move bytes here: terms travel to the rank that combines
// them. A rank's own piece takes the same way as the others, so all get equal
// values, and inputs are read before any output is written. The arithmetic is
// that of the compiler's pass fp8-lower-wires, bit for bit.
//
//===----------------------------------------------------------------------===//

#include "group/Courier.h"

#include "support/Checked.h"
#include "support/DType.h"

#include <algorithm>

namespace fp8::rt {

/// Up to this size on the wire, an all-reduce is bound by latency.
static constexpr size_t smallAllReduceBytes = 64 << 10;
static constexpr fb::Stream stream = fb::Stream::Compute;

static size_t sizeOf(fp8rt_dtype dtype) { return sizeOf(fb::DType(dtype)); }

uint64_t Courier::deliver(const Request &request) {
  wire = request.wireType();
  narrows = wire != request.dtype;
  traffic = {};
  Values first = request.sent.front();
  if (request.kind == FP8RT_ALL_GATHER)
    allGather(first, request.received);
  else if (request.kind == FP8RT_ALL_TO_ALL)
    allToAll(request.sent, request.received);
  else if (request.kind == FP8RT_BROADCAST)
    broadcast(first, *request.root);
  else if (request.kind == FP8RT_ALL_REDUCE)
    allReduce(first, *request.reduction);
  else
    reduceScatter(request.sent, request.received.front(), *request.reduction);

  uint64_t bytes = 0;
  for (const Tally &tally : traffic)
    bytes += tally.bytes;
  return bytes;
}

void Courier::allReduce(Values values, fp8rt_reduction reduction) {
  // Between two ranks, one exchange moves no more than two would.
  if (links.size() <= 2 || values.count * sizeOf(wire) <= smallAllReduceBytes) {
    gather(values, values.count);
    return reduce(values, reduction);
  }

  size_t count = divideUp(values.count, links.size());
  std::vector<Values> pieces(links.size());
  for (unsigned rank = 0; rank < links.size(); ++rank)
    pieces[rank] = clip(values, rank * count, count);
  fp8rt_dtype dtype = narrows ? FP8RT_F32 : values.dtype;
  Values total{reserve(partial, count * sizeOf(dtype)), dtype,
               pieces[links.rank()].count};
  reduceScatter(pieces, total, reduction);
  allGather(total, pieces);
}

void Courier::broadcast(Values values, unsigned root) {
  size_t bytes = messageBytes(values.count);
  std::byte *sent = reserve(outgoing, bytes), *come = reserve(incoming, bytes);
  if (links.rank() == root)
    pack(sent, values);
  links.broadcast({sent, come, bytes}, root, stream);
  unpack(values, come);
}

size_t Courier::gather(Values ours, size_t longest) {
  size_t stride = messageBytes(longest);
  std::byte *sent = reserve(outgoing, stride);
  pack(sent, ours);
  links.allGather({sent, reserve(incoming, stride * links.size()), stride},
                  stream);
  return stride;
}

void Courier::allGather(Values ours, Pieces results) {
  size_t stride =
      gather(ours, std::ranges::max(results, {}, &Values::count).count);
  for (unsigned rank = 0; rank < links.size(); ++rank)
    unpack(results[rank], incoming.memory.get() + rank * stride);
}

void Courier::exchange(Pieces sent, Pieces received) {
  auto reserveAll = [&](Scratch &scratch, Pieces pieces) {
    size_t bytes = 0;
    for (Values piece : pieces)
      bytes += messageBytes(piece.count);
    return reserve(scratch, bytes);
  };
  std::byte *out = reserveAll(outgoing, sent),
            *in = reserveAll(incoming, received);
  std::vector<Messages> messages(links.size());
  for (unsigned rank = 0; rank < links.size(); ++rank) {
    pack(out, sent[rank]);
    messages[rank] = {{out, messageBytes(sent[rank].count)},
                      {in, messageBytes(received[rank].count)}};
    out += messages[rank].out.size();
    in += messages[rank].in.size();
  }
  links.allToAllUneven(messages, stream);
}

void Courier::allToAll(Pieces sent, Pieces received) {
  exchange(sent, received);
  const std::byte *message = incoming.memory.get();
  for (Values piece : received) {
    unpack(piece, message);
    message += messageBytes(piece.count);
  }
}

void Courier::reduceScatter(Pieces sent, Values result,
                            fp8rt_reduction reduction) {
  exchange(sent, std::vector(links.size(), result));
  reduce(result, reduction);
}

size_t Courier::messageBytes(size_t count) const {
  if (count == 0)
    return 0;
  return (narrows ? headerBytes(wire) : 0) + count * sizeOf(wire);
}

void Courier::pack(std::byte *message, Values values) {
  if (values.count == 0)
    return;
  if (narrows)
    return codec->narrow(message, wire, values);
  codec->copy(message, values.data, messageBytes(values.count));
}

void Courier::unpack(Values values, const std::byte *message) {
  if (values.count == 0)
    return;
  if (narrows)
    return codec->widen(values, {message, wire});
  codec->copy(values.data, message, messageBytes(values.count));
}

void Courier::reduce(Values result, fp8rt_reduction reduction) {
  if (result.count > 0)
    codec->widen(result, {incoming.memory.get(), wire, links.size(),
                          messageBytes(result.count), reduction});
}

std::byte *Courier::reserve(Scratch &scratch, size_t bytes) {
  if (bytes > scratch.bytes) {
    scratch = {};
    scratch = {codec->allocate(bytes), bytes};
  }
  return scratch.memory.get();
}

} // namespace fp8::rt
