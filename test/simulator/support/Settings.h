//===- Settings.h - The simulated machine -----------------------*- C++ -*-===//
//
// Each setting is read from the environment when it is needed, so a test can
// change the machine between contexts.
//
//===----------------------------------------------------------------------===//

#ifndef FP8SIM_SUPPORT_SETTINGS_H
#define FP8SIM_SUPPORT_SETTINGS_H

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace fp8::sim {

struct Chip {
  std::string_view name;
  /// 90 for compute capability 9.0.
  int capability;
  int multiprocessors;
  int threadsPerMultiprocessor;
  int optInSharedBytes;
};

const Chip &simulatedChip();
uint64_t deviceMemoryBytes();
int driverVersion();

/// The machine's number for each GPU that CUDA_VISIBLE_DEVICES leaves.
std::vector<int> visibleGpus();

std::vector<std::string> kernelFolders();

std::vector<std::string> split(std::string_view text, char separator);

} // namespace fp8::sim

#endif // FP8SIM_SUPPORT_SETTINGS_H
