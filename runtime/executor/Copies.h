//===- Copies.h - Between whole tensors and parts ---------------*- C++ -*-===//

#ifndef FP8RT_EXECUTOR_COPIES_H
#define FP8RT_EXECUTOR_COPIES_H

#include "executor/Device.h"
#include "program/Part.h"
#include "program/TensorSet.h"

namespace fp8::rt {

/// A caller's dense tensor. It is on a GPU only if the device is one too.
struct Whole {
  std::byte *data;
  fb::DType dtype;
  Location gpu;
  /// The file that holds the data, if one does.
  const MappedFile *file = nullptr;
  /// If there is one, it stands in for `data`.
  const BoxReader *reader = nullptr;

  static Whole of(const GivenTensor &tensor) {
    return {const_cast<std::byte *>(tensor.data.data()), tensor.dtype,
            tensor.gpu, tensor.file.get(),
            tensor.reader ? &tensor.reader : nullptr};
  }
};

/// Where `part` lies in `whole`, if the device's steps can use it right there;
/// otherwise null. The types are equal.
std::byte *findInPlace(const Device &device, const Part &part,
                       const Whole &whole);

/// Fills `to`, in the device's memory, with `part` of `whole` as `dtype`. It
/// reads nothing else of `whole`. A copy between GPUs may only be queued.
void copyIn(Device &device, std::byte *to, fb::DType dtype, const Part &part,
            const Whole &whole);

/// The reverse, without a change of type.
void copyOut(Device &device, const std::byte *from, const Part &part,
             const Whole &whole);

} // namespace fp8::rt

#endif // FP8RT_EXECUTOR_COPIES_H
