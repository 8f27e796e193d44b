//===- Copies.cpp - Between whole tensors and parts -----------------------===//

#include "executor/Copies.h"

#include "support/DType.h"
#include "support/Interrupt.h"

#include <algorithm>

namespace fp8::rt {
namespace {

/// A cache line on the CPU; on a GPU, what cuBLASLt is promised when it picks
/// an algorithm. PyTorch's allocators give both.
constexpr uintptr_t cpuAlignment = 64, gpuAlignment = 256;
/// Host memory is read in pieces of this size.
constexpr size_t stagingBytes = 1 << 20;
/// The driver's limit for a copy of several rows.
constexpr size_t largestPitch = INT32_MAX;

/// Equal runs that are evenly spaced in the whole, in bytes.
struct Rows {
  size_t inWhole = 0, inPart = 0;
  size_t width = 0, count = 0, pitch = 0;

  bool extend(size_t offset, size_t bytes) {
    size_t step = count == 1 ? offset - inWhole : pitch;
    if (count == 0 || bytes != width || step < width || step > largestPitch ||
        offset != inWhole + count * step)
      return false;
    pitch = step;
    ++count;
    return true;
  }
};

template <typename Visit>
void forEachRows(const Part &part, size_t elementBytes, Visit visit) {
  Rows rows;
  auto take = [&](size_t offset, size_t count) {
    offset *= elementBytes;
    count *= elementBytes;
    if (count == 0 || rows.extend(offset, count))
      return;
    if (rows.count > 0)
      visit(rows);
    rows = {offset, rows.inPart + rows.count * rows.width, count, 1, count};
  };
  part.forEachRun(std::ref(take));
  if (rows.count > 0)
    visit(rows);
}

void copyFromHost(Device &device, std::byte *to, fb::DType dtype,
                  const Part &part, const Whole &whole) {
  size_t toSize = sizeOf(dtype), fromSize = sizeOf(whole.dtype);
  // On the way to a GPU, each piece is put together on the host.
  std::vector<std::byte> staging(
      device.accelerator() ? std::min(part.size() * toSize, stagingBytes) : 0);
  size_t done = 0;
  auto finishPiece = [&] {
    if (!staging.empty())
      device.upload(to, staging.data(), done);
    to += std::exchange(done, 0);
    if (whole.file)
      whole.file->evict();
    checkInterrupt();
  };
  auto take = [&](size_t offset, size_t count) {
    while (count > 0) {
      size_t taken = std::min(count, (stagingBytes - done) / toSize);
      convert((staging.empty() ? to : staging.data()) + done, dtype,
              whole.data + offset * fromSize, whole.dtype, taken);
      done += taken * toSize;
      offset += taken;
      count -= taken;
      if (done == stagingBytes)
        finishPiece();
    }
  };
  part.forEachRun(std::ref(take));
  if (done > 0)
    finishPiece();
}

void copyFromReader(Device &device, std::byte *to, fb::DType dtype,
                    const Part &part, const Whole &whole) {
  bool isDirect = !device.accelerator() && dtype == whole.dtype;
  std::vector<std::byte> staging(isDirect ? 0
                                          : part.size() * sizeOf(whole.dtype));
  forEachBox(part, [&](const Box &box, const Box &frame) {
    (*whole.reader)(box, isDirect ? to : staging.data(), frame);
  });
  if (!staging.empty())
    copyFromHost(device, to, dtype, part.alone(),
                 {staging.data(), whole.dtype});
}

void copyFromGpu(Accelerator &gpu, std::byte *to, const Part &part,
                 const Whole &whole) {
  forEachRows(part, sizeOf(whole.dtype), [&](const Rows &rows) {
    gpu.copy({to + rows.inPart, gpu.ordinal(), rows.width},
             {whole.data + rows.inWhole, *whole.gpu, rows.pitch}, rows.width,
             rows.count);
  });
}

/// A GPU has no kernel for this, so the part goes by way of the host.
void convertFromGpu(Device &device, std::byte *to, fb::DType dtype,
                    const Part &part, const Whole &whole) {
  std::vector<std::byte> onHost(part.size() * sizeOf(whole.dtype));
  Buffer gathered = device.allocate(onHost.size());
  copyFromGpu(*device.accelerator(), gathered.get(), part, whole);
  device.download(onHost.data(), gathered.get(), onHost.size());
  copyFromHost(device, to, dtype, part.alone(), {onHost.data(), whole.dtype});
}

} // namespace

std::byte *findInPlace(const Device &device, const Part &part,
                       const Whole &whole) {
  const Accelerator *gpu = device.accelerator();
  if (whole.reader || !part.start() ||
      whole.gpu != (gpu ? gpu->ordinal() : Location()))
    return nullptr;
  std::byte *address = whole.data + *part.start() * sizeOf(whole.dtype);
  uintptr_t alignment = gpu ? gpuAlignment : cpuAlignment;
  return reinterpret_cast<uintptr_t>(address) % alignment == 0 ? address
                                                               : nullptr;
}

void copyIn(Device &device, std::byte *to, fb::DType dtype, const Part &part,
            const Whole &whole) {
  if (whole.reader)
    copyFromReader(device, to, dtype, part, whole);
  else if (!whole.gpu)
    copyFromHost(device, to, dtype, part, whole);
  else if (dtype == whole.dtype)
    copyFromGpu(*device.accelerator(), to, part, whole);
  else
    convertFromGpu(device, to, dtype, part, whole);
}

void copyOut(Device &device, const std::byte *from, const Part &part,
             const Whole &whole) {
  size_t elementBytes = sizeOf(whole.dtype);
  Accelerator *gpu = device.accelerator();
  if (whole.gpu) {
    forEachRows(part, elementBytes, [&](const Rows &rows) {
      gpu->copy({whole.data + rows.inWhole, *whole.gpu, rows.pitch},
                {from + rows.inPart, gpu->ordinal(), rows.width}, rows.width,
                rows.count);
    });
  } else if (part.start()) {
    device.download(whole.data + *part.start() * elementBytes, from,
                    part.bytes());
  } else if (gpu) {
    std::vector<std::byte> staging(part.bytes());
    device.download(staging.data(), from, staging.size());
    part.place(whole.data, staging.data());
  } else {
    part.place(whole.data, from);
  }
}

} // namespace fp8::rt
