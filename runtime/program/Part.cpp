//===- Part.cpp - A rank's part of a tensor -------------------------------===//

#include "program/Part.h"

#include "program/Access.h"
#include "support/DType.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <ranges>

namespace fp8::rt {

static std::vector<fb::Range> rangesOf(const fb::Cut &cut, const Mesh &mesh,
                                       unsigned rank) {
  size_t shard = 0;
  for (unsigned axis : *cut.axes())
    shard = shard * mesh.extent(axis) + mesh.coordinate(rank, axis);
  std::vector<fb::Range> ranges(cut.parts());
  for (size_t part = 0; part < ranges.size(); ++part)
    ranges[part] = *cut.ranges()->Get(shard * cut.parts() + part);
  return ranges;
}

Part::Part(const fb::Tensor &tensor, const Mesh &mesh, unsigned rank)
    : elementBytes(sizeOf(tensor.dtype())) {
  std::span<const int64_t> shape = spanOf(tensor.shape());
  dims.resize(shape.size() + 1, {1, {{0, 1}}});
  for (size_t dim = shape.size(); dim > 0; --dim) {
    dims[dim].ranges = {{0, shape[dim - 1]}};
    dims[dim - 1].stride = dims[dim].stride * shape[dim - 1];
  }

  size_t lastCut = 0;
  unsigned firstHolder = 0;
  if (tensor.cuts())
    for (const fb::Cut *cut : *tensor.cuts()) {
      dims[cut->dim() + 1].ranges = rangesOf(*cut, mesh, rank);
      lastCut = std::max<size_t>(lastCut, cut->dim() + 1);
      for (unsigned axis : *cut->axes())
        firstHolder =
            mesh.neighbor(firstHolder, axis, mesh.coordinate(rank, axis));
    }
  if (const fb::Holders *holders = tensor.holders()) {
    std::span<const uint32_t> positions = spanOf(holders->positions());
    held = std::ranges::count(positions,
                              mesh.coordinate(rank, holders->axis())) > 0;
    elements = held;
    firstHolder =
        mesh.neighbor(firstHolder, holders->axis(), positions.front());
  }
  firstCopy = rank == firstHolder;

  for (const Dimension &dim : std::span(dims).subspan(1)) {
    int64_t &extent = extents.emplace_back();
    for (const fb::Range &range : dim.ranges)
      extent += range.size();
    elements *= extent;
  }
  dims.resize(lastCut + 1);
  first = findStart();
}

std::optional<size_t> Part::findStart() const {
  if (elements == 0)
    return std::nullopt;
  size_t start = 0, length = dims.back().stride;
  for (const Dimension &dim : std::views::reverse(dims)) {
    std::optional<int64_t> begin;
    int64_t count = 0;
    for (const fb::Range &range : dim.ranges) {
      if (range.size() == 0)
        continue;
      begin = begin.value_or(range.begin());
      if (range.begin() != *begin + count)
        return std::nullopt;
      count += range.size();
    }
    // The runs of two indices meet only if each fills its stride.
    if (count > 1 && length != dim.stride)
      return std::nullopt;
    start += begin.value_or(0) * dim.stride;
    length *= count;
  }
  return start;
}

Part Part::alone() const {
  Part whole = *this;
  whole.dims = {{elements, {{0, 1}}}};
  whole.first = whole.findStart();
  whole.firstCopy = held;
  return whole;
}

void Part::forEachRun(const RunVisitor &visit) const {
  if (elements > 0)
    visitRuns(0, 0, visit);
}

void Part::visitRuns(size_t dim, size_t offset, const RunVisitor &visit) const {
  size_t stride = dims[dim].stride;
  for (const fb::Range &range : dims[dim].ranges) {
    size_t begin = offset + range.begin() * stride;
    if (dim + 1 == dims.size())
      visit(begin, range.size() * stride);
    else
      for (int64_t i = 0; i < range.size(); ++i)
        visitRuns(dim + 1, begin + i * stride, visit);
  }
}

void Part::place(std::byte *whole, const std::byte *part) const {
  forEachRun([&](size_t offset, size_t count) {
    std::memcpy(whole + offset * elementBytes, part, count * elementBytes);
    part += count * elementBytes;
  });
}

std::string describeForm(const fb::Tensor &tensor, const fb::Program &program) {
  std::string form = describe(tensor.dtype(), spanOf(tensor.shape()));
  if (const fb::Holders *holders = tensor.holders())
    form +=
        fmt::format(" at {} {}",
                    program.mesh()->Get(holders->axis())->name()->string_view(),
                    fmt::join(spanOf(holders->positions()), " and "));
  if (!tensor.cuts())
    return form;
  for (const fb::Cut *cut : *tensor.cuts()) {
    std::vector<std::string> axes, ranges;
    for (unsigned axis : *cut->axes())
      axes.push_back(program.mesh()->Get(axis)->name()->str());
    for (const fb::Range *range : *cut->ranges())
      ranges.push_back(fmt::format("{}+{}", range->begin(), range->size()));
    form += fmt::format(" with dimension {} cut over {} into {}", cut->dim(),
                        fmt::join(axes, " and "), fmt::join(ranges, ", "));
  }
  return form;
}

} // namespace fp8::rt
