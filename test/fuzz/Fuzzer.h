//===- Fuzzer.h - What each fuzzer defines ----------------------*- C++ -*-===//

#ifndef FP8_TEST_FUZZ_FUZZER_H
#define FP8_TEST_FUZZ_FUZZER_H

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

/// Gives `input` to a parser, and returns whether that accepted it. A refusal
/// must be of the kind that users get: anything else ends the process.
bool parses(std::string_view input);

inline void require(bool holds, const char *claim) {
  if (holds)
    return;
  std::fprintf(stderr, "it is not true that %s\n", claim);
  std::abort();
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls it.
extern "C" [[gnu::used]] inline int LLVMFuzzerTestOneInput(const uint8_t *data,
                                                           size_t size) {
  parses({reinterpret_cast<const char *>(data), size});
  return 0;
}

#endif // FP8_TEST_FUZZ_FUZZER_H
