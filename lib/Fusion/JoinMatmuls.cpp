//===- JoinMatmuls.cpp - One product for layers that share their input ----===//
//
// Their weights are stacked, once, at load, and each row keeps its scale. No
// choice looks at the number of tokens, so programs for all shapes still share
// their weights.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Trained.h"
#include "Fusion/Matmuls.h"
#include "fp8/Dialect/Analysis.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_JOINMATMULS
#include "fp8/Passes.h.inc"

namespace {

/// Whether each of the weight's blocks would stay whole, and the target's
/// library would run the product as fast as before.
bool canJoin(ScaledMatmulOp op, bool isGpu) {
  Scaled weight = op.getScaledRhs();
  if (op.getProduct() != Product::Forward || getNumElements(weight.data) == 0 ||
      getTensorType(weight.data).getEncoding() || op.getLhsLayout() ||
      weight.layout)
    return false;
  if (!isGpu || !weight.scales)
    return true;
  int64_t rows = weight.block[0];
  return rows != kWholeDim && getShape(weight.data)[0] % rows == 0;
}

bool areAlike(ScaledMatmulOp a, ScaledMatmulOp b) {
  auto describe = [](ScaledMatmulOp op) {
    Value scales = op.getRhsScales();
    return std::tuple(
        op.getLhsScales(), op.getLhsBlockAttr(), getElementTypeOrSelf(op),
        getElementTypeOrSelf(op.getRhs()),
        scales ? getElementTypeOrSelf(scales) : Type(), op.getRhsBlockAttr(),
        op.getFormatAttr(), !op.getZeroPoints(), !op.getBias());
  };
  return describe(a) == describe(b);
}

/// Whether what `op` needs can move before `anchor`. Collectives stay in the
/// order on which all ranks agree.
bool canPrecede(Operation *op, Operation *anchor) {
  return llvm::all_of(getAllOperands(op), [&](Value operand) {
    Operation *source = operand.getDefiningOp();
    return !source || source->isBeforeInBlock(anchor) ||
           (!isa<CollectiveOpInterface>(source) && canPrecede(source, anchor));
  });
}

void join(ArrayRef<ScaledMatmulOp> members, bool isGpu) {
  ScaledMatmulOp first = members.front();
  hoistOperands(llvm::to_vector_of<Operation *>(members), first);
  LocBuilder b(first.getLoc(), first);
  SmallVector<Value> data, scales, zeroPoints, biases;
  SmallVector<StringRef> names;
  Scaled weight;
  for (ScaledMatmulOp member : members) {
    weight = member.getScaledRhs();
    if (weight.scales && !isGpu)
      weight = repeatForRows(b, weight);
    data.push_back(weight.data);
    scales.push_back(weight.scales);
    zeroPoints.push_back(weight.zeroPoints);
    biases.push_back(member.getBias());
    names.push_back(member.getLayer());
  }
  auto stack = [&](ArrayRef<Value> tensors) -> Value {
    return tensors.front() ? tensor::ConcatOp::create(b, 0, tensors) : Value();
  };
  weight.data = stack(data);
  weight.scales = stack(scales);
  weight.zeroPoints = stack(zeroPoints);
  Value bias = stack(biases);

  SmallVector<int64_t> shape(getShape(first));
  shape.back() = getShape(weight.data)[0];
  std::string name = llvm::join(names, " + ");
  Value joined = ScaledMatmulOp::create(b, first.getType().clone(shape), name,
                                        Product::Forward, first.getScaledLhs(),
                                        weight, bias);
  Interval run{0, 0};
  for (ScaledMatmulOp member : members) {
    run = {run.begin + run.size, getShape(member).back()};
    b.setLoc(member.getLoc());
    member.replaceAllUsesWith(createSlice(b, joined, shape.size() - 1, run));
    reportLayer(member, "joined", name);
  }
  for (ScaledMatmulOp member : members)
    member.erase();
}

void joinMatmuls(func::FuncOp func, bool isGpu) {
  DenseSet<Value> frozen = findFrozenValues(func);
  // A weight that something else reads would be in memory twice.
  auto isOwnWeight = [&](Value tensor) {
    return frozen.contains(tensor) && tensor.hasOneUse();
  };
  using Group = SmallVector<ScaledMatmulOp>;
  llvm::MapVector<Value, SmallVector<Group, 1>> groupsOfInput;
  for (auto op : func.getOps<ScaledMatmulOp>()) {
    if (!canJoin(op, isGpu) || frozen.contains(op.getLhs()) ||
        !isOwnWeight(op.getRhs()) ||
        !llvm::all_of(op->getOperands(), [&](Value operand) {
          return operand == op.getLhs() || operand == op.getLhsScales() ||
                 frozen.contains(operand);
        }))
      continue;
    auto &groups = groupsOfInput[op.getLhs()];
    Group *group = llvm::find_if(groups, [&](const Group &each) {
      return areAlike(each.front(), op) && canPrecede(op, each.front());
    });
    if (group == groups.end())
      group = &groups.emplace_back();
    group->push_back(op);
  }
  for (ArrayRef<Group> groups : groupsOfInput.values())
    for (const Group &group : groups)
      if (group.size() > 1)
        join(group, isGpu);
}

struct JoinMatmuls : impl::JoinMatmulsBase<JoinMatmuls> {
  using JoinMatmulsBase::JoinMatmulsBase;

  void runOnOperation() override {
    FailureOr<Target> parsed =
        Target::parse(target, UnknownLoc::get(&getContext()));
    if (failed(parsed))
      return signalPassFailure();
    // Another entry, or a sibling program that trains, may read a weight alone.
    ModuleOp module = getOperation();
    for (auto func : module.getOps<func::FuncOp>())
      if (getEntryName(func) != "main" || holdsTrainedWeights(func))
        return;
    for (auto func : module.getOps<func::FuncOp>())
      joinMatmuls(func, parsed->isGpu());
  }
};

} // namespace
} // namespace mlir::fp8
