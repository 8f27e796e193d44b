//===- main.cpp - Looks at, checks and converts checkpoints ---------------===//

#include "Export.h"
#include "Inspect.h"
#include "support/Errors.h"

#include <CLI/CLI.hpp>

#include <csignal>

using namespace fp8::tools;

static void verify(const std::string &path) {
  fp8rt::Checkpoint checkpoint(path);
  checkpoint.verify();
  fp8rt_checkpoint_info info = checkpoint.describe();
  fmt::print("ok: {} tensors, {} bytes in {} files\n", info.tensors, info.bytes,
             info.files);
  if (info.version == 0)
    fmt::print(stderr,
               "fp8-ckpt: warning: the folder has no manifest, so altered "
               "data or a missing last shard would not show\n");
}

static void addOptions(CLI::App &command, std::string &output,
                       ExportOptions &options) {
  auto add = [&](const char *flag, auto &value, const char *form,
                 const char *meaning) {
    return command.add_option(flag, value, meaning)->type_name(form);
  };
  add("-o,--output", output, "HF_DIR", "The folder to write")->required();
  add("--base", options.base, "HF_DIR",
      "The model's folder: its config and tokenizer, and any weights that the "
      "checkpoint lacks")
      ->required();
  add("--recipe", options.recipe, "NAME[,GLOB=NAME...]",
      "How to quantize linear layers: a float8 recipe, or none")
      ->required();
  add("--skip", options.skip, "GLOBS", "Layers to leave unquantized");
  add("--format", options.format, "fp8|compressed-tensors",
      "Default: fp8, if it can state the recipe");
  add("--dtype", options.dtype, "f32|bf16|f16",
      "Round all floats to this type first. Default: each keeps its own");
  add("--drop", options.drop, "GLOBS",
      "Tensors of the checkpoint that are not the model's");
  add("--max-shard-size", options.maxShardBytes, "SIZE",
      "The most data in one file. Default: 5GB")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""));
}

int main(int argc, char **argv) {
  constexpr int usageError = 2;
  // A write that fails is reported as an error, instead of killing us.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return reportingErrors("fp8-ckpt", [&] {
    CLI::App app("Looks at, checks and converts checkpoints.", "fp8-ckpt");
    app.require_subcommand(1);
    std::string path, output;
    auto addCommand = [&](const char *name, const char *meaning,
                          std::function<void()> run) {
      CLI::App *command = app.add_subcommand(name, meaning);
      command->add_option("checkpoint", path, "The checkpoint's folder")
          ->required()
          ->type_name("DIR");
      return command->callback(std::move(run));
    };
    addCommand("inspect", "List the tensors, and read no data",
               [&] { inspect(fp8rt::Checkpoint(path)); });
    addCommand("verify", "Check all data against its checksums",
               [&] { verify(path); });
    addCommand("merge", "Write whole tensors to one safetensors file",
               [&] { fp8rt::Checkpoint(path).merge(output); })
        ->add_option("-o,--output", output, "The file to write")
        ->required()
        ->type_name("FILE");
    ExportOptions options;
    addOptions(*addCommand("export", "Write a folder that transformers loads",
                           [&] {
                             exportModel(fp8rt::Checkpoint(path), output,
                                         options);
                           }),
               output, options);
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError &error) {
      return app.exit(error) == 0 ? 0 : usageError;
    }
    return 0;
  });
}
