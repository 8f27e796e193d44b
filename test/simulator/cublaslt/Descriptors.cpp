//===- Descriptors.cpp - What cuBLASLt's descriptors hold -----------------===//

#include "cublaslt/Descriptors.h"

#include <cstring>

using namespace fp8::sim;

template <typename Handle, typename Object>
using Descriptors = Handles<Handle, Object, CUBLAS_STATUS_INVALID_VALUE>;

static auto &layouts =
    *new Descriptors<cublasLtMatrixLayout_t, Layout>("layout");
static auto &descriptions =
    *new Descriptors<cublasLtMatmulDesc_t, Description>("matmul descriptor");
static auto &preferences =
    *new Descriptors<cublasLtMatmulPreference_t, Preference>("preference");

const Layout &fp8::sim::layoutOf(cublasLtMatrixLayout_t handle) {
  return layouts[handle];
}

const Description &fp8::sim::descriptionOf(cublasLtMatmulDesc_t handle) {
  return descriptions[handle];
}

const Preference &fp8::sim::preferenceOf(cublasLtMatmulPreference_t handle) {
  return preferences[handle];
}

namespace {
/// An attribute's number, and the field that has its exact size.
struct Field {
  template <typename T>
  Field(int attribute, T &field)
      : attribute(attribute), address(&field), bytes(sizeof field) {}
  int attribute;
  void *address;
  size_t bytes;
};
} // namespace

static void assign(int attribute, const void *value, size_t bytes,
                   std::initializer_list<Field> fields) {
  for (const Field &field : fields) {
    if (field.attribute != attribute)
      continue;
    require(value && bytes == field.bytes, CUBLAS_STATUS_INVALID_VALUE,
            "attribute {} takes {} bytes, not {}", attribute, field.bytes,
            value ? bytes : 0);
    std::memcpy(field.address, value, bytes);
    return;
  }
  refuse(CUBLAS_STATUS_NOT_SUPPORTED, "attribute {} is not simulated",
         attribute);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *handle,
                                          cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
  return cublasCall([&] {
    *handle = layouts.add(std::make_shared<Layout>(type, rows, cols, ld));
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return cublasCall([&] { layouts.remove(handle); });
}

cublasStatus_t
cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                 cublasLtMatrixLayoutAttribute_t attribute,
                                 const void *value, size_t bytes) {
  return cublasCall([&] {
    Layout &layout = layouts[handle];
    assign(attribute, value, bytes,
           {{CUBLASLT_MATRIX_LAYOUT_TYPE, layout.type},
            {CUBLASLT_MATRIX_LAYOUT_ORDER, layout.order},
            {CUBLASLT_MATRIX_LAYOUT_ROWS, layout.rows},
            {CUBLASLT_MATRIX_LAYOUT_COLS, layout.cols},
            {CUBLASLT_MATRIX_LAYOUT_LD, layout.ld},
            {CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, layout.batch},
            {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, layout.batchStride}});
  });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *handle,
                                        cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
  return cublasCall([&] {
    *handle =
        descriptions.add(std::make_shared<Description>(computeType, scaleType));
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return cublasCall([&] { descriptions.remove(handle); });
}

cublasStatus_t
cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                               cublasLtMatmulDescAttributes_t attribute,
                               const void *value, size_t bytes) {
  return cublasCall([&] {
    Description &matmul = descriptions[handle];
    assign(attribute, value, bytes,
           {{CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, matmul.computeType},
            {CUBLASLT_MATMUL_DESC_SCALE_TYPE, matmul.scaleType},
            {CUBLASLT_MATMUL_DESC_POINTER_MODE, matmul.pointerMode},
            {CUBLASLT_MATMUL_DESC_TRANSA, matmul.transA},
            {CUBLASLT_MATMUL_DESC_TRANSB, matmul.transB},
            {CUBLASLT_MATMUL_DESC_EPILOGUE, matmul.epilogue},
            {CUBLASLT_MATMUL_DESC_BIAS_POINTER, matmul.bias},
            {CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, matmul.biasBatchStride},
            {CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, matmul.biasType},
            {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, matmul.scaleA.address},
            {CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, matmul.scaleB.address},
            {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, matmul.scaleA.mode},
            {CUBLASLT_MATMUL_DESC_B_SCALE_MODE, matmul.scaleB.mode},
            {CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, matmul.scaleD},
            {CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, matmul.amaxD},
            {CUBLASLT_MATMUL_DESC_FAST_ACCUM, matmul.fastAccumulation},
            {CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, matmul.multiprocessors}});
  });
}

cublasStatus_t
cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *handle) {
  return cublasCall(
      [&] { *handle = preferences.add(std::make_shared<Preference>()); });
}

cublasStatus_t
cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return cublasCall([&] { preferences.remove(handle); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(
    cublasLtMatmulPreference_t handle,
    cublasLtMatmulPreferenceAttributes_t attribute, const void *value,
    size_t bytes) {
  return cublasCall([&] {
    Preference &wish = preferences[handle];
    assign(attribute, value, bytes,
           {{CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, wish.workspaceBytes},
            {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, wish.reductionSchemes},
            {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, wish.alignments[0]},
            {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, wish.alignments[1]},
            {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, wish.alignments[2]},
            {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, wish.alignments[3]}});
  });
}
