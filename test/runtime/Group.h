//===- Group.h - Devices and communicators of every kind --------*- C++ -*-===//

#ifndef FP8RT_TEST_RUNTIME_GROUP_H
#define FP8RT_TEST_RUNTIME_GROUP_H

#include "Draft.h"
#include "comm/Communicator.h"
#include "executor/Device.h"

namespace fp8::rt::test {

/// The device for the program's target. GPU ranks differ in `ordinal`.
std::unique_ptr<Device> createDevice(const Program &program,
                                     unsigned ordinal = 0,
                                     unsigned threads = 1);

/// Device memory that the host fills and reads.
template <typename T>
class Array {
public:
  Array(Device &device, const std::vector<T> &values)
      : device(device), count(values.size()),
        buffer(device.allocate(std::max<size_t>(bytes(), 1))) {
    if (count > 0)
      device.upload(data(), values.data(), bytes());
  }

  void *data() const { return buffer.get(); }
  size_t bytes() const { return count * sizeof(T); }

  std::vector<T> read() const {
    std::vector<T> values(count);
    if (count > 0)
      device.download(values.data(), data(), bytes());
    return values;
  }

private:
  Device &device;
  size_t count;
  Buffer buffer;
};

enum class Transport { Threads, Gloo, Nccl };
const char *nameOf(Transport transport);

struct Member {
  std::unique_ptr<Device> device;
  std::unique_ptr<Communicator> group;

  void finish() const {
    device->synchronize([&] { group->poll(); });
  }

  template <typename T>
  std::vector<T> allReduce(const std::vector<T> &values, fb::DType dtype,
                           fb::Combiner combiner = fb::Combiner::Sum) const {
    Array source(*device, values),
        result(*device, std::vector<T>(values.size()));
    group->allReduce({{{source.data(), result.data(), source.bytes()}}},
                     {dtype, combiner}, fb::Stream::Compute);
    finish();
    return result.read();
  }
};

/// Runs `body` for each member of a new group, each on its own thread, and
/// returns errorOf() for each. In the whole mesh, member i is rank 10 + i.
/// A launched process runs only its own member.
std::vector<std::string> runGroup(Transport transport, unsigned size,
                                  std::chrono::milliseconds timeout,
                                  const std::function<void(Member &)> &body);

} // namespace fp8::rt::test

#endif // FP8RT_TEST_RUNTIME_GROUP_H
