//===- Dialect.cpp - The fp8 dialect and its discardable attributes -------===//

#include "fp8/Dialect/Program.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"

#include "fp8/Dialect/Dialect.cpp.inc"
#include "fp8/Dialect/Enums.cpp.inc"
#include "fp8/Dialect/Interfaces.cpp.inc"

#define GET_OP_CLASSES
#include "fp8/Dialect/Ops.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "fp8/Dialect/Attributes.cpp.inc"

namespace mlir::fp8 {
namespace {

struct AlwaysInline : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;
  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
};

template <typename Element>
bool isArrayOf(Attribute value) {
  auto array = dyn_cast<ArrayAttr>(value);
  return array && llvm::all_of(array, llvm::IsaPred<Element>);
}

LogicalResult verifyKind(Operation *op, NamedAttribute attribute,
                         std::optional<bool> hasRightKind, StringRef place) {
  if (!hasRightKind)
    return op->emitError() << "'" << attribute.getName().getValue()
                           << "' is not an attribute of " << place;
  if (!*hasRightKind)
    return op->emitError() << "'" << attribute.getName().getValue()
                           << "' cannot be " << attribute.getValue();
  return success();
}

LogicalResult verifyPortAttribute(Operation *op, NamedAttribute attribute,
                                  bool isArgument) {
  Attribute value = attribute.getValue();
  auto name = dyn_cast<StringAttr>(value);
  bool isName = name && !name.empty();
  constexpr uint64_t kMostGroups = 65536;
  auto number = dyn_cast<IntegerAttr>(value);
  bool isGroup = number && number.getValue().ult(kMostGroups);
  auto stages = dyn_cast<DenseI64ArrayAttr>(value);
  bool areStages =
      stages && !stages.empty() && *llvm::min_element(stages.asArrayRef()) >= 0;
  auto onlyIf = [](bool isKnown, bool hasRightKind) {
    return isKnown ? std::optional(hasRightKind) : std::nullopt;
  };
  return verifyKind(
      op, attribute,
      llvm::StringSwitch<std::optional<bool>>(attribute.getName())
          .Cases({attr::kInput, attr::kParam}, onlyIf(isArgument, isName))
          .Case(attr::kOutput, onlyIf(!isArgument, isName))
          .Cases({attr::kState, attr::kPrepared}, isName)
          .Cases({attr::kFrozen, attr::kWeight, attr::kRequiresGrad},
                 onlyIf(isArgument, isa<UnitAttr>(value)))
          .Case(attr::kGroup, onlyIf(isArgument, isGroup))
          .Case(attr::kFault, onlyIf(!isArgument, isa<UnitAttr>(value)))
          .Case(attr::kAliases,
                onlyIf(isArgument, isArrayOf<StringAttr>(value)))
          .Case(attr::kSharding, isa<ShardingAttr>(value))
          .Case(attr::kShape, isa<DenseI64ArrayAttr>(value))
          .Case(attr::kStages, areStages)
          .Default(std::nullopt),
      isArgument ? "an argument" : "a result");
}

} // namespace

void Fp8Dialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "fp8/Dialect/Ops.cpp.inc"
      >();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "fp8/Dialect/Attributes.cpp.inc"
      >();
  addInterfaces<AlwaysInline>();
}

LogicalResult Fp8Dialect::verifyOperationAttribute(Operation *op,
                                                   NamedAttribute attribute) {
  Attribute value = attribute.getValue();
  auto isRankList = [&] {
    auto ranks = dyn_cast<DenseI64ArrayAttr>(value);
    int64_t count = Mesh::of(op).getNumRanks();
    return ranks && !ranks.empty() &&
           llvm::all_of(ranks.asArrayRef(), [&](int64_t rank) {
             return rank >= 0 && rank < count;
           });
  };
  return verifyKind(
      op, attribute,
      llvm::StringSwitch<std::optional<bool>>(attribute.getName())
          .Cases({attr::kLocal, attr::kPrepare, attr::kInBounds,
                  attr::kPerReplica, attr::kRepeatsScales},
                 isa<UnitAttr>(value))
          .Cases({attr::kEntry, attr::kTarget, attr::kOptimizer},
                 isa<StringAttr>(value))
          .Cases({attr::kArenaBytes, attr::kTasks, attr::kGrain, attr::kThreads,
                  attr::kScratchBytes, attr::kRowGroup, attr::kStage,
                  attr::kStageCount},
                 isa<IntegerAttr>(value))
          .Case(attr::kOffsets, isa<DenseI64ArrayAttr>(value) &&
                                    cast<DenseI64ArrayAttr>(value).size() ==
                                        op->getNumResults())
          .Case(attr::kRanks,
                attribute.getName() == attr::kRanks && isRankList())
          .Case(attr::kSharding, isArrayOf<ShardingAttr>(value))
          .Cases({attr::kLayers, attr::kEmbeddings},
                 isArrayOf<DictionaryAttr>(value))
          .Case(attr::kNotes, isArrayOf<StringAttr>(value))
          .Default(std::nullopt),
      "an op");
}

LogicalResult Fp8Dialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                   unsigned,
                                                   NamedAttribute attribute) {
  return verifyPortAttribute(op, attribute, /*isArgument=*/true);
}

LogicalResult
Fp8Dialect::verifyRegionResultAttribute(Operation *op, unsigned, unsigned,
                                        NamedAttribute attribute) {
  return verifyPortAttribute(op, attribute, /*isArgument=*/false);
}

} // namespace mlir::fp8
