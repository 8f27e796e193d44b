//===- Run.cpp - From files in to files out -------------------------------===//

#include "Run.h"

#include "Bench.h"
#include "Outputs.h"
#include "Resuming.h"
#include "fp8rt/Checkpoints.h"
#include "support/Errors.h"

#include <fmt/ranges.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <vector>

namespace fp8::tools {

namespace fs = std::filesystem;

namespace {

uint32_t findEntry(const fp8rt::Program &program, const std::string &name) {
  std::vector<std::string_view> names(program.describe().entries);
  for (uint32_t index = 0; index < names.size(); ++index)
    names[index] = program.entry(index).name;
  if (name.empty() && names.size() == 1)
    return 0;
  std::string wanted = name.empty() ? "main" : name;
  auto found = std::ranges::find(names, wanted);
  if (found == names.end())
    fail("the program has no entry '{}'; --entry can name: {}", wanted,
         fmt::join(names, ", "));
  return found - names.begin();
}

void checkWritable(const std::string &path) {
  std::error_code error;
  fs::file_status status = fs::status(path, error);
  if (fs::is_directory(status))
    fail("cannot write '{}': it is a folder", path);
  // A file is replaced within its folder; a device or pipe is written to.
  fs::path changed =
      fs::is_other(status)
          ? fs::path(path)
          : fs::weakly_canonical(path, error).parent_path() / ".";
  if (access(changed.c_str(), W_OK) != 0)
    fail("cannot write '{}': {}", path, std::strerror(errno));
}

void checkWritable(const Options &options) {
  for (const std::string &path : {options.output, options.trace})
    if (!path.empty())
      checkWritable(path);
}

fs::path resolve(const std::string &path) {
  std::error_code error;
  fs::path resolved = fs::weakly_canonical(fs::absolute(path), error);
  return error ? fs::path(path) : resolved;
}

std::vector<fs::path> filesToKeep(const Options &options) {
  std::vector<fs::path> files{options.program, options.weights, options.inputs};
  std::error_code noFolder;
  for (const std::string &folder :
       {options.weights, options.resume.value_or(""),
        options.save.value_or("")})
    for (const fs::path &file : fs::directory_iterator(folder, noFolder))
      if (std::string name = file.filename(); name.starts_with("model") ||
                                              name.starts_with("shard-") ||
                                              name == "manifest.json")
        files.push_back(file);
  return files;
}

void checkDestination(const Options &options) {
  fp8rt::check(fp8rt_checkpoint_check_destination(options.save->c_str()));
  if (std::error_code error;
      !options.output.empty() &&
      fs::weakly_canonical(fs::absolute(options.output) / "", error) / "" ==
          fs::weakly_canonical(fs::absolute(*options.save) / "", error) / "")
    fail("-o and --save both name '{}'", options.output);
}

fp8rt::Tensors openIfGiven(const std::string &path) {
  return path.empty() ? fp8rt::Tensors() : fp8rt::Tensors(path);
}

uint32_t countUsableCpus() {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus)
                                                       : CPU_SETSIZE;
}

} // namespace

Job::Job(const fp8rt::Program &program, const Options &options)
    : program(program), options(options),
      entry(findEntry(program, options.entry)) {
  if (program.optimizer() &&
      std::string_view(program.entry(entry).name) == "main")
    training.emplace(program, entry, options);
  else if (options.steps || options.lr || options.weightDecay ||
           options.momentum)
    fail("the {} does not train, so --steps, --lr, --weight-decay and "
         "--momentum do not apply: {}",
         program.optimizer() ? "entry" : "program",
         program.optimizer() ? "only 'main' does" : "compile it with --train");
  for (uint32_t index = 0; index < program.describe().tensors; ++index)
    if (auto tensor = program.tensor(index);
        (tensor.role == FP8RT_WEIGHT ||
         (tensor.role == FP8RT_STATE && tensor.trained)) &&
        options.weights.empty() && !options.resume)
      fail("the program needs weight '{}': give --weights FILE", tensor.name);
  fp8rt_entry_info info = program.entry(entry);
  for (uint32_t index : std::span(info.inputs, info.input_count))
    if (const char *name = program.tensor(index).name;
        options.inputs.empty() && !(training && training->supplies(name)))
      fail("the program needs input '{}': give --inputs FILE", name);
  if (options.output.empty() && !options.save && !options.bench &&
      !options.stats && options.trace.empty())
    fail("there is nothing to do: give -o FILE, --save DIR, --bench, --stats, "
         "--trace FILE or --inspect");
  for (const fs::path &input : filesToKeep(options))
    if (std::error_code absent; fs::equivalent(options.output, input, absent))
      fail("the output would replace '{}'", input.string());
    else if (fs::equivalent(options.trace, input, absent))
      fail("the trace would replace '{}'", input.string());
  if (!options.trace.empty() && !options.output.empty() &&
      resolve(options.trace) == resolve(options.output))
    fail("-o and --trace both name '{}'", options.trace);
  // Under a launcher, only rank 0 need be able to write them.
  if (!options.rendezvous)
    checkWritable(options);
  if (options.save)
    checkDestination(options);
}

fp8rt::SessionOptions
Job::configure(const std::optional<Placement> &placement) const {
  fp8rt::SessionOptions wanted;
  wanted.threads = options.threads;
  wanted.timeout_seconds = options.timeout;
  wanted.check_finite = options.checkFinite;
  if (!placement)
    return wanted;

  wanted.rendezvous_dir = placement->folder.c_str();
  wanted.rank = placement->rank;
  wanted.world_size = placement->size;
  wanted.local_rank = placement->localRank;
  if (placement->isOurs) {
    wanted.threads =
        std::max((options.threads ? options.threads : countUsableCpus()) /
                     placement->size,
                 1U);
    wanted.network_interface = "lo";
  }
  return wanted;
}

void Job::printTraffic(const fp8rt::Session &session, uint32_t rank) const {
  for (uint32_t phase : {FP8RT_LOAD, entry})
    for (int kind = FP8RT_ALL_REDUCE; kind <= FP8RT_RECV; ++kind)
      if (auto [calls, bytes] =
              session.traffic(rank, phase, fp8rt_collective(kind));
          calls > 0)
        fmt::print("{} rank {} {} calls {} bytes {}\n",
                   phase == FP8RT_LOAD ? "load" : "call", rank,
                   fp8rt_collective_name(fp8rt_collective(kind)), calls, bytes);
  std::fflush(stdout);
}

void Job::run(const std::optional<Placement> &placement) const {
  // Peers are met first, so that they can be told of any failure after that.
  fp8rt::SessionOptions wanted = configure(placement);
  std::optional<fp8rt::Trace> trace;
  if (!options.trace.empty())
    trace.emplace(wanted);
  fp8rt::Session session(program, wanted);
  // The ranks have met. Now not even killing our parent leaves the folder
  // behind.
  if (std::error_code ignored;
      placement && placement->isOurs && placement->rank == 0)
    fs::remove_all(placement->folder, ignored);
  try {
    work(session, trace, placement);
  } catch (const std::exception &error) {
    session.abort(error.what());
    throw;
  }
}

void Job::work(fp8rt::Session &session, std::optional<fp8rt::Trace> &trace,
               const std::optional<Placement> &placement) const {
  bool leads = !placement || placement->rank == 0;
  bool writes = !options.output.empty();
  if (leads && options.rendezvous)
    checkWritable(options);
  if (options.resume)
    resume(program, session, options, training.has_value(), leads);
  if (options.save)
    checkNothingIsLost(program, options);
  fp8rt::Tensors weights = openIfGiven(
      options.weights.empty() ? options.resume.value_or("") : options.weights);
  {
    fp8rt::Tensors inputs = openIfGiven(options.inputs);
    if (training)
      training->addHyperparameters(inputs);
    session.load(weights);
    session.setInputs(entry, inputs);
  }
  if (!options.save)
    weights = {};

  Outputs outputs(program, session, leads);
  if (training)
    training->run(session, outputs, leads);
  else
    for (uint32_t call = 0; call < options.repeat.value_or(1); ++call)
      session.run(entry);
  MemoryUse memory = options.bench ? measureMemory(session) : MemoryUse{};
  if (options.save) {
    fp8rt::CheckpointOptions withWeights;
    withWeights.weights = weights.get();
    fp8rt::save(session, *options.save, {}, withWeights);
  }
  // Before the timed calls, which tracing would slow.
  if (uint64_t dropped = trace ? trace->finish(options.trace) : 0)
    fmt::print(
        stderr,
        "fp8-run: warning: the trace is full, and lacks the last {} steps\n",
        dropped);
  if (writes) {
    fp8rt_entry_info info = program.entry(entry);
    for (uint32_t index : std::span(info.outputs, info.output_count))
      outputs.read(index);
    if (training)
      training->readResults(outputs);
  }
  Timing timing =
      options.bench ? timeCalls(session, entry, options.iterations) : Timing{};

  if (options.stats)
    for (uint32_t rank = 0; rank < program.describe().ranks; ++rank)
      if (!placement || placement->rank == rank)
        printTraffic(session, rank);
  // Nothing is written unless all ranks got here, and rank 0 prints last.
  session.maximum(0);
  if (leads && writes)
    outputs.save(options.output);
  if (leads && options.bench)
    fmt::print("resident_bytes {}\npeak_resident_bytes {}\niterations "
               "{}\nmin_ms {:.4f}\nmedian_ms {:.4f}\n",
               memory.resident, memory.peak, timing.iterations,
               timing.minimumMs, timing.medianMs);
}

} // namespace fp8::tools
