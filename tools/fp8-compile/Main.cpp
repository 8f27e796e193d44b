//===- Main.cpp - fp8-compile: compiles MLIR into a program ---------------===//

#include "Pipelines/StackGuard.h"
#include "fp8/Compile.h"

#include <CLI/CLI.hpp>

/// The table of recipes starts with the default.
static std::string describeRecipes() {
  constexpr size_t kNamesInLine = 3;
  std::vector<std::string> names = mlir::fp8::getRecipeNames();
  std::string text = names.front() + " (default)";
  for (size_t index = 1; index < names.size(); ++index)
    text += (index % kNamesInLine == 0 ? ",\n" : ", ") + names[index];
  return text + ";\nthen any overrides: 'rowwise,*.mlp.*=tensorwise'";
}

static void addTrainingOptions(CLI::App &app,
                               mlir::fp8::CompileOptions &options) {
  mlir::fp8::TrainingOptions &training = options.training;
  app.option_defaults()->group("Training");
  CLI::Option *train = app.add_option(
      "--train", training.optimizer,
      "sgd, momentum, adam or adamw: result 0 is the loss, and a "
      "call takes a step.\nnone: no step, but the same state");
  CLI::Option *backward =
      app.add_flag("--backward", training.backward,
                   "Add an entry that gives gradients, for a host's autograd")
          ->excludes(train);
  app.add_flag("--per-replica", options.perReplica,
               "Inputs are one dp replica's, and weights its shards")
      ->excludes(train)
      ->excludes("--global-scales");
  app.add_flag_callback(
      "--no-fsdp", [&] { options.fsdp = false; },
      "Keep all weights on every dp replica");
  app.add_option("--microbatches", options.microbatches,
                 "Cut the batch into parts that run in turn")
      ->check(CLI::Range(1, 1024))
      ->excludes(backward)
      ->excludes("--per-replica");
  app.add_option("--param-dtype", training.paramDtype,
                 "f32, bf16 or f16: the type of weights in use, and of layers");
  std::array needGradients{
      app.add_option("--reduce-dtype", training.reduceDtype,
                     "f32, bf16 or f16: the type in which ranks add gradients"),
      app.add_option("--recompute", training.recompute,
                     "Blocks that run again in the backward pass: 'layers.*'")};
  app.add_option("--clip-grad-norm", training.clipGradNorm,
                 "Scale gradients down to this global norm")
      ->check(CLI::Range(1e-6, 1e9).description(""))
      ->needs(train);
  app.callback([=] {
    for (CLI::Option *option : needGradients)
      if (*option && !*train && !*backward)
        throw CLI::RequiresError(option->get_name(), "--train or --backward");
  });
}

static void addSpeedOptions(CLI::App &app, mlir::fp8::CompileOptions &options) {
  app.option_defaults()->group("Speed and memory");
  const auto size = CLI::AsSizeValue(/*kb_is_1000=*/true).description("");
  auto atLeast = [](int64_t bytes) {
    return CLI::Range(bytes, int64_t{1} << 50).description("");
  };
  app.add_option("--ranks", options.ranks,
                 "Pick the mesh, microbatches and recomputation for this many")
      ->check(CLI::Range(1, 65536).description(""))
      ->excludes("--mesh", "--split-at", "--per-replica");
  app.add_option("--memory", options.memory,
                 "The most that a rank may need, such as 80GB")
      ->transform(size)
      ->check(atLeast(1));
  app.add_option("--overlap-memory", options.overlapMemory,
                 "What a GPU may spend on starting collectives early.\n"
                 "Default: 5% of what it needs anyway")
      ->transform(size)
      ->check(atLeast(0));
  app.add_option("--overlap-pieces", options.overlapPieces,
                 "Cut tp's collectives into pieces that overlap their matmul.\n"
                 "Default: where the cost model expects a gain")
      ->check(CLI::Range(1, 64).description(""));
}

int main(int argc, char **argv) try {
  mlir::fp8::exitOnStackOverflow("fp8-compile");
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
  app.add_option("--recipe", options.recipe, describeRecipes());
  app.add_option("--group-size", options.groupSize,
                 "Input features for each scale of uint8_weight and "
                 "int4_weight. Default: 32")
      ->check(CLI::Range(1, 1 << 30).description(""));
  app.add_option("--skip", options.skip,
                 "Layers to leave unquantized: 'lm_head,*.router'");
  app.add_option("--mesh", options.mesh,
                 "Axis sizes: dp=2,tp=2,pp=2. Default: one rank");
  app.add_option("--split-at", options.splitAt,
                 "Where pp's later stages start: 'layers.8,layers.16'.\n"
                 "Default: stages of equal cost");
  app.add_option("--plan", options.plan,
                 "auto (default), or 'w1=colwise,w2=colwise,out_proj=rowwise'");
  app.add_flag("--sequence-parallel", options.sequenceParallel,
               "Split tokens over tp outside colwise/rowwise pairs");
  app.add_option("--wire", options.wire,
                 "f16, bf16, e4m3 or e5m2: narrow what collectives carry");
  app.add_flag("--global-scales", options.globalScales,
               "Scale activations over all dp replicas, as one rank would");
  app.add_flag_callback(
      "--no-fuse", [&] { options.fuse = false; },
      "Give each op a kernel of its own");
  app.add_flag("--plain-attention", options.plainAttention,
               "Hold every score of attention in memory, and need no cuDNN");
  app.add_option("--report", options.report,
                 "Write a report to this .json or .html file");
  app.add_option("--dump-dir", options.dumpDir,
                 "Write the IR after each stage, and the PTX, to this folder");
  addTrainingOptions(app, options);
  addSpeedOptions(app, options);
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
