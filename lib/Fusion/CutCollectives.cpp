//===- CutCollectives.cpp - Pieces of a collective, beside their product --===//
//
// A forward product and the sum over ranks that follows it, or a gather and the
// products that read it, have nothing else to run beside. So both are cut along
// their tokens, and one piece travels while another is multiplied. A piece has
// some tokens of each rank's chunk.
//
//===----------------------------------------------------------------------===//

#include "Cost/Stopwatch.h"
#include "fp8/Dialect/Builders.h"
#include "fp8/Dialect/Stages.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_CUTCOLLECTIVES
#include "fp8/Passes.h.inc"

namespace {

/// Whether none of `products`, which are in order, needs another's result.
bool areIndependent(ArrayRef<ScaledMatmulOp> products) {
  DenseSet<Operation *> dependents;
  for (Operation *op = products.front(); op != products.back()->getNextNode();
       op = op->getNextNode()) {
    bool isProduct = llvm::is_contained(products, op);
    bool depends = llvm::any_of(getAllOperands(op), [&](Value operand) {
      return dependents.contains(operand.getDefiningOp());
    });
    if (isProduct && depends)
      return false;
    if (isProduct || depends)
      dependents.insert(op);
  }
  return true;
}

/// Dimension `dim` as `chunks` × `pieces` × the rest.
struct Cut {
  unsigned dim;
  int64_t chunks, pieces;

  SmallVector<int64_t> expand(ArrayRef<int64_t> whole) const {
    return {ShapedType::getNumElements(whole.take_front(dim)) * chunks, pieces,
            ShapedType::getNumElements(whole.drop_front(dim)) / chunks /
                pieces};
  }

  RankedTensorType shrink(Value whole) const {
    SmallVector<int64_t> shape(getShape(whole));
    shape[dim] /= pieces;
    return getTensorType(whole).clone(shape);
  }

  Value take(LocBuilder &b, Value whole, int64_t piece) const {
    Value all = createView(b, whole, expand(getShape(whole)));
    return createView(b, createSlice(b, all, 1, {piece, 1}),
                      shrink(whole).getShape());
  }

  void replace(LocBuilder &b, Value whole, ValueRange parts) const {
    SmallVector<int64_t> shape = expand(getShape(whole));
    std::swap(shape[0], shape[1]);
    Value joined = JoinOp::create(b, getTensorType(whole).clone(shape), parts);
    whole.replaceAllUsesWith(
        createView(b, createTranspose(b, joined, {1, 0, 2}), getShape(whole)));
  }

  /// Whether pieces of `op` are equal, and cut no block of its input's scales.
  bool fits(ScaledMatmulOp op) const {
    ArrayRef<int64_t> shape = getShape(op);
    if (op.getProduct() != Product::Forward || dim + 1 >= shape.size() ||
        getNumElements(op) == 0 || getNumElements(op.getLhs()) == 0 ||
        op.getLhsLayout() || shape[dim] % (chunks * pieces) != 0 ||
        getTensorBytes(op.getType()) % (chunks * pieces * kAlignment) != 0)
      return false;
    Value scales = op.getLhsScales();
    return !scales || getShape(scales)[dim] == 1 ||
           shape[dim] / chunks / pieces % op.getLhsBlockAttr()[dim] == 0;
  }

  /// `op` on one piece of its input.
  Value multiply(LocBuilder &b, ScaledMatmulOp op, Value input,
                 int64_t piece) const {
    Scaled lhs = op.getScaledLhs();
    lhs.data = input;
    if (lhs.scales && getShape(lhs.scales)[dim] > 1)
      lhs.scales = take(b, lhs.scales, piece);
    return ScaledMatmulOp::create(b, shrink(op), op.getLayer(),
                                  Product::Forward, lhs, op.getScaledRhs(),
                                  op.getBias());
  }
};

class Cutter {
public:
  Cutter(ModuleOp module, const Machine &machine, int64_t asked)
      : stopwatch(module, machine), mesh(Mesh::of(module)), asked(asked) {}

  void run(func::FuncOp func) {
    frozen = findFrozenValues(func);
    for (Operation *op : llvm::to_vector(func.getOps<CollectiveOpInterface>()))
      TypeSwitch<Operation *>(op)
          .Case<AllReduceOp, ReduceScatterOp, AllGatherOp>([&](auto each) {
            // A narrow wire's scales would change with the pieces.
            if (each.getWire() == Wire::None && op->getNumOperands() == 1 &&
                !frozen.contains(op->getResult(0)))
              cut(each);
          });
  }

private:
  /// The pieces that save most time, if any do.
  std::optional<Cut> choose(Operation *collective,
                            ArrayRef<ScaledMatmulOp> products, unsigned dim,
                            int64_t chunks) {
    const Machine &machine = stopwatch.machine;
    // Each piece costs launches, and reads the weights again.
    double work = 0, overhead = machine.linkTime + machine.launchTime;
    for (ScaledMatmulOp product : products) {
      work += stopwatch.time(product);
      overhead += machine.timeKernel(0, countBytes(product.getRhs()));
    }
    double hidden = std::min(work, stopwatch.time(collective));
    double copying =
        machine.timeKernel(0, 2 * countBytes(products.front()->getOperand(0)));

    std::optional<Cut> best;
    double most = 0;
    for (int64_t pieces :
         asked ? SmallVector<int64_t>{asked} : SmallVector<int64_t>{2, 4, 8}) {
      Cut cut{dim, chunks, pieces};
      double gain = static_cast<double>(pieces - 1) *
                        (hidden / static_cast<double>(pieces) - overhead) -
                    copying;
      if ((asked || gain > most) &&
          llvm::all_of(products, [&](auto op) { return cut.fits(op); })) {
        best = cut;
        most = gain;
      }
    }
    if (asked && !best)
      reportNote(products.front(), "its tokens do not divide into " +
                                       Twine(asked) + " aligned pieces");
    return best;
  }

  /// A copy of `op` on one piece.
  template <typename Op>
  static Value exchange(LocBuilder &b, Op op, const Cut &cut, Value piece) {
    auto copy = cast<Op>(b.clone(*op));
    copy->setOperand(0, piece);
    copy->getResult(0).setType(cut.shrink(op->getResult(0)));
    if constexpr (!std::is_same_v<Op, AllReduceOp>)
      copy.setChunk(op.getChunk() / cut.pieces);
    return copy->getResult(0);
  }

  template <typename Op>
  void cutSum(Op op, unsigned dim, int64_t chunks, int64_t resultChunks) {
    auto product = op->getOperand(0).template getDefiningOp<ScaledMatmulOp>();
    if (!product || !product->hasOneUse() ||
        product.getProduct() != Product::Forward)
      return;
    std::optional<Cut> cut = choose(op, product, dim, chunks);
    if (!cut)
      return;
    LocBuilder b(product.getLoc(), op);
    SmallVector<Value> sums;
    for (int64_t piece : llvm::seq(cut->pieces)) {
      Value input = cut->take(b, product.getLhs(), piece);
      sums.push_back(
          exchange(b, op, *cut, cut->multiply(b, product, input, piece)));
    }
    Cut{dim, resultChunks, cut->pieces}.replace(b, op->getResult(0), sums);
    op.erase();
    product.erase();
  }

  void cut(AllReduceOp op) {
    ArrayRef<int64_t> shape = getShape(op.getOperand(0));
    if (shape.size() > 1)
      cutSum(op, llvm::max_element(shape.drop_back()) - shape.begin(), 1, 1);
  }

  template <typename Op>
  bool isEven(Op op, Value whole) const {
    return getShape(whole)[op.getDim()] ==
           op.getChunkAttr().getInt() * mesh.getSize(op.getAxis());
  }

  void cut(ReduceScatterOp op) {
    if (isEven(op, op.getInput()))
      cutSum(op, op.getDim(), mesh.getSize(op.getAxis()), 1);
  }

  void cut(AllGatherOp op) {
    SmallVector<ScaledMatmulOp> products;
    for (OpOperand &use : op->getUses()) {
      auto product = dyn_cast<ScaledMatmulOp>(use.getOwner());
      if (!product || &use != &product.getLhsMutable() ||
          product.getProduct() != Product::Forward)
        return;
      products.push_back(product);
    }
    if (products.empty() || !isEven(op, op))
      return;
    llvm::sort(products, [](Operation *a, Operation *b) {
      return a->isBeforeInBlock(b);
    });
    if (!areIndependent(products))
      return;
    std::optional<Cut> cut =
        choose(op, products, op.getDim(), mesh.getSize(op.getAxis()));
    if (!cut)
      return;

    // Scales and weights that travel too must not queue behind the pieces.
    ScaledMatmulOp first = products.front();
    hoistOperands(llvm::to_vector_of<Operation *>(products), first);
    LocBuilder b(op.getLoc(), first);
    Cut own{cut->dim, 1, cut->pieces};
    auto inputs =
        llvm::map_to_vector(llvm::seq(cut->pieces), [&](int64_t piece) {
          return exchange(b, op, *cut, own.take(b, op.getInput(), piece));
        });
    SmallVector<SmallVector<Value>> results(products.size());
    for (auto [piece, input] : llvm::enumerate(inputs))
      for (auto [product, parts] : llvm::zip(products, results)) {
        b.setLoc(product.getLoc());
        parts.push_back(
            cut->multiply(b, product, input, static_cast<int64_t>(piece)));
      }
    for (auto [product, parts] : llvm::zip(products, results))
      cut->replace(b, product, parts);
    for (ScaledMatmulOp product : products)
      product.erase();
    op.erase();
  }

  Stopwatch stopwatch;
  Mesh mesh;
  int64_t asked;
  DenseSet<Value> frozen;
};

struct CutCollectives : impl::CutCollectivesBase<CutCollectives> {
  using CutCollectivesBase::CutCollectivesBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<Target> parsed =
        Target::parse(target, UnknownLoc::get(&getContext()));
    if (failed(parsed))
      return signalPassFailure();
    const Machine &machine = Machine::of(*parsed);
    if (pieces == 1 || (pieces == 0 && !machine.overlaps))
      return;

    // Ranks that differ in their shapes might choose differently.
    auto stageRanks = Mesh::of(module).getNumRanks() / getStageCount(module);
    for (auto func : module.getOps<func::FuncOp>()) {
      if (std::ssize(getRanks(func)) == stageRanks &&
          !module->hasAttr(attr::kPerReplica))
        Cutter(module, machine, pieces).run(func);
      else if (pieces)
        reportNote(
            module, "overlap-pieces",
            "ranks may differ in their shapes, so collectives stay whole");
    }
  }
};

} // namespace
} // namespace mlir::fp8
