// One rank of a training run, which goes on from its checkpoint if there is
// one.
//
//   RANK=0 WORLD_SIZE=2 train PROGRAM WEIGHTS BATCH FOLDER STEPS
//
// PROGRAM comes from `fp8-compile --train adamw`, and has one parameter group
// and a loss in f32. The ranks meet in FOLDER, and keep the checkpoint there.

#include <fp8rt/Checkpoints.h>

#include <cstdlib>
#include <iostream>
#include <map>

namespace {

constexpr int64_t stepsBetweenSaves = 5;

const std::map<std::string, double> settings{
    {"optimizer.lr", 1e-2},   {"optimizer.weight_decay", 1e-2},
    {"optimizer.beta1", 0.9}, {"optimizer.beta2", 0.999},
    {"optimizer.eps", 1e-8},  {"optimizer.missed", 0}};

uint32_t fromEnvironment(const char *name, uint32_t otherwise) {
  const char *value = std::getenv(name);
  return value ? std::stoul(value) : otherwise;
}

uint32_t findState(const fp8rt::Program &program, std::string_view name) {
  for (uint32_t index = 0; index < program.describe().tensors; ++index)
    if (auto tensor = program.tensor(index);
        tensor.role == FP8RT_STATE && tensor.name == name)
      return index;
  throw std::runtime_error("the program does not train");
}

/// Every rank must ask, and every rank is told.
template <typename T>
T gather(fp8rt::Session &session, uint32_t tensor) {
  T value{};
  session.gather(tensor, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

void train(char **args) {
  const std::string folder = args[3], checkpoint = folder + "/checkpoint",
                    meeting = folder + "/rendezvous";
  fp8rt::SessionOptions options;
  options.rendezvous_dir = meeting.c_str();
  options.rank = fromEnvironment("RANK", 0);
  options.world_size = fromEnvironment("WORLD_SIZE", 1);
  options.local_rank = fromEnvironment("LOCAL_RANK", 0);
  options.log = [](void *, const char *line) { std::clog << line << "\n"; };

  fp8rt::Program program(args[0]);
  fp8rt::Session session(program, options);
  if (fp8rt::Checkpoint::exists(checkpoint))
    fp8rt::restore(session, checkpoint);
  // This reads only what the checkpoint has not given.
  session.load(fp8rt::Tensors(args[1]));

  // Each rank takes its share of the whole batch.
  fp8rt::Tensors inputs(args[2]);
  const int64_t groups = 1;
  for (const auto &[name, value] : settings)
    inputs.add({name.c_str(), FP8RT_F64, 1, &groups, sizeof value}, &value);
  session.setInputs(0, inputs);

  const int64_t last = std::stoll(args[4]);
  auto step = gather<int64_t>(session, findState(program, "optimizer.step"));
  while (step++ < last) {
    session.run(0);
    auto loss = gather<float>(session, program.entry(0).outputs[0]);
    if (options.rank == 0)
      std::cout << "step " << step << " loss " << loss << "\n";
    if (step % stepsBetweenSaves == 0 || step == last)
      fp8rt::save(session, checkpoint);
  }
}

} // namespace

int main(int argc, char **argv) try {
  if (argc != 6) {
    std::cerr << "usage: train PROGRAM WEIGHTS BATCH FOLDER STEPS\n";
    return 2;
  }
  train(argv + 1);
} catch (const std::exception &error) {
  std::cerr << "train: " << error.what() << "\n";
  return 1;
}
