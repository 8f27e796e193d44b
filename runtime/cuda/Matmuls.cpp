//===- Matmuls.cpp - Matmul steps, served by cuBLASLt ---------------------===//
//
// cuBLASLt is column-major, so it sees each of our matrices transposed, and
// computes result^T = rhs * lhs^T. Its A is our rhs, stored k by n and
// transposed; its B is our lhs, stored k by m; its D is n by m. That is the
// "TN" layout, the only one that fp8 has before sm_100.
//
//===----------------------------------------------------------------------===//

#include "cuda/Matmuls.h"

#include "cuda/MatmulForm.h"
#include "support/Error.h"

#include <numeric>

namespace fp8::rt::cuda {
namespace {

constexpr uint64_t sliceAlignment = 256;
/// What cuBLASLt demands of a pointer to scales, even to a single one.
constexpr uint64_t scaleAlignment = 16;

/// Attributes have exact sizes, so callers name the type that the header gives.
template <typename Value, typename Object, typename Attribute>
void set(cublasStatus_t (*setter)(Object *, Attribute, const void *, size_t),
         const Owned<Object *> &object, Attribute attribute,
         std::type_identity_t<Value> value) {
  check(setter(object.get(), attribute, &value, sizeof value),
        "set a matmul's attribute");
}

/// The bytes from one cuBLASLt call's data to the next's.
struct Strides {
  uint64_t lhs, lhsScales, rhs, rhsScales, result;
};

Strides productStrides(const MatmulForm &form) {
  auto scaleBytes = [&](bool hasScales, uint64_t rows) {
    return hasScales ? (form.hasSingleScales() ? 1 : rows) * sizeof(float) : 0;
  };
  return {.lhs = form.m * form.k * form.lhs.bytes,
          .lhsScales = scaleBytes(form.hasLhsScales, form.m),
          .rhs = form.n * form.k * form.rhs.bytes,
          .rhsScales = scaleBytes(form.hasRhsScales, form.n),
          .result = form.m * form.n * form.result.bytes};
}

/// What all multiples of `stride` from the start of a slice are aligned to.
uint32_t alignmentOf(uint64_t stride) {
  return std::gcd(stride, sliceAlignment);
}

template <typename Void>
Void *advance(Void *address, uint64_t bytes) {
  return reinterpret_cast<Void *>(reinterpret_cast<uintptr_t>(address) + bytes);
}

} // namespace

class Matmuls::Plan final : public MatmulPlan {
public:
  Plan(const Matmuls &owner, const fb::Matmul &matmul);
  void run(const MatmulArgs &args) override;

private:
  Owned<cublasLtMatrixLayout_t>
  createLayout(MatmulForm::Type element, uint64_t rows, uint64_t columns) const;
  void describeOperation();
  void pointAt(const void *lhsScales, const void *rhsScales, const void *bias);
  void chooseAlgorithm();
  const void *alignScale(const void *scale, unsigned slot) const;

  const CublasLt &api = cublasLt();
  const Matmuls &owner;
  MatmulForm form;
  /// A batch is one call unless it has scales, which a strided batch would
  /// share. Its products do share the bias.
  uint64_t calls;
  Strides strides;
  Owned<cublasLtMatrixLayout_t> a, b, d;
  Owned<cublasLtMatmulDesc_t> operation;
  cublasLtMatmulAlgo_t algorithm{};
};

Matmuls::Plan::Plan(const Matmuls &owner, const fb::Matmul &matmul)
    : owner(owner), form(matmul, owner.gpu),
      calls(form.hasLhsScales || form.hasRhsScales ? form.batch : 1),
      strides(calls > 1 ? productStrides(form) : Strides{}),
      a(createLayout(form.rhs, form.k, form.n)),
      b(createLayout(form.lhs, form.k, form.m)),
      d(createLayout(form.result, form.n, form.m)) {
  describeOperation();
  chooseAlgorithm();
}

Owned<cublasLtMatrixLayout_t>
Matmuls::Plan::createLayout(MatmulForm::Type element, uint64_t rows,
                            uint64_t columns) const {
  cublasLtMatrixLayout_t created = nullptr;
  check(api.layoutCreate(&created, element.type, rows, columns, /*ld=*/rows),
        "describe a matrix");
  Owned<cublasLtMatrixLayout_t> layout(created, api.layoutDestroy);
  if (uint64_t products = form.batch / calls; products > 1) {
    set<int32_t>(api.layoutSet, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                 products);
    set<int64_t>(api.layoutSet, layout,
                 CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
  }
  return layout;
}

/// CUBLAS_COMPUTE_32F keeps f32 operands whole, where the FAST kinds would
/// round them to TF32. FAST_ACCUM stays off: with it, fp8 tensor cores never
/// move their short partial sums into f32, and the error grows with k.
void Matmuls::Plan::describeOperation() {
  cublasLtMatmulDesc_t created = nullptr;
  check(api.descCreate(&created, CUBLAS_COMPUTE_32F, CUDA_R_32F),
        "describe a matmul");
  operation = {created, api.descDestroy};
  set<int32_t>(api.descSet, operation, CUBLASLT_MATMUL_DESC_TRANSA,
               CUBLAS_OP_T);
  if (!form.hasSingleScales()) {
    set<int32_t>(api.descSet, operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE,
                 form.rhsMode);
    set<int32_t>(api.descSet, operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE,
                 form.lhsMode);
  }
  if (form.hasBias) {
    set<uint32_t>(api.descSet, operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
                  CUBLASLT_EPILOGUE_BIAS);
    set<int32_t>(api.descSet, operation, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE,
                 form.result.type);
  }
}

void Matmuls::Plan::pointAt(const void *lhsScales, const void *rhsScales,
                            const void *bias) {
  if (form.hasRhsScales)
    set<const void *>(api.descSet, operation,
                      CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, rhsScales);
  if (form.hasLhsScales)
    set<const void *>(api.descSet, operation,
                      CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, lhsScales);
  if (form.hasBias)
    set<const void *>(api.descSet, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                      bias);
}

void Matmuls::Plan::chooseAlgorithm() {
  // The heuristic looks at these pointers, though not through them. The real
  // ones are not known yet, so it gets device addresses that are aligned no
  // better than those will be.
  const std::byte *anywhere = owner.workspace.get();
  const std::byte *scales = calls > 1 ? anywhere + scaleAlignment : anywhere;
  pointAt(scales, scales, anywhere);

  cublasLtMatmulPreference_t created = nullptr;
  check(api.preferenceCreate(&created), "describe a search");
  Owned<cublasLtMatmulPreference_t> preference(created, api.preferenceDestroy);
  set<uint64_t>(api.preferenceSet, preference,
                CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, owner.workspaceBytes);
  // The other ways to split k round partial sums to the result's type.
  set<uint32_t>(api.preferenceSet, preference,
                CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  for (auto [attribute, stride] :
       {std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, strides.rhs),
        std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, strides.lhs),
        std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, strides.result),
        std::pair(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, strides.result)})
    set<uint32_t>(api.preferenceSet, preference, attribute,
                  alignmentOf(stride));

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  cublasStatus_t status =
      api.getHeuristic(owner.handle.get(), operation.get(), a.get(), b.get(),
                       d.get(), d.get(), preference.get(), 1, &best, &found);
  if (status == CUBLAS_STATUS_SUCCESS)
    status = found > 0 ? best.state : CUBLAS_STATUS_NOT_SUPPORTED;
  check(status, fmt::format("find an algorithm for {} on {}", form.name,
                            owner.gpu.name()));
  algorithm = best.algo;
}

/// The single scales of a batch's products lie 4 bytes apart, so most have to
/// be copied to where cuBLASLt will read them.
const void *Matmuls::Plan::alignScale(const void *scale, unsigned slot) const {
  if (toDevicePointer(scale) % scaleAlignment == 0)
    return scale;
  std::byte *copy = owner.scaleSlots.get() + slot * scaleAlignment;
  check(driver().memcpyDtoDAsync(toDevicePointer(copy), toDevicePointer(scale),
                                 sizeof(float), owner.streams.compute()),
        "copy a matmul's scale");
  return copy;
}

void Matmuls::Plan::run(const MatmulArgs &args) {
  Gpu::Scope scope(owner.gpu);
  const float alpha = 1, beta = 0;
  for (uint64_t call = 0; call < calls; ++call) {
    pointAt(alignScale(advance(args.lhsScales, call * strides.lhsScales), 0),
            alignScale(advance(args.rhsScales, call * strides.rhsScales), 1),
            args.bias);
    void *result = advance(args.result, call * strides.result);
    cublasStatus_t status = api.matmul(
        owner.handle.get(), operation.get(), &alpha,
        advance(args.rhs, call * strides.rhs), a.get(),
        advance(args.lhs, call * strides.lhs), b.get(), &beta, result, d.get(),
        result, d.get(), &algorithm, owner.workspace.get(),
        owner.workspaceBytes, owner.streams.compute());
    if (status != CUBLAS_STATUS_SUCCESS)
      check(status, "run " + form.name);
  }
}

Matmuls::Matmuls(const Gpu &gpu, const Streams &streams)
    : gpu(gpu), streams(streams),
      // The sizes that NVIDIA recommends.
      workspaceBytes((gpu.architecture() >= 90 ? 32 : 4) << 20) {
  Gpu::Scope scope(gpu);
  cublasLtHandle_t created = nullptr;
  check(cublasLt().create(&created), "start on " + gpu.name());
  handle = gpu.own(created, cublasLt().destroy);
  workspace = gpu.allocate(workspaceBytes);
  scaleSlots = gpu.allocate(2 * scaleAlignment);
}

std::unique_ptr<MatmulPlan> Matmuls::plan(const fb::Matmul &matmul) const {
  Gpu::Scope scope(gpu);
  return std::make_unique<Plan>(*this, matmul);
}

} // namespace fp8::rt::cuda
