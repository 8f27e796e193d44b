//===- SavePlan.cpp - Who writes what -------------------------------------===//

#include "checkpoint/SavePlan.h"

#include "checkpoint/Archive.h"
#include "checkpoint/Balance.h"
#include "checkpoint/Checksums.h"
#include "support/Context.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace fp8::rt::checkpoint {
namespace {

/// What all shards of a tensor have in common.
struct Form {
  fb::DType dtype;
  Shape whole;
  std::vector<fb::DType> factors;
  Packing packing;

  bool operator==(const Form &) const = default;
  static auto fields(auto &self) {
    return std::tie(self.dtype, self.whole, self.factors, self.packing);
  }

  std::string describe() const {
    std::string text = rt::describe(dtype, whole);
    if (packing)
      text += fmt::format(" packed as {} in dimension {}", packing.name(),
                          packing.dim);
    if (!factors.empty())
      text += fmt::format(" with {} scales", nameOf(factors[0]));
    if (factors.size() > 1)
      text += fmt::format(" and {} zero points", nameOf(factors[1]));
    return text;
  }
};

/// A shard without its data.
struct Offer {
  std::string name, attributes;
  Form form;
  Box box;
  Shape block;
  unsigned replica;
  /// Whose it is, its place among that rank's shards, and what tells it from
  /// replicas that differ. These do not travel with it.
  unsigned rank;
  size_t shard;
  std::string fingerprint;

  static auto fields(auto &self) {
    return std::tie(self.name, self.attributes, self.form, self.box, self.block,
                    self.replica);
  }
};

std::string fingerprintOf(const Shard &shard) {
  std::string sums;
  auto add = [&](const Array &array, const Box &box) {
    sums += checksumOf(array.extract(box).bytes());
  };
  if (shard.box.size() == 0)
    return sums;
  size_t size = sizeOf(shard.array.dtype);
  if (shard.isOfSession)
    add(shard.array, shard.stored().firstSlab(blockBytes / size));
  else
    for (const Box &slab : shard.stored().slabs(slabBytes / size))
      add(shard.array, slab);
  if (shard.scaling) {
    sums += encode(shard.scaling->block);
    for (const Array &factor : shard.scaling->factors)
      add(factor, factor.frame);
  }
  return checksumOf(asBytes(sums));
}

/// A shard's scales or zero points, with one for each of its cells.
Array spread(const Shard &shard, size_t factor, const Grid &grid) {
  const Array &given = shard.scaling->factors[factor];
  Array blocks = given.extract(given.frame);
  Array cells = Array::allocate(given.dtype, grid.cellsOf(shard.box));
  size_t size = sizeOf(given.dtype);
  grid.forEachOverlap(
      shard.box, shard.scaling->block, [&](size_t block, size_t cell) {
        std::memcpy(cells.data + cell * size, blocks.data + block * size, size);
      });
  return cells;
}

class Planner {
public:
  Planner(unsigned rank, std::span<const Shard> shards, bool isSerial)
      : rank(rank), shards(shards), isSerial(isSerial) {}

  void addTensor(const std::string &name, std::vector<Offer> &offers) {
    const Form &form = offers[0].form;
    Tensor tensor{form.dtype, form.packing.pack(Box::whole(form.whole)).shape};
    for (const Offer &offer : offers) {
      if (offer.form != form)
        throw Error("it is {} on rank {}, but {} on rank {}", form.describe(),
                    offers[0].rank, offer.form.describe(), offer.rank);
      if (tensor.attributes.empty())
        tensor.attributes = offer.attributes;
    }

    std::vector<Holding> holdings = findHoldings(offers);
    std::vector<Piece> pieces;
    std::vector<std::pair<Box, Shape>> blocks;
    for (const Holding &holding : holdings) {
      const Offer &first = *holding.first;
      pieces.push_back({fmt::format("rank {}", first.rank), holding.box});
      if (holding.box.size() > 0)
        blocks.emplace_back(holding.box, first.block);
      addChore(holding, form.packing.pack(holding.box), form.dtype, {name});
    }
    checkCover(form.whole, pieces);
    if (!form.factors.empty())
      tensor.quantization = {Grid::common(form.whole, blocks), form.packing,
                             form.factors.size() > 1};
    const Tensor &codes = declare(name, std::move(tensor));
    if (codes.quantization)
      addFactors(name, *codes.quantization, form, holdings);
  }

  SavePlan finish(unsigned ranks) {
    for (const Portion &portion : balance(chores, ranks)) {
      if (portion.rank != rank)
        continue;
      const Origin &origin = origins[portion.chore];
      const Shard &shard = shards[origin.shard];
      plan.parcels.push_back({origin.tensor, portion.box,
                              origin.grid
                                  ? spread(shard, origin.factor, *origin.grid)
                                  : shard.array});
    }
    return std::move(plan);
  }

private:
  /// A box of a tensor, and the ranks that may write it.
  struct Holding {
    Box box;
    const Offer *first;
    std::vector<unsigned> ranks;
    /// Ours, if we are among them.
    size_t shard;
  };

  /// Where we find the data of a chore.
  struct Origin {
    std::string tensor;
    /// Null unless it is scales or zero points.
    const Grid *grid;
    size_t factor, shard;
  };

  std::vector<Holding> findHoldings(std::vector<Offer> &offers) const {
    std::ranges::sort(offers, {}, [](const Offer &offer) {
      return std::tie(offer.box, offer.replica, offer.rank, offer.shard);
    });
    // A tensor without elements still needs a piece, for PyTorch to see it.
    if (Box whole = Box::whole(offers[0].form.whole); whole.size() == 0)
      return {{whole, offers.data(), {offers[0].rank}, offers[0].shard}};

    std::vector<Holding> holdings;
    for (const Offer &offer : offers) {
      if (offer.box.size() == 0)
        continue;
      bool isFirst = holdings.empty() || holdings.back().box != offer.box;
      Holding &holding = isFirst
                             ? holdings.emplace_back(Holding{offer.box, &offer})
                             : holdings.back();
      bool isEqual = offer.fingerprint == holding.first->fingerprint;
      if (!isEqual && offer.replica == holding.first->replica)
        throw Error("ranks {} and {} hold different values for {}, and both "
                    "are its replica {}",
                    holding.first->rank, offer.rank, offer.box.describe(),
                    offer.replica);
      if (!isEqual || (isSerial && !isFirst))
        continue;
      holding.ranks.push_back(offer.rank);
      if (offer.rank == rank)
        holding.shard = offer.shard;
    }
    return holdings;
  }

  void addFactors(const std::string &name, const Quantization &quantization,
                  const Form &form, std::span<const Holding> holdings) {
    const Grid &grid = quantization.grid;
    std::vector<std::string> names = quantization.factorsOf(name);
    for (size_t factor = 0; factor < names.size(); ++factor) {
      fb::DType dtype = form.factors[factor];
      declare(names[factor],
              {dtype, grid.cellsOf(Box::whole(form.whole)).shape});
      for (const Holding &holding : holdings)
        addChore(holding, grid.cellsOf(holding.box), dtype,
                 {names[factor], &grid, factor});
    }
  }

  void addChore(const Holding &holding, Box box, fb::DType dtype,
                Origin origin) {
    std::vector<unsigned> ranks = holding.ranks;
    std::ranges::sort(ranks);
    ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());
    chores.push_back({std::move(box), sizeOf(dtype), std::move(ranks)});
    origin.shard = holding.shard;
    origins.push_back(std::move(origin));
  }

  const Tensor &declare(const std::string &name, Tensor tensor) {
    auto [entry, isNew] =
        plan.manifest.tensors.emplace(name, std::move(tensor));
    if (!isNew)
      throw Error("its name is needed for the scales or zero points of '{}'",
                  name.substr(0, name.rfind('.')));
    return entry->second;
  }

  unsigned rank;
  std::span<const Shard> shards;
  bool isSerial;
  SavePlan plan;
  std::vector<Chore> chores;
  /// One for each chore.
  std::vector<Origin> origins;
};

} // namespace

std::string offer(std::span<const Shard> shards) {
  std::vector<Offer> offers;
  for (const Shard &shard : shards) {
    Offer &offer =
        offers.emplace_back(Offer{.name = shard.name,
                                  .attributes = shard.attributes,
                                  .form = {shard.array.dtype, shard.whole},
                                  .box = shard.box,
                                  .replica = shard.replica});
    if (!shard.scaling)
      continue;
    offer.block = shard.scaling->block;
    offer.form.packing = shard.scaling->packing;
    for (const Array &factor : shard.scaling->factors)
      offer.form.factors.push_back(factor.dtype);
  }
  return encode(offers);
}

std::string fingerprint(std::span<const std::string> offers,
                        std::span<const Shard> shards) {
  std::map<std::pair<std::string, Box>, unsigned> holders;
  for (const std::string &ofRank : offers)
    for (const Offer &offer : decode<std::vector<Offer>>(ofRank))
      ++holders[{offer.name, offer.box}];
  std::vector<std::string> sums;
  sums.reserve(shards.size());
  for (const Shard &shard : shards)
    sums.push_back(holders[{shard.name, shard.box}] > 1 ? fingerprintOf(shard)
                                                        : "");
  return encode(sums);
}

SavePlan planSave(std::span<const std::string> offers,
                  std::span<const std::string> fingerprints, unsigned rank,
                  std::span<const Shard> shards, bool isSerial) {
  std::map<std::string, std::vector<Offer>> tensors;
  for (unsigned holder = 0; holder < offers.size(); ++holder) {
    auto sums = decode<std::vector<std::string>>(fingerprints[holder]);
    size_t shard = 0;
    for (Offer &offer : decode<std::vector<Offer>>(offers[holder])) {
      offer.rank = holder;
      offer.fingerprint = sums.at(shard);
      offer.shard = shard++;
      tensors[offer.name].push_back(std::move(offer));
    }
  }
  Planner planner(rank, shards, isSerial);
  for (auto &[name, all] : tensors)
    within(fmt::format("tensor '{}'", name),
           [&] { planner.addTensor(name, all); });
  return planner.finish(offers.size());
}

} // namespace fp8::rt::checkpoint
