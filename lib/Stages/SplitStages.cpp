//===- SplitStages.cpp - Gives each pipeline stage a function -------------===//
//
// A stage keeps the ops that its sends and its results need, in their order. So
// all stages follow one sequence, in which a send and its receive are a single
// point, and none can wait for another that waits for it.
//
//===----------------------------------------------------------------------===//

#include "fp8/Dialect/Builders.h"
#include "fp8/Dialect/Stages.h"
#include "fp8/Passes.h"

#include <map>

namespace mlir::fp8 {

#define GEN_PASS_DEF_SPLITSTAGES
#include "fp8/Passes.h.inc"

namespace {

using StageSet = llvm::SmallBitVector;

/// The stages that hold each tensor of the program. All functions agree on
/// them.
class Holders {
public:
  explicit Holders(int64_t stages) : stages(stages) {}

  StageSet none() const { return StageSet(stages); }

  const StageSet &of(const Port &port) { return find(port); }

  void add(const Port &port, const StageSet &more) {
    StageSet &held = find(port);
    hasGrown |= more.test(held);
    held |= more;
  }

  /// Puts on stage 0 what no stage needs.
  void adoptOrphans() {
    for (auto &[key, held] : sets)
      if (held.none()) {
        held.set(0);
        hasGrown = true;
      }
  }

  bool hasGrown = false;

private:
  StageSet &find(const Port &port) {
    // Every process may ask for a loss or a count of steps.
    bool isScalar =
        port.type.getRank() == 0 && !port.isWeight && port.role != Role::Input;
    StageSet &held = sets.try_emplace({port.role, port.name}, stages, isScalar)
                         .first->second;
    if (port.stages)
      for (int64_t stage : port.stages.asArrayRef())
        if (stage < stages)
          held.set(stage);
    return held;
  }

  int64_t stages;
  std::map<std::pair<Role, std::string>, StageSet> sets;
};

class StageSplitter {
public:
  StageSplitter(func::FuncOp func, Holders &holders)
      : func(func), holders(&holders), homes(func) {}

  /// Finds the stages that run each op, and adds to the holders of ports.
  void findNeeds() {
    auto only = [&](int64_t stage) { return holders->none().set(stage); };
    for (OpOperand &result : func.front().getTerminator()->getOpOperands()) {
      Port port = getResultPort(func, result.getOperandNumber());
      std::optional<int64_t> home = homes.of(result.get());
      if (home)
        holders->add(port, only(*home));
      need(result.get(), home ? only(*home) : holders->of(port));
    }
    for (Operation &op : llvm::reverse(func.front().without_terminator())) {
      // Whether a stage communicates must not depend on its class of ranks.
      if (std::optional<int64_t> home = homes.of(&op);
          home && isa<HandoffOp, CollectiveOpInterface>(op))
        runners[&op] |= only(*home);
      auto handoff = dyn_cast<HandoffOp>(op);
      StageSet stages =
          handoff ? only(handoff.getFromAttr().getInt()) : runners.lookup(&op);
      for (Value operand : getAllOperands(&op))
        need(operand, stages);
    }
  }

  LogicalResult verify() {
    for (Operation &op : func.front())
      for (int64_t stage : runners[&op].set_bits())
        if (homes.of(&op).value_or(stage) != stage)
          return op.emitOpError() << "is on stage " << *homes.of(&op)
                                  << ", and is not handed to stage " << stage;
    return success();
  }

  /// Null if none of the function's ranks is on `stage`.
  func::FuncOp build(int64_t stage) {
    Mesh mesh = Mesh::of(func);
    auto ranks = llvm::filter_to_vector(getRanks(func), [&](int64_t rank) {
      return mesh.getPosition(kStageAxis, rank) == stage;
    });
    if (ranks.empty())
      return {};
    LocBuilder b(func.getLoc(), func.getContext());
    func::FuncOp own = func.cloneWithoutRegions();
    own->setAttr(attr::kEntry, b.getStringAttr(getEntryName(func)));
    own->setAttr(attr::kRanks, b.getDenseI64ArrayAttr(ranks));
    own->setAttr(attr::kStage, b.getI64IntegerAttr(stage));
    Block &body = own.getBody().emplaceBlock();
    b.setInsertionPointToEnd(&body);

    IRMapping copies;
    SmallVector<DictionaryAttr> argumentAttrs, resultAttrs;
    for (BlockArgument argument : func.getArguments()) {
      Port port = getArgumentPort(argument);
      bool holds = holders->of(port).test(stage);
      if (!holds && port.role != Role::Input)
        continue;
      copies.map(argument, body.addArgument(holds ? port.type : getAbsent(port),
                                            argument.getLoc()));
      argumentAttrs.push_back(
          describe(port, func.getArgAttrDict(argument.getArgNumber()), stage));
    }
    for (Operation &op : func.front().without_terminator()) {
      b.setLoc(op.getLoc());
      if (auto handoff = dyn_cast<HandoffOp>(op))
        copies.map(handoff.getResult(),
                   transfer(b, copies, handoff.getInput(), stage,
                            handoff.getFromAttr().getInt(),
                            handoff.getToAttr().getInt()));
      else if (!runners[&op].empty() && runners[&op].test(stage))
        b.clone(op, copies);
    }

    SmallVector<Value> results;
    for (OpOperand &result : func.front().getTerminator()->getOpOperands()) {
      unsigned index = result.getOperandNumber();
      Port port = getResultPort(func, index);
      b.setLoc(NameLoc::get(b.getStringAttr(port.name), func.getLoc()));
      Value value = deliver(b, copies, result.get(), holders->of(port), stage);
      if (!value && port.role != Role::Output)
        continue;
      results.push_back(value ? value : createEmpty(b, getAbsent(port)));
      resultAttrs.push_back(
          describe(port, func.getResultAttrDict(index), stage));
    }
    func::ReturnOp::create(b, func.getLoc(), results);
    own.setFunctionType(b.getFunctionType(body.getArgumentTypes(),
                                          ValueRange(results).getTypes()));
    own.setAllArgAttrs(argumentAttrs);
    own.setAllResultAttrs(resultAttrs);
    return own;
  }

  func::FuncOp func;

private:
  void need(Value value, const StageSet &stages) {
    if (auto argument = dyn_cast<BlockArgument>(value))
      holders->add(getArgumentPort(argument), stages);
    else
      runners[value.getDefiningOp()] |= stages;
  }

  /// An entry has the same inputs and outputs on all stages, though only some
  /// have elements there.
  static RankedTensorType getAbsent(const Port &port) {
    return port.type.clone(ArrayRef<int64_t>{0});
  }

  DictionaryAttr describe(const Port &port, DictionaryAttr given,
                          int64_t stage) {
    Builder b(func);
    const StageSet &held = holders->of(port);
    NamedAttrList attributes(given);
    attributes.set(getRoleAttrName(port.role), b.getStringAttr(port.name));
    attributes.erase(attr::kStages);
    if (!held.all())
      attributes.set(
          attr::kStages,
          b.getDenseI64ArrayAttr(llvm::to_vector_of<int64_t>(held.set_bits())));
    if (!held.test(stage))
      attributes.set(attr::kShape, b.getDenseI64ArrayAttr(
                                       port.getWholeShape(Mesh::of(func))));
    return attributes.getDictionary(b.getContext());
  }

  /// The part that `stage` plays in moving `value`. Returns what it receives.
  static Value transfer(LocBuilder &b, const IRMapping &copies, Value value,
                        int64_t stage, int64_t from, int64_t to) {
    if (stage == from)
      SendOp::create(b, copies.lookup(value), kStageAxis, to);
    if (stage == to)
      return RecvOp::create(b, value.getType(), kStageAxis, from);
    return {};
  }

  /// Brings a result to all that hold it. Returns null if `stage` does not.
  Value deliver(LocBuilder &b, const IRMapping &copies, Value value,
                const StageSet &held, int64_t stage) {
    if (!held.test(stage))
      return {};
    int64_t home = homes.of(value).value_or(stage);
    if (home != stage)
      return transfer(b, copies, value, stage, home, stage);
    if (homes.of(value))
      for (int64_t other : held.set_bits())
        if (other != stage)
          transfer(b, copies, value, stage, home, other);
    return copies.lookup(value);
  }

  Holders *holders;
  Homes homes;
  DenseMap<Operation *, StageSet> runners;
};

struct SplitStages : impl::SplitStagesBase<SplitStages> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    int64_t stages = getStageCount(module);
    if (stages == 1)
      return;
    Holders holders(stages);
    std::vector<StageSplitter> splitters;
    for (auto func : module.getOps<func::FuncOp>()) {
      if (!isLocal(func) || stages != Mesh::of(module).getSize(kStageAxis)) {
        emitError(func.getLoc())
            << "partition for pp=" << stages << " before splitting stages";
        return signalPassFailure();
      }
      if (!getStage(func))
        splitters.emplace_back(func, holders);
    }

    // A stage that holds some state computes its next value too, if that has
    // no home, and may need more state for it.
    do {
      holders.hasGrown = false;
      for (StageSplitter &splitter : splitters) {
        for (const Port &port : getPorts(splitter.func))
          holders.add(port, holders.none());
        splitter.findNeeds();
      }
      if (!holders.hasGrown)
        holders.adoptOrphans();
    } while (holders.hasGrown);

    SymbolTable symbols(module);
    for (StageSplitter &splitter : splitters) {
      if (failed(splitter.verify()))
        return signalPassFailure();
      Block::iterator next = std::next(splitter.func->getIterator());
      auto owns = llvm::map_to_vector(llvm::seq(stages), [&](int64_t stage) {
        return splitter.build(stage);
      });
      symbols.erase(splitter.func);
      for (func::FuncOp own : owns)
        if (own)
          symbols.insert(own, next);
    }
  }
};

} // namespace
} // namespace mlir::fp8
