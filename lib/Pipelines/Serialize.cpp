//===- Serialize.cpp - A scheduled module as the schema's program ---------===//

#include "Pipelines/Serialize.h"
#include "Pipelines/TensorTable.h"

#include <map>

namespace mlir::fp8 {
namespace {

class ProgramWriter {
public:
  explicit ProgramWriter(ModuleOp module)
      : module(module), mesh(Mesh::of(module)) {}

  FailureOr<fb::ProgramT> write(ArrayRef<Binary> binaries) {
    program.target = Target::of(module)->str();
    if (auto optimizer = module->getAttrOfType<StringAttr>(attr::kOptimizer))
      program.optimizer = optimizer.str();
    program.per_replica = module->hasAttr(attr::kPerReplica);
    for (const Mesh::Axis &axis : mesh.getAxes()) {
      append(program.mesh).name = axis.name.str();
      program.mesh.back()->size = axis.size;
    }
    for (const Binary &binary : binaries) {
      append(program.binaries).isa = binary.isa;
      program.binaries.back()->code.assign(binary.code.begin(),
                                           binary.code.end());
    }
    for (auto kernel :
         getKernelModule(module)->getRegion(0).getOps<FunctionOpInterface>())
      addKernel(kernel);

    // Ranks that run the same functions share a schedule.
    std::vector<SmallVector<Operation *>> funcsOfRank(mesh.getNumRanks());
    for (auto func : module.getOps<func::FuncOp>()) {
      for (int64_t rank : getRanks(func))
        funcsOfRank[rank].push_back(func);
      if (!func->hasAttr(attr::kPrepare) && failed(addEntry(func)))
        return failure();
    }
    std::map<SmallVector<Operation *>, fb::ScheduleT *> schedules;
    for (auto [rank, funcs] : llvm::enumerate(funcsOfRank)) {
      fb::ScheduleT *&schedule = schedules[funcs];
      if (!schedule) {
        schedule = &append(program.schedules);
        if (failed(fillSchedule(*schedule, funcs, rank)))
          return failure();
      }
      schedule->ranks.push_back(rank);
    }
    return std::move(program);
  }

private:
  void addKernel(FunctionOpInterface op) {
    auto getNumber = [&](StringRef name, int64_t otherwise) {
      auto number = op->getAttrOfType<IntegerAttr>(name);
      return number ? number.getInt() : otherwise;
    };
    kernelIndices[op.getName()] = program.kernels.size();
    fb::KernelT &kernel = append(program.kernels);
    kernel.name = op.getName();
    kernel.tasks = getNumber(attr::kTasks, 0);
    kernel.grain = getNumber(attr::kGrain, 1);
    kernel.threads = getNumber(attr::kThreads, 0);
    kernel.scratch_bytes = getNumber(attr::kScratchBytes, 0);
    for (Type type : op.getArgumentTypes().drop_back(kernel.scratch_bytes > 0))
      if (auto buffer = dyn_cast<MemRefType>(type))
        kernel.arg_bytes.push_back(getBufferBytes(buffer));
  }

  LogicalResult addEntry(func::FuncOp func) {
    fb::EntryT entry;
    entry.name = getEntryName(func);
    for (const Port &port : getPorts(func)) {
      if (port.role == Role::Input)
        entry.inputs.push_back(tensors.intern(port));
      if (port.role == Role::Output)
        entry.outputs.push_back(tensors.intern(port));
    }

    auto [known, isNew] =
        entryIndices.try_emplace(entry.name, program.entries.size());
    if (isNew)
      append(program.entries) = entry;
    const fb::EntryT &first = *program.entries[known->second];
    if (first.inputs != entry.inputs || first.outputs != entry.outputs)
      return emitError(func.getLoc())
             << "the functions of entry '" << entry.name
             << "' differ in their inputs or outputs";
    return success();
  }

  fb::Slice locate(const Port &port, fb::ScheduleT &schedule) {
    int64_t bytes = getTensorBytes(port.type);
    if (port.role != Role::Prepared)
      return fb::Slice(fb::Space::Tensor, tensors.intern(port), 0, bytes);
    auto known = llvm::find_if(schedule.prepared, [&](const auto &other) {
      return other->name == port.name;
    });
    unsigned index = known - schedule.prepared.begin();
    if (index == schedule.prepared.size()) {
      append(schedule.prepared).name = port.name;
      schedule.prepared.back()->bytes = bytes;
    }
    return fb::Slice(fb::Space::Prepared, index, 0, bytes);
  }

  fb::Slice locate(Value value, func::FuncOp func, fb::ScheduleT &schedule) {
    value = getStorage(value);
    int64_t bytes = getTensorBytes(getTensorType(value));
    if (auto argument = dyn_cast<BlockArgument>(value))
      return locate(getArgumentPort(argument), schedule);
    if (auto index = value.getDefiningOp<AxisIndexOp>())
      return fb::Slice(fb::Space::Coordinate, *mesh.find(index.getAxis()), 0,
                       bytes);
    if (DenseElementsAttr elements; matchPattern(value, m_Constant(&elements)))
      return fb::Slice(fb::Space::Tensor, tensors.intern(elements), 0, bytes);
    for (OpOperand *use : getUsesOfStorage(value))
      if (isa<func::ReturnOp>(use->getOwner()))
        return locate(getResultPort(func, use->getOperandNumber()), schedule);
    // Only an empty tensor has no step that makes it.
    auto offsets =
        value.getDefiningOp()->getAttrOfType<DenseI64ArrayAttr>(attr::kOffsets);
    return fb::Slice(
        fb::Space::Arena, 0,
        offsets ? offsets[cast<OpResult>(value).getResultNumber()] : 0, bytes);
  }

  using Calls = std::vector<std::unique_ptr<fb::CallT>>;

  FailureOr<Calls *> findCalls(fb::ScheduleT &schedule, func::FuncOp func) {
    bool prepares = func->hasAttr(attr::kPrepare);
    if (prepares && !func->hasAttr(attr::kEntry))
      return &schedule.prepare->calls;
    auto entry = entryIndices.find(getEntryName(func));
    if (entry == entryIndices.end())
      return emitError(func.getLoc())
             << "there is no entry '" << getEntryName(func)
             << "' to prepare for";
    fb::SequenceT &sequence = *schedule.entries[entry->second];
    return prepares ? &sequence.refresh : &sequence.calls;
  }

  static void describePrepared(fb::ScheduleT &schedule, func::FuncOp prepare) {
    llvm::StringMap<uint64_t> keys = fingerprintPrepared(prepare);
    for (const auto &prepared : schedule.prepared) {
      if (!keys.contains(prepared->name))
        continue;
      prepared->refreshed = prepare->hasAttr(attr::kEntry);
      prepared->key = prepared->refreshed ? 0 : keys[prepared->name];
    }
  }

  LogicalResult fillSchedule(fb::ScheduleT &schedule,
                             ArrayRef<Operation *> funcs, int64_t rank) {
    schedule.prepare = std::make_unique<fb::SequenceT>();
    for (size_t entry = 0; entry < program.entries.size(); ++entry)
      append(schedule.entries);
    for (Operation *op : funcs) {
      auto func = cast<func::FuncOp>(op);
      // Ports count even if no step touches them, as with an empty shard.
      for (unsigned index : llvm::seq(func.getNumArguments()))
        locate(getArgumentPort(func, index), schedule);
      auto function = describeFunction(func, kernelIndices, [&](Value value) {
        return locate(value, func, schedule);
      });
      if (failed(function))
        return failure();
      FailureOr<Calls *> calls = findCalls(schedule, func);
      if (failed(calls))
        return failure();
      append(**calls).function = schedule.functions.size();
      schedule.functions.push_back(std::move(*function));
      if (func->hasAttr(attr::kPrepare))
        describePrepared(schedule, func);
    }
    for (auto [entry, sequence] : llvm::zip(program.entries, schedule.entries))
      if (sequence->calls.size() != 1)
        return emitError(UnknownLoc::get(module.getContext()))
               << "rank " << rank << " has " << sequence->calls.size()
               << " functions for entry '" << entry->name << "', and needs one";
    return success();
  }

  ModuleOp module;
  Mesh mesh;
  fb::ProgramT program;
  llvm::StringMap<unsigned> kernelIndices, entryIndices;
  TensorTable tensors{program, mesh};
};

/// A FlatBuffer ends at 2 GiB, and has to hold the kernels and steps too.
LogicalResult checkConstantBytes(ModuleOp module) {
  constexpr int64_t kMaxBytes = 2'000'000'000;
  int64_t bytes = 0;
  DenseSet<Attribute> seen;
  for (auto func : module.getOps<func::FuncOp>())
    for (auto constant : func.getOps<arith::ConstantOp>()) {
      if (seen.insert(constant.getValue()).second)
        bytes += getTensorBytes(getTensorType(constant));
      if (bytes > kMaxBytes)
        return emitError(UnknownLoc::get(module.getContext()))
               << describeOrigin(constant)
               << ": the program's constants take more than 2 GB; pass large "
                  "ones as fp8.param";
    }
  return success();
}

} // namespace

FailureOr<fb::ProgramT> describeProgram(ModuleOp module,
                                        ArrayRef<Binary> binaries) {
  if (failed(checkConstantBytes(module)))
    return failure();
  return ProgramWriter(module).write(binaries);
}

} // namespace mlir::fp8
