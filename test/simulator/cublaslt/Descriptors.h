//===- Descriptors.h - What cuBLASLt's descriptors hold ---------*- C++ -*-===//

#ifndef FP8SIM_CUBLASLT_DESCRIPTORS_H
#define FP8SIM_CUBLASLT_DESCRIPTORS_H

#include "support/Handles.h"

#include <cublasLt.h>
#include <cuda.h>

namespace fp8::sim {

struct Layout {
  cudaDataType type;
  uint64_t rows, cols;
  int64_t ld;
  cublasLtOrder_t order = CUBLASLT_ORDER_COL;
  int32_t batch = 1;
  int64_t batchStride = 0;

  bool operator==(const Layout &) const = default;

  /// The extent along which elements are adjacent, and the other one.
  int64_t inner() const { return order == CUBLASLT_ORDER_COL ? rows : cols; }
  int64_t outer() const { return order == CUBLASLT_ORDER_COL ? cols : rows; }
};

struct Scale {
  CUdeviceptr address = 0;
  cublasLtMatmulMatrixScale_t mode = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
};

struct Description {
  cublasComputeType_t computeType;
  cudaDataType scaleType;
  cublasLtPointerMode_t pointerMode = CUBLASLT_POINTER_MODE_HOST;
  cublasOperation_t transA = CUBLAS_OP_N, transB = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  CUdeviceptr bias = 0;
  int64_t biasBatchStride = 0;
  int32_t biasType = -1;
  Scale scaleA, scaleB;
  CUdeviceptr scaleD = 0, amaxD = 0;
  int8_t fastAccumulation = 0;
  int32_t multiprocessors = 0;
};

struct Preference {
  uint64_t workspaceBytes = 0;
  uint32_t reductionSchemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  /// Of A, B, C and D.
  uint32_t alignments[4] = {256, 256, 256, 256};
};

const Layout &layoutOf(cublasLtMatrixLayout_t handle);
const Description &descriptionOf(cublasLtMatmulDesc_t handle);
const Preference &preferenceOf(cublasLtMatmulPreference_t handle);

template <typename Body>
cublasStatus_t cublasCall(Body body, const char *name = __builtin_FUNCTION()) {
  return entryPoint(name, CUBLAS_STATUS_EXECUTION_FAILED, body);
}

} // namespace fp8::sim

#endif // FP8SIM_CUBLASLT_DESCRIPTORS_H
