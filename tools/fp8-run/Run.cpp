//===- Run.cpp - From files in to files out -------------------------------===//

#include "Run.h"

#include "Bench.h"
#include "Destinations.h"
#include "Outputs.h"
#include "Resuming.h"
#include "Signals.h"
#include "fp8rt/Checkpoints.h"
#include "support/Errors.h"

#include <fmt/ranges.h>
#include <sched.h>

#include <algorithm>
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
  checkDestinations(options);
  // Under a launcher, only rank 0 need be able to write them.
  if (!options.rendezvous)
    checkWritable(options);
}

fp8rt::SessionOptions
Job::configure(const std::optional<Placement> &placement) const {
  fp8rt::SessionOptions wanted;
  wanted.threads = options.threads;
  wanted.timeout_seconds = options.timeout;
  wanted.check_finite = options.checkFinite;
  wanted.interrupted = DeferredStop::isPending;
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

void Job::finishTrace(fp8rt::Trace &trace) const {
  std::optional<DeferredStop> whileWriting;
  if (getsADraft(options.trace))
    whileWriting.emplace();
  if (uint64_t dropped = trace.finish(options.trace))
    fmt::print(
        stderr,
        "fp8-run: warning: the trace is full, and lacks the last {} steps\n",
        dropped);
}

void Job::run(const std::optional<Placement> &placement) const {
  // Peers are met first, so that they can be told of any failure after that.
  fp8rt::SessionOptions wanted = configure(placement);
  // A folder of the user's is not left with our files in it. But Gloo cannot be
  // interrupted while it dials a peer that does not answer.
  std::optional<DeferredStop> whileMeeting;
  if (options.rendezvous)
    whileMeeting.emplace(/*mostSeconds=*/5);
  std::optional<fp8rt::Trace> trace;
  if (!options.trace.empty())
    trace.emplace(wanted);
  fp8rt::Session session(program, wanted);
  whileMeeting.reset();
  // The ranks have met. Now not even killing our parent leaves the folder
  // behind.
  if (std::error_code ignored;
      placement && placement->isOurs && placement->rank == 0)
    fs::remove_all(placement->folder, ignored);
  try {
    work(session, trace, placement);
  } catch (const std::bad_alloc &) {
    session.abort("out of memory");
    throw;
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
    DeferredStop whileSaving;
    fp8rt::CheckpointOptions withWeights;
    withWeights.weights = weights.get();
    fp8rt::save(session, *options.save, {}, withWeights);
  }
  // Before the timed calls, which tracing would slow.
  if (trace)
    finishTrace(*trace);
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
