//===- GenerateGpuCode.cpp - Kernels as PTX -------------------------------===//

#include "Codegen/Backend.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "llvm/IR/Intrinsics.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Transforms/IPO/Internalize.h"

namespace mlir::fp8 {

/// The oldest PTX that has float8 conversion on all the targets.
constexpr StringLiteral kPtxVersion = "+ptx87";

/// Embedded, so that the installed compiler needs no CUDA toolkit.
static std::unique_ptr<llvm::MemoryBuffer> getLibdevice() {
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wc23-extensions"
  alignas(4) static const unsigned char bitcode[] = {
#embed FP8_LIBDEVICE
  };
#pragma clang diagnostic pop
  StringRef bytes = llvm::toStringRef(ArrayRef<uint8_t>(bitcode));
  return llvm::MemoryBuffer::getMemBuffer(bytes, "libdevice",
                                          /*RequiresNullTerminator=*/false);
}

static LogicalResult linkLibdevice(llvm::Module &module, Location loc) {
  // libdevice's square root is approximate; LLVM's is correctly rounded.
  if (llvm::Function *root = module.getFunction("__nv_sqrtf")) {
    root->replaceAllUsesWith(llvm::Intrinsic::getOrInsertDeclaration(
        &module, llvm::Intrinsic::sqrt, root->getReturnType()));
    root->eraseFromParent();
  }

  llvm::SMDiagnostic error;
  std::unique_ptr<llvm::Module> library =
      llvm::getLazyIRModule(getLibdevice(), error, module.getContext());
  if (!library)
    return emitError(loc) << "cannot read libdevice: " << error.getMessage();
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  auto internalize = [](llvm::Module &linked,
                        const llvm::StringSet<> &imported) {
    llvm::internalizeModule(linked, [&](const llvm::GlobalValue &value) {
      return !imported.contains(value.getName());
    });
  };
  if (llvm::Linker::linkModules(module, std::move(library),
                                llvm::Linker::LinkOnlyNeeded, internalize))
    return emitError(loc, "cannot link libdevice");
  for (llvm::Function &function : module)
    if (function.isDeclaration() && !function.isIntrinsic() &&
        !function.use_empty() &&
        !function.getName().starts_with("__nvvm_reflect"))
      return emitError(loc) << "libdevice has no " << function.getName();
  return success();
}

FailureOr<SmallVector<Binary>> generateGpuCode(Operation *kernels,
                                               Target target) {
  OwningOpRef<ModuleOp> lowered =
      lowerKernels(kernels, [](OpPassManager &passes) {
        passes.addPass(arith::createArithExpandOpsPass());
        passes.addPass(createSCFToControlFlowPass());
        passes.addPass(
            createConvertGpuOpsToNVVMOps({.useBarePtrCallConv = true}));
        // For the few functions that are instructions, and not in libdevice.
        passes.addPass(createConvertMathToLLVMPass());
        passes.addPass(createReconcileUnrealizedCastsPass());
      });
  if (!lowered)
    return failure();

  Backend backend("nvptx64-nvidia-cuda", target.str(), kPtxVersion);
  std::unique_ptr<llvm::Module> module = backend.translate(*lowered, kernels);
  if (!module || failed(linkLibdevice(*module, kernels->getLoc())))
    return failure();
  // Without a stated minimum, ptxas spills in order to fit more blocks on an
  // SM.
  for (llvm::Function &function : *module)
    if (function.getCallingConv() == llvm::CallingConv::PTX_Kernel)
      function.addFnAttr("nvvm.minctasm", "1");
  return SmallVector<Binary>{backend.compile(
      *module, target.str(), llvm::CodeGenFileType::AssemblyFile)};
}

} // namespace mlir::fp8
