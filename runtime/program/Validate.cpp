//===- Validate.cpp - Checks tensors, entries and kernels -----------------===//

#include "program/Validate.h"

#include "program/Access.h"
#include "support/Checked.h"
#include "support/Context.h"
#include "support/DType.h"

#include <algorithm>
#include <set>

namespace fp8::rt {
namespace {

/// Whether every index below `extent` is in some range.
bool covers(const fb::Cut &cut, int64_t extent) {
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const fb::Range *range : *cut.ranges())
    ranges.emplace_back(range->begin(), range->begin() + range->size());
  std::ranges::sort(ranges);
  int64_t reached = 0;
  for (auto [begin, end] : ranges)
    if (begin <= reached)
      reached = std::max(reached, end);
  return reached == extent;
}

void checkRanges(const fb::Cut &cut, int64_t extent, uint64_t shards) {
  checkAligned(cut.ranges());
  if (cut.parts() == 0 || cut.ranges()->size() != shards * cut.parts())
    throw Error("it has {} ranges for {} shards of {} parts",
                cut.ranges()->size(), shards, cut.parts());
  int64_t held = 0;
  for (size_t index = 0; index < cut.ranges()->size(); ++index) {
    const fb::Range &range = *cut.ranges()->Get(index);
    if (range.begin() < 0 || range.size() < 0 ||
        range.size() > extent - range.begin())
      throw Error("a range of {} from {} lies outside the extent {}",
                  range.size(), range.begin(), extent);
    held = (index % cut.parts() ? held : 0) + range.size();
    if (held > extent)
      throw Error("a shard is larger than the extent {}", extent);
  }
}

void checkCuts(const fb::Tensor &tensor, const Mesh &mesh) {
  bool isGathered =
      tensor.role() == fb::Role::Output || tensor.role() == fb::Role::State;
  std::set<unsigned> dims, axes;
  if (tensor.holders())
    axes.insert(tensor.holders()->axis());
  for (const fb::Cut *cut : *tensor.cuts())
    within(fmt::format("the cut of dimension {}", cut->dim()), [&] {
      if (cut->dim() >= tensor.shape()->size() ||
          !dims.insert(cut->dim()).second)
        throw Error("the dimension is missing or already cut");
      uint64_t shards = 1;
      for (unsigned axis : *cut->axes()) {
        if (axis >= mesh.countAxes() || !axes.insert(axis).second)
          throw Error("mesh axis {} is missing or already used", axis);
        shards *= mesh.extent(axis);
      }
      int64_t extent = tensor.shape()->Get(cut->dim());
      checkRanges(*cut, extent, shards);
      if (isGathered && !covers(*cut, extent))
        throw Error("its ranges leave a gap");
    });
}

void checkHolders(const fb::Holders &holders, const Mesh &mesh) {
  std::span<const uint32_t> positions = spanOf(holders.positions());
  if (holders.axis() >= mesh.countAxes() || positions.empty() ||
      std::ranges::max(positions) >= mesh.extent(holders.axis()))
    throw Error("its holders are not in the mesh");
}

void checkTensor(const fb::Tensor &tensor, const Mesh &mesh) {
  if (tensor.role() > fb::Role::MAX)
    throw Error("role {} is unknown to this runtime", int(tensor.role()));
  if (bitsOf(tensor.dtype()) % 8 != 0)
    throw Error("this runtime cannot hold tensors of {}",
                nameOf(tensor.dtype()));
  checkAligned(tensor.shape());
  size_t bytes = bytesOf(tensor.dtype(), spanOf(tensor.shape()));
  size_t stored = spanOf(tensor.data()).size();
  if (tensor.role() == fb::Role::Constant && stored != bytes)
    throw Error("it stores {} bytes, and its shape needs {}", stored, bytes);
  if (tensor.holders())
    checkHolders(*tensor.holders(), mesh);
  if (tensor.cuts())
    checkCuts(tensor, mesh);
}

void checkEntry(const fb::Entry &entry, const fb::Program &program) {
  for (unsigned index : *entry.inputs())
    if (at(program.tensors(), index, "tensor").role() != fb::Role::Input)
      throw Error("tensor {} is not an input", index);
  for (unsigned index : *entry.outputs()) {
    fb::Role role = at(program.tensors(), index, "tensor").role();
    if (role != fb::Role::Output && role != fb::Role::State)
      throw Error("tensor {} is not an output", index);
  }
}

void checkKernel(const fb::Kernel &kernel) {
  checkAligned(kernel.arg_bytes());
  if (kernel.tasks() > maxSize || kernel.scratch_bytes() > maxSize)
    throw Error("a size is too large");
}

template <typename Tables, typename Check>
void checkEach(const Tables *tables, std::string_view noun, Check check) {
  for (const auto *table : *tables)
    within(fmt::format("{} '{}'", noun, table->name()->string_view()),
           [&] { check(*table); });
}

std::vector<const fb::Schedule *> scheduleOfEachRank(const fb::Program &program,
                                                     const Mesh &mesh) {
  std::vector<const fb::Schedule *> schedules(mesh.size());
  for (const fb::Schedule *schedule : *program.schedules())
    for (unsigned rank : *schedule->ranks()) {
      if (rank >= mesh.size())
        throw Error("a schedule names rank {}, and the mesh has {}", rank,
                    mesh.size());
      if (std::exchange(schedules[rank], schedule))
        throw Error("rank {} has two schedules", rank);
    }
  if (auto gap = std::ranges::find(schedules, nullptr); gap != schedules.end())
    throw Error("rank {} has no schedule", gap - schedules.begin());
  return schedules;
}

} // namespace

void validate(const fb::Program &program, const Mesh &mesh) {
  std::string_view target = program.target()->string_view();
  if (target != "cpu" && !target.starts_with("sm_"))
    throw Error("target '{}' is unknown to this runtime", target);
  checkEach(program.tensors(), "tensor",
            [&](const fb::Tensor &tensor) { checkTensor(tensor, mesh); });
  checkEach(program.entries(), "entry",
            [&](const fb::Entry &entry) { checkEntry(entry, program); });
  checkEach(program.kernels(), "kernel", checkKernel);

  std::vector<const fb::Schedule *> schedules =
      scheduleOfEachRank(program, mesh);
  for (size_t index = 0; index < program.schedules()->size(); ++index)
    within(fmt::format("schedule {}", index), [&] {
      validateSchedule(program, mesh, *program.schedules()->Get(index));
    });
  validateAgreement(program, mesh, schedules);
}

} // namespace fp8::rt
