//===- BorrowedStream.h - Work on a caller's CUDA stream --------*- C++ -*-===//

#ifndef FP8RT_EXECUTOR_BORROWEDSTREAM_H
#define FP8RT_EXECUTOR_BORROWEDSTREAM_H

#include "executor/Accelerator.h"

namespace fp8::rt {

/// Not a destructor's job, since giving the stream back can throw.
template <typename Work>
void onBorrowedStream(Accelerator &gpu, void *stream, Work work) {
  try {
    gpu.borrowStream(stream);
    work();
  } catch (...) {
    gpu.returnStream();
    throw;
  }
  gpu.returnStream();
}

} // namespace fp8::rt

#endif // FP8RT_EXECUTOR_BORROWEDSTREAM_H
