//===- main.cpp - Runs a compiled program ---------------------------------===//

#include "Inspect.h"
#include "Launch.h"
#include "Run.h"

#include <CLI/CLI.hpp>

#include <csignal>
#include <cstdlib>

using namespace fp8::tools;

static void declare(CLI::App &app, Options &options) {
  CLI::Range count(1, 1'000'000'000);
  app.add_option("program", options.program, "The .fp8x file, from fp8-compile")
      ->required()
      ->type_name("FILE");
  app.add_option("--weights", options.weights,
                 "Weights and initial state: safetensors, a Hugging Face "
                 "folder or a checkpoint")
      ->type_name("FILE|DIR");
  app.add_option("--inputs", options.inputs,
                 "The entry's inputs, as safetensors")
      ->type_name("FILE");
  app.add_option("-o,--output", options.output,
                 "Where to write its outputs, as safetensors")
      ->type_name("FILE");
  app.add_option("--save", options.save,
                 "At the end, write the weights and state as a checkpoint")
      ->type_name("DIR");
  app.add_option("--resume", options.resume,
                 "Take all state from a checkpoint, and without --weights, the "
                 "other weights too")
      ->type_name("DIR");
  app.add_option("--entry", options.entry,
                 "The entry point to call (default: main, or the only one)")
      ->type_name("NAME");
  auto *repeat = app.add_option("--repeat", options.repeat,
                                "Call it N times, and write the last outputs")
                     ->check(count.description(""))
                     ->type_name("N");
  app.add_option("--steps", options.steps,
                 "Take N training steps, and write the losses and weights")
      ->check(count.description(""))
      ->excludes(repeat)
      ->type_name("N");
  auto addHyperparameter = [&](const char *flag, std::optional<double> &value,
                               const std::string &meaning) {
    app.add_option(flag, value,
                   meaning + " (default: from --inputs, or else PyTorch's)")
        ->check(CLI::Range(0.0, 1e30).description(""))
        ->type_name("X");
  };
  addHyperparameter("--lr", options.lr, "The learning rate");
  addHyperparameter("--weight-decay", options.weightDecay, "The weight decay");
  addHyperparameter("--momentum", options.momentum, "SGD's momentum");
  app.add_option(
         "--threads", options.threads,
         "CPU threads for all ranks together (default: one for each CPU)")
      ->check(CLI::Range(1, 1024).description(""))
      ->type_name("N");
  app.add_option("--timeout", options.timeout,
                 "How long a rank waits for another (default: 300)")
      ->check(CLI::Range(1e-3, 1e9).description(""))
      ->type_name("SECONDS");
  auto *processes = app.add_flag("--processes", options.processes,
                                 "Run each rank as a process on this machine");
  app.add_option("--rendezvous", options.rendezvous,
                 "Join as one rank under torchrun, mpirun or srun, meeting the "
                 "others in this folder")
      ->excludes(processes)
      ->type_name("DIR");
  auto *bench =
      app.add_flag("--bench", options.bench,
                   "Then time calls, and print memory use and the median time");
  app.add_option("--iterations", options.iterations,
                 "How many calls to time (default: about a second's worth)")
      ->check(count)
      ->needs(bench)
      ->type_name("N");
  app.add_flag("--stats", options.stats,
               "Print each rank's collectives in one call");
  app.add_option("--trace", options.trace,
                 "Write when each step ran, for ui.perfetto.dev")
      ->type_name("FILE.json");
  app.add_flag("--check-finite", options.checkFinite,
               "Stop at the first NaN or infinity, naming its layer");
  app.add_flag("--inspect", options.inspect,
               "List the mesh, tensors, entry points and steps; run nothing");
}

static int dispatch(const Options &options) {
  fp8rt::Program program(options.program);
  if (options.inspect) {
    inspect(program);
    return 0;
  }
  Job job(program, options);
  // All ranks are on this machine, but NCCL would listen on its network.
  if (!options.rendezvous)
    setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  if (options.processes)
    return launchProcesses(
        program.describe().ranks,
        [&](const Placement &placement) { job.run(placement); });
  job.run(options.rendezvous
              ? std::optional(placementFromLauncher(*options.rendezvous))
              : std::nullopt);
  return 0;
}

int main(int argc, char **argv) {
  constexpr int usageError = 2;
  // A write that fails is reported as an error, instead of killing us.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return reportingErrors("fp8-run", [&] {
    CLI::App app("Runs a program from fp8-compile on whole tensors.",
                 "fp8-run");
    Options options;
    declare(app, options);
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError &error) {
      return app.exit(error) == 0 ? 0 : usageError;
    }
    return dispatch(options);
  });
}
