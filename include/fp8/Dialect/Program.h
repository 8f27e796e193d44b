//===- Program.h - The attributes that make a module a program --*- C++ -*-===//
//
// A program's functions are those directly inside its module. They start out
// on whole tensors. Partitioning makes each *local*: written for the shards of
// one class of ranks.
//
//===----------------------------------------------------------------------===//

#ifndef FP8_DIALECT_PROGRAM_H
#define FP8_DIALECT_PROGRAM_H

#include "fp8/Dialect/Ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::fp8 {

namespace attr {
// On arguments and results. The first five give a role and a name.
constexpr StringLiteral kInput = "fp8.input";
constexpr StringLiteral kOutput = "fp8.output";
constexpr StringLiteral kParam = "fp8.param";
constexpr StringLiteral kState = "fp8.state";
constexpr StringLiteral kPrepared = "fp8.prepared";
constexpr StringLiteral kFrozen = "fp8.frozen";
/// An input or state that is a weight, as training has left it.
constexpr StringLiteral kWeight = "fp8.weight";
/// The optimizer's parameter group of a weight; by default, 0.
constexpr StringLiteral kGroup = "fp8.group";
/// An input whose gradient the entry `backward` gives.
constexpr StringLiteral kRequiresGrad = "fp8.requires_grad";
/// An output of i1. If any of it is true, the optimizer takes no step.
constexpr StringLiteral kFault = "fp8.fault";
/// Other names under which a file may hold a weight or state.
constexpr StringLiteral kAliases = "fp8.aliases";
/// Also on ops, as an array with one sharding for each result.
constexpr StringLiteral kSharding = "fp8.sharding";
/// The whole shape of a local tensor. By default, all shards are equal.
constexpr StringLiteral kShape = "fp8.shape";
/// The pipeline stages that hold the tensor; once they are split, by default
/// all.
constexpr StringLiteral kStages = "fp8.stages";

// On functions.
constexpr StringLiteral kLocal = "fp8.local";
/// The ranks that run a local function; by default, all.
constexpr StringLiteral kRanks = "fp8.ranks";
/// The entry point that a function serves; by default, its own name.
constexpr StringLiteral kEntry = "fp8.entry";
/// The one pipeline stage that a local function serves.
constexpr StringLiteral kStage = "fp8.stage";
/// Runs at load; or with `fp8.entry`, before that entry point whenever anything
/// else may have changed the state.
constexpr StringLiteral kPrepare = "fp8.prepare";
constexpr StringLiteral kArenaBytes = "fp8.arena_bytes";

// On steps: each result's place in the arena, or kNotInArena.
constexpr StringLiteral kOffsets = "fp8.offsets";
constexpr int64_t kNotInArena = -1;

// On a linalg op that only repeats scales, whose result is small enough to
// keep.
constexpr StringLiteral kRepeatsScales = "fp8.repeats_scales";

// On a tensor.extract whose indices need no clamping.
constexpr StringLiteral kInBounds = "fp8.in_bounds";

// On a kernel's load or store that is strided along lanes, but contiguous along
// each aligned group of this many rows.
constexpr StringLiteral kRowGroup = "fp8.row_group";

// On kernels, once mapped to a target: the fields of the schema's Kernel.
constexpr StringLiteral kTasks = "fp8.tasks";
constexpr StringLiteral kGrain = "fp8.grain";
constexpr StringLiteral kThreads = "fp8.threads";
constexpr StringLiteral kScratchBytes = "fp8.scratch_bytes";

// On the module.
constexpr StringLiteral kTarget = "fp8.target";
/// The optimizer whose step `main` takes.
constexpr StringLiteral kOptimizer = "fp8.optimizer";
/// Replicas along dp may run different programs.
constexpr StringLiteral kPerReplica = "fp8.per_replica";
/// How many pipeline stages the functions have been cut into.
constexpr StringLiteral kStageCount = "fp8.stage_count";
constexpr StringLiteral kLayers = "fp8.layers";
constexpr StringLiteral kEmbeddings = "fp8.embeddings";
constexpr StringLiteral kNotes = "fp8.notes";
} // namespace attr

/// Every tensor in a rank's memory starts on a multiple of this many bytes.
constexpr int64_t kAlignment = 256;

/// The nested module that holds a program's kernels.
constexpr StringLiteral kKernelModule = "kernels";

/// The axis that stands for microbatches, from the plan until they are
/// unrolled.
constexpr StringLiteral kMicrobatchAxis = "microbatch";

/// A builtin or GPU module; null before fusion.
Operation *getKernelModule(ModuleOp module);

enum class Role { Input, Output, Param, State, Prepared };
constexpr Role kRoles[] = {Role::Input, Role::Output, Role::Param, Role::State,
                           Role::Prepared};

/// The attribute that gives a tensor `role`.
StringRef getRoleAttrName(Role role);

/// A function's argument or result, as the outside sees it.
struct Port {
  Role role;
  std::string name;
  RankedTensorType type;
  /// Null if the function leaves it open.
  ShardingAttr sharding;
  /// Null if the function does not state it.
  DenseI64ArrayAttr statedShape;
  /// Null if there are none.
  ArrayAttr aliases;
  /// Null if the function names none.
  DenseI64ArrayAttr stages;
  /// A parameter, or an input or state that training has made of one.
  bool isWeight = false;

  /// An input that is no weight.
  bool isData() const { return role == Role::Input && !isWeight; }

  /// The shape of the whole tensor, for a local function's port.
  SmallVector<int64_t> getWholeShape(const Mesh &mesh) const;
  /// The sharding, resolved for the whole `shape`; replicated if left open.
  ShardingAttr resolveSharding(ArrayRef<int64_t> shape, const Mesh &mesh) const;
};

Port getArgumentPort(func::FuncOp func, unsigned index);
Port getArgumentPort(BlockArgument argument);
Port getResultPort(func::FuncOp func, unsigned index);
/// The arguments', then the results'.
SmallVector<Port> getPorts(func::FuncOp func);

/// Null if there is none of that name.
BlockArgument findArgument(func::FuncOp func, StringRef name);

/// Gives an argument another role under the same name. A weight stays one.
void changeRole(BlockArgument argument, Role role);

/// Add a port after all others of its side.
BlockArgument appendArgument(func::FuncOp func, Type type, Role role,
                             const Twine &name);
void appendResult(func::FuncOp func, Value value, Role role, const Twine &name);

/// The argument whose next value the result with `port` is, or null.
BlockArgument findOldState(func::FuncOp func, const Port &port);

bool isLocal(func::FuncOp func);
StringRef getEntryName(func::FuncOp func);

/// The ranks that run the function that is or holds `op`.
SmallVector<int64_t> getRanks(Operation *op);

/// The bytes that one element takes in memory.
int64_t getElementBytes(Type type);

/// The bytes that a tensor takes, packed or not.
int64_t getTensorBytes(RankedTensorType type);

/// How a kernel sees a tensor: flat, with i1 as i8 and index as i64.
MemRefType getBufferType(RankedTensorType type);
int64_t getBufferBytes(MemRefType type);

/// Records `value` under `key` in the report's row for the layer of `op`, which
/// is a product or an embedding.
void reportLayer(Operation *op, StringRef key, StringRef value);

/// Names in the report a slower route that `op` had to take.
void reportNote(Operation *op, const Twine &note);
void reportNote(ModuleOp module, StringRef origin, const Twine &note);

/// The layer, or else the source line, that `op` comes from.
std::string describeOrigin(Operation *op);

} // namespace mlir::fp8

#endif // FP8_DIALECT_PROGRAM_H
