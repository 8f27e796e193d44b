//===- Settings.cpp - The simulated machine -------------------------------===//

#include "support/Settings.h"

#include "support/Refusal.h"

#include <cuda.h>

#include <charconv>
#include <cstdlib>
#include <numeric>
#include <optional>

namespace fp8::sim {

static std::string_view setting(const char *name, const char *fallback) {
  const char *value = std::getenv(name);
  return value ? value : fallback;
}

static std::optional<uint64_t> parseNumber(std::string_view text) {
  uint64_t value = 0;
  auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end())
    return std::nullopt;
  return value;
}

static uint64_t number(const char *name, const char *fallback) {
  std::string_view text = setting(name, fallback);
  std::optional<uint64_t> value = parseNumber(text);
  require(value.has_value(), CUDA_ERROR_INVALID_VALUE,
          "{} is '{}', not a number", name, text);
  return *value;
}

const Chip &simulatedChip() {
  static constexpr Chip chips[] = {{"sm_80", 80, 108, 2048, 163 << 10},
                                   {"sm_89", 89, 142, 1536, 99 << 10},
                                   {"sm_90", 90, 132, 2048, 227 << 10},
                                   {"sm_100", 100, 148, 2048, 227 << 10}};
  std::string_view name = setting("FP8SIM_ARCH", "sm_90");
  for (const Chip &chip : chips)
    if (chip.name == name)
      return chip;
  refuse(CUDA_ERROR_INVALID_VALUE,
         "FP8SIM_ARCH is '{}', not sm_80, sm_89, sm_90 or sm_100", name);
}

uint64_t deviceMemoryBytes() {
  return number("FP8SIM_MEMORY_MIB", "81920") << 20;
}

int driverVersion() { return number("FP8SIM_DRIVER_VERSION", "13000"); }

std::vector<int> visibleGpus() {
  std::vector<int> gpus(number("FP8SIM_GPUS", "8"));
  std::iota(gpus.begin(), gpus.end(), 0);
  const char *list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!list)
    return gpus;
  std::vector<int> visible;
  for (const std::string &item : split(list, ',')) {
    std::optional<uint64_t> gpu = parseNumber(item);
    if (!gpu || *gpu >= gpus.size())
      break;
    visible.push_back(*gpu);
  }
  return visible;
}

std::vector<std::string> kernelFolders() {
  return split(setting("FP8SIM_KERNELS", ""), ':');
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> items;
  while (!text.empty()) {
    size_t length =
        items.emplace_back(text.substr(0, text.find(separator))).size();
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return items;
}

} // namespace fp8::sim
