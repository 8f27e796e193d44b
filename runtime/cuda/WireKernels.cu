//===- WireKernels.cu - Makes and reads messages on a GPU -----------------===//
//
// A program's kernels have static shapes. These take sizes and types as
// arguments, and use the same conversion instructions. The build has clang turn
// this file into PTX, with no part of the CUDA toolkit.
//
//===----------------------------------------------------------------------===//

#include "group/Message.h"

#define DEVICE static __attribute__((device, always_inline))
#define KERNEL extern "C" __attribute__((global)) void

using namespace fp8::rt;

/// Calls `visit` for each index of this thread's, below `count`.
template <typename Visit>
DEVICE void forEach(size_t count, Visit visit) {
  size_t threads = __nvvm_read_ptx_sreg_ntid_x();
  size_t step = threads * __nvvm_read_ptx_sreg_nctaid_x();
  for (size_t index = threads * __nvvm_read_ptx_sreg_ctaid_x() +
                      __nvvm_read_ptx_sreg_tid_x();
       index < count; index += step)
    visit(index);
}

template <typename T>
DEVICE T &at(void *data, size_t index) {
  return static_cast<T *>(data)[index];
}

DEVICE void load(float &value, void *data, fp8rt_dtype dtype, size_t index) {
  switch (dtype) {
  case FP8RT_F16:
    value = at<_Float16>(data, index);
    break;
  case FP8RT_BF16:
    value = at<__bf16>(data, index);
    break;
  case FP8RT_F64:
    value = at<double>(data, index);
    break;
  case FP8RT_E4M3:
    value = __nvvm_e4m3x2_to_f16x2_rn(at<uint8_t>(data, index))[0];
    break;
  case FP8RT_E5M2:
    value = __nvvm_e5m2x2_to_f16x2_rn(at<uint8_t>(data, index))[0];
    break;
  default:
    value = at<float>(data, index);
  }
}

DEVICE void store(float value, void *data, fp8rt_dtype dtype, size_t index) {
  switch (dtype) {
  case FP8RT_F16:
    at<_Float16>(data, index) = _Float16(value);
    break;
  case FP8RT_BF16:
    at<__bf16>(data, index) = __bf16(value);
    break;
  case FP8RT_F64:
    at<double>(data, index) = value;
    break;
  case FP8RT_E4M3:
    at<uint8_t>(data, index) = __nvvm_ff_to_e4m3x2_rn(value, value);
    break;
  case FP8RT_E5M2:
    at<uint8_t>(data, index) = __nvvm_ff_to_e5m2x2_rn(value, value);
    break;
  default:
    at<float>(data, index) = value;
  }
}

DEVICE void load(double &value, void *data, fp8rt_dtype, size_t index) {
  value = at<double>(data, index);
}

DEVICE void store(double value, void *data, fp8rt_dtype, size_t index) {
  at<double>(data, index) = value;
}

DEVICE void load(int64_t &value, void *data, fp8rt_dtype dtype, size_t index) {
  value = dtype == FP8RT_I8    ? at<int8_t>(data, index)
          : dtype == FP8RT_U8  ? at<uint8_t>(data, index)
          : dtype == FP8RT_I16 ? at<int16_t>(data, index)
          : dtype == FP8RT_I32 ? at<int32_t>(data, index)
                               : at<int64_t>(data, index);
}

DEVICE void store(int64_t value, void *data, fp8rt_dtype dtype, size_t index) {
  if (dtype == FP8RT_I64)
    at<int64_t>(data, index) = value;
  else if (dtype == FP8RT_I32)
    at<int32_t>(data, index) = value;
  else if (dtype == FP8RT_I16)
    at<int16_t>(data, index) = value;
  else
    at<int8_t>(data, index) = value;
}

/// Raises `amax`, which starts as 0. It compares magnitudes as integers, among
/// which NaN is the largest. Blocks are whole warps.
KERNEL wire_amax(void *values, fp8rt_dtype dtype, size_t count, int *amax) {
  int largest = 0;
  forEach(count, [&](size_t index) {
    float value;
    load(value, values, dtype, index);
    int magnitude = __builtin_bit_cast(int, value) & 0x7FFFFFFF;
    largest = combine(FP8RT_MAX, largest, magnitude);
  });
  largest = __nvvm_redux_sync_max(largest, ~0U);
  if (__nvvm_read_ptx_sreg_laneid() == 0)
    __nvvm_atom_max_gen_i(amax, largest);
}

KERNEL wire_narrow(void *values, fp8rt_dtype dtype, size_t count,
                   const float *amax, char *message, fp8rt_dtype wire) {
  float scale = isScaled(wire) ? scaleFor(*amax, wire) : 1;
  forEach(count, [&](size_t index) {
    if (index == 0 && isScaled(wire)) {
      float inverse = 1 / scale;
      __builtin_memcpy(message, &inverse, sizeof inverse);
    }
    float value;
    load(value, values, dtype, index);
    store(wire == FP8RT_F16 ? saturateF16(value) : value * scale,
          message + headerBytes(wire), wire, index);
  });
}

KERNEL wire_widen(void *result, fp8rt_dtype dtype, size_t count, char *messages,
                  fp8rt_dtype wire, unsigned terms, size_t stride,
                  fp8rt_reduction reduction) {
  auto fold = [&]<typename Wide>(Wide total) {
    forEach(count, [&](size_t index) {
      for (unsigned term = 0; term < terms; ++term) {
        char *message = messages + term * stride;
        Wide value;
        load(value, message + headerBytes(wire), wire, index);
        if (std::is_same_v<Wide, float> && isScaled(wire)) {
          float scale;
          __builtin_memcpy(&scale, message, sizeof scale);
          value *= scale;
        }
        total = term == 0 ? value : combine(reduction, total, value);
      }
      if (std::is_floating_point_v<Wide> && reduction == FP8RT_MEAN)
        total /= terms;
      store(total, result, dtype, index);
    });
  };
  if (wire >= FP8RT_I8)
    fold(int64_t());
  else if (wire == FP8RT_F64)
    fold(double());
  else
    fold(float());
}
