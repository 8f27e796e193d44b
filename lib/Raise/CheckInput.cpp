//===- CheckInput.cpp - Refuses what later stages cannot compile ----------===//

#include "Raise/Supported.h"
#include "fp8/Dialect/Stages.h"
#include "fp8/Passes.h"

namespace mlir::fp8 {

#define GEN_PASS_DEF_CHECKINPUT
#include "fp8/Passes.h.inc"

namespace {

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
      if (func.getResultAttr(index, attr::kFault) &&
          !port.type.getElementType().isInteger(1))
        return emitError(func.getLoc())
               << "'" << port.name << "' is a fault, so it must hold i1";
      func.setResultAttr(index, getRoleAttrName(port.role),
                         StringAttr::get(func.getContext(), port.name));
    }
    return success();
  }

private:
  static LogicalResult checkType(Location loc, const Twine &what, Type type,
                                 DictionaryAttr attributes) {
    std::string fault = findTypeFault(type);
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

  LogicalResult checkAbsent(const Port &port,
                            function_ref<InFlightDiagnostic()> error) {
    if (port.type.getNumElements() > 0 || !port.statedShape)
      return error()
             << "is on other stages, so it must be empty and state its shape";
    return port.sharding
               ? port.sharding.verifyFor(port.statedShape, mesh, error)
               : success();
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
    if (port.stages) {
      ArrayRef<int64_t> holders = port.stages;
      if (*llvm::max_element(holders) >=
          getStageCount(func->getParentOfType<ModuleOp>()))
        return error() << "names a stage that the module lacks";
      if (std::optional<int64_t> stage = getStage(func);
          stage && !llvm::is_contained(holders, *stage))
        return checkAbsent(port, error);
    }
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
