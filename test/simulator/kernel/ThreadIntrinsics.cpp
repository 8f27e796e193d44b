//===- ThreadIntrinsics.cpp - Indices, barriers and shuffles --------------===//

#include "kernel/Block.h"
#include "support/Refusal.h"

namespace fp8::sim {

static void addRegisters(IntrinsicTable &table) {
  const std::string prefix = "read.ptx.sreg.";
  table.add(prefix + "tid.x", [] { return Block::current().threadIndex(); });
  table.add(prefix + "ctaid.x", [] { return Block::current().blockIndex(); });
  table.add(prefix + "ntid.x", [] { return Block::current().launch.threads; });
  table.add(prefix + "nctaid.x", [] { return Block::current().launch.blocks; });
  table.add(prefix + "laneid", [] { return Block::current().lane(); });
  table.add(prefix + "warpsize", [] { return Block::warpSize; });
  for (const char *axis : {".y", ".z"}) {
    for (const char *index : {"tid", "ctaid"})
      table.add(prefix + index + axis, [] { return 0; });
    for (const char *extent : {"ntid", "nctaid"})
      table.add(prefix + extent + axis, [] { return 1; });
  }
}

static void addSynchronization(IntrinsicTable &table) {
  for (const char *name :
       {"barrier.cta.sync.aligned.all", "barrier.cta.sync.all"})
    table.add(name, [] { return Block::current().barrier(), 0; });
  table.add("bar.warp.sync", [](uint32_t mask) {
    return Block::current().warpBarrier(mask), 0;
  });
  for (const char *name : {"membar.gl", "membar.sys"})
    table.add(name, [] { return Block::current().fence(), 0; });
  table.add("membar.cta", [] { return 0; });
  table.add("llvm.trap",
            []() -> int { refuse(CUDA_ERROR_LAUNCH_FAILED, "traps"); });
}

enum class Shuffle { Up, Down, Butterfly, Index };

/// Gives the value, and above it whether the source lane was in range.
static uint64_t shuffle(Shuffle mode, uint32_t mask, uint32_t value,
                        uint32_t operand, uint32_t control) {
  Block &block = Block::current();
  int lane = block.lane(), offset = operand & 31;
  int segment = control >> 8 & 31, firstLane = lane & segment;
  int limit = firstLane | (control & 31 & ~segment);
  int source = mode == Shuffle::Up          ? lane - offset
               : mode == Shuffle::Down      ? lane + offset
               : mode == Shuffle::Butterfly ? lane ^ offset
                                            : firstLane | (offset & ~segment);
  bool inRange = mode == Shuffle::Up ? source >= limit : source <= limit;
  return block.meetWarp(mask, value)[inRange ? source : lane] |
         uint64_t{inRange} << 32;
}

template <typename T, typename Combine>
static void addWarpReduction(IntrinsicTable &table, const std::string &name,
                             Combine combine) {
  table.add("redux.sync." + name, [combine](T value, uint32_t mask) {
    const Block::WarpValues &values = Block::current().meetWarp(mask, value);
    T total = values[std::countr_zero(mask)];
    for (mask &= mask - 1; mask; mask &= mask - 1)
      total = combine(total, static_cast<T>(values[std::countr_zero(mask)]));
    return total;
  });
}

static uint32_t ballot(uint32_t mask, uint32_t vote) {
  const Block::WarpValues &votes = Block::current().meetWarp(mask, vote);
  uint32_t ayes = 0;
  for (unsigned lane = 0; lane < Block::warpSize; ++lane)
    ayes |= (votes[lane] & 1) << lane;
  return ayes & mask;
}

static void addWarpExchanges(IntrinsicTable &table) {
  for (auto [name, mode] : {std::pair{"up", Shuffle::Up},
                            {"down", Shuffle::Down},
                            {"bfly", Shuffle::Butterfly},
                            {"idx", Shuffle::Index}})
    for (const char *type : {"i32", "f32", "i32p", "f32p"})
      table.add(fmt::format("shfl.sync.{}.{}", name, type),
                [mode](uint32_t mask, uint32_t value, uint32_t operand,
                       uint32_t control) {
                  return shuffle(mode, mask, value, operand, control);
                });

  addWarpReduction<uint32_t>(table, "add", std::plus());
  addWarpReduction<int32_t>(table, "max", std::ranges::max);
  addWarpReduction<int32_t>(table, "min", std::ranges::min);
  addWarpReduction<uint32_t>(table, "umax", std::ranges::max);
  addWarpReduction<uint32_t>(table, "umin", std::ranges::min);
  table.add("vote.ballot.sync",
            [](uint32_t mask, uint32_t vote) { return ballot(mask, vote); });
  table.add("vote.any.sync", [](uint32_t mask, uint32_t vote) {
    return ballot(mask, vote) != 0;
  });
  table.add("vote.all.sync", [](uint32_t mask, uint32_t vote) {
    return ballot(mask, vote) == mask;
  });
}

void addThreadIntrinsics(IntrinsicTable &table) {
  addRegisters(table);
  addSynchronization(table);
  addWarpExchanges(table);
}

} // namespace fp8::sim
