//===- SerializeFile.cpp - A program, its version and its checksum --------===//
//
// A file states the oldest version that has all that its program uses.
//
//===----------------------------------------------------------------------===//

#include "Pipelines/Serialize.h"
#include "llvm/Support/xxhash.h"

namespace mlir::fp8 {

static fb::Version getLeastVersion(const fb::ActionUnion &action, bool isGpu) {
  const fb::AttentionT *attention = action.AsAttention();
  const fb::AttentionGradientT *gradient = action.AsAttentionGradient();
  if (gradient)
    attention = gradient->attention.get();
  if (attention && attention->log_sums)
    return fb::Version::Current;
  return gradient || (attention && isGpu) ? fb::Version::Second
                                          : fb::Version::First;
}

static fb::Version getLeastVersion(const fb::ProgramT &program) {
  fb::Version version = fb::Version::First;
  for (const auto &tensor : program.tensors)
    if (tensor->holders)
      version = fb::Version::Second;
  for (const auto &schedule : program.schedules) {
    for (const auto &entry : schedule->entries)
      if (!entry->refresh.empty())
        return fb::Version::Current;
    for (const auto &function : schedule->functions)
      for (const auto &step : function->steps)
        version = std::max(
            version, getLeastVersion(step->action, program.target != "cpu"));
  }
  return version;
}

std::string serialize(const fb::ProgramT &program) {
  flatbuffers::FlatBufferBuilder inner, outer;
  inner.Finish(fb::CreateProgram(inner, &program));
  ArrayRef<uint8_t> bytes(inner.GetBufferPointer(), inner.GetSize());
  // The runtime reads the program where it lies.
  outer.ForceVectorAlignment(bytes.size(), 1, alignof(uint64_t));
  auto nested = outer.CreateVector(bytes.data(), bytes.size());
  fb::Version version = getLeastVersion(program);
  fb::FinishSizePrefixedFileBuffer(
      outer, fb::CreateFile(outer, llvm::to_underlying(version),
                            llvm::xxh3_64bits(bytes), nested));
  return {reinterpret_cast<const char *>(outer.GetBufferPointer()),
          outer.GetSize()};
}

} // namespace mlir::fp8
