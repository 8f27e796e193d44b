//===- GenerateCpuCode.cpp - Kernels as shared objects --------------------===//

#include "Codegen/Backend.h"
#include "fp8/Passes.h"
#include "lld/Common/Driver.h"
#include "mlir/Conversion/ConvertToLLVM/ToLLVMPass.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/DialectConversion.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"

LLD_HAS_DRIVER(elf)

namespace mlir::fp8 {
namespace {

/// Activations are approximated on whole vectors, to a few units in the last
/// place. The rest is the C library's, by way of LLVM if it has the function.
struct LowerMath : PassWrapper<LowerMath, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerMath)

  void runOnOperation() override {
    RewritePatternSet polynomials(&getContext()), calls(&getContext());
    populateMathPolynomialApproximationPatterns(
        polynomials, [](StringRef name) {
          return llvm::is_contained({"math.exp", "math.tanh", "math.erf"},
                                    name);
        });
    populateMathToLibmConversionPatterns(calls);
    ConversionTarget target(getContext());
    target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });
    target.addIllegalOp<math::AcoshOp, math::AsinhOp, math::AtanhOp,
                        math::CbrtOp, math::ErfOp, math::ErfcOp, math::ExpM1Op,
                        math::Log1pOp>();
    if (failed(applyPatternsGreedily(getOperation(), std::move(polynomials))) ||
        failed(
            applyPartialConversion(getOperation(), target, std::move(calls))))
      signalPassFailure();
  }
};

/// By now kernels only move bf16. LLVM would still widen it to f32 here and
/// there, and round it back through a library call, unless it sees integers.
struct HideBFloat16 : PassWrapper<HideBFloat16, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(HideBFloat16)

  void runOnOperation() override {
    Type bits = IntegerType::get(&getContext(), 16);
    AttrTypeReplacer replacer;
    replacer.addReplacement([&](BFloat16Type) { return bits; });
    replacer.addReplacement([&](FloatAttr number) -> Attribute {
      if (!number.getType().isBF16())
        return number;
      return IntegerAttr::get(bits, number.getValue().bitcastToAPInt());
    });
    replacer.addReplacement([&](DenseFPElementsAttr numbers) -> Attribute {
      return numbers.getElementType().isBF16() ? numbers.bitcast(bits)
                                               : numbers;
    });
    replacer.recursivelyReplaceElementsIn(getOperation(), /*replaceAttrs=*/true,
                                          /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
  }
};

/// Gives `kernel`'s name to a function that takes its buffers as one array.
void addEntryPoint(llvm::Function &kernel) {
  llvm::IRBuilder<> b(kernel.getContext());
  auto *entry = llvm::Function::Create(
      llvm::FunctionType::get(
          b.getVoidTy(), {b.getPtrTy(), b.getInt64Ty(), b.getInt64Ty()}, false),
      llvm::Function::ExternalLinkage, "", kernel.getParent());
  entry->takeName(&kernel);
  kernel.setLinkage(llvm::Function::InternalLinkage);

  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", entry));
  SmallVector<llvm::Value *> arguments;
  for (size_t index : llvm::seq(kernel.arg_size() - 2))
    arguments.push_back(b.CreateLoad(
        b.getPtrTy(),
        b.CreateConstGEP1_64(b.getPtrTy(), entry->getArg(0), index)));
  arguments.append({entry->getArg(1), entry->getArg(2)});
  b.CreateCall(&kernel, arguments);
  b.CreateRetVoid();
}

/// Turns the object file in `code` into a shared object.
LogicalResult link(std::string &code, Location loc) {
  SmallString<128> object, library;
  int descriptor = -1;
  if (std::error_code error =
          llvm::sys::fs::createTemporaryFile("fp8", "o", descriptor, object))
    return emitError(loc) << "cannot create a temporary file: "
                          << error.message();
  (library = object) += ".so";
  llvm::FileRemover objectRemover(object), libraryRemover(library);
  llvm::raw_fd_ostream(descriptor, /*shouldClose=*/true) << code;

  std::string log;
  llvm::raw_string_ostream stream(log);
  lld::Result result =
      lld::lldMain({"ld.lld", "--shared", "--no-undefined", "--as-needed",
                    "--strip-all", "--threads=1", object.c_str(), FP8_LIBM,
                    FP8_LIBC, "-o", library.c_str()},
                   stream, stream, {{lld::Gnu, &lld::elf::link}});
  auto linked = llvm::MemoryBuffer::getFile(library);
  if (result.retCode != 0 || !linked)
    return emitError(loc) << "cannot link the kernels: " << log;
  code = (*linked)->getBuffer();
  return success();
}

} // namespace

FailureOr<SmallVector<Binary>> generateCpuCode(Operation *kernels) {
  OwningOpRef<ModuleOp> lowered =
      lowerKernels(kernels, [](OpPassManager &passes) {
        passes.addPass(std::make_unique<LowerMath>());
        passes.addPass(std::make_unique<HideBFloat16>());
        passes.addPass(createSCFToControlFlowPass());
        passes.addPass(
            createConvertFuncToLLVMPass({.useBarePtrCallConv = true}));
        passes.addPass(createConvertToLLVMPass());
        passes.addPass(createReconcileUnrealizedCastsPass());
      });
  if (!lowered)
    return failure();

  SmallVector<Binary> binaries;
  for (auto [isa, processor] :
       {std::pair("avx2", "x86-64-v3"), std::pair("avx512", "x86-64-v4")}) {
    Backend backend("x86_64-unknown-linux-gnu", processor, "");
    std::unique_ptr<llvm::Module> module = backend.translate(*lowered, kernels);
    if (!module)
      return failure();
    for (auto kernel : kernels->getRegion(0).getOps<FunctionOpInterface>())
      addEntryPoint(*module->getFunction(kernel.getName()));
    binaries.push_back(
        backend.compile(*module, isa, llvm::CodeGenFileType::ObjectFile));
    if (failed(link(binaries.back().code, kernels->getLoc())))
      return failure();
  }
  return binaries;
}

} // namespace mlir::fp8
