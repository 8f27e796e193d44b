//===- FormKernels.cpp - Replaces generics by launches of kernels ---------===//

#include "Fusion/Buffers.h"
#include "Fusion/InPlace.h"
#include "Fusion/KernelBuilder.h"
#include "fp8/Dialect/Options.h"
#include "fp8/Passes.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_FORMKERNELS
#include "fp8/Passes.h.inc"

namespace {

/// The nested module of kernels, which holds each distinct one once.
class KernelTable {
public:
  explicit KernelTable(ModuleOp program)
      : module(ModuleOp::create(program.getLoc(), kKernelModule)) {
    program.push_back(module);
  }

  SymbolRefAttr intern(OwningOpRef<func::FuncOp> kernel) {
    (void)applyPatternsGreedily(*kernel, FrozenRewritePatternSet());
    IRRewriter rewriter(kernel->getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, *kernel);

    std::string text;
    llvm::raw_string_ostream stream(text);
    kernel->print(stream,
                  OpPrintingFlags().printGenericOpForm().assumeVerified());
    func::FuncOp &interned = byText[text];
    if (!interned) {
      interned = kernel.release();
      interned.setName("kernel" + std::to_string(byText.size() - 1));
      module.push_back(interned);
    }
    return SymbolRefAttr::get(module.getSymNameAttr(),
                              SymbolRefAttr::get(interned));
  }

private:
  ModuleOp module;
  llvm::StringMap<func::FuncOp> byText;
};

/// Whether the block that finishes `first` last may go on to do `second`, which
/// saves a GPU the launch of a second stage of a reduction.
bool canChain(const Fusion &first, const Fusion &second) {
  auto isOfFirst = [&](Value tensor) {
    return llvm::is_contained(first.roots, stripViews(tensor).getDefiningOp());
  };
  for (Operation *op = first.place; op != second.place; op = op->getNextNode())
    if (isStep(op) || (isa<BarrierOp>(op) && isOfFirst(op->getOperand(0))))
      return false;
  if (first.isInPlace && readsOldState(second.reads, first))
    return false;
  return second.rows == 1 && llvm::any_of(second.roots, foldsAcrossLanes) &&
         llvm::any_of(second.reads, isOfFirst);
}

/// The results of roots that something outside their fusion reads.
DenseSet<Value> findStored(func::FuncOp func, const FusionPlan &plan) {
  DenseSet<Value> stored;
  for (const Fusion &fusion : plan.fusions)
    for (Value tensor : fusion.reads)
      if (!llvm::is_contained(fusion.roots, tensor.getDefiningOp()))
        stored.insert(tensor);
  for (Operation &op : func.front())
    if (!isa<linalg::GenericOp, ViewOp>(op))
      stored.insert_range(llvm::map_range(op.getOperands(), stripViews));
  return stored;
}

/// Launches a kernel that runs `fusions` in turn. Returns the tensors that the
/// launch's results stand for.
std::pair<LaunchOp, SmallVector<Value>>
createLaunch(ArrayRef<Fusion> fusions, const FusionPlan &plan,
             const DenseSet<Value> &stored, KernelTable &kernels) {
  SetVector<Value> inputs;
  SmallVector<Value> outputs, overwritten;
  for (const Fusion &fusion : fusions)
    inputs.insert_range(fusion.reads);
  if (fusions.front().isInPlace)
    overwritten = linalg::GenericOp(fusions.front().roots.front()).getOutputs();
  inputs.set_subtract(overwritten);
  for (const Fusion &fusion : fusions)
    for (linalg::GenericOp root : fusion.roots)
      for (Value result : root.getResults()) {
        inputs.remove(result);
        if ((fusion.isInPlace && root == fusion.roots.front()) ||
            stored.contains(result))
          outputs.push_back(result);
      }
  auto tensors =
      llvm::to_vector_of<Value>(llvm::concat<const Value>(inputs, outputs));
  Operation *last = fusions.back().place;
  LocBuilder b(last->getLoc(), last->getContext());
  OwningOpRef<func::FuncOp> kernel = enterKernel(b, tensors);
  DenseMap<Value, Value> buffers;
  for (auto [tensor, buffer] : llvm::zip(tensors, kernel->getArguments()))
    buffers[tensor] = buffer;
  for (auto [state, next] : llvm::zip(overwritten, outputs))
    buffers.insert({state, buffers.lookup(next)});
  for (const Fusion &fusion : fusions)
    emitFusion(b, fusion, plan.inlined, buffers);

  b.setInsertionPoint(last);
  return {LaunchOp::create(b, ValueRange(outputs).getTypes(),
                           kernels.intern(std::move(kernel)),
                           inputs.getArrayRef(), overwritten),
          outputs};
}

/// The op that adds `tensor` to another like it, if that is its only use.
linalg::GenericOp findOnlySum(Value tensor) {
  auto op = tensor.hasOneUse()
                ? dyn_cast<linalg::GenericOp>(*tensor.user_begin())
                : nullptr;
  bool adds = op && linalg::isaElemwiseSingleBinaryOpInterface(op) &&
              isa<arith::AddFOp>(op.getBody()->front()) &&
              llvm::all_equal(op->getOperandTypes());
  return adds && llvm::is_contained(op.getInputs(), tensor) ? op : nullptr;
}

void launchInPlaceKernels(func::FuncOp func, bool fuse, KernelTable &kernels) {
  IRRewriter rewriter(func);
  for (auto op : llvm::to_vector(func.getOps<OverwriteOp>())) {
    rewriter.setInsertionPoint(op);
    rewriter.replaceOpWithNewOp<LaunchOp>(
        op, op.getType(), kernels.intern(createOverwriteKernel(op)),
        ValueRange{op.getUpdate(), op.getPosition()}, op.getInput());
  }
  for (auto op : llvm::to_vector(func.getOps<EmbeddingGradOp>())) {
    // A table that is tied to a layer adds its rows to that layer's gradient.
    linalg::GenericOp sum = fuse ? findOnlySum(op) : nullptr;
    Operation *last = sum ? sum.getOperation() : op;
    LocBuilder b(op.getLoc(), last);
    Value start =
        sum ? sum->getOperand(sum->getOperand(0) == op.getResult())
            : createMap(b, op.getType(), {}, [&](LocBuilder &b, ValueRange) {
                return arith::ConstantOp::create(
                    b, b.getZeroAttr(getElementTypeOrSelf(op)));
              });
    rewriter.replaceOp(
        last, LaunchOp::create(b, op.getType(),
                               kernels.intern(createScatterKernel(op)),
                               ValueRange{op.getRows(), op.getIds()}, start));
    if (sum)
      op.erase();
  }
}

void formKernels(func::FuncOp func, bool fuse, bool chain,
                 KernelTable &kernels) {
  launchInPlaceKernels(func, fuse, kernels);
  FusionPlan plan = planFusions(func, fuse);
  DenseSet<Value> stored = findStored(func, plan);
  // A generic may be an operand only of bodies that ignore it.
  auto isNeeded = [&](const Fusion &fusion) {
    return llvm::any_of(fusion.roots, [&](Operation *root) {
      return llvm::any_of(root->getResults(), [&](Value result) {
        return stored.contains(result);
      });
    });
  };

  // Kernels are built from the generics, so those stay wired up until the end.
  SmallVector<std::pair<LaunchOp, SmallVector<Value>>> launches;
  for (ArrayRef<Fusion> rest = plan.fusions; !rest.empty();) {
    size_t count =
        chain && rest.size() > 1 && canChain(rest[0], rest[1]) ? 2 : 1;
    if (llvm::any_of(rest.take_front(count), isNeeded))
      launches.push_back(
          createLaunch(rest.take_front(count), plan, stored, kernels));
    rest = rest.drop_front(count);
  }
  for (auto &[launch, outputs] : launches)
    for (auto [output, result] : llvm::zip(outputs, launch.getResults())) {
      output.replaceAllUsesWith(result);
      for (Operation *user : result.getUsers())
        if (isa<ViewOp>(user))
          user->moveAfter(launch);
    }

  for (auto generic : llvm::to_vector(func.getOps<linalg::GenericOp>()))
    generic->dropAllReferences();
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(func.front())))
    if (isa<linalg::GenericOp>(op) || isOpTriviallyDead(&op))
      op.erase();

  IRRewriter rewriter(func);
  for (auto barrier : llvm::to_vector(func.getOps<BarrierOp>()))
    rewriter.replaceOp(barrier, barrier.getInput());
}

struct FormKernels : impl::FormKernelsBase<FormKernels> {
  using FormKernelsBase::FormKernelsBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<Target> target = Target::of(module);
    if (failed(target))
      return signalPassFailure();
    if (Operation *taken = module.lookupSymbol(kKernelModule)) {
      emitError(taken->getLoc())
          << "the name @" << kKernelModule << " is reserved";
      return signalPassFailure();
    }
    KernelTable kernels(module);
    for (auto func : module.getOps<func::FuncOp>())
      formKernels(func, fuse, fuse && target->isGpu(), kernels);
  }
};

} // namespace
} // namespace mlir::fp8
