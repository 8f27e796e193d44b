//===- HoistTransposes.cpp - Transposes codes where they are cast ---------===//

#include "fp8/Dialect/Analysis.h"
#include "fp8/Dialect/Builders.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_HOISTTRANSPOSES
#include "fp8/Passes.h.inc"

namespace {

bool keepsOrder(Operation *op) {
  return isa_and_nonnull<ViewOp, BarrierOp, tensor::ExpandShapeOp,
                         tensor::CollapseShapeOp>(op);
}

/// The cast whose codes `tensor` holds, in their order.
CastOp findCast(Value tensor) {
  while (keepsOrder(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return tensor.getDefiningOp<CastOp>();
}

bool transposesMatrix(Operation *op) {
  auto transpose = dyn_cast<linalg::TransposeOp>(op);
  return transpose && transpose.getPermutation() == ArrayRef<int64_t>{1, 0};
}

/// What `transpose` would make of the codes of `cast`, straight after it.
Value transposeAfter(CastOp cast, Operation *transpose) {
  LocBuilder b(cast.getLoc(), cast->getNextNode());
  Value matrix = createView(b, cast, getShape(transpose->getOperand(0)));
  return createTranspose(b, matrix, {1, 0});
}

/// Whether the backward pass reads `codes` as they are, as a recomputed product
/// does. Both layouts would then stay in memory.
bool isKeptPlain(Value codes, bool isKept = false) {
  return llvm::any_of(codes.getUsers(), [&](Operation *user) {
    if (keepsOrder(user))
      return isKeptPlain(user->getResult(0), isKept || isa<BarrierOp>(user));
    return isKept && !transposesMatrix(user);
  });
}

void hoistWithin(func::FuncOp func) {
  for (auto op : llvm::to_vector(func.getOps<linalg::TransposeOp>()))
    if (CastOp cast = findCast(op.getInput());
        cast && transposesMatrix(op) && !isKeptPlain(cast))
      op->getResult(0).replaceAllUsesWith(transposeAfter(cast, op));
}

/// Codes that one class of ranks passes from `main` to `backward`.
struct Saved {
  OpOperand *result;
  BlockArgument argument;

  bool isOnlyTransposed() const {
    SmallVector<OpOperand *> uses = getUsesThroughViews(argument);
    return findCast(result->get()) && !uses.empty() &&
           llvm::all_of(uses, [&](OpOperand *use) {
             return transposesMatrix(use->getOwner()) && isRead(*use) &&
                    use->get().getType() == uses.front()->get().getType();
           });
  }

  /// The port keeps its shape, to which its sharding refers.
  void transpose() const {
    SmallVector<OpOperand *> uses = getUsesThroughViews(argument);
    Value codes =
        transposeAfter(findCast(result->get()), uses.front()->getOwner());
    LocBuilder b(codes.getLoc(), result->getOwner());
    result->set(createView(b, codes, getShape(argument)));
    for (OpOperand *use : uses) {
      Value matrix = use->getOwner()->getResult(0);
      b.setInsertionPoint(use->getOwner());
      matrix.replaceAllUsesWith(createView(b, argument, getShape(matrix)));
    }
  }
};

/// Ranks may hand each other their copies of a saved tensor, so all classes
/// must lay it out alike.
void hoistBetweenEntries(ModuleOp module) {
  DenseMap<Attribute, func::FuncOp> backwards;
  for (auto func : module.getOps<func::FuncOp>())
    if (getEntryName(func) == "backward")
      backwards[func->getAttr(attr::kRanks)] = func;

  llvm::MapVector<StringAttr, SmallVector<Saved>> byName;
  for (auto main : module.getOps<func::FuncOp>()) {
    func::FuncOp backward = backwards.lookup(main->getAttr(attr::kRanks));
    if (!backward || getEntryName(main) != "main")
      continue;
    for (OpOperand &result : main.front().getTerminator()->getOpOperands()) {
      std::string name = getResultPort(main, result.getOperandNumber()).name;
      if (BlockArgument argument = findArgument(backward, name);
          argument && StringRef(name).starts_with("saved."))
        byName[StringAttr::get(module.getContext(), name)].push_back(
            {&result, argument});
    }
  }
  for (ArrayRef<Saved> classes : byName.values())
    if (llvm::all_of(classes, std::mem_fn(&Saved::isOnlyTransposed)))
      llvm::for_each(classes, std::mem_fn(&Saved::transpose));
}

struct HoistTransposes : impl::HoistTransposesBase<HoistTransposes> {
  void runOnOperation() override {
    hoistBetweenEntries(getOperation());
    for (auto func : getOperation().getOps<func::FuncOp>()) {
      hoistWithin(func);
      eraseDeadOps(func);
    }
  }
};

} // namespace
} // namespace mlir::fp8
