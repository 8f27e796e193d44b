//===- Instrument.cpp - Sends a kernel's effects to the simulator ---------===//

#include "retarget/Retarget.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/InstVisitor.h"

using namespace llvm;

namespace fp8::sim {

namespace {

class Instrumenter : public InstVisitor<Instrumenter> {
public:
  Instrumenter(Tables &tables, LLVMContext &context)
      : tables(tables), builder(context) {}

  void rewrite(Instruction &instruction) {
    builder.SetInsertPoint(&instruction);
    visit(instruction);
  }

  void visitLoadInst(LoadInst &load) {
    bool invariant = load.hasMetadata(LLVMContext::MD_invariant_load);
    checkTyped(load, load.getType(), load.getOrdering(),
               Reads | (invariant ? NonCoherent : 0));
  }

  void visitStoreInst(StoreInst &store) {
    checkTyped(store, store.getValueOperand()->getType(), store.getOrdering(),
               Writes);
  }

  void visitAtomicRMWInst(AtomicRMWInst &update) {
    // LLVM emits a relaxed `atom`, whatever ordering the IR asks for.
    checkTyped(update, update.getType(), AtomicOrdering::Monotonic,
               Reads | Writes);
  }

  void visitAtomicCmpXchgInst(AtomicCmpXchgInst &swap) {
    checkTyped(swap, swap.getNewValOperand()->getType(),
               swap.getMergedOrdering(), Reads | Writes);
  }

  void visitMemSetInst(MemSetInst &fill) {
    check(fill.getRawDestUse(), fill.getLength(),
          fill.getDestAlign().valueOrOne(), Writes);
  }

  void visitMemTransferInst(MemTransferInst &copy) {
    check(copy.getRawSourceUse(), copy.getLength(),
          copy.getSourceAlign().valueOrOne(), Reads);
    check(copy.getRawDestUse(), copy.getLength(),
          copy.getDestAlign().valueOrOne(), Writes);
  }

  void visitFenceInst(FenceInst &fence) {
    fenceIn(fence.getSyncScopeID());
    fence.eraseFromParent();
  }

  void visitBinaryOperator(BinaryOperator &operation) {
    canonicalizeNaN(operation);
  }

  void visitFPTruncInst(FPTruncInst &cast) { canonicalizeNaN(cast); }

  void visitCallInst(CallInst &call) {
    if (auto *assembly = dyn_cast<InlineAsm>(call.getCalledOperand()))
      return replaceWithImport(call, assembly->getAsmString());
    Function *callee = call.getCalledFunction();
    if (!callee)
      fail("indirect calls are not simulated");
    if (!callee->isDeclaration())
      return;
    bool hostCanLower =
        callee->isIntrinsic() && !callee->isTargetIntrinsic() &&
        (call.doesNotAccessMemory() || isAssumeLikeIntrinsic(&call));
    if (!hostCanLower)
      replaceWithImport(call, callee->getName());
    else if (is_contained({Intrinsic::fma, Intrinsic::fmuladd, Intrinsic::sqrt,
                           Intrinsic::maximum, Intrinsic::minimum},
                          callee->getIntrinsicID()))
      canonicalizeNaN(call);
  }

private:
  /// Thread-local memory and constant tables keep their real addresses.
  static bool isPrivate(const Value *pointer) {
    return isa<AllocaInst, GlobalVariable>(getUnderlyingObject(pointer, 0));
  }

  void check(Use &pointer, Value *bytes, Align alignment, uint32_t flags) {
    if (isPrivate(pointer))
      return;
    // No instruction needs more, whatever the optimizer has inferred.
    uint32_t needed = std::min<uint64_t>(alignment.value(), 16);
    pointer.set(
        tables.callHook(builder, offsetof(Hooks, access), pointer->getType(),
                        {builder.CreatePtrToInt(pointer, builder.getInt64Ty()),
                         builder.CreateZExt(bytes, builder.getInt64Ty()),
                         builder.getInt32(needed), builder.getInt32(flags)}));
  }

  template <typename Access>
  void checkTyped(Access &access, Type *type, AtomicOrdering ordering,
                  uint32_t flags) {
    if (isReleaseOrStronger(ordering))
      fenceIn(access.getSyncScopeID());
    check(access.getOperandUse(access.getPointerOperandIndex()),
          builder.getInt64(access.getDataLayout().getTypeStoreSize(type)),
          access.getAlign(),
          flags | (access.isAtomic() ? Atomic : 0) |
              (access.isVolatile() ? Volatile : 0));
    // The real address need not have the alignment of the simulated one.
    if (!access.isAtomic())
      access.setAlignment(Align(1));
    access.dropUnknownNonDebugMetadata();
    builder.SetInsertPoint(access.getNextNode());
    if (isAcquireOrStronger(ordering))
      fenceIn(access.getSyncScopeID());
  }

  /// Only a fence that reaches other blocks orders more than a barrier does.
  void fenceIn(SyncScope::ID scope) {
    if (scope == SyncScope::System ||
        scope == builder.getContext().getOrInsertSyncScopeID("device"))
      callImport("llvm.nvvm.membar.gl", {});
  }

  /// A GPU's f32 and 16-bit arithmetic gives one NaN, whatever went in.
  void canonicalizeNaN(Instruction &operation) {
    Type *type = operation.getType();
    if (!type->isFPOrFPVectorTy() || type->getScalarType()->isDoubleTy())
      return;
    builder.SetInsertPoint(operation.getNextNode());
    SmallVector<Use *> uses(make_pointer_range(operation.uses()));
    APFloat nan(type->getScalarType()->getFltSemantics(),
                APInt::getSignedMaxValue(type->getScalarSizeInBits()));
    Value *result =
        builder.CreateSelect(builder.CreateFCmpUNO(&operation, &operation),
                             ConstantFP::get(type, nan), &operation);
    for (Use *use : uses)
      use->set(result);
  }

  Value *callImport(StringRef name, ArrayRef<Value *> operands) {
    SmallVector<Value *> arguments(1 + maxOperands, builder.getInt64(0));
    arguments[0] = tables.import(name);
    for (auto [index, operand] : enumerate(operands)) {
      uint64_t bits = operand->getType()->getPrimitiveSizeInBits();
      if (index >= maxOperands || bits == 0 || bits > 64)
        fail("the module uses " + name + ", which is not simulated");
      arguments[1 + index] = builder.CreateZExt(
          builder.CreateBitCast(operand, builder.getIntNTy(bits)),
          builder.getInt64Ty());
    }
    return tables.callHook(builder, offsetof(Hooks, call),
                           builder.getInt128Ty(), arguments);
  }

  /// Takes a value of `type` off the low end of `bits`.
  Value *unpack(Value *&bits, Type *type) {
    if (auto *fields = dyn_cast<StructType>(type)) {
      Value *result = PoisonValue::get(type);
      for (auto [index, field] : enumerate(fields->elements()))
        result = builder.CreateInsertValue(result, unpack(bits, field), index);
      return result;
    }
    unsigned width = type->getPrimitiveSizeInBits();
    Value *low = builder.CreateTrunc(bits, builder.getIntNTy(width));
    bits = builder.CreateLShr(bits, width);
    return builder.CreateBitCast(low, type);
  }

  void replaceWithImport(CallInst &call, StringRef name) {
    Value *bits = callImport(name, SmallVector<Value *>(call.args()));
    if (!call.getType()->isVoidTy())
      call.replaceAllUsesWith(unpack(bits, call.getType()));
    call.eraseFromParent();
  }

  Tables &tables;
  IRBuilder<> builder;
};

} // namespace

void instrument(Function &function, Tables &tables) {
  Instrumenter instrumenter(tables, function.getContext());
  for (Instruction *instruction :
       SmallVector<Instruction *>(make_pointer_range(instructions(function))))
    instrumenter.rewrite(*instruction);
}

} // namespace fp8::sim
