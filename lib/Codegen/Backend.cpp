//===- Backend.cpp - The use of LLVM that both targets share --------------===//

#include "Codegen/Backend.h"
#include "fp8/Dialect/Program.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"

namespace mlir::fp8 {

void registerCodegenDialects(DialectRegistry &registry) {
  arith::registerConvertArithToLLVMInterface(registry);
  cf::registerConvertControlFlowToLLVMInterface(registry);
  registerConvertFuncToLLVMInterface(registry);
  registerConvertMathToLLVMInterface(registry);
  registerConvertMemRefToLLVMInterface(registry);
  registerConvertNVVMToLLVMInterface(registry);
  ub::registerConvertUBToLLVMInterface(registry);
  vector::registerConvertVectorToLLVMInterface(registry);
  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

OwningOpRef<ModuleOp> lowerKernels(Operation *kernels,
                                   function_ref<void(OpPassManager &)> lower) {
  OwningOpRef<ModuleOp> copy = ModuleOp::create(kernels->getLoc());
  copy->push_back(kernels->clone());
  PassManager passes(kernels->getContext());
  lower(passes.nest(kernels->getName()));
  return succeeded(passes.run(*copy)) ? std::move(copy) : nullptr;
}

Backend::Backend(StringRef triple, StringRef processor, StringRef features) {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
  });
  llvm::TargetOptions options;
  // A fused multiply-add would skip a rounding that the IR declares.
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  std::string error;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(llvm::Triple(triple), error);
  if (!target)
    llvm::reportFatalUsageError(StringRef(error));
  machine.reset(target->createTargetMachine(
      llvm::Triple(triple), processor, features, options, llvm::Reloc::PIC_));
}

/// Whether a kernel reads what it writes, as its last block does. LLVM would
/// move accesses to such a buffer across fences if it were `noalias`.
static bool isReadBack(Value buffer) {
  bool reads = false, writes = false;
  for (Operation *user : buffer.getUsers()) {
    reads |= hasEffect<MemoryEffects::Read>(user, buffer);
    writes |= hasEffect<MemoryEffects::Write>(user, buffer);
  }
  return reads && writes;
}

std::unique_ptr<llvm::Module> Backend::translate(ModuleOp lowered,
                                                 Operation *kernels) {
  std::unique_ptr<llvm::Module> module =
      translateModuleToLLVMIR(getKernelModule(lowered), context);
  if (!module)
    return nullptr;
  module->setTargetTriple(machine->getTargetTriple());
  module->setDataLayout(machine->createDataLayout());
  for (auto kernel : kernels->getRegion(0).getOps<FunctionOpInterface>()) {
    llvm::Function *function = module->getFunction(kernel.getName());
    for (auto [argument, type] :
         llvm::zip(function->args(), kernel.getArgumentTypes()))
      if (auto buffer = dyn_cast<MemRefType>(type)) {
        llvm::AttrBuilder attributes(context);
        attributes.addAlignmentAttr(16).addDereferenceableAttr(
            getBufferBytes(buffer));
        if (!isReadBack(kernel.getArgument(argument.getArgNo())))
          attributes.addAttribute(llvm::Attribute::NoAlias);
        argument.addAttrs(attributes);
      }
  }
  return module;
}

Binary Backend::compile(llvm::Module &module, StringRef isa,
                        llvm::CodeGenFileType type) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
  // Kernels arrive vectorized.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopVectorization = tuning.LoopInterleaving = tuning.SLPVectorization =
      false;
  llvm::PassBuilder builder(machine.get(), tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2)
      .run(module, modules);

  Binary binary{isa.str()};
  llvm::raw_string_ostream(binary.llvmIr) << module;
  SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager emitter;
  machine->addPassesToEmitFile(emitter, stream, nullptr, type);
  emitter.run(module);
  binary.code = code.str();
  return binary;
}

} // namespace mlir::fp8
