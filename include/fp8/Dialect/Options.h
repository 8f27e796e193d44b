//===- Options.h - Option values that several stages read -------*- C++ -*-===//

#ifndef FP8_DIALECT_OPTIONS_H
#define FP8_DIALECT_OPTIONS_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::fp8 {

/// The items of a comma-separated list, trimmed, without empty ones.
SmallVector<StringRef> splitList(StringRef list);

/// The names of a module's linear layers, in order of first use.
SmallVector<StringRef> getLayerNames(ModuleOp module);

/// Those of `layers` that `pattern` names or matches as a glob. It is an error,
/// blamed on `option`, if there are none.
FailureOr<SmallVector<StringRef>> matchLayers(ArrayRef<StringRef> layers,
                                              StringRef pattern,
                                              StringRef option, Location loc);

/// The path of the module that `op` comes from, if it says.
std::optional<StringRef> findPath(Operation *op);

/// `path` and the modules around it, from the root, whose path is empty.
SmallVector<StringRef> getAncestors(StringRef path);

struct Target {
  /// 89 for sm_89, and so on; 0 for the CPU.
  unsigned computeCapability = 0;

  static FailureOr<Target> parse(StringRef name, Location loc);
  /// The target that fusion recorded in `module`.
  static FailureOr<Target> of(ModuleOp module);

  bool isGpu() const { return computeCapability != 0; }
  std::string str() const;
};

} // namespace mlir::fp8

#endif // FP8_DIALECT_OPTIONS_H
