//===- Fixture.cpp - What the tests of the CUDA layer share ---------------===//

#include "Fixture.h"

#include "cuda/Library.h"

#include <cstdlib>

namespace fp8::rt::test {

fb::ProgramT emptyProgram(std::string target) {
  fb::ProgramT program;
  program.target = std::move(target);
  return program;
}

std::unique_ptr<Device> createDevice(const fb::ProgramT &program,
                                     const CudaOptions &options) {
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(fb::CreateProgram(builder, &program));
  return createCudaDevice(
      *flatbuffers::GetRoot<fb::Program>(builder.GetBufferPointer()),
      openGpu(options));
}

std::unique_ptr<Device> createDevice(const CudaOptions &options) {
  return createDevice(emptyProgram("sm_89"), options);
}

int64_t Counter::total() const {
  int64_t (*read)(const char *) = nullptr;
  cuda::Library("libcuda.so.1", "these tests need the simulator: use ctest")
      .bind(read, "fp8simCounter");
  int64_t count = read(name);
  EXPECT_GE(count, 0) << "the simulator does not count " << name;
  return count;
}

Setting::Setting(const char *name, const std::string &value) : name(name) {
  if (const char *old = std::getenv(name))
    previous = old;
  setenv(name, value.c_str(), /*replace=*/1);
}

Setting::~Setting() {
  if (previous)
    setenv(name, previous->c_str(), /*replace=*/1);
  else
    unsetenv(name);
}

} // namespace fp8::rt::test
