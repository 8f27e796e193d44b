//===- Timeline.h - Timed steps, as Chrome's trace events -------*- C++ -*-===//

#ifndef FP8RT_TRACE_TIMELINE_H
#define FP8RT_TRACE_TIMELINE_H

#include "program/Program.h"
#include "trace/Clocks.h"

#include <map>
#include <optional>

namespace fp8::rt {

struct TimedStep {
  const fb::Step *step;
  /// Where it ran, which is not always where the program puts it.
  fb::Stream stream;
  Nanoseconds begin, end;
};

/// What one rank did between two waits for its device.
struct TimedRun {
  const Program &program;
  unsigned rank;
  /// The entry, or "prepare".
  std::string_view function;
  /// If not, it is a step that ran alone.
  bool isWholeCall;
  Nanoseconds begin, end;
  std::vector<TimedStep> steps;
};

/// Keeps runs compactly, and needs no program once it has them.
class Timeline {
public:
  explicit Timeline(uint64_t maxSteps) : room(maxSteps) {}

  /// From the first run that does not fit on, runs are only counted.
  void add(const TimedRun &run);
  uint64_t droppedSteps() const { return dropped; }

  /// JSON objects, each after a comma. `place` turns our times into those of
  /// the file. Given `rank`, every run counts as that rank's.
  std::string write(const std::function<Nanoseconds(Nanoseconds)> &place,
                    std::optional<unsigned> rank) const;

private:
  enum Track : uint8_t { Calls, Compute, Communication, TrackCount };

  struct Span {
    /// The event's members that do not depend on when and where it ran.
    const std::string *members;
    Track track;
    Nanoseconds begin, end;
  };

  struct Run {
    unsigned rank;
    Nanoseconds begin, end;
    std::vector<Span> spans;
  };

  /// By the program's checksum, the function's name, and the step's offset in
  /// the program or 0 for the call.
  std::map<std::pair<uint64_t, std::string>, std::map<ptrdiff_t, std::string>>
      descriptions;
  std::vector<Run> runs;
  uint64_t room, dropped = 0;
};

} // namespace fp8::rt

#endif // FP8RT_TRACE_TIMELINE_H
