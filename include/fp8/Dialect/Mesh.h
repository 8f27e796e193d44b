//===- Mesh.h - Ranks, and how a dimension is dealt to them -----*- C++ -*-===//

#ifndef FP8_DIALECT_MESH_H
#define FP8_DIALECT_MESH_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::fp8 {

struct Interval {
  int64_t begin;
  int64_t size;

  auto operator<=>(const Interval &) const = default;
};

/// One mesh axis dealing out one dimension, `chunk` elements to a rank.
struct Split {
  static constexpr int64_t kOmitted = 0;

  unsigned dim;
  StringAttr axis;
  int64_t chunk;
  /// If not null, the ratio in which the dimension and each chunk are cut. A
  /// rank holds its chunk of each part in turn: as much as it would without.
  DenseI64ArrayAttr parts = {};

  /// The sum of `parts`, of which the dimension and the chunk are multiples.
  int64_t getPartsSum() const;
  /// Where each part lies among `extent` elements: the whole, a chunk or a
  /// shard.
  SmallVector<Interval> getParts(int64_t extent) const;

  bool operator==(const Split &) const = default;
  // NOLINTNEXTLINE(readability-identifier-naming): found by llvm::hash_combine.
  friend llvm::hash_code hash_value(const Split &split) {
    return llvm::hash_combine(split.dim, split.axis, split.chunk, split.parts);
  }
};

/// The chunk that torch.chunk picks for `extent` elements, moved in whole
/// granules.
int64_t getEvenChunk(int64_t extent, int64_t ranks, int64_t granule = 1);

/// The `position`th chunk of `whole`; short or empty if that runs out.
Interval takeChunk(Interval whole, int64_t chunk, int64_t position);

class Mesh {
public:
  static constexpr int64_t kMaxRanks = 65536;

  struct Axis {
    StringAttr name;
    int64_t size;
    bool operator==(const Axis &) const = default;
  };

  /// A single rank.
  Mesh() = default;

  /// The mesh of the module that is or holds `op`.
  static Mesh of(Operation *op);

  /// Reads "dp=2,tp=4".
  static FailureOr<Mesh> parse(StringRef text, Location loc);

  ArrayRef<Axis> getAxes() const { return axes; }
  std::optional<unsigned> find(StringRef axis) const;
  int64_t getNumRanks() const;

  /// An axis that the mesh lacks has one rank.
  int64_t getSize(StringRef axis) const;
  int64_t getPosition(StringRef axis, int64_t rank) const;

  /// What `rank` holds of a dimension after `splits`. With parts, only the size
  /// has a meaning.
  Interval getInterval(int64_t extent, ArrayRef<Split> splits,
                       int64_t rank) const;

  /// In the form that parse() reads, without axes of one rank.
  std::string str() const;

private:
  SmallVector<Axis> axes;
};

} // namespace mlir::fp8

#endif // FP8_DIALECT_MESH_H
