//===- Trace.cpp - The record of all that a process runs ------------------===//

#include "trace/Trace.h"

#include "support/Error.h"

#include <mutex>

namespace fp8::rt {

static constexpr fb::Stream onHost = fb::Stream::Compute;

/// Guards changes to Trace::current, and that trace's timeline.
static std::mutex recordingMutex;

Trace::Trace(std::unique_ptr<Communicator> links, uint64_t maxSteps)
    : peers(std::move(links)), timeline(maxSteps), started(readClocks()),
      origin(started.leaders) {
  if (peers) {
    Nanoseconds ours = origin;
    peers->broadcast({&ours, &origin, sizeof origin}, 0, onHost);
  }
  std::lock_guard lock(recordingMutex);
  if (current)
    throw Error("another trace is recording in this process");
  current = this;
}

void Trace::add(const TimedRun &run) {
  std::lock_guard lock(recordingMutex);
  if (Trace *trace = current)
    trace->timeline.add(run);
}

bool Trace::stop() {
  std::lock_guard lock(recordingMutex);
  Trace *expected = this;
  return current.compare_exchange_strong(expected, nullptr);
}

ClockReading Trace::readClocks() const {
  Nanoseconds now = hostTime();
  return peers ? compareClocks(*peers, hostTime) : ClockReading{now, now};
}

/// Gives rank 0 the text of every rank, and the others nothing.
std::vector<std::string> Trace::gather(std::string ours) const {
  uint64_t bytes = ours.size();
  std::vector<std::string> texts;
  if (peers && peers->rank() != 0) {
    peers->send({&bytes, nullptr, sizeof bytes}, 0, onHost);
    peers->send({ours.data(), nullptr, bytes}, 0, onHost);
    return texts;
  }
  texts.push_back(std::move(ours));
  for (unsigned rank = 1; peers && rank < peers->size(); ++rank) {
    peers->recv({nullptr, &bytes, sizeof bytes}, rank, onHost);
    peers->recv({nullptr, texts.emplace_back(bytes, '\0').data(), bytes}, rank,
                onHost);
  }
  return texts;
}

uint64_t Trace::finish(const std::filesystem::path &path) {
  if (!stop())
    throw Error("the trace has finished already");
  ClockReading finished = readClocks();
  auto place = [&](Nanoseconds time) {
    return toLeadersTime(time, started, finished) - origin;
  };
  std::vector<std::string> texts = gather(timeline.write(
      place, peers ? std::optional(peers->rank()) : std::nullopt));
  // A rank that left early would look to rank 0 as if it had failed.
  if (uint8_t ours = 0, leaders = 0; peers)
    peers->broadcast({&ours, &leaders, sizeof ours}, 0, onHost);

  if (!texts.empty()) {
    std::vector<Bytes> pieces{
        asBytes(R"({"displayTimeUnit":"ns","traceEvents":[)")};
    // The first event follows no comma.
    for (std::string_view text : texts)
      if (!text.empty())
        pieces.push_back(asBytes(text.substr(pieces.size() == 1)));
    pieces.push_back(asBytes("\n]}\n"));
    writeAtomically(path, pieces);
  }
  return timeline.droppedSteps();
}

} // namespace fp8::rt
