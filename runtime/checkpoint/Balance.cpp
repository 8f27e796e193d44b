//===- Balance.cpp - Shares work among replicas ---------------------------===//
//
// Chores that the same ranks can do are laid end to end, and each of those
// ranks takes one stretch, long enough to bring it level with the others. Only
// a chore that straddles two stretches is cut. Small sets of ranks have least
// choice, and go first.
//
//===----------------------------------------------------------------------===//

#include "checkpoint/Balance.h"

#include <algorithm>
#include <map>

namespace fp8::rt::checkpoint {

static uint64_t sizeOfChore(const Chore &chore) {
  return chore.box.size() * chore.elementBytes;
}

/// Where each rank's stretch ends, if `bytes` go to those that have least.
static std::vector<uint64_t> findStretches(std::span<const unsigned> ranks,
                                           std::span<const uint64_t> loads,
                                           uint64_t bytes) {
  std::vector<uint64_t> sorted;
  for (unsigned rank : ranks)
    sorted.push_back(loads[rank]);
  std::ranges::sort(sorted);
  uint64_t pool = bytes + sorted[0], count = 1;
  while (count < sorted.size() && sorted[count] < pool / count)
    pool += sorted[count++];
  uint64_t level = pool / count + 1, end = 0;

  std::vector<uint64_t> ends;
  for (unsigned rank : ranks)
    ends.push_back(end += level - std::min(level, loads[rank]));
  return ends;
}

/// The outermost that can be cut finely enough, which keeps runs long.
static size_t dimensionToCut(const Shape &shape, size_t ranks) {
  constexpr size_t slicesPerRank = 16;
  auto found = std::ranges::find_if(shape, [&](int64_t extent) {
    return size_t(extent) >= slicesPerRank * ranks;
  });
  return (found != shape.end() ? found : std::ranges::max_element(shape)) -
         shape.begin();
}

static void dealOut(std::span<const Chore> chores,
                    std::span<const size_t> chosen, std::span<uint64_t> loads,
                    std::vector<Portion> &portions) {
  std::span ranks(chores[chosen[0]].ranks);
  uint64_t total = 0;
  for (size_t index : chosen)
    total += sizeOfChore(chores[index]);
  std::vector<uint64_t> ends = findStretches(ranks, loads, total);
  // A stretch may be this much off, to spare a cut.
  uint64_t slack = total / ranks.size() / 64;

  uint64_t begin = 0;
  size_t member = 0;
  for (size_t index : chosen) {
    const Chore &chore = chores[index];
    auto give = [&](const Box &box) {
      portions.push_back({index, box, ranks[member]});
      loads[ranks[member]] += box.size() * chore.elementBytes;
    };
    Box rest = chore.box;
    uint64_t end = begin + sizeOfChore(chore);
    for (; ends[member] + slack < end; ++member) {
      if (rest.size() < 2 || ends[member] <= begin + slack)
        continue;
      size_t dim = dimensionToCut(chore.box.shape, ranks.size());
      uint64_t sliceBytes = sizeOfChore(chore) / chore.box.shape[dim];
      auto slices =
          int64_t((ends[member] - begin + sliceBytes / 2) / sliceBytes);
      if (slices >= rest.shape[dim])
        break;
      if (slices == 0)
        continue;
      Box taken = rest;
      taken.shape[dim] = slices;
      give(taken);
      rest.offsets[dim] += slices;
      rest.shape[dim] -= slices;
      begin += slices * sliceBytes;
    }
    give(rest);
    begin = end;
  }
}

std::vector<Portion> balance(std::span<const Chore> chores, unsigned ranks) {
  std::map<std::pair<size_t, std::vector<unsigned>>, std::vector<size_t>> sets;
  for (size_t index = 0; index < chores.size(); ++index)
    sets[{chores[index].ranks.size(), chores[index].ranks}].push_back(index);

  std::vector<uint64_t> loads(ranks);
  std::vector<Portion> portions;
  for (const auto &[set, chosen] : sets)
    dealOut(chores, chosen, loads, portions);
  return portions;
}

} // namespace fp8::rt::checkpoint
