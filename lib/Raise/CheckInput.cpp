//===- CheckInput.cpp - Refuses what later stages cannot compile ----------===//

#include "fp8/Dialect/Program.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_CHECKINPUT
#include "fp8/Passes.h.inc"

namespace {

constexpr int64_t kMaxDims = 16;
constexpr int64_t kMaxElements = int64_t(1) << 40;

bool isSupportedScalar(Type type) {
  return isFloat8(type) || isCombinable(type) || type.isIndex() ||
         isa<Float8E8M0FNUType>(type) || type.isSignlessInteger(1) ||
         type.isSignlessInteger(8) || type.isSignlessInteger(16);
}

/// Why `type` cannot be compiled, or nothing.
std::string findFault(Type type) {
  auto tensor = dyn_cast<TensorType>(type);
  if (!tensor)
    return isSupportedScalar(type) ? "" : "an unsupported type";
  if (!tensor.hasStaticShape())
    return "a dynamic shape";
  if (!isSupportedScalar(tensor.getElementType()))
    return "an unsupported element type";
  if (tensor.getRank() > kMaxDims)
    return "more than " + std::to_string(kMaxDims) + " dimensions";
  double elements = 1;
  for (int64_t extent : tensor.getShape())
    elements *= std::max<int64_t>(extent, 1);
  return elements > kMaxElements ? "more than 2^40 elements" : "";
}

/// Whether a kernel can compute `op` for one element.
bool isElementOp(Operation *op) {
  if (isa<arith::ScalingExtFOp, arith::ScalingTruncFOp, math::IPowIOp,
          math::IsNormalOp, math::SincosOp>(op))
    return false;
  if (auto truncate = dyn_cast<arith::TruncFOp>(op);
      truncate && truncate.getRoundingmode())
    return false;
  // Normalization has expanded the one computation on e8m0: widening it.
  if (!isa<arith::BitcastOp, arith::SelectOp, arith::ConstantOp,
           tensor::ExtractOp>(op) &&
      !op->hasTrait<OpTrait::IsTerminator>() &&
      (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<Float8E8M0FNUType>) ||
       llvm::any_of(op->getResultTypes(), llvm::IsaPred<Float8E8M0FNUType>)))
    return false;
  return isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
         isa<NarrowOp, linalg::IndexOp, linalg::YieldOp, tensor::YieldOp,
             tensor::ExtractOp, affine::AffineApplyOp>(op);
}

/// Why `op` cannot be compiled where it stands, or nothing.
StringRef findFault(Operation *op) {
  if (!isa<func::FuncOp>(op->getParentOp()))
    return op->getDialect() && isElementOp(op) ? "" : " inside a body";
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isa<FloatAttr, IntegerAttr, DenseIntOrFPElementsAttr>(
               constant.getValue())
               ? ""
               : " with elements that are not written out";
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return slice->getNumOperands() == 1 ? "" : " with computed offsets";
  if (auto pad = dyn_cast<tensor::PadOp>(op)) {
    Value padding = pad.getConstantPaddingValue();
    auto isNegative = [](int64_t amount) { return amount < 0; };
    return padding && matchPattern(padding, m_Constant()) &&
                   llvm::none_of(pad.getStaticLow(), isNegative) &&
                   llvm::none_of(pad.getStaticHigh(), isNegative)
               ? ""
               : " with computed or negative padding";
  }
  if (auto structured = dyn_cast<linalg::LinalgOp>(op)) {
    for (OpOperand &init : structured.getDpsInitsMutable()) {
      AffineMap map = structured.getMatchingIndexingMap(&init);
      if (!map.isProjectedPermutation(/*allowZeroInResults=*/true))
        return " with a result indexed by more than loops";
      for (auto [loop, type] :
           llvm::enumerate(structured.getIteratorTypesArray()))
        if (map.isFunctionOfDim(loop) != linalg::isParallelIterator(type))
          return " with a result not indexed by exactly its parallel loops";
    }
    return "";
  }
  bool isKnown = isa_and_nonnull<Fp8Dialect>(op->getDialect()) ||
                 isa<func::ReturnOp, ShardableOpInterface>(op);
  if (isKnown && !isa<tensor::ExtractOp, NarrowOp, ParallelOp>(op))
    return "";
  return op->getDialect() && isElementOp(op)
             ? " outside the body of a linalg op"
             : " here";
}

LogicalResult checkBody(func::FuncOp func) {
  bool isValid = true;
  func.front().walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (StringRef fault = findFault(op); !fault.empty()) {
      op->emitOpError("is not supported") << fault;
      isValid = false;
      return WalkResult::skip();
    }
    for (Type type : op->getResultTypes()) {
      std::string fault = findFault(type);
      if (fault.empty() && isa<TensorType>(type) && op->getParentOp() != func)
        fault = "a tensor inside a body";
      if (!fault.empty()) {
        op->emitOpError("gives ") << fault << ": " << type;
        isValid = false;
      }
    }
    if (isa<CollectiveOpInterface, AxisIndexOp, AllSliceOp, ViewOp, PackOp,
            CopyOp, LaunchOp, WaitOp>(op))
      func->setAttr(attr::kLocal, UnitAttr::get(func.getContext()));
    return WalkResult::advance();
  });
  if (isLocal(func) && !func.getOps<ReshardOp>().empty())
    return (*func.getOps<ReshardOp>().begin())
        .emitOpError("works on whole tensors, but this function is local");
  return success(isValid);
}

/// Checks arguments and results, within a function and across a module.
class PortChecker {
public:
  explicit PortChecker(ModuleOp module) : mesh(Mesh::of(module)) {}

  LogicalResult check(func::FuncOp func) {
    for (BlockArgument argument : func.getArguments())
      if (failed(checkType(argument.getLoc(),
                           "argument " + Twine(argument.getArgNumber()),
                           argument.getType(),
                           func.getArgAttrDict(argument.getArgNumber()))))
        return failure();
    for (auto [index, type] : llvm::enumerate(func.getResultTypes()))
      if (failed(checkType(func.getLoc(), "result " + Twine(index), type,
                           func.getResultAttrDict(index))))
        return failure();
    if (failed(checkBody(func)))
      return failure();

    arguments.clear();
    results.clear();
    for (unsigned index : llvm::seq(func.getNumArguments())) {
      Port port = getArgumentPort(func, index);
      if (failed(checkPort(func, port, /*isResult=*/false)))
        return failure();
      func.setArgAttr(index, getRoleAttrName(port.role),
                      StringAttr::get(func.getContext(), port.name));
    }
    for (unsigned index : llvm::seq(func.getNumResults())) {
      Port port = getResultPort(func, index);
      if (failed(checkPort(func, port, /*isResult=*/true)))
        return failure();
      func.setResultAttr(index, getRoleAttrName(port.role),
                         StringAttr::get(func.getContext(), port.name));
    }
    return success();
  }

private:
  static LogicalResult checkType(Location loc, const Twine &what, Type type,
                                 DictionaryAttr attributes) {
    std::string fault = findFault(type);
    if (!isa<TensorType>(type))
      fault = "a type that is not a tensor";
    if (!fault.empty())
      return emitError(loc) << what << " has " << fault << ": " << type;
    if (attributes && llvm::count_if(kRoles, [&](Role role) {
                        return attributes.contains(getRoleAttrName(role));
                      }) > 1)
      return emitError(loc) << what << " has more than one role";
    return success();
  }

  LogicalResult checkPort(func::FuncOp func, const Port &port, bool isResult) {
    auto error = [&] {
      return emitError(func.getLoc()) << "'" << port.name << "' ";
    };
    if (!(isResult ? results : arguments)
             .try_emplace(port.name, port.role)
             .second)
      return error() << "names two " << (isResult ? "results" : "arguments");
    if (port.role != Role::Prepared && port.type.getEncoding())
      return error() << "has an encoding: " << port.type;

    SmallVector<int64_t> shape(port.type.getShape());
    if (isLocal(func))
      shape = port.getWholeShape(mesh);
    if (port.role == Role::Prepared)
      return success();
    if (shape.size() != port.type.getShape().size() ||
        llvm::any_of(shape, [](int64_t extent) { return extent < 0; }))
      return error() << "cannot be a shard of [" << ArrayRef(shape) << "]";
    ShardingAttr sharding = port.sharding;
    if (!sharding)
      sharding = ShardingAttr::get(func.getContext(), shape.size());
    if (failed(sharding.verifyFor(shape, mesh, error)))
      return failure();
    if (sharding.isPartial())
      return error() << "cannot be partial";
    if (isLocal(func))
      for (int64_t rank : getRanks(func))
        if (auto local =
                sharding.resolve(shape, mesh).getLocalShape(shape, mesh, rank);
            port.type.getShape() != ArrayRef(local))
          return error() << "is " << port.type << ", but rank " << rank
                         << "'s shard is " << port.type.clone(local);

    if (port.role != Role::Param && port.role != Role::State)
      return success();
    if (isResult && arguments.lookup(port.name) != Role::State)
      return error() << "is returned as state, but is no argument of that role";
    std::pair<Role, Type> declared{port.role, port.type.clone(shape)};
    auto first = shared.try_emplace(port.name, declared).first->second;
    if (first.first != port.role)
      return error() << "is both a parameter and state";
    if (first.second != declared.second)
      return error() << "is both " << first.second << " and "
                     << declared.second;
    return success();
  }

  Mesh mesh;
  /// The current function's.
  llvm::StringMap<Role> arguments, results;
  /// Weights and state, which all functions share.
  llvm::StringMap<std::pair<Role, Type>> shared;
};

struct CheckInput : impl::CheckInputBase<CheckInput> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    PortChecker ports(module);
    for (Operation &op : module) {
      auto func = dyn_cast<func::FuncOp>(op);
      if (isa<MeshOp>(op) ||
          (&op == getKernelModule(module) && module->hasAttr(attr::kTarget)))
        continue;
      if (!func)
        op.emitOpError("is not supported at the top of a module");
      else if (!func.getBody().hasOneBlock())
        emitError(func.getLoc())
            << "@" << func.getName() << " needs a body of one block";
      else if (succeeded(ports.check(func)))
        continue;
      signalPassFailure();
    }
  }
};

} // namespace
} // namespace mlir::fp8
