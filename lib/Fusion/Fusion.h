//===- Fusion.h - Which generics share a kernel -----------------*- C++ -*-===//
//
// A generic is either *inlined*, and recomputed wherever an element of it is
// read, or a *root*, computed once. A fusion is a set of roots over the same
// number of rows: a root with E results has E / rows of them in each row, one
// for each lane. A root that folds across lanes has one result in each row. A
// root may read another only where that was computed: in the same row and lane.
//
//===----------------------------------------------------------------------===//

#ifndef FP8_LIB_FUSION_FUSION_H
#define FP8_LIB_FUSION_FUSION_H

#include "Fusion/IndexSpace.h"
#include "Fusion/Reduction.h"

namespace mlir::fp8 {

/// Iteration i of a kernel's loop computes rows `step` * i + f, for each f in
/// `firsts`. Rows of one iteration share the elements that they have in common.
struct RowLoop {
  int64_t extent, step = 1;
  SmallVector<int64_t> firsts{0};
};

/// A root, and the point of it that a row and lane compute.
class Root {
public:
  Root(linalg::GenericOp op, int64_t rows) : Root(op, RowLoop{rows}, 0) {}
  Root(linalg::GenericOp op, const RowLoop &loop, int64_t first);

  /// The extents of the loops that rows and lanes run through, outermost first.
  static SmallVector<int64_t> getIterationShape(linalg::GenericOp op);

  /// Whether `op` only transposes, and moves the innermost dimension. It then
  /// runs in the order of its input, so that it can share a read with other
  /// users of that.
  static bool isTranspose(linalg::GenericOp op);

  int64_t getLanes() const { return space.getExtent(IndexSpace::kLane); }

  /// Whether each row has one value of it, after any fold.
  bool isPerRow() const { return isFold || getLanes() == 1; }

  /// Where `result` is written.
  AffineExpr getOffset(unsigned result) const;

  linalg::GenericOp op;
  bool isFold;
  IndexSpace space;
  /// The value of each of `op`'s loops; null for one that runs serially.
  Indices loops;
};

/// The value of each parallel loop of `result`'s op, at `offset` into it.
Indices getLoopsAt(OpResult result, AffineExpr offset, const IndexSpace &space);

/// The offset into `operand` at `loops`.
AffineExpr getOffsetAt(OpOperand &operand, ArrayRef<AffineExpr> loops,
                       const IndexSpace &space);

struct Fusion {
  /// In program order.
  SmallVector<linalg::GenericOp> roots;
  /// The root where the kernel stands.
  Operation *place;
  int64_t rows = 1;
  /// The tensors that its roots read, behind views and inlined ops.
  SetVector<Value> reads;
  /// Whether its first root updates state where it lies.
  bool isInPlace = false;
};

/// Whether `reads` hold state that `update`, which is in place, overwrites.
bool readsOldState(const SetVector<Value> &reads, const Fusion &update);

RowLoop getRowLoop(const Fusion &fusion);

struct Inlining {
  DenseSet<Operation *> inlined;
  /// Those with too much arithmetic to share a kernel with a transpose.
  DenseSet<Operation *> heavy;
};

Inlining chooseInlined(func::FuncOp func, bool fuse);

/// The number of rows that suits `ops` best, if any does.
std::optional<int64_t> chooseRows(ArrayRef<linalg::GenericOp> ops,
                                  const DenseSet<Operation *> &inlined);

struct FusionPlan : Inlining {
  /// Ordered by their places.
  SmallVector<Fusion> fusions;
};

FusionPlan planFusions(func::FuncOp func, bool fuse);

/// One read that a root makes. A null offset depends on data; a null tensor is
/// an index that a body computes with.
struct Read {
  Value tensor;
  AffineExpr offset;
};

SmallVector<Read> getReads(const Root &root,
                           const DenseSet<Operation *> &inlined);

} // namespace mlir::fp8

#endif // FP8_LIB_FUSION_FUSION_H
