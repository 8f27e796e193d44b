//===- Errors.cpp - The names of the driver's errors ----------------------===//

#include <cuda.h>

namespace {
struct Description {
  CUresult status;
  const char *name;
  const char *text;
};
} // namespace

#define ERROR(name, text) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, text}

/// Those that the simulator returns.
static constexpr Description descriptions[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "initialization error"),
    ERROR(NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR(INVALID_DEVICE, "invalid device ordinal"),
    ERROR(INVALID_IMAGE, "device kernel image is invalid"),
    ERROR(INVALID_CONTEXT, "invalid device context"),
    ERROR(INVALID_PTX, "a PTX JIT compilation failed"),
    ERROR(UNSUPPORTED_PTX_VERSION, "the PTX version is not supported"),
    ERROR(FILE_NOT_FOUND, "file not found"),
    ERROR(INVALID_HANDLE, "invalid resource handle"),
    ERROR(ILLEGAL_STATE, "the operation is not possible in this state"),
    ERROR(NOT_FOUND, "named symbol not found"),
    ERROR(NOT_READY, "device not ready"),
    ERROR(ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR(CONTEXT_IS_DESTROYED, "context is destroyed"),
    ERROR(MISALIGNED_ADDRESS, "misaligned address"),
    ERROR(LAUNCH_FAILED, "unspecified launch failure"),
    ERROR(NOT_SUPPORTED, "operation not supported"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "not permitted during capture"),
    ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error spoiled the capture"),
    ERROR(STREAM_CAPTURE_MERGE, "two captures would merge"),
    ERROR(STREAM_CAPTURE_UNMATCHED, "the capture began on another stream"),
    ERROR(STREAM_CAPTURE_UNJOINED, "the capture has unjoined work"),
    ERROR(STREAM_CAPTURE_ISOLATION, "dependency on uncaptured work"),
    ERROR(STREAM_CAPTURE_IMPLICIT, "the legacy stream would join a capture"),
    ERROR(CAPTURED_EVENT, "the event was recorded during capture"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread"),
    ERROR(UNKNOWN, "unknown error"),
};

static CUresult describe(CUresult status, const char *Description::*field,
                         const char **result) {
  *result = nullptr;
  for (const Description &description : descriptions)
    if (description.status == status)
      *result = description.*field;
  return *result ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult status, const char **name) {
  return describe(status, &Description::name, name);
}

CUresult cuGetErrorString(CUresult status, const char **text) {
  return describe(status, &Description::text, text);
}
