//===- GuardedBuffer.h - Memory that shows overruns -------------*- C++ -*-===//

#ifndef FP8_TEST_GEMM_GUARDEDBUFFER_H
#define FP8_TEST_GEMM_GUARDEDBUFFER_H

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace fp8::rt::test {

/// Memory that ends at a page that faults, and follows bytes that must stay.
class GuardedBuffer {
public:
  explicit GuardedBuffer(size_t bytes)
      : bytes(bytes), open((bytes / page + 2) * page),
        start(
            static_cast<uint8_t *>(mmap(nullptr, open + page, PROT_NONE,
                                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    EXPECT_EQ(mprotect(start, open, PROT_READ | PROT_WRITE), 0);
    std::memset(start, fill, open);
  }
  template <typename T>
  GuardedBuffer(const std::vector<T> &elements, size_t elementBytes)
      : GuardedBuffer(elements.size() * elementBytes) {
    for (size_t i = 0; i < elements.size(); ++i)
      std::memcpy(data() + i * elementBytes, &elements[i], elementBytes);
  }
  GuardedBuffer(const GuardedBuffer &) = delete;
  ~GuardedBuffer() {
    EXPECT_TRUE(std::all_of(start, start + open - bytes,
                            [](uint8_t byte) { return byte == fill; }));
    munmap(start, open + page);
  }

  uint8_t *data() const { return bytes ? start + open - bytes : nullptr; }

private:
  static constexpr size_t page = 4096;
  /// NaN in all but the fnuz formats.
  static constexpr uint8_t fill = 0xFF;

  size_t bytes, open;
  uint8_t *start;
};

} // namespace fp8::rt::test

#endif // FP8_TEST_GEMM_GUARDEDBUFFER_H
