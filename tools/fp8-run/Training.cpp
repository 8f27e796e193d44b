//===- Training.cpp - Takes a training program's steps --------------------===//

#include "Training.h"

#include "support/Errors.h"

#include <unistd.h>

#include <bit>
#include <chrono>
#include <cmath>
#include <cstring>

namespace fp8::tools {
namespace {

template <typename T>
T load(const std::byte *data) {
  T value;
  std::memcpy(&value, data, sizeof value);
  return value;
}

double valueOf(fp8rt_dtype dtype, const std::byte *data) {
  switch (dtype) {
  case FP8RT_F16:
    return load<_Float16>(data);
  case FP8RT_BF16:
    return std::bit_cast<float>(uint32_t(load<uint16_t>(data)) << 16);
  case FP8RT_F32:
    return load<float>(data);
  case FP8RT_F64:
    return load<double>(data);
  default:
    fail("the loss is of type {}", fp8rt_dtype_name(dtype));
  }
}

/// All processes must ask, and that of rank 0 is told.
int64_t readCounter(const fp8rt::Program &program, fp8rt::Session &session,
                    std::string_view name) {
  int64_t count = 0;
  for (uint32_t index = 0; index < program.describe().tensors; ++index)
    if (auto tensor = program.tensor(index);
        tensor.role == FP8RT_STATE && tensor.name == name)
      session.read(index, std::as_writable_bytes(std::span(&count, 1)));
  return count;
}

/// A line on the terminal, which goes when the steps end.
class Progress {
public:
  Progress(uint32_t steps, bool isWanted)
      : steps(steps), isShown(isWanted && isatty(STDERR_FILENO)) {}
  ~Progress() {
    if (isShown)
      std::fputs(clearLine, stderr);
  }

  void show(uint32_t done, double loss) {
    using namespace std::chrono_literals;
    Clock::time_point now = Clock::now();
    if (!isShown || now < nextUpdate)
      return;
    nextUpdate = now + 100ms;
    double secondsPerStep = (now - start) / 1.0s / done;
    fmt::print(stderr, "{}step {}/{}  loss {:.5g}  {:.0f} s left", clearLine,
               done, steps, loss, secondsPerStep * (steps - done));
  }

private:
  using Clock = std::chrono::steady_clock;
  static constexpr const char *clearLine = "\r\x1b[K";

  uint32_t steps;
  bool isShown;
  Clock::time_point start = Clock::now(), nextUpdate = start;
};

} // namespace

Training::Training(const fp8rt::Program &program, uint32_t entry,
                   const Options &options)
    : program(program), entry(entry),
      steps(options.steps.value_or(options.repeat.value_or(1))) {
  struct Setting {
    const char *input;
    double byDefault;
    const char *flag = nullptr;
    std::optional<double> given = std::nullopt;
  };
  std::string_view optimizer = program.optimizer();
  const Setting settings[] = {
      {"optimizer.lr", 1e-3, "--lr", options.lr},
      {"optimizer.weight_decay", optimizer == "adamw" ? 1e-2 : 0,
       "--weight-decay", options.weightDecay},
      {"optimizer.momentum", 0, "--momentum", options.momentum},
      {"optimizer.dampening", 0},
      {"optimizer.nesterov", 0},
      {"optimizer.beta1", 0.9},
      {"optimizer.beta2", 0.999},
      {"optimizer.eps", 1e-8},
      {"optimizer.missed", 0}};

  fp8rt_entry_info info = program.entry(entry);
  if (info.output_count == 0)
    fail("entry '{}' has no loss", info.name);
  for (uint32_t index = 0; index < program.describe().tensors; ++index)
    if (auto tensor = program.tensor(index);
        (tensor.role == FP8RT_OUTPUT || tensor.trained) &&
        std::string_view(tensor.name) == "losses")
      fail("the program has a tensor 'losses', but that name is for the losses "
           "of the steps");
  std::map<std::string_view, size_t> bytesOfInput;
  for (uint32_t index : std::span(info.inputs, info.input_count))
    bytesOfInput[program.tensor(index).name] = program.tensor(index).bytes;
  for (const auto &[input, byDefault, flag, given] : settings) {
    if (given && std::isnan(*given))
      fail("{} is not a number", flag);
    if (auto bytes = bytesOfInput.find(input); bytes != bytesOfInput.end())
      hyperparameters[input] = {std::vector(bytes->second / sizeof(double),
                                            given.value_or(byDefault)),
                                given.has_value()};
    else if (given)
      fail("{} does not apply to a program compiled with --train {}", flag,
           optimizer);
  }
}

void Training::addHyperparameters(fp8rt::Tensors &inputs) const {
  for (const auto &[name, each] : hyperparameters)
    if (auto groups = int64_t(each.values.size());
        each.isFromFlag || !inputs.contain(name))
      inputs.put(name, {const_cast<double *>(each.values.data()), FP8RT_F64, 1,
                        &groups});
}

void Training::run(fp8rt::Session &session, Outputs &outputs,
                   bool leads) const {
  uint32_t index = program.entry(entry).outputs[0];
  fp8rt::Program::Tensor loss = program.tensor(index);
  std::vector<std::byte> losses, latest(loss.bytes);
  int64_t takenBefore = readCounter(program, session, "optimizer.step");
  int64_t skippedBefore = readCounter(program, session, "optimizer.skipped");
  std::optional<Progress> progress(std::in_place, steps, leads);
  for (uint32_t done = 1; done <= steps; ++done) {
    session.run(entry);
    session.read(index, latest);
    losses.insert(losses.end(), latest.begin(), latest.end());
    progress->show(done, valueOf(loss.dtype, latest.data()));
  }
  progress.reset();
  int64_t count = steps;
  int64_t taken = readCounter(program, session, "optimizer.step") - takenBefore;
  int64_t skipped =
      readCounter(program, session, "optimizer.skipped") - skippedBefore;
  if (leads && taken < count)
    fmt::print(
        stderr,
        "fp8-run: warning: {} of {} steps changed nothing: {} had a gradient "
        "that is not finite, and {} a fault, such as an index out of range\n",
        count - taken, count, skipped, count - taken - skipped);
  fp8rt_tensor_info info{"losses", loss.dtype, 1, &count, losses.size()};
  outputs.add(info, std::move(losses));
}

void Training::readResults(Outputs &outputs) const {
  for (uint32_t index = 0; index < program.describe().tensors; ++index)
    if (fp8rt::Program::Tensor tensor = program.tensor(index);
        tensor.role == FP8RT_STATE &&
        (tensor.trained ||
         std::string_view(tensor.name).starts_with("optimizer.")))
      outputs.read(index);
}

} // namespace fp8::tools
