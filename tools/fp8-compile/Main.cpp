//===- Main.cpp - fp8-compile: compiles MLIR into a program ---------------===//

#include "fp8/Compile.h"

#include <CLI/CLI.hpp>

int main(int argc, char **argv) try {
  mlir::fp8::CompileOptions options;
  CLI::App app("Compiles a model into a quantized, parallel program.",
               "fp8-compile");
  app.add_option("model", options.input,
                 "MLIR of any stage; - for standard input")
      ->required();
  app.add_option("-o,--output", options.output, "The .fp8x file to write")
      ->required();
  app.add_option("--target", options.target,
                 "cpu (default), sm_89, sm_90 or sm_100");
  app.add_option("--recipe", options.recipe,
                 "tensorwise (default), rowwise, rowwise_with_gw_hp or none,\n"
                 "then any overrides: 'rowwise,*.mlp.*=tensorwise'");
  app.add_option("--skip", options.skip,
                 "Layers to leave unquantized: 'lm_head,*.router'");
  app.add_option("--mesh", options.mesh,
                 "Axis sizes: dp=2,tp=2. Default: one rank");
  app.add_option("--plan", options.plan,
                 "auto (default), or 'w1=colwise,w2=colwise,out_proj=rowwise'");
  app.add_flag("--sequence-parallel", options.sequenceParallel,
               "Split tokens over tp outside colwise/rowwise pairs");
  app.add_flag("--global-scales", options.globalScales,
               "Scale activations over all dp replicas, as one rank would");
  app.add_flag_callback(
      "--no-fuse", [&] { options.fuse = false; },
      "Give each op a kernel of its own");
  app.add_option("--report", options.report,
                 "Write a report to this .json file");
  app.add_option("--dump-dir", options.dumpDir,
                 "Write the IR after each stage, and the PTX, to this folder");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return mlir::fp8::compileFile(options) ? 0 : 1;
} catch (const std::exception &error) {
  std::fprintf(stderr, "fp8-compile: error: %s\n", error.what());
  return 1;
}
