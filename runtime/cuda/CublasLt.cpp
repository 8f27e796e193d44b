//===- CublasLt.cpp - cuBLASLt's entry points -----------------------------===//

#include "cuda/CublasLt.h"

#include "cuda/Library.h"
#include "support/Error.h"

namespace fp8::rt::cuda {

static CublasLt loadCublasLt() {
  Library library(
      "libcublasLt.so.13",
      "matmuls on a GPU need cuBLAS 13: install the CUDA 13 toolkit "
      "or PyPI's nvidia-cublas, and put the library's directory on "
      "LD_LIBRARY_PATH");
  CublasLt api;
#define FP8RT_BIND(member, name) library.bind(api.member, #name);
  FP8RT_CUBLASLT_FUNCTIONS(FP8RT_BIND)
#undef FP8RT_BIND
  return api;
}

const CublasLt &cublasLt() {
  static const CublasLt api = loadCublasLt();
  return api;
}

void check(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED)
    throw Error("cuBLASLt cannot {}: out of memory", action);
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error("cuBLASLt cannot {}: {}", action,
                cublasLt().getStatusName(status));
}

} // namespace fp8::rt::cuda
