//===- Fixture.h - What the tests of the CUDA layer share -------*- C++ -*-===//

#ifndef FP8_TEST_CUDA_FIXTURE_H
#define FP8_TEST_CUDA_FIXTURE_H

#include "cuda/Cuda.h"
#include "support/Error.h"

#include <gmock/gmock.h>

#include <optional>
#include <string>
#include <vector>

namespace fp8::rt::test {

std::unique_ptr<Device> createDevice(const fb::ProgramT &program,
                                     const CudaOptions &options = {});
/// For an sm_89 program without kernels, which every simulated fp8 GPU runs.
std::unique_ptr<Device> createDevice(const CudaOptions &options = {});

fb::ProgramT emptyProgram(std::string target);

/// An array in a device's memory.
template <typename T>
class DeviceArray {
public:
  DeviceArray(Device &device, const std::vector<T> &values)
      : device(device), size(values.size()), memory(device.allocate(bytes())) {
    write(values);
  }

  /// Null if the array is empty, as for a slice that a step does not have.
  T *data() const {
    return size ? reinterpret_cast<T *>(memory.get()) : nullptr;
  }
  size_t bytes() const { return size * sizeof(T); }

  void write(const std::vector<T> &values) const {
    device.upload(data(), values.data(), bytes());
  }
  std::vector<T> read() const {
    std::vector<T> values(size);
    device.download(values.data(), data(), bytes());
    return values;
  }

private:
  Device &device;
  size_t size;
  Buffer memory;
};

using Ints = DeviceArray<int32_t>;

/// How often the simulator has seen something since this object was made.
class Counter {
public:
  explicit Counter(const char *name) : name(name), start(total()) {}
  int64_t operator()() const { return total() - start; }

private:
  int64_t total() const;

  const char *name;
  int64_t start;
};

/// Sets an environment variable until the end of the scope.
class Setting {
public:
  Setting(const char *name, const std::string &value);
  Setting(const Setting &) = delete;
  ~Setting();

private:
  const char *name;
  std::optional<std::string> previous;
};

/// Matches a callable that throws an Error whose message has all these parts.
template <typename... Parts>
auto failsWith(const Parts &...parts) {
  return testing::ThrowsMessage<Error>(
      testing::AllOf(testing::HasSubstr(parts)...));
}

} // namespace fp8::rt::test

#endif // FP8_TEST_CUDA_FIXTURE_H
