//===- Machine.h - Where the ranks of a test can run ------------*- C++ -*-===//
//
// A test's ranks are normally threads. NCCL lets two ranks share a GPU only if
// they are processes, so the conformance suites can also be launched: each of
// WORLD_SIZE processes runs the same tests as its RANK, and they meet in the
// folder FP8_TEST_RENDEZVOUS.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_TEST_RUNTIME_MACHINE_H
#define FP8RT_TEST_RUNTIME_MACHINE_H

#include "Support.h"

namespace fp8::rt::test {

struct Meeting {
  unsigned rank, size;
  std::filesystem::path folder;
};

/// If this process was launched as a rank, its place at a new meeting.
std::optional<Meeting> nextMeeting();

/// Why so many ranks cannot run here, if they cannot.
std::optional<std::string> reasonToSkip(unsigned ranks, bool onGpus);

} // namespace fp8::rt::test

#endif // FP8RT_TEST_RUNTIME_MACHINE_H
