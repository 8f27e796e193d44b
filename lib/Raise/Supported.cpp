//===- Supported.cpp - The ops and types that the compiler takes ----------===//

#include "Raise/Supported.h"
#include "fp8/Dialect/Analysis.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"

namespace mlir::fp8 {
namespace {

constexpr int64_t kMaxDims = 16;
constexpr size_t kMaxBodyOps = 4096;
constexpr int64_t kMaxElements = int64_t(1) << 40;

bool isSupportedScalar(Type type) {
  return isFloat8(type) || isCombinable(type) || type.isIndex() ||
         isa<Float8E8M0FNUType>(type) || type.isSignlessInteger(1) ||
         type.isSignlessInteger(8) || type.isSignlessInteger(16);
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

bool hasPositiveDivisors(AffineExpr index) {
  return !index
              .walk([](AffineExpr part) {
                auto binary = dyn_cast<AffineBinaryOpExpr>(part);
                if (!binary || part.getKind() == AffineExprKind::Add)
                  return WalkResult::advance();
                auto constant = dyn_cast<AffineConstantExpr>(binary.getRHS());
                return WalkResult(success(
                    constant && (part.getKind() == AffineExprKind::Mul ||
                                 constant.getValue() > 0)));
              })
              .wasInterrupted();
}

/// Upstream's verifier tries only the first and the last iteration.
StringRef findLoopFault(linalg::LinalgOp op) {
  if (op.getBlock()->getOperations().size() > kMaxBodyOps)
    return " with a body of more than 4096 ops";
  SmallVector<int64_t> extents = op.getStaticLoopRanges();
  bool runs = llvm::all_of(extents, [](int64_t extent) { return extent > 0; });
  for (OpOperand &operand : op->getOpOperands()) {
    AffineMap map = op.getMatchingIndexingMap(&operand);
    for (auto [index, extent] :
         llvm::zip(map.getResults(), op.getShape(&operand))) {
      if (!hasPositiveDivisors(index))
        return " with an index that divides by less than 1";
      if (IndexRange range = getIndexRange(index, extents);
          runs && (range.min < 0 || range.max >= extent))
        return " with an index that may be out of bounds";
      if (op.isDpsInit(&operand) &&
          (isa<AffineDimExpr>(index) ? llvm::count(map.getResults(), index)
                                     : extent) != 1)
        return " with a result indexed by more than loops";
    }
    for (auto [loop, type] : llvm::enumerate(op.getIteratorTypesArray()))
      if (op.isDpsInit(&operand) &&
          map.isFunctionOfDim(loop) != linalg::isParallelIterator(type))
        return " with a result not indexed by exactly its parallel loops";
  }
  return "";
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
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return findLoopFault(structured);
  bool isKnown = isa_and_nonnull<Fp8Dialect>(op->getDialect()) ||
                 isa<func::ReturnOp, ShardableOpInterface>(op);
  if (isKnown && !isa<tensor::ExtractOp, NarrowOp, ParallelOp>(op))
    return "";
  return op->getDialect() && isElementOp(op)
             ? " outside the body of a linalg op"
             : " here";
}

std::string findSizeFault(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return "";
  if (tensor.getRank() > kMaxDims)
    return "more than " + std::to_string(kMaxDims) + " dimensions";
  double elements = 1;
  for (int64_t extent : tensor.getShape())
    elements *= std::max<int64_t>(extent, 1);
  return elements > kMaxElements ? "more than 2^40 elements" : "";
}

/// Folding would write out all its elements.
bool isLargeAndSparse(Operation *op) {
  constexpr int64_t kMostFolded = 1 << 20;
  SparseElementsAttr sparse;
  return matchPattern(op, m_Constant(&sparse)) &&
         sparse.getNumElements() > kMostFolded;
}

} // namespace

LogicalResult checkSizes(func::FuncOp func) {
  for (auto [index, type] : llvm::enumerate(func.getArgumentTypes()))
    if (std::string fault = findSizeFault(type); !fault.empty())
      return emitError(func.isExternal() ? func.getLoc()
                                         : func.getArgument(index).getLoc())
             << "argument " << index << " has " << fault << ": " << type;
  WalkResult result = func.walk([](Operation *op) -> WalkResult {
    for (Type type : op->getResultTypes())
      if (std::string fault = findSizeFault(type); !fault.empty())
        return op->emitOpError("gives ") << fault << ": " << type;
    if (isLargeAndSparse(op))
      return op->emitOpError("is not supported") << findFault(op);
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

std::string findTypeFault(Type type) {
  auto tensor = dyn_cast<TensorType>(type);
  if (!tensor)
    return isSupportedScalar(type) ? "" : "an unsupported type";
  if (!tensor.hasStaticShape())
    return "a dynamic shape";
  if (!isSupportedScalar(tensor.getElementType()))
    return "an unsupported element type";
  return findSizeFault(tensor);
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
      std::string fault = findTypeFault(type);
      if (fault.empty() && isa<TensorType>(type) && op->getParentOp() != func)
        fault = "a tensor inside a body";
      if (!fault.empty()) {
        op->emitOpError("gives ") << fault << ": " << type;
        isValid = false;
      }
    }
    if (isa<CollectiveOpInterface, AxisIndexOp, AllSliceOp, ViewOp, JoinOp,
            PackOp, BatchMatmulOp, CopyOp, LaunchOp, WaitOp>(op))
      func->setAttr(attr::kLocal, UnitAttr::get(func.getContext()));
    return WalkResult::advance();
  });
  if (isLocal(func) && !func.getOps<ReshardOp>().empty())
    return (*func.getOps<ReshardOp>().begin())
        .emitOpError("works on whole tensors, but this function is local");
  return success(isValid);
}

} // namespace mlir::fp8
