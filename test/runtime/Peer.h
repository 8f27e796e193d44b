//===- Peer.h - One rank of a group of the C API ----------------*- C++ -*-===//

#ifndef FP8RT_TEST_RUNTIME_PEER_H
#define FP8RT_TEST_RUNTIME_PEER_H

#include "Group.h"
#include "Machine.h"
#include "cuda/Cuda.h"
#include "fp8rt/Group.h"
#include "support/DType.h"
#include "support/Notifier.h"

#include <cuda.h>

#include <cmath>

namespace fp8::rt::test {

/// A buffer in the memory of a peer's device.
struct Tensor {
  std::shared_ptr<Array<std::byte>> memory;
  fp8rt_dtype dtype;
  std::vector<int64_t> shape;
  std::optional<unsigned> gpu;

  operator fp8rt_buffer() const {
    return {memory->data(),
            dtype,
            shape.size(),
            shape.data(),
            gpu ? FP8RT_CUDA : FP8RT_HOST,
            gpu.value_or(0)};
  }

  Tensor withWidth(int64_t width) const {
    return {memory, dtype, {shape[0] / width, width}, gpu};
  }

  template <typename T = float>
  std::vector<T> read() const {
    std::vector<std::byte> bytes = memory->read();
    std::vector<T> values(bytes.size() / sizeof(T));
    std::ranges::copy(bytes, std::as_writable_bytes(std::span(values)).data());
    return values;
  }
};

inline std::vector<fp8rt_buffer> buffersOf(const std::vector<Tensor> &tensors) {
  return {tensors.begin(), tensors.end()};
}

struct Peer {
  fp8rt::Group group;
  std::unique_ptr<Device> device;
  std::optional<unsigned> gpu;

  /// On a GPU, the stream on which tensors are filled and read.
  void *stream() const { return gpu ? CU_STREAM_LEGACY : nullptr; }

  template <typename T>
  Tensor make(const std::vector<T> &values,
              fp8rt_dtype dtype = FP8RT_F32) const {
    std::span bytes = std::as_bytes(std::span(values));
    return {std::make_shared<Array<std::byte>>(
                *device, std::vector<std::byte>(bytes.begin(), bytes.end())),
            dtype,
            {int64_t(bytes.size() / sizeOf(fb::DType(dtype)))},
            gpu};
  }

  Tensor blank(size_t count) const { return make(Floats(count, NAN)); }
};

/// NCCL stands for threads with CUDA buffers; the others have host buffers.
class PeerTest : public testing::TestWithParam<Transport> {
protected:
  void onPeers(unsigned size, const std::function<void(Peer &)> &body) {
    bool onGpus = GetParam() == Transport::Nccl;
    if (std::optional<std::string> reason = reasonToSkip(size, onGpus))
      GTEST_SKIP() << *reason;
    std::optional<Meeting> meeting = nextMeeting();
    auto program = Draft(onGpus ? "sm_89" : "cpu").open();
    TemporaryFolder scratch;
    std::string folder = meeting ? meeting->folder : scratch.path;
    auto threads = fp8rt::Group::ofThreads(size, seconds(patience));

    inParallel(meeting ? 1 : size, [&](unsigned thread) {
      fp8rt::SessionOptions options;
      options.rendezvous_dir = folder.c_str();
      options.rank = meeting ? meeting->rank : thread;
      options.world_size = size;
      options.network_interface = "lo";
      options.timeout_seconds = seconds(patience);
      Peer peer{meeting || GetParam() == Transport::Gloo
                    ? fp8rt::Group(options)
                    : std::move(threads[thread])};
      if (onGpus)
        peer.gpu = thread;
      peer.device =
          onGpus ? createCudaDevice(
                       program->root(),
                       openGpu({.ordinal = thread, .stream = peer.stream()}))
                 : createDevice(*program);
      body(peer);
    });
  }
};

} // namespace fp8::rt::test

#endif // FP8RT_TEST_RUNTIME_PEER_H
