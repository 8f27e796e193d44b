//===- TensorTable.cpp - A program's list of tensors ----------------------===//

#include "Pipelines/TensorTable.h"
#include "Dialect/Trained.h"
#include "fp8/Dialect/Stages.h"

namespace mlir::fp8 {
namespace {

/// The runs of the whole that make up `share` of the concatenation of `runs`.
SmallVector<Interval> takeShare(ArrayRef<Interval> runs, Interval share) {
  return llvm::map_to_vector(runs, [&](Interval run) {
    int64_t begin = std::clamp<int64_t>(share.begin, 0, run.size);
    int64_t end = std::clamp<int64_t>(share.begin + share.size, 0, run.size);
    share.begin -= run.size;
    return Interval{run.begin + begin, end - begin};
  });
}

/// Lists what each shard holds of a dimension, by dealing it out axis by axis.
void describeCut(fb::CutT &cut, int64_t extent, ArrayRef<Split> splits,
                 const Mesh &mesh) {
  const Split &first = splits.front();
  SmallVector<SmallVector<Interval>> shards(mesh.getSize(first.axis));
  for (auto [position, runs] : llvm::enumerate(shards))
    for (auto [part, chunk] :
         llvm::zip(first.getParts(extent), first.getParts(first.chunk)))
      runs.push_back(takeChunk(part, chunk.size, position));

  for (const Split &split : splits.drop_front())
    for (ArrayRef<Interval> outer : std::exchange(shards, {})) {
      Interval held{0, 0};
      for (Interval run : outer)
        held.size += run.size;
      for (int64_t position : llvm::seq(mesh.getSize(split.axis)))
        shards.push_back(
            takeShare(outer, takeChunk(held, split.chunk, position)));
    }

  for (const Split &split : splits)
    cut.axes.push_back(*mesh.find(split.axis));
  cut.parts = shards.front().size();
  for (ArrayRef<Interval> runs : shards)
    for (Interval run : runs)
      cut.ranges.emplace_back(run.begin, run.size);
}

std::vector<uint8_t> getBytes(DenseElementsAttr elements) {
  int64_t bytes = getElementBytes(elements.getElementType());
  std::vector<uint8_t> data;
  auto add = [&](const APInt &bits) {
    for (int64_t byte : llvm::seq(bytes))
      data.push_back(bits.getZExtValue() >> (8 * byte));
  };
  if (isa<FloatType>(elements.getElementType()))
    for (const APFloat &value : elements.getValues<APFloat>())
      add(value.bitcastToAPInt());
  else
    llvm::for_each(elements.getValues<APInt>(), add);
  return data;
}

} // namespace

unsigned TensorTable::intern(const Port &port) {
  static constexpr fb::Role kFileRoles[] = {fb::Role::Input, fb::Role::Output,
                                            fb::Role::Weight, fb::Role::State};
  SmallVector<int64_t> shape = port.getWholeShape(mesh);
  ShardingAttr sharding = port.resolveSharding(shape, mesh);
  auto [entry, isNew] =
      ports.try_emplace({static_cast<unsigned>(port.role),
                         StringAttr::get(port.type.getContext(), port.name),
                         port.type.clone(shape), sharding, port.stages},
                        program.tensors.size());
  if (!isNew)
    return entry->second;
  fb::TensorT &tensor = append(program.tensors);
  tensor.name = port.name;
  tensor.role = kFileRoles[static_cast<unsigned>(port.role)];
  tensor.dtype = getDType(port.type.getElementType());
  tensor.shape.assign(shape.begin(), shape.end());
  tensor.trained = isTrained(port);
  if (port.aliases)
    for (StringRef alias : port.aliases.getAsValueRange<StringAttr>())
      tensor.aliases.push_back(alias.str());
  if (std::optional<unsigned> axis = mesh.find(kStageAxis);
      axis && port.stages) {
    tensor.holders = std::make_unique<fb::HoldersT>();
    tensor.holders->axis = *axis;
    llvm::append_range(tensor.holders->positions, port.stages.asArrayRef());
  }
  for (auto [dim, extent] : llvm::enumerate(shape))
    if (!sharding.getSplits(dim).empty()) {
      append(tensor.cuts).dim = dim;
      describeCut(*tensor.cuts.back(), extent, sharding.getSplits(dim), mesh);
    }
  return entry->second;
}

unsigned TensorTable::intern(DenseElementsAttr elements) {
  auto [entry, isNew] = constants.try_emplace(elements, program.tensors.size());
  if (isNew) {
    fb::TensorT &tensor = append(program.tensors);
    tensor.name = "constant" + std::to_string(constants.size() - 1);
    tensor.role = fb::Role::Constant;
    tensor.dtype = getDType(elements.getElementType());
    tensor.shape = elements.getType().getShape();
    tensor.data = getBytes(elements);
  }
  return entry->second;
}

} // namespace mlir::fp8
