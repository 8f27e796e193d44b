//===- Grid.cpp - Which elements share a scale ----------------------------===//

#include "checkpoint/Grid.h"

#include "support/Checked.h"
#include "support/DType.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace fp8::rt::checkpoint {

const char *Packing::name() const {
  return !*this ? "none" : kind == FP8RT_PACKED_INT4 ? "int4" : "uint4";
}

void Packing::check(fb::DType dtype, size_t dims) const {
  if (unsigned(kind) > FP8RT_PACKED_UINT4)
    throw Error("there is no packing {}", int(kind));
  if (*this && dtype != fb::DType::U8)
    throw Error("packed codes are u8, not {}", nameOf(dtype));
  if (*this && dim >= dims)
    throw Error("it has no dimension {} to be packed", dim);
}

Box Packing::pack(Box values) const {
  if (!*this)
    return values;
  int64_t end = divideUp(values.end(dim), 2);
  values.offsets[dim] /= 2;
  if (values.shape[dim] > 0)
    values.shape[dim] = end - values.offsets[dim];
  return values;
}

Box Packing::unpack(Box stored) const {
  if (*this) {
    stored.offsets[dim] *= 2;
    stored.shape[dim] *= 2;
  }
  return stored;
}

void checkQuantizedTypes(fb::DType codes, std::span<const fb::DType> factors) {
  using enum fb::DType;
  auto require = [](const char *what, fb::DType dtype,
                    std::initializer_list<fb::DType> allowed) {
    if (std::ranges::count(allowed, dtype) == 0)
      throw Error("its {} cannot be of type {}", what, nameOf(dtype));
  };
  require("codes", codes, {E4M3, E5M2, E4M3FNUZ, E5M2FNUZ, I8, U8});
  require("scales", factors[0], {E8M0, F16, BF16, F32});
  if (factors.size() > 1)
    require("zero points", factors[1], {I8, U8});
}

Division Division::of(int64_t extent, Shape starts) {
  int64_t block = 0;
  for (int64_t start : starts)
    block = std::gcd(block, start);
  Division even{extent, block ? block : std::max<int64_t>(extent, 1)};
  if (even.count() != std::ssize(starts))
    even.starts = std::move(starts);
  return even;
}

int64_t Division::count() const {
  return starts.empty() ? divideUp(extent, block) : starts.size();
}

int64_t Division::cellOf(int64_t index) const {
  return starts.empty()
             ? index / block
             : std::ranges::upper_bound(starts, index) - starts.begin() - 1;
}

int64_t Division::startOf(int64_t cell) const {
  return cell == count()  ? extent
         : starts.empty() ? cell * block
                          : starts[cell];
}

Grid Grid::common(const Shape &whole,
                  std::span<const std::pair<Box, Shape>> boxesWithBlocks) {
  Grid grid;
  for (size_t dim = 0; dim < whole.size(); ++dim) {
    std::set<std::tuple<int64_t, int64_t, int64_t>> spans;
    for (const auto &[box, block] : boxesWithBlocks)
      spans.emplace(box.offsets[dim], box.end(dim), block[dim]);
    Shape starts;
    for (auto [begin, end, block] : spans)
      for (int64_t start = begin; start < end; start += block)
        starts.push_back(start);
    std::ranges::sort(starts);
    starts.erase(std::ranges::unique(starts).begin(), starts.end());
    grid.dims.push_back(Division::of(whole[dim], std::move(starts)));
  }
  return grid;
}

Shape Grid::shape() const {
  Shape shape(dims.size());
  std::ranges::transform(dims, shape.begin(), &Division::extent);
  return shape;
}

Box Grid::cellsOf(const Box &values) const {
  Box cells = Box::whole(Shape(dims.size()));
  for (size_t dim = 0; dim < dims.size(); ++dim)
    if (values.shape[dim] > 0) {
      cells.offsets[dim] = dims[dim].cellOf(values.offsets[dim]);
      cells.shape[dim] =
          dims[dim].cellOf(values.end(dim) - 1) + 1 - cells.offsets[dim];
    }
  return cells;
}

void Grid::forEachOverlap(
    const Box &box, const Shape &block,
    const std::function<void(size_t, size_t)> &visit) const {
  if (box.size() == 0)
    return;
  Box cells = cellsOf(box);
  std::vector<std::vector<std::pair<size_t, size_t>>> overlaps(dims.size());
  for (size_t dim = 0; dim < dims.size(); ++dim)
    for (int64_t at = box.offsets[dim]; at < box.end(dim);) {
      int64_t inBlock = (at - box.offsets[dim]) / block[dim];
      int64_t inCell = dims[dim].cellOf(at);
      overlaps[dim].emplace_back(inBlock, inCell - cells.offsets[dim]);
      at = std::min(box.offsets[dim] + (inBlock + 1) * block[dim],
                    dims[dim].startOf(inCell + 1));
    }

  auto descend = [&](auto &self, size_t dim, size_t outerBlock,
                     size_t outerCell) {
    if (dim == dims.size())
      return visit(outerBlock, outerCell);
    size_t blocks = overlaps[dim].back().first + 1;
    for (auto [inBlock, inCell] : overlaps[dim])
      self(self, dim + 1, outerBlock * blocks + inBlock,
           outerCell * cells.shape[dim] + inCell);
  };
  descend(descend, 0, 0, 0);
}

} // namespace fp8::rt::checkpoint
