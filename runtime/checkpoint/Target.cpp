//===- Target.cpp - Fills one shard from a saved tensor -------------------===//

#include "checkpoint/Target.h"

#include "checkpoint/Dequantize.h"
#include "support/Error.h"

#include <fmt/ranges.h>

#include <cmath>
#include <cstring>

namespace fp8::rt::checkpoint {

Target::Target(Shard wanted, const Manifest &manifest, const std::string &name)
    : shard(std::move(wanted)), manifest(manifest), name(name),
      saved(manifest.tensors.at(name)) {
  fb::DType dtype = shard.array.dtype;
  bool converts =
      isWideFloat(dtype) && (saved.quantization || isWideFloat(saved.dtype));
  if (shard.scaling && !saved.quantization)
    throw Error("tensor '{}' is saved as {} without scales, and a load never "
                "quantizes",
                name, nameOf(saved.dtype));
  if (saved.shapeInValues() != shard.whole ||
      (dtype != saved.dtype && !converts))
    throw Error("tensor '{}' is {} in '{}', but {} is wanted", name,
                describe(saved.dtype, saved.shapeInValues()),
                manifest.version > 0 ? manifestName : saved.pieces[0].file,
                describe(dtype, shard.whole));
  if (saved.quantization && !converts)
    checkCodes();
}

void Target::checkCodes() const {
  const Quantization &quantization = *saved.quantization;
  if (!shard.scaling)
    throw Error("tensor '{}' is quantized, and its codes mean nothing without "
                "their scales; load it as a quantized tensor or a wide float",
                name);
  auto describe = [](Packing packing, bool hasZeroPoints) {
    return fmt::format("{} {} zero points",
                       packing ? fmt::format("{} packed in dimension {}",
                                             packing.name(), packing.dim)
                               : "unpacked",
                       hasZeroPoints ? "with" : "without");
  };
  std::string found =
                  describe(quantization.packing, quantization.hasZeroPoints),
              wanted = describe(shard.scaling->packing,
                                shard.scaling->factors.size() > 1);
  if (found != wanted)
    throw Error("tensor '{}' is saved {}, but is wanted {}", name, found,
                wanted);

  std::vector<std::string> names = quantization.factorsOf(name);
  for (size_t factor = 0; factor < names.size(); ++factor) {
    fb::DType from = manifest.tensors.at(names[factor]).dtype,
              to = shard.scaling->factors[factor].dtype;
    if (from != to && !isWideFloat(to))
      throw Error("tensor '{}' is {}, but {} is wanted", names[factor],
                  nameOf(from), nameOf(to));
  }
}

void Target::order(Exchange &factors, Exchange &data) {
  const Array &array = shard.array;
  if (!saved.quantization) {
    Sink sink{array};
    if (array.dtype != saved.dtype)
      sink.convert = [&array](const Array &slab) {
        array.write(slab.as(array.dtype));
      };
    return data.want(name, shard.box, sink);
  }

  const Quantization &quantization = *saved.quantization;
  Box frame = quantization.grid.cellsOf(shard.box);
  for (const std::string &factor : quantization.factorsOf(name)) {
    cells.push_back(Array::allocate(manifest.tensors.at(factor).dtype, frame));
    factors.want(factor, frame, {cells.back()});
  }
  Sink sink{array};
  if (!shard.scaling)
    sink.convert = [&](const Array &slab) {
      Box box = quantization.packing.unpack(slab.frame).intersect(shard.box);
      array.write(dequantize(quantization, box, slab, cells).as(array.dtype));
    };
  data.want(name, quantization.packing.pack(shard.box), sink);
}

Array Target::gatherBlocks(size_t factor) const {
  const Array &from = cells[factor], &wanted = shard.scaling->factors[factor];
  Array to = Array::allocate(wanted.dtype, wanted.frame);
  const char *noun = factor == 0 ? "scales" : "zero points";
  size_t size = sizeOf(to.dtype);
  std::vector<bool> isSet(to.frame.size());
  auto take = [&](size_t block, size_t cell) {
    float value = factorAt(from, cell);
    bool isFirst = !isSet[block];
    isSet[block] = true;
    if (isFirst && from.dtype == to.dtype)
      std::memcpy(to.data + block * size, from.data + cell * size, size);
    else if (isFirst)
      convert(to.data + block * size, to.dtype,
              reinterpret_cast<const std::byte *>(&value), fb::DType::F32, 1);
    float held = factorAt(to, block);
    if (held == value || (std::isnan(held) && std::isnan(value)))
      return;
    if (isFirst)
      throw Error("tensor '{}' has the scale {}, which {} cannot hold", name,
                  value, nameOf(to.dtype));
    throw Error("tensor '{}' is saved with the {} {} and {} within one block "
                "of [{}] in the shard {}, and a load never quantizes; load it "
                "with smaller blocks, or as a wide float",
                name, noun, held, value, fmt::join(shard.scaling->block, ", "),
                shard.box.describe());
  };
  saved.quantization->grid.forEachOverlap(shard.box, shard.scaling->block,
                                          take);
  return to;
}

void Target::checkFactors() {
  if (!shard.scaling)
    return;
  for (size_t factor = 0; factor < cells.size(); ++factor)
    blocks.push_back(gatherBlocks(factor));
  cells.clear();
}

void Target::finish() const {
  for (size_t factor = 0; factor < blocks.size(); ++factor)
    shard.scaling->factors[factor].write(blocks[factor]);
}

} // namespace fp8::rt::checkpoint
