//===- Draft.cpp - Programs written by hand -------------------------------===//

#include "Draft.h"

#include "support/Checked.h"
#include "support/DType.h"

#include <xxhash.h>

namespace fp8::rt::test {

template <typename T>
static T &emplace(std::vector<std::unique_ptr<T>> &tables) {
  return *tables.emplace_back(std::make_unique<T>());
}

static std::unique_ptr<fb::Slice> boxed(fb::Slice slice) {
  return std::make_unique<fb::Slice>(slice);
}

static fb::ScheduleT &addSchedule(fb::ProgramT &program) {
  fb::ScheduleT &schedule = emplace(program.schedules);
  emplace(schedule.functions).name = "prepare";
  emplace(schedule.functions).name = "main";
  schedule.prepare = std::make_unique<fb::SequenceT>();
  emplace(schedule.prepare->calls).function = 0;
  emplace(emplace(schedule.entries).calls).function = 1;
  return schedule;
}

Draft::Draft(const std::string &target, const std::vector<unsigned> &mesh) {
  program.target = target;
  unsigned ranks = 1;
  for (unsigned size : mesh) {
    fb::AxisT &axis = emplace(program.mesh);
    axis.name = fmt::format("axis{}", program.mesh.size() - 1);
    axis.size = size;
    ranks *= size;
  }
  emplace(program.entries).name = "main";
  addSchedule(program).ranks.resize(ranks);
  std::iota(schedule().ranks.begin(), schedule().ranks.end(), 0);
  prepare = schedule().functions[0].get();
  current = main = schedule().functions[1].get();
}

fb::FunctionT *Draft::separate(unsigned rank) {
  std::erase(schedule().ranks, rank);
  fb::ScheduleT &own = addSchedule(program);
  own.ranks = {rank};
  return own.functions[1].get();
}

fb::Slice Draft::tensor(const std::string &name, fb::Role role,
                        std::vector<int64_t> shape, std::optional<size_t> bytes,
                        fb::DType dtype) {
  unsigned index = program.tensors.size();
  fb::TensorT &tensor = emplace(program.tensors);
  tensor.name = name;
  tensor.role = role;
  tensor.dtype = dtype;
  tensor.shape = std::move(shape);
  if (role == fb::Role::Input)
    program.entries.back()->inputs.push_back(index);
  if (role == fb::Role::Output)
    program.entries.back()->outputs.push_back(index);
  return {fb::Space::Tensor, index, 0,
          bytes.value_or(bytesOf(dtype, tensor.shape))};
}

void Draft::cut(fb::Slice tensor, unsigned dim, std::vector<unsigned> axes,
                std::vector<fb::Range> ranges, unsigned parts) {
  fb::CutT &cut = emplace(program.tensors[tensor.index()]->cuts);
  cut.dim = dim;
  cut.axes = std::move(axes);
  cut.ranges = std::move(ranges);
  cut.parts = parts;
}

fb::Slice Draft::scratch(size_t bytes) {
  size_t offset = roundUp(current->arena_bytes, 256);
  current->arena_bytes = offset + bytes;
  return {fb::Space::Arena, 0, offset, bytes};
}

fb::Slice Draft::prepared(size_t bytes, uint64_t key) {
  fb::PreparedT &buffer = emplace(schedule().prepared);
  buffer.name = "prepared";
  buffer.bytes = bytes;
  buffer.key = key;
  return {fb::Space::Prepared, unsigned(schedule().prepared.size() - 1), 0,
          bytes};
}

unsigned Draft::kernel(const std::string &name, size_t floats, size_t grain) {
  if (program.binaries.empty()) {
    bool onCpu = program.target == "cpu";
    // Found from the executable, which scripts/gpu-check takes elsewhere.
    std::string code =
        readFile(std::filesystem::canonical("/proc/self/exe").parent_path() /
                 (onCpu ? FP8_CPU_KERNELS : "runtime/kernels/kernels.ptx"));
    fb::BinaryT &binary = emplace(program.binaries);
    binary.isa = onCpu ? "avx2" : program.target;
    binary.code.assign(code.begin(), code.end());
  }
  fb::KernelT &kernel = emplace(program.kernels);
  kernel.name = name;
  kernel.tasks = floats / 32;
  kernel.grain = grain;
  kernel.threads = 32;
  kernel.arg_bytes.assign(name == "add" ? 3 : 2, floats * sizeof(float));
  kernel.scratch_bytes = name == "add" ? 0 : floats * sizeof(float);
  return program.kernels.size() - 1;
}

template <typename Action>
Action &Draft::append(fb::Stream stream) {
  fb::StepT &step = emplace(current->steps);
  step.stream = stream;
  step.action.Set(Action());
  return *static_cast<Action *>(step.action.value);
}

fb::LaunchT &Draft::add(fb::Slice a, fb::Slice b, fb::Slice result) {
  auto &launch = append<fb::LaunchT>();
  launch.kernel = kernel("add", result.bytes() / sizeof(float));
  launch.args = {a, b, result};
  launch.result_dtypes = {fb::DType::F32};
  return launch;
}

void Draft::copy(fb::Slice source, fb::Slice result) {
  auto &copy = append<fb::CopyT>();
  copy.source = boxed(source);
  copy.result = boxed(result);
}

fb::MatmulT &Draft::matmul(uint64_t m, uint64_t n, uint64_t k, fb::Slice lhs,
                           fb::Slice rhs, fb::Slice result) {
  auto &matmul = append<fb::MatmulT>();
  matmul.m = m;
  matmul.n = n;
  matmul.k = k;
  matmul.lhs = std::make_unique<fb::MatrixT>();
  matmul.lhs->data = boxed(lhs);
  matmul.rhs = std::make_unique<fb::MatrixT>();
  matmul.rhs->data = boxed(rhs);
  matmul.result = boxed(result);
  return matmul;
}

fb::CollectiveT &Draft::collective(fb::CollectiveKind kind, unsigned axis,
                                   std::vector<fb::Slice> sources,
                                   std::vector<fb::Slice> results,
                                   fb::Stream stream) {
  auto &collective = append<fb::CollectiveT>(stream);
  collective.kind = kind;
  collective.axis = axis;
  collective.sources = std::move(sources);
  collective.results = std::move(results);
  return collective;
}

void Draft::wait(unsigned step, fb::Stream stream) {
  append<fb::WaitT>(stream).step = step;
}

std::string Draft::serialize(uint32_t version) const {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(fb::Program::Pack(builder, &program));
  return frame({builder.GetBufferPointer(), builder.GetSize()}, version);
}

std::string frame(std::span<const uint8_t> program, uint32_t version) {
  flatbuffers::FlatBufferBuilder builder;
  auto bytes = builder.CreateVector(program.data(), program.size());
  fb::FinishSizePrefixedFileBuffer(
      builder,
      fb::CreateFile(builder, version,
                     XXH3_64bits(program.data(), program.size()), bytes));
  return {reinterpret_cast<const char *>(builder.GetBufferPointer()),
          builder.GetSize()};
}

fp8rt::SessionOptions asRank(unsigned rank, unsigned size,
                             const std::filesystem::path &folder) {
  fp8rt::SessionOptions options;
  options.threads = 1;
  options.timeout_seconds = std::chrono::duration<double>(patience).count();
  options.rendezvous_dir = folder.c_str();
  options.rank = options.local_rank = rank;
  options.world_size = size;
  options.network_interface = "lo";
  return options;
}

} // namespace fp8::rt::test
