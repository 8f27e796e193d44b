//===- Validate.cpp - Whether a manifest makes sense ----------------------===//

#include "checkpoint/Manifest.h"

#include "support/Context.h"
#include "support/DType.h"
#include "support/Limits.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

namespace fp8::rt::checkpoint {

static std::string describe(const Piece &piece) {
  return fmt::format("{} of {}", piece.box.describe(), piece.file);
}

/// Sweeps along the dimension that is cut most, and so compares few pairs.
static void checkDisjoint(std::span<const Piece> pieces, size_t dims) {
  size_t along = 0, most = 0;
  for (size_t dim = 0; dim < dims; ++dim) {
    std::set<int64_t> starts;
    for (const Piece &piece : pieces)
      starts.insert(piece.box.offsets[dim]);
    if (starts.size() > most)
      std::tie(along, most) = std::pair(dim, starts.size());
  }
  std::vector<const Piece *> sorted;
  for (const Piece &piece : pieces)
    if (piece.box.size() > 0)
      sorted.push_back(&piece);
  if (dims > 0)
    std::ranges::sort(sorted, {}, [&](const Piece *piece) {
      return std::pair(piece->box.offsets[along], piece);
    });

  for (auto a = sorted.begin(); a != sorted.end(); ++a)
    for (auto b = a + 1; b != sorted.end(); ++b) {
      const Box &first = (*a)->box, &second = (*b)->box;
      if (dims > 0 && second.offsets[along] >= first.end(along))
        break;
      if (first.overlaps(second))
        throw Error("the pieces {} and {} overlap", describe(**a),
                    describe(**b));
    }
}

void checkCover(const Shape &shape, std::span<const Piece> pieces) {
  checkLimit(pieces.size(), "pieces", maxPieces);
  for (const Piece &piece : pieces) {
    if (piece.box.offsets.size() != shape.size() ||
        piece.box.dims() != shape.size())
      throw Error("the piece of {} does not have {} dimensions", piece.file,
                  shape.size());
    if (!piece.box.fits(shape))
      throw Error("the piece {} does not lie within its shape [{}]",
                  describe(piece), fmt::join(shape, ", "));
  }
  checkDisjoint(pieces, shape.size());

  size_t covered = 0, all = Box::whole(shape).size();
  for (const Piece &piece : pieces)
    covered += piece.box.size();
  if (covered == all)
    return;
  constexpr size_t listed = 4;
  std::vector<std::string> some;
  for (const Piece &piece : pieces.first(std::min(pieces.size(), listed)))
    some.push_back(describe(piece));
  throw Error("a piece is missing: of its shape [{}], {} elements are in none "
              "of ({}{})",
              fmt::join(shape, ", "), all - covered, fmt::join(some, ", "),
              pieces.size() > listed ? ", ..." : "");
}

static void checkFileName(const std::string &name) {
  if (name.find_first_of(std::string_view("/\0", 2)) != std::string::npos ||
      !name.ends_with(".safetensors"))
    // Escaped, since a NUL would end the message.
    throw Error("{:?} is not a safetensors file within the checkpoint's folder",
                name);
}

static void checkFactors(const Manifest &manifest, const std::string &name,
                         const Tensor &codes) {
  const Quantization &quantization = *codes.quantization;
  Box values = Box::whole(quantization.grid.shape());
  quantization.packing.check(codes.dtype, values.dims());
  if (quantization.packing.pack(values).shape != codes.shape)
    throw Error("its codes {} do not hold values of shape [{}]",
                rt::describe(codes.dtype, codes.shape),
                fmt::join(values.shape, ", "));

  Shape cells = quantization.grid.cellsOf(values).shape;
  std::vector<fb::DType> types;
  for (const std::string &factor : quantization.factorsOf(name)) {
    auto found = manifest.tensors.find(factor);
    if (found == manifest.tensors.end())
      throw Error("it is quantized, but '{}' is missing", factor);
    const Tensor &tensor = found->second;
    if (tensor.shape != cells || tensor.quantization)
      throw Error("'{}' is {}, but its blocks need the shape [{}]", factor,
                  rt::describe(tensor.dtype, tensor.shape),
                  fmt::join(cells, ", "));
    types.push_back(tensor.dtype);
  }
  checkQuantizedTypes(codes.dtype, types);
}

static void checkTensor(const Manifest &manifest, const std::string &name,
                        const Tensor &tensor) {
  bytesOf(tensor.dtype, tensor.shape);
  std::vector<Piece> quoted = tensor.pieces;
  for (Piece &piece : quoted)
    piece.file = fmt::format("'{}'", piece.file);
  checkCover(tensor.shape, quoted);

  std::set<std::string_view> files;
  for (const Piece &piece : tensor.pieces) {
    checkFileName(piece.file);
    if (!manifest.files.contains(piece.file))
      throw Error("'{}' is not among the files", piece.file);
    if (!files.insert(piece.file).second)
      throw Error("it has two pieces in '{}'", piece.file);
  }
  if (tensor.quantization)
    checkFactors(manifest, name, tensor);
}

void Manifest::validate() const {
  for (const auto &[name, tensor] : tensors)
    within(fmt::format("tensor '{}'", name),
           [&] { checkTensor(*this, name, tensor); });
  for (const auto &[name, file] : files)
    checkFileName(name);
}

std::vector<std::string>
Quantization::factorsOf(const std::string &tensor) const {
  std::vector names{tensor + ".scale"};
  if (hasZeroPoints)
    names.push_back(tensor + ".zero_point");
  return names;
}

std::vector<std::string> Manifest::names() const {
  std::set<std::string> factors;
  std::vector<std::string> names;
  // A tensor's name sorts before those of its factors.
  for (const auto &[name, tensor] : tensors) {
    if (!factors.contains(name))
      names.push_back(name);
    if (tensor.quantization)
      for (std::string &factor : tensor.quantization->factorsOf(name))
        factors.insert(std::move(factor));
  }
  return names;
}

} // namespace fp8::rt::checkpoint
