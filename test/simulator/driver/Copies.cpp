//===- Copies.cpp - Copies and fills --------------------------------------===//
//
// Every copy is a two-dimensional one, and gives the host no more order than
// the driver's manual promises.
//
//===----------------------------------------------------------------------===//

#include "driver/Allocations.h"
#include "driver/Entry.h"

#include <cstring>

using namespace fp8::sim;

namespace {

/// One end of a copy, in device memory unless `host` is set.
struct Side {
  CUdeviceptr device = 0;
  uint8_t *host = nullptr;
  size_t pitch = 0;
  /// Where a copy between GPUs says that it is; otherwise the current
  /// context's.
  Memory *memory = nullptr;
};

struct Copy {
  Side to, from;
  size_t width;
  size_t height = 1;
  /// The driver's own copy of pageable source memory.
  std::shared_ptr<std::vector<uint8_t>> staged;

  size_t extent(const Side &side) const {
    return (height - 1) * side.pitch + width;
  }

  View reach(const Execution &execution, const Side &side, Access access,
             const char *what) const {
    if (side.host)
      return {.data = side.host};
    Execution there{side.memory ? *side.memory : execution.memory,
                    execution.label, execution.lane, execution.clock};
    // What lies between the rows may be another stream's to use.
    for (size_t row = 0; row < height; ++row)
      there.use(side.device + row * side.pitch, width, access, what);
    return there.memory.view(side.device, extent(side), what);
  }

  bool operator()(const Execution &execution) const {
    View source = reach(execution, from, Access::Read, "the source");
    View target = reach(execution, to, Access::Write, "the destination");
    for (size_t row = 0; row < height; ++row) {
      size_t in = row * from.pitch, out = row * to.pitch;
      std::memcpy(target.data + out, source.data + in, width);
      if (from.host)
        target.markInitialized(out, width);
      else if (!to.host)
        std::memcpy(target.initialized + out, source.initialized + in, width);
      else
        for (size_t i = 0; i < width; ++i)
          target.data[out + i] |= source.initialized[in + i] ? 0 : 0xff;
    }
    return true;
  }
};

enum class Call { Synchronous, Asynchronous };

} // namespace

static Side onHost(const void *address) {
  return {.host = static_cast<uint8_t *>(const_cast<void *>(address))};
}

static void check(const Copy &copy, const Side &side, const Memory &memory,
                  const char *what) {
  require(copy.height == 1 || side.pitch >= copy.width,
          CUDA_ERROR_INVALID_VALUE, "the pitch of {} is {}, below the width {}",
          what, side.pitch, copy.width);
  if (side.host)
    require(memory.from(reinterpret_cast<CUdeviceptr>(side.host)).bytes == 0,
            CUDA_ERROR_INVALID_VALUE, "{} is device memory, not the host's",
            what);
  else
    (side.memory ? *side.memory : memory)
        .view(side.device, copy.extent(side), what, CUDA_ERROR_INVALID_VALUE);
}

static void enqueueCopy(Copy copy, CUstream handle, Call call) {
  Context &context = currentContext();
  Stream &stream = streamIn(handle, context);
  if (copy.width == 0 || copy.height == 0)
    return;
  Side &from = copy.from, &to = copy.to;
  check(copy, from, context.memory, "the source");
  check(copy, to, context.memory, "the destination");
  require(!from.host || !to.host, CUDA_ERROR_NOT_SUPPORTED,
          "copies within the host are not simulated");
  require(from.host || to.host || copy.height > 1 ||
              from.device + copy.width <= to.device ||
              to.device + copy.width <= from.device,
          CUDA_ERROR_INVALID_VALUE, "the source and the destination overlap");

  uint8_t *host = from.host ? from.host : to.host;
  bool pageable = host && !isPinned(host);
  if (pageable)
    stream.requireNotCapturing("copying pageable memory");
  if (host && call == Call::Synchronous)
    requireNoCaptureForbids();
  bool blocks =
      pageable ? to.host != nullptr : host && call == Call::Synchronous;
  // An upload from pageable memory returns once staged, before it has landed.
  if (pageable && from.host) {
    if (call == Call::Synchronous)
      synchronize(context, stream.observe());
    copy.staged =
        std::make_shared<std::vector<uint8_t>>(host, host + copy.extent(from));
    from.host = copy.staged->data();
  }
  stream.enqueue({"a copy", copy});
  if (blocks)
    synchronize(context, stream.observe());
}

template <typename Description>
static Copy describe(const Description *copy) {
  require(copy->Depth == 1 && copy->srcZ == 0 && copy->dstZ == 0,
          CUDA_ERROR_NOT_SUPPORTED, "a third dimension is not simulated");
  auto side = [](CUmemorytype type, const void *host, CUdeviceptr device,
                 size_t x, size_t y, size_t pitch) -> Side {
    size_t offset = y * pitch + x;
    if (type == CU_MEMORYTYPE_HOST)
      return {0, onHost(host).host + offset, pitch};
    require(type == CU_MEMORYTYPE_DEVICE, CUDA_ERROR_NOT_SUPPORTED,
            "memory type {} is not simulated", static_cast<int>(type));
    return {device + offset, nullptr, pitch};
  };
  return {side(copy->dstMemoryType, copy->dstHost, copy->dstDevice,
               copy->dstXInBytes, copy->dstY, copy->dstPitch),
          side(copy->srcMemoryType, copy->srcHost, copy->srcDevice,
               copy->srcXInBytes, copy->srcY, copy->srcPitch),
          copy->WidthInBytes, copy->Height};
}

template <typename T>
static void enqueueFill(CUdeviceptr to, T value, size_t count,
                        CUstream handle) {
  Context &context = currentContext();
  size_t bytes = count * sizeof(T);
  require(to % sizeof(T) == 0, CUDA_ERROR_INVALID_VALUE,
          "the destination is not aligned to {} bytes", sizeof(T));
  context.memory.view(to, bytes, "the destination", CUDA_ERROR_INVALID_VALUE);
  auto fill = [=](const Execution &execution) {
    View target = execution.use(to, bytes, Access::Write, "the destination");
    std::fill_n(reinterpret_cast<T *>(target.data), count, value);
    target.markInitialized(0, bytes);
    return true;
  };
  streamIn(handle, context).enqueue({"a fill", fill});
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
  return driverCall([&] {
    enqueueCopy({{to}, onHost(from), bytes}, nullptr, Call::Synchronous);
  });
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  return driverCall([&] {
    enqueueCopy({onHost(to), {from}, bytes}, nullptr, Call::Synchronous);
  });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return driverCall(
      [&] { enqueueCopy({{to}, {from}, bytes}, nullptr, Call::Synchronous); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes,
                           CUstream stream) {
  return driverCall([&] {
    enqueueCopy({{to}, onHost(from), bytes}, stream, Call::Asynchronous);
  });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  return driverCall([&] {
    enqueueCopy({onHost(to), {from}, bytes}, stream, Call::Asynchronous);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  return driverCall(
      [&] { enqueueCopy({{to}, {from}, bytes}, stream, Call::Asynchronous); });
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *copy, CUstream stream) {
  return driverCall(
      [&] { enqueueCopy(describe(copy), stream, Call::Asynchronous); });
}

static void enqueuePeerCopy(Copy copy, CUcontext to, CUcontext from,
                            CUstream stream) {
  copy.to.memory = &contextOf(to).memory;
  copy.from.memory = &contextOf(from).memory;
  enqueueCopy(copy, stream, Call::Asynchronous);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext toContext,
                           CUdeviceptr from, CUcontext fromContext,
                           size_t bytes, CUstream stream) {
  return driverCall([&] {
    enqueuePeerCopy({{to}, {from}, bytes}, toContext, fromContext, stream);
  });
}

CUresult cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER *copy, CUstream stream) {
  return driverCall([&] {
    enqueuePeerCopy(describe(copy), copy->dstContext, copy->srcContext, stream);
  });
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return driverCall([&] { enqueueFill(to, value, count, nullptr); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count,
                         CUstream stream) {
  return driverCall([&] { enqueueFill(to, value, count, stream); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count,
                          CUstream stream) {
  return driverCall([&] { enqueueFill(to, value, count, stream); });
}
