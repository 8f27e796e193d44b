//===- Box.cpp - Rectangular pieces of tensors ----------------------------===//

#include "program/Box.h"

#include "program/Part.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <numeric>

namespace fp8::rt {

/// Steps through the first `dims` dimensions of `box`. False after the last.
static bool advance(Shape &index, const Box &box, size_t dims) {
  while (dims-- > 0) {
    if (++index[dims] < box.end(dims))
      return true;
    index[dims] = box.offsets[dims];
  }
  return false;
}

static size_t positionIn(const Box &frame, const Shape &index) {
  size_t position = 0;
  for (size_t dim = 0; dim < frame.dims(); ++dim)
    position = position * frame.shape[dim] + index[dim] - frame.offsets[dim];
  return position;
}

size_t Box::size() const {
  return std::accumulate(shape.begin(), shape.end(), size_t(1),
                         std::multiplies<size_t>());
}

bool Box::fits(const Shape &whole) const {
  if (offsets.size() != whole.size() || shape.size() != whole.size())
    return false;
  for (size_t dim = 0; dim < dims(); ++dim)
    if (offsets[dim] < 0 || offsets[dim] > whole[dim] || shape[dim] < 0 ||
        shape[dim] > whole[dim] - offsets[dim])
      return false;
  return true;
}

bool Box::overlaps(const Box &other) const {
  for (size_t dim = 0; dim < dims(); ++dim)
    if (std::max(offsets[dim], other.offsets[dim]) >=
        std::min(end(dim), other.end(dim)))
      return false;
  return true;
}

Box Box::intersect(const Box &other) const {
  Box both = *this;
  for (size_t dim = 0; dim < dims(); ++dim) {
    both.offsets[dim] = std::max(offsets[dim], other.offsets[dim]);
    both.shape[dim] = std::max<int64_t>(
        std::min(end(dim), other.end(dim)) - both.offsets[dim], 0);
  }
  return both;
}

std::optional<size_t> Box::startIn(const Box &frame) const {
  bool repeats = false;
  for (size_t dim = 0; dim < dims(); ++dim) {
    if (repeats && shape[dim] != frame.shape[dim])
      return std::nullopt;
    repeats |= shape[dim] > 1;
  }
  return positionIn(frame, offsets);
}

std::pair<size_t, size_t> Box::spanIn(const Box &frame) const {
  Shape last(dims());
  for (size_t dim = 0; dim < dims(); ++dim)
    last[dim] = end(dim) - 1;
  return {positionIn(frame, offsets), positionIn(frame, last) + 1};
}

Box Box::firstSlab(size_t limit) const {
  Box slab = *this;
  for (size_t dim = 0; slab.size() > limit; ++dim)
    slab.shape[dim] = std::max<int64_t>(limit / (slab.size() / shape[dim]), 1);
  return slab;
}

std::vector<Box> Box::slabs(size_t limit) const {
  std::vector<Box> slabs;
  if (size() == 0)
    return slabs;
  Box slab = firstSlab(limit);
  for (size_t dim = dims() + 1; dim > 0;) {
    slabs.push_back(intersect(slab));
    for (dim = dims(); dim > 0; --dim) {
      slab.offsets[dim - 1] += slab.shape[dim - 1];
      if (slab.offsets[dim - 1] < end(dim - 1))
        break;
      slab.offsets[dim - 1] = offsets[dim - 1];
    }
  }
  return slabs;
}

std::string Box::describe() const {
  std::vector<std::string> ranges(dims());
  for (size_t dim = 0; dim < dims(); ++dim)
    ranges[dim] = fmt::format("{}:{}", offsets[dim],
                              int64_t(uint64_t(offsets[dim]) + shape[dim]));
  return fmt::format("[{}]", fmt::join(ranges, ", "));
}

void forEachRun(const Box &box, const Box &a, const Box &b,
                const std::function<void(size_t, size_t, size_t)> &visit) {
  if (box.size() == 0)
    return;
  size_t outer = box.dims(), count = 1;
  while (outer > 0) {
    int64_t extent = box.shape[--outer];
    count *= extent;
    if (extent != a.shape[outer] || extent != b.shape[outer])
      break;
  }
  Shape index = box.offsets;
  do
    visit(positionIn(a, index), positionIn(b, index), count);
  while (advance(index, box, outer));
}

void copyBox(const Box &box, size_t elementBytes, std::byte *to,
             const Box &toFrame, const std::byte *from, const Box &fromFrame) {
  forEachRun(box, toFrame, fromFrame,
             [&](size_t inTo, size_t inFrom, size_t count) {
               std::memcpy(to + inTo * elementBytes,
                           from + inFrom * elementBytes, count * elementBytes);
             });
}

void forEachBox(const Part &part,
                const std::function<void(const Box &, const Box &)> &visit) {
  if (part.size() == 0)
    return;
  Box box = Box::whole(part.shape()), frame = box;
  auto descend = [&](auto &self, size_t dim) {
    if (dim == box.dims())
      return visit(box, frame);
    std::vector<fb::Range> ranges = part.rangesIn(dim);
    int64_t inPart = 0;
    for (auto range = ranges.begin(); range != ranges.end();) {
      box.offsets[dim] = range->begin();
      box.shape[dim] = 0;
      for (; range != ranges.end() && range->begin() == box.end(dim); ++range)
        box.shape[dim] += range->size();
      frame.offsets[dim] = box.offsets[dim] - inPart;
      inPart += box.shape[dim];
      if (box.shape[dim] > 0)
        self(self, dim + 1);
    }
  };
  descend(descend, 0);
}

} // namespace fp8::rt
