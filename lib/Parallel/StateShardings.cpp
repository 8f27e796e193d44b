//===- StateShardings.cpp - One sharding for each state -------------------===//

#include "Parallel/StateShardings.h"

namespace mlir::fp8 {

FailureOr<StateShardings> collectStateShardings(ModuleOp module) {
  StateShardings states;
  Mesh mesh = Mesh::of(module);
  for (auto func : module.getOps<func::FuncOp>())
    for (const Port &port : getPorts(func)) {
      if (port.role != Role::State || (!port.sharding && !isLocal(func)))
        continue;
      SmallVector<int64_t> shape(port.type.getShape());
      if (isLocal(func))
        shape = port.getWholeShape(mesh);
      ShardingAttr stated = port.resolveSharding(shape, mesh);
      if (states.try_emplace(port.name, stated).first->second != stated)
        return emitError(func.getLoc())
               << "'" << port.name << "' is sharded in two ways";
    }
  return states;
}

} // namespace mlir::fp8
