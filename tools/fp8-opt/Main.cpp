//===- Main.cpp - fp8-opt: runs passes and stages on MLIR -----------------===//

#include "fp8/Pipelines.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::fp8::registerDialects(registry);
  mlir::fp8::registerPassesAndPipelines();
  return mlir::asMainReturnCode(mlir::MlirOptMain(
      argc, argv, "Runs fp8c's passes and stages on MLIR\n", registry));
}
