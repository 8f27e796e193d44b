//===- Main.cpp - fp8-opt: runs passes and stages on MLIR -----------------===//

#include "Pipelines/ReadInput.h"
#include "Pipelines/StackGuard.h"
#include "fp8/Pipelines.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/ToolOutputFile.h"

static int fail(const llvm::Twine &message) {
  llvm::errs() << "fp8-opt: error: " << message << "\n";
  return 1;
}

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::fp8::registerDialects(registry);
  mlir::fp8::registerPassesAndPipelines();
  auto [inputPath, outputPath] = mlir::registerAndParseCLIOptions(
      argc, argv, "Runs fp8c's passes and stages on MLIR\n", registry);
  auto config = mlir::MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return mlir::asMainReturnCode(
        mlir::MlirOptMain(argc, argv, inputPath, outputPath, registry));

  llvm::InitLLVM handlers(argc, argv);
  mlir::fp8::exitOnStackOverflow("fp8-opt");
  // That guards only this thread, and passes on whole modules need no others.
  llvm::cl::getRegisteredOptions()
      .lookup("mlir-disable-threading")
      ->addOccurrence(0, "", "true");

  auto input = mlir::fp8::readSource(inputPath);
  if (!input)
    return fail(llvm::toString(input.takeError()));
  std::string error;
  auto output = mlir::openOutputFile(outputPath, &error);
  if (!output)
    return fail(error);
  if (failed(
          mlir::MlirOptMain(output->os(), std::move(*input), registry, config)))
    return 1;
  output->keep();
  return 0;
}
