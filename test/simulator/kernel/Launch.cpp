//===- Launch.cpp - Runs a grid, block after block ------------------------===//

#include "kernel/Launch.h"

#include "kernel/Block.h"
#include "support/Refusal.h"

namespace fp8::sim {

static Region argumentRegion(size_t index, const ParameterInfo &parameter,
                             CUdeviceptr address, const Memory &memory) {
  Region region{.name = fmt::format("argument {}", index)};
  if (!parameter.isPointer)
    return region;
  region.view = parameter.extent
                    ? memory.view(address, parameter.extent, region.name)
                    : memory.from(address);
  region.skew = address % 256;
  region.bytes = region.view.bytes;
  region.readOnly = parameter.readOnly;
  region.noAlias = parameter.noAlias;
  return region;
}

/// The regions keep separate histories, so they must not share written bytes.
static void requireApart(const Region &written, const Region &other) {
  for (const Extent &extent : {other.read, other.written})
    require(written.written.empty() || extent.empty() ||
                written.view.address + written.written.end <=
                    other.view.address + extent.begin ||
                other.view.address + extent.end <=
                    written.view.address + written.written.begin,
            CUDA_ERROR_LAUNCH_FAILED, "writes {} where it overlaps {}",
            written.name, other.name);
}

void run(const Launch &launch, const Execution &execution) {
  std::vector<Region> regions;
  for (const SharedInfo &variable : launch.module->sharedVariables())
    regions.push_back({.name = fmt::format("shared variable {}", variable.name),
                       .shared = true,
                       .skew = variable.alignment,
                       .bytes = variable.bytes});
  size_t firstArgument = regions.size();
  std::vector<uint64_t> arguments = launch.arguments;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const ParameterInfo &parameter = launch.kernel->parameters[i];
    regions.push_back(
        argumentRegion(i, parameter, arguments[i], execution.memory));
    if (parameter.isPointer)
      arguments[i] = regionOrigin(regions.size() - 1) + regions.back().skew;
  }

  // Backwards, so that the last block to finish is not the last in the grid.
  Block block(launch, arguments, regions);
  for (unsigned index = launch.blocks; index-- > 0;)
    block.run(index);

  auto globals = std::span(regions).subspan(firstArgument);
  for (const Region &region : globals) {
    for (auto [extent, access] : {std::pair{region.read, Access::Read},
                                  {region.written, Access::Write}})
      if (!extent.empty())
        execution.use(region.view.address + extent.begin,
                      extent.end - extent.begin, access, region.name);
    for (const Region &other : globals)
      if (&other != &region && (region.noAlias || other.noAlias))
        requireApart(region, other);
  }
}

} // namespace fp8::sim
