//===- Main.cpp - fp8sim-retarget KERNELS.ll RESULT.so --------------------===//
//
// Compiles the LLVM IR of a GPU module into a shared object for the simulator.
// It is a process of its own so that the stand-in libraries need no LLVM.
//
//===----------------------------------------------------------------------===//

#include "retarget/Retarget.h"

#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Verifier.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

using namespace llvm;
using namespace fp8::sim;

void fp8::sim::fail(const Twine &reason) {
  errs() << "fp8sim: " << reason << '\n';
  std::exit(1);
}

/// The host's code generator rounds to bf16 by calling these.
static constexpr StringLiteral bfloatRounding = R"(
define hidden bfloat @__truncsfbf2(float %x) {
  %rounded = call bfloat @llvm.nvvm.f2bf16.rn(float %x)
  ret bfloat %rounded
}
define hidden bfloat @__truncdfbf2(double %x) {
  %rounded = call bfloat asm "cvt.rn.bf16.f64 $0, $1;", "=h,d"(double %x)
  ret bfloat %rounded
}
)";

static std::unique_ptr<Module> parse(StringRef path, LLVMContext &context) {
  auto file = MemoryBuffer::getFile(path);
  if (!file)
    fail(path + ": " + file.getError().message());
  std::string text = ((*file)->getBuffer() + bfloatRounding).str();
  SMDiagnostic diagnostic;
  std::unique_ptr<Module> module = parseIR({text, path}, diagnostic, context);
  if (!module)
    fail(path + ":" + Twine(diagnostic.getLineNo()) + ": " +
         diagnostic.getMessage());
  if (verifyModule(*module, &errs()))
    fail(path + " is not valid LLVM IR");
  return module;
}

static std::unique_ptr<TargetMachine> createHostMachine() {
  InitializeNativeTarget();
  InitializeNativeTargetAsmPrinter();
  Triple triple(LLVM_HOST_TRIPLE);
  std::string error;
  const Target *target = TargetRegistry::lookupTarget(triple, error);
  if (!target)
    fail(error);
  // Checking the accesses takes longer than any code between them.
  return std::unique_ptr<TargetMachine>(target->createTargetMachine(
      triple, "x86-64-v3", "", {}, Reloc::PIC_, {}, CodeGenOptLevel::None));
}

static void retarget(Module &module, const TargetMachine &host) {
  SmallVector<Function *> functions;
  for (Function &function : module)
    if (!function.isDeclaration())
      functions.push_back(&function);

  Tables tables(module);
  describeKernels(tables);
  module.setTargetTriple(host.getTargetTriple());
  module.setDataLayout(host.createDataLayout());
  replaceSharedVariables(tables);
  for (Function *function : functions) {
    instrument(*function, tables);
    function->setAttributes({});
    // A kernel may have the name of a function of the host's.
    if (!function->hasLocalLinkage())
      function->setVisibility(GlobalValue::HiddenVisibility);
  }
  tables.finish();
}

static void link(Module &module, TargetMachine &host,
                 const std::string &result) {
  SmallString<128> object, draft;
  sys::fs::createUniquePath(result + ".%%%%%%%%.o", object, false);
  sys::fs::createUniquePath(result + ".%%%%%%%%.draft", draft, false);
  FileRemover objectRemover(object);
  {
    std::error_code error;
    raw_fd_ostream stream(object, error);
    if (error)
      fail(object + ": " + error.message());
    legacy::PassManager passes;
    host.addPassesToEmitFile(passes, stream, nullptr,
                             CodeGenFileType::ObjectFile);
    passes.run(module);
  }
  if (sys::ExecuteAndWait(FP8SIM_LINKER,
                          {FP8SIM_LINKER, "-shared", object, "-o", draft}) != 0)
    fail(FP8SIM_LINKER " failed");
  if (std::error_code error = sys::fs::rename(draft, result))
    fail(result + ": " + error.message());
}

int main(int argc, char **argv) {
  if (argc != 3)
    fail("usage: fp8sim-retarget KERNELS.ll RESULT.so");
  LLVMContext context;
  std::unique_ptr<TargetMachine> host = createHostMachine();
  std::unique_ptr<Module> module = parse(argv[1], context);
  retarget(*module, *host);
  link(*module, *host, argv[2]);
}
