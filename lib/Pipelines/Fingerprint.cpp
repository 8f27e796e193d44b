//===- Fingerprint.cpp - Keys that say when prepared tensors are equal ----===//
//
// A tensor's key hashes the step that makes it and the keys of what that reads,
// down to the weights. Names and places in memory are left out, as they differ
// between programs for different shapes, which should share their weights.
//
//===----------------------------------------------------------------------===//

#include "Pipelines/Serialize.h"
#include "llvm/Support/xxhash.h"

namespace mlir::fp8 {
namespace {

class Fingerprinter {
public:
  llvm::StringMap<uint64_t> run(func::FuncOp prepare) {
    Mesh mesh = Mesh::of(prepare);
    for (BlockArgument argument : prepare.getArguments()) {
      Port port = getArgumentPort(prepare, argument.getArgNumber());
      SmallVector<int64_t> shape = port.getWholeShape(mesh);
      stream << port.name << port.type.clone(shape)
             << port.resolveSharding(shape, mesh);
      keys[argument] = finish();
    }
    for (Operation &op : prepare.front().without_terminator())
      visit(&op);

    llvm::StringMap<uint64_t> byName;
    for (OpOperand &result : prepare.front().getTerminator()->getOpOperands())
      byName[getResultPort(prepare, result.getOperandNumber()).name] =
          keys[result.get()];
    return byName;
  }

private:
  uint64_t finish() { return llvm::xxh3_64bits(std::exchange(text, {})); }

  uint64_t hashKernel(LaunchOp launch) {
    auto [known, isNew] = kernels.try_emplace(launch.getKernel());
    if (isNew) {
      OwningOpRef<Operation *> kernel =
          symbols.lookupNearestSymbolFrom(launch, launch.getKernel())->clone();
      SymbolTable::setSymbolName(*kernel, "kernel");
      kernel.get()->print(
          stream, OpPrintingFlags().printGenericOpForm().assumeVerified());
      known->second = finish();
    }
    return known->second;
  }

  void visit(Operation *op) {
    if (auto launch = dyn_cast<LaunchOp>(op)) {
      uint64_t kernel = hashKernel(launch);
      stream << kernel;
    } else {
      stream << op->getName() << op->getPropertiesAsAttribute();
    }
    for (Value operand : op->getOperands())
      stream << " " << keys[operand];
    uint64_t step = finish();
    for (OpResult result : op->getResults()) {
      stream << step << " " << result.getResultNumber() << result.getType();
      keys[result] = finish();
    }
  }

  /// What is to be hashed next.
  std::string text;
  llvm::raw_string_ostream stream{text};
  DenseMap<Value, uint64_t> keys;
  DenseMap<Attribute, uint64_t> kernels;
  SymbolTableCollection symbols;
};

} // namespace

llvm::StringMap<uint64_t> fingerprintPrepared(func::FuncOp prepare) {
  return Fingerprinter().run(prepare);
}

} // namespace mlir::fp8
