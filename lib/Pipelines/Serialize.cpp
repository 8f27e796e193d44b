//===- Serialize.cpp - A scheduled module as the schema's program ---------===//

#include "Pipelines/Serialize.h"
#include "fp8/Dialect/Stages.h"
#include "llvm/Support/xxhash.h"

#include <map>

namespace mlir::fp8 {
namespace {

template <typename Table>
Table &append(std::vector<std::unique_ptr<Table>> &tables) {
  return *tables.emplace_back(std::make_unique<Table>());
}

/// The runs of the whole that make up `share` of the concatenation of `runs`.
SmallVector<Interval> takeShare(ArrayRef<Interval> runs, Interval share) {
  return llvm::map_to_vector(runs, [&](Interval run) {
    int64_t begin = std::clamp<int64_t>(share.begin, 0, run.size);
    int64_t end = std::clamp<int64_t>(share.begin + share.size, 0, run.size);
    share.begin -= run.size;
    return Interval{run.begin + begin, end - begin};
  });
}

/// Lists what each shard holds of a dimension, by dealing it out axis by axis.
void describeCut(fb::CutT &cut, int64_t extent, ArrayRef<Split> splits,
                 const Mesh &mesh) {
  const Split &first = splits.front();
  SmallVector<SmallVector<Interval>> shards(mesh.getSize(first.axis));
  for (auto [position, runs] : llvm::enumerate(shards))
    for (auto [part, chunk] :
         llvm::zip(first.getParts(extent), first.getParts(first.chunk)))
      runs.push_back(takeChunk(part, chunk.size, position));

  for (const Split &split : splits.drop_front())
    for (ArrayRef<Interval> outer : std::exchange(shards, {})) {
      Interval held{0, 0};
      for (Interval run : outer)
        held.size += run.size;
      for (int64_t position : llvm::seq(mesh.getSize(split.axis)))
        shards.push_back(
            takeShare(outer, takeChunk(held, split.chunk, position)));
    }

  for (const Split &split : splits)
    cut.axes.push_back(*mesh.find(split.axis));
  cut.parts = shards.front().size();
  for (ArrayRef<Interval> runs : shards)
    for (Interval run : runs)
      cut.ranges.emplace_back(run.begin, run.size);
}

std::vector<uint8_t> getBytes(DenseElementsAttr elements) {
  int64_t bytes = getElementBytes(elements.getElementType());
  std::vector<uint8_t> data;
  auto add = [&](const APInt &bits) {
    for (int64_t byte : llvm::seq(bytes))
      data.push_back(bits.getZExtValue() >> (8 * byte));
  };
  if (isa<FloatType>(elements.getElementType()))
    for (const APFloat &value : elements.getValues<APFloat>())
      add(value.bitcastToAPInt());
  else
    llvm::for_each(elements.getValues<APInt>(), add);
  return data;
}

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

  /// The index of a port's tensor, which all that describe it alike share.
  unsigned getTensor(const Port &port) {
    static constexpr fb::Role kFileRoles[] = {
        fb::Role::Input, fb::Role::Output, fb::Role::Weight, fb::Role::State};
    SmallVector<int64_t> shape = port.getWholeShape(mesh);
    ShardingAttr sharding = port.resolveSharding(shape, mesh);
    auto [entry, isNew] =
        tensors.try_emplace({static_cast<unsigned>(port.role),
                             StringAttr::get(module.getContext(), port.name),
                             port.type.clone(shape), sharding, port.stages},
                            program.tensors.size());
    if (!isNew)
      return entry->second;
    fb::TensorT &tensor = append(program.tensors);
    tensor.name = port.name;
    tensor.role = kFileRoles[static_cast<unsigned>(port.role)];
    tensor.dtype = getDType(port.type.getElementType());
    tensor.shape.assign(shape.begin(), shape.end());
    tensor.trained = port.isWeight && port.role != Role::Param;
    if (port.aliases)
      for (StringRef alias : port.aliases.getAsValueRange<StringAttr>())
        tensor.aliases.push_back(alias.str());
    if (std::optional<unsigned> axis = mesh.find(kStageAxis);
        axis && port.stages) {
      tensor.holders = std::make_unique<fb::HoldersT>();
      tensor.holders->axis = *axis;
      llvm::append_range(tensor.holders->positions, port.stages.asArrayRef());
    }
    for (auto [dim, extent] : llvm::enumerate(shape))
      if (!sharding.getSplits(dim).empty()) {
        append(tensor.cuts).dim = dim;
        describeCut(*tensor.cuts.back(), extent, sharding.getSplits(dim), mesh);
      }
    return entry->second;
  }

  unsigned getConstant(DenseElementsAttr elements) {
    auto [entry, isNew] =
        constants.try_emplace(elements, program.tensors.size());
    if (isNew) {
      fb::TensorT &tensor = append(program.tensors);
      tensor.name = "constant" + std::to_string(constants.size() - 1);
      tensor.role = fb::Role::Constant;
      tensor.dtype = getDType(elements.getElementType());
      tensor.shape = elements.getType().getShape();
      tensor.data = getBytes(elements);
    }
    return entry->second;
  }

  LogicalResult addEntry(func::FuncOp func) {
    fb::EntryT entry;
    entry.name = getEntryName(func);
    for (const Port &port : getPorts(func)) {
      if (port.role == Role::Input)
        entry.inputs.push_back(getTensor(port));
      if (port.role == Role::Output)
        entry.outputs.push_back(getTensor(port));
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
      return fb::Slice(fb::Space::Tensor, getTensor(port), 0, bytes);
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
      return locate(getArgumentPort(func, argument.getArgNumber()), schedule);
    if (auto index = value.getDefiningOp<AxisIndexOp>())
      return fb::Slice(fb::Space::Coordinate, *mesh.find(index.getAxis()), 0,
                       bytes);
    if (DenseElementsAttr elements; matchPattern(value, m_Constant(&elements)))
      return fb::Slice(fb::Space::Tensor, getConstant(elements), 0, bytes);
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
  DenseMap<std::tuple<unsigned, Attribute, Type, Attribute, Attribute>,
           unsigned>
      tensors;
  DenseMap<Attribute, unsigned> constants;
};

} // namespace

FailureOr<fb::ProgramT> describeProgram(ModuleOp module,
                                        ArrayRef<Binary> binaries) {
  return ProgramWriter(module).write(binaries);
}

static fb::Version getLeastVersion(const fb::ActionUnion &action, bool isGpu) {
  const fb::AttentionT *attention = action.AsAttention();
  const fb::AttentionGradientT *gradient = action.AsAttentionGradient();
  if (gradient)
    attention = gradient->attention.get();
  if (attention && attention->log_sums)
    return fb::Version::Current;
  return gradient || (attention && isGpu) ? fb::Version::Second
                                          : fb::Version::First;
}

static fb::Version getLeastVersion(const fb::ProgramT &program) {
  fb::Version version = fb::Version::First;
  for (const auto &tensor : program.tensors)
    if (tensor->holders)
      version = fb::Version::Second;
  for (const auto &schedule : program.schedules) {
    for (const auto &entry : schedule->entries)
      if (!entry->refresh.empty())
        return fb::Version::Current;
    for (const auto &function : schedule->functions)
      for (const auto &step : function->steps)
        version = std::max(
            version, getLeastVersion(step->action, program.target != "cpu"));
  }
  return version;
}

std::string serialize(const fb::ProgramT &program) {
  flatbuffers::FlatBufferBuilder inner, outer;
  inner.Finish(fb::CreateProgram(inner, &program));
  ArrayRef<uint8_t> bytes(inner.GetBufferPointer(), inner.GetSize());
  // The runtime reads the program where it lies.
  outer.ForceVectorAlignment(bytes.size(), 1, alignof(uint64_t));
  auto nested = outer.CreateVector(bytes.data(), bytes.size());
  fb::Version version = getLeastVersion(program);
  fb::FinishSizePrefixedFileBuffer(
      outer, fb::CreateFile(outer, llvm::to_underlying(version),
                            llvm::xxh3_64bits(bytes), nested));
  return {reinterpret_cast<const char *>(outer.GetBufferPointer()),
          outer.GetSize()};
}

} // namespace mlir::fp8
