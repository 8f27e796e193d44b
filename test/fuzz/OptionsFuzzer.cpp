//===- OptionsFuzzer.cpp - Reads the values of the compiler's options -----===//
//
// An input is OPTION=VALUE, as on the command line, and is applied to a small
// model. CLI11 reads the options that are numbers.
//
//===----------------------------------------------------------------------===//

#include "Fuzzer.h"

#include "Parallel/DeclareMesh.h"
#include "Parallel/Styles.h"
#include "Quantize/Recipe.h"
#include "fp8/Dialect/Options.h"
#include "fp8/Passes.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace mlir::fp8;

namespace {

constexpr StringLiteral kModel = R"(
!t = tensor<8x8xf32>
func.func @main(%x: !t {fp8.input = "x"}, %a: !t {fp8.param = "a"},
                %b: !t {fp8.param = "b"}, %c: !t {fp8.param = "c"},
                %d: !t {fp8.param = "d"}) -> (!t {fp8.output = "y"}) {
  %0 = fp8.linear "layers.0.up" forward %x, %a : (!t, !t) -> !t
  %1 = fp8.linear "layers.0.down" forward %0, %b : (!t, !t) -> !t
  %2 = fp8.linear "layers.1.up[\C3\A9]" forward %1, %c : (!t, !t) -> !t
  %3 = fp8.linear "head" forward %2, %d : (!t, !t) -> !t
  return %3 : !t
})";

struct Model {
  Model() {
    DialectRegistry registry;
    registry.insert<Fp8Dialect, func::FuncDialect>();
    registerUpstreamShardingRules(registry);
    registerGradientRules(registry);
    context.appendDialectRegistry(registry);
    module = parseSourceString<ModuleOp>(kModel, &context);
    require(bool(module), "the model is valid");
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  OwningOpRef<ModuleOp> module;
};

LogicalResult runPass(ModuleOp module, std::unique_ptr<Pass> pass) {
  PassManager passes(module.getContext());
  passes.addPass(std::move(pass));
  return passes.run(OwningOpRef<ModuleOp>(module.clone()).get());
}

LogicalResult readMesh(ModuleOp module, StringRef text) {
  OwningOpRef<ModuleOp> copy = module.clone();
  if (failed(declareMesh(*copy, text, /*microbatches=*/1)))
    return failure();
  Mesh mesh = Mesh::of(*copy);
  FailureOr<Mesh> again = Mesh::parse(mesh.str(), module.getLoc());
  require(succeeded(again) && again->getNumRanks() == mesh.getNumRanks(),
          "a mesh reads back as it was printed");
  return success();
}

LogicalResult readOption(ModuleOp module, StringRef option, StringRef value) {
  if (option == "mesh")
    return readMesh(module, value);
  if (option == "plan")
    return chooseStyles(module, value);
  if (option == "recipe")
    return chooseRecipes(module, value, "");
  if (option == "skip")
    return chooseRecipes(module, "", value);
  if (option == "target")
    return Target::parse(value, module.getLoc());
  if (option == "split-at") {
    std::string mesh = "pp=" + std::to_string(value.count(',') + 2);
    return runPass(module, createCutStages({mesh, value.str()}));
  }
  if (option == "recompute")
    return runPass(module, createDifferentiate({false, value.str(), ""}));
  if (option == "reduce-dtype")
    return runPass(module, createDifferentiate({false, "", value.str()}));
  return emitError(module.getLoc(), "there is no such option");
}

} // namespace

bool parses(std::string_view input) {
  static Model model;
  bool hasError = false;
  ScopedDiagnosticHandler handler(&model.context, [&](Diagnostic &diagnostic) {
    hasError |= diagnostic.getSeverity() == DiagnosticSeverity::Error &&
                !diagnostic.str().empty();
  });
  auto [option, value] = StringRef(input).split('=');
  bool isAccepted = succeeded(readOption(*model.module, option, value));
  require(isAccepted != hasError, "exactly the refused values have an error");
  return isAccepted;
}

// LLVM's allocators poison memory where they are inlined here, and Debian's
// uninstrumented copies of them would never unpoison it.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char *__asan_default_options() {
  return "allow_user_poisoning=0";
}
