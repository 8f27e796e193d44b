//===- CublasLtTest.cpp - Products, and cuBLASLt's rules ------------------===//

#include "Fixture.h"

#include <cublasLt.h>
#include <cuda_fp8.h>

#include <cstring>

using namespace fp8::sim;

namespace {

constexpr auto unsupported = CUBLAS_STATUS_NOT_SUPPORTED;
constexpr auto invalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr auto e4m3 = CUDA_R_8F_E4M3, e5m2 = CUDA_R_8F_E5M2;
constexpr auto f16 = CUDA_R_16F, bf16 = CUDA_R_16BF, f32 = CUDA_R_32F;
constexpr auto outer = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
constexpr auto vec128 = CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
constexpr auto blk128 = CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
constexpr auto vec32 = CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;

/// Rounds with NVIDIA's conversions.
std::vector<uint8_t> bytesOf(cudaDataType type,
                             const std::vector<float> &values) {
  std::vector<uint8_t> bytes;
  auto append = [&](auto element) {
    bytes.resize(bytes.size() + sizeof element);
    std::memcpy(&*bytes.end() - sizeof element, &element, sizeof element);
  };
  for (float value : values)
    type == e4m3   ? append(__nv_fp8_e4m3(value))
    : type == e5m2 ? append(__nv_fp8_e5m2(value))
    : type == f16  ? append(__half(value))
    : type == bf16 ? append(__nv_bfloat16(value))
                   : append(value);
  return bytes;
}

/// Small integers, which every type holds and whose sums are exact.
std::vector<float> pattern(int count, int step) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i)
    values[i] = i * step % 13 - 6;
  return values;
}

bool hasBlocks(cublasLtMatmulMatrixScale_t mode) {
  return mode == vec128 || mode == blk128 || mode == vec32;
}

/// The exponent of the scale of element `depth` of a row of A or column of B.
int exponentAt(cublasLtMatmulMatrixScale_t mode, int line, int depth) {
  return ((mode == blk128 ? line / 128 : line + line / 32) +
          2 * (depth / (mode == vec32 ? 32 : 128))) %
             5 -
         2;
}

/// Those scales, where the manual puts them.
CUdeviceptr uploadBlockScales(cublasLtMatmulMatrixScale_t mode, int lines,
                              int k, uint8_t padding) {
  int tiles = (lines + 127) / 128, blocks = (k + 127) / 128;
  int pitch = (blocks + 3) / 4 * 4;
  std::vector<uint8_t> codes(tiles * blocks * 512, padding);
  std::vector<float> floats(mode == vec128 ? lines * blocks : tiles * pitch);
  for (int line = 0; line < lines; ++line)
    for (int depth = 0; depth < k; ++depth) {
      int exponent = exponentAt(mode, line, depth), block = depth / 128;
      codes[(line / 128 * blocks + block) * 512 + line % 32 * 16 +
            line % 128 / 32 * 4 + depth % 128 / 32] = exponent + 127;
      floats[mode == vec128 ? block * lines + line
                            : line / 128 * pitch + block] =
          std::ldexp(1.0f, exponent);
    }
  return mode == vec32 ? upload(codes) : upload(floats);
}

/// A matmul that every architecture accepts, until a test changes something.
struct Matmul {
  const char *arch = "sm_90";
  cudaDataType a = e4m3, b = e4m3, d = bf16;
  int m = 24, n = 5, k = 48, batch = 1;
  bool transposeA = true;
  bool scales = true;
  cublasLtMatmulMatrixScale_t modeA = {}, modeB = {};
  /// How many floats come before A's scales in their allocation.
  int skippedScales = 0;
  /// What fills tiles of scales past the matrix.
  uint8_t scalePadding = 0;
  std::optional<cudaDataType> bias;
  /// What the heuristic is told, and what the call then gets.
  uint32_t promisedAlignment = 256, offsetOfD = 0;
  size_t promisedWorkspace = 1 << 20, workspace = 1 << 20,
         offsetOfWorkspace = 0;
  bool initializeB = true;
  /// Applied to the descriptor, and to the layout of D, after the heuristic.
  std::optional<std::pair<cublasLtMatmulDescAttributes_t, int32_t>> change;
  std::optional<std::pair<cublasLtMatrixLayoutAttribute_t, int64_t>> changeOfD;

  /// Gives the first status that is not success, or else checks the result.
  cublasStatus_t run() const;
  std::vector<float> expected() const;
};

std::vector<float> Matmul::expected() const {
  auto lhs = pattern(batch * m * k, 3), rhs = pattern(batch * n * k, 5);
  auto biases = pattern(m, 7);
  std::vector<float> result;
  for (int p = 0; p < batch; ++p)
    for (int col = 0; col < n; ++col)
      for (int row = 0; row < m; ++row) {
        float sum = 0;
        for (int i = 0; i < k; ++i)
          sum += lhs[p * m * k + (transposeA ? row * k + i : i * m + row)] *
                 std::ldexp(rhs[(p * n + col) * k + i],
                            hasBlocks(modeA) ? exponentAt(modeA, row, i) +
                                                   exponentAt(modeB, col, i)
                                             : 0);
        if (scales && !hasBlocks(modeA))
          sum *= (2 + (modeA ? row : 0)) * (0.5f + (modeB ? col : 0));
        result.push_back(sum + (bias ? biases[row] : 0));
      }
  return result;
}

cublasStatus_t Matmul::run() const {
  Setting chip("FP8SIM_ARCH", arch);
  Gpu gpu;
  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t description = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  EXPECT_OK(cublasLtCreate(&handle));
  EXPECT_OK(cublasLtMatmulDescCreate(&description, CUBLAS_COMPUTE_32F, f32));
  EXPECT_OK(cublasLtMatmulPreferenceCreate(&preference));

  auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    EXPECT_OK(cublasLtMatmulDescSetAttribute(description, attribute, &value,
                                             sizeof value));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, transposeA ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, modeA);
  set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, modeB);
  if (scales && hasBlocks(modeA)) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
        uploadBlockScales(modeA, m, k, scalePadding));
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
        uploadBlockScales(modeB, n, k, scalePadding));
  } else if (scales) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
        upload(sequence(skippedScales + m, 2.0f - skippedScales)) +
            skippedScales * sizeof(float));
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, upload(sequence(n, 0.5f)));
  }
  if (bias) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, *bias);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        upload(bytesOf(*bias, pattern(m, 7))));
  }
  EXPECT_OK(cublasLtMatmulPreferenceSetAttribute(
      preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &promisedWorkspace,
      8));
  EXPECT_OK(cublasLtMatmulPreferenceSetAttribute(
      preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
      &promisedAlignment, 4));

  auto layout = [&](cudaDataType type, int64_t rows, int64_t cols) {
    cublasLtMatrixLayout_t result = nullptr;
    int64_t stride = rows * cols;
    EXPECT_OK(cublasLtMatrixLayoutCreate(&result, type, rows, cols, rows));
    EXPECT_OK(cublasLtMatrixLayoutSetAttribute(
        result, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, 4));
    EXPECT_OK(cublasLtMatrixLayoutSetAttribute(
        result, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, 8));
    return result;
  };
  auto *layoutA = transposeA ? layout(a, k, m) : layout(a, m, k);
  auto *layoutB = layout(b, k, n), *layoutD = layout(d, m, n);
  cublasLtMatmulHeuristicResult_t choice;
  int found = 0;
  if (auto status = cublasLtMatmulAlgoGetHeuristic(
          handle, description, layoutA, layoutB, layoutD, layoutD, preference,
          1, &choice, &found))
    return status;

  if (change)
    set(change->first, change->second);
  if (changeOfD)
    EXPECT_OK(cublasLtMatrixLayoutSetAttribute(layoutD, changeOfD->first,
                                               &changeOfD->second, 8));

  std::vector<uint8_t> wanted = bytesOf(d, expected());
  std::vector<uint8_t> rhs = bytesOf(b, pattern(batch * n * k, 5));
  CUdeviceptr result = allocate(wanted.size() + offsetOfD) + offsetOfD;
  float one = 1, zero = 0;
  if (auto status = cublasLtMatmul(
          handle, description, &one,
          pointer(upload(bytesOf(a, pattern(batch * m * k, 3)))), layoutA,
          pointer(initializeB ? upload(rhs) : allocate(rhs.size())), layoutB,
          &zero, nullptr, layoutD, pointer(result), layoutD, &choice.algo,
          pointer(allocate(2 << 20) + offsetOfWorkspace), workspace,
          gpu.stream))
    return status;
  if (cuStreamSynchronize(gpu.stream) != CUDA_SUCCESS)
    return CUBLAS_STATUS_EXECUTION_FAILED;
  EXPECT_EQ(download<uint8_t>(result, wanted.size()), wanted);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t run(const Matmul &matmul) { return matmul.run(); }

TEST(CublasLt, MultipliesFp8) {
  for (const char *arch : {"sm_89", "sm_90", "sm_100"})
    EXPECT_OK(run({.arch = arch}));
  EXPECT_OK(run({.a = e5m2, .d = f16, .bias = f16}));
  EXPECT_OK(run({.b = e5m2, .d = f32, .batch = 3, .bias = bf16}));
  EXPECT_OK(run({.modeA = outer, .modeB = outer, .bias = bf16}));
}

TEST(CublasLt, MultipliesWiderTypesOfAnyShape) {
  for (cudaDataType type : {f32, bf16, f16})
    for (cudaDataType result : {type, f32})
      for (bool transpose : {false, true})
        EXPECT_OK(run({.a = type,
                       .b = type,
                       .d = result,
                       .m = 7,
                       .n = 13,
                       .k = 19,
                       .batch = 2,
                       .transposeA = transpose,
                       .scales = false,
                       .bias = result}));
}

TEST(CublasLt, RefusesUnlistedTypes) {
  EXPECT_REFUSED(run({.a = e5m2, .b = e5m2}), unsupported, "A e5m2, B e5m2");
  EXPECT_REFUSED(run({.b = bf16}), unsupported, "A e4m3, B bf16");
  EXPECT_REFUSED(run({.a = f32, .b = f32}), unsupported, "D bf16");
  EXPECT_REFUSED(run({.arch = "sm_80"}), unsupported, "sm_80 has no fp8");
  EXPECT_REFUSED(run({.d = f32, .bias = f32}), unsupported, "must be bf16");
  EXPECT_REFUSED(run({.d = f16, .bias = bf16}), unsupported, "must be f16");
}

TEST(CublasLt, TakesOnlyTnBeforeBlackwell) {
  EXPECT_REFUSED(run({.m = 32, .transposeA = false}), unsupported, "TN");
  EXPECT_OK(run({.arch = "sm_100", .m = 32, .transposeA = false}));
}

TEST(CublasLt, NeedsMultiplesOf16Bytes) {
  EXPECT_REFUSED(run({.k = 40}), unsupported, "extent of A is 40");
  EXPECT_REFUSED(run({.m = 20}), unsupported, "extent of C is 20");
  EXPECT_OK(run({.d = f32, .m = 20}));
}

TEST(CublasLt, NeedsEvenASingleScaleOn16Bytes) {
  EXPECT_REFUSED(run({.skippedScales = 1}), unsupported, "a scale is not");
  EXPECT_OK(run({.skippedScales = 4}));
}

TEST(CublasLt, RefusesScaleModesThatTheChipLacks) {
  for (const char *arch : {"sm_89", "sm_100"})
    EXPECT_REFUSED(run({.arch = arch, .modeA = outer, .modeB = outer}),
                   unsupported, "lacks scale mode 3");
  EXPECT_REFUSED(run({.modeA = CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0}),
                 unsupported, "sm_90 lacks scale mode 2");
  EXPECT_REFUSED(run({.modeA = outer}), unsupported, "both operands");
  EXPECT_REFUSED(run({.batch = 2, .modeA = outer, .modeB = outer}), unsupported,
                 "no batch stride");
  EXPECT_REFUSED(run({.a = bf16, .b = bf16}), invalid, "only fp8 operands");
}

TEST(CublasLt, MultipliesInBlocks) {
  for (auto [modeA, modeB] : {std::pair{vec128, vec128},
                              {vec128, blk128},
                              {blk128, vec128},
                              {vec32, vec32}})
    for (int k : {16, 656})
      EXPECT_OK(run({.arch = modeA == vec32 ? "sm_100" : "sm_90",
                     .d = f32,
                     .m = 264,
                     .n = 132,
                     .k = k,
                     .modeA = modeA,
                     .modeB = modeB,
                     .bias = bf16}));
  EXPECT_OK(run({.arch = "sm_100", .b = e5m2, .modeA = vec32, .modeB = vec32}));
}

TEST(CublasLt, RefusesBlocksThatBreakTheRules) {
  for (const char *arch : {"sm_89", "sm_100"})
    EXPECT_REFUSED(
        run({.arch = arch, .n = 4, .modeA = vec128, .modeB = vec128}),
        unsupported, "lacks scale mode 4");
  EXPECT_REFUSED(run({.n = 4, .modeA = blk128, .modeB = blk128}), unsupported,
                 "only one operand");
  EXPECT_REFUSED(run({.modeA = blk128, .modeB = vec128}), unsupported,
                 "multiples of 4, not 24 and 5");
  EXPECT_REFUSED(run({.n = 4, .modeA = vec128, .modeB = outer}), unsupported,
                 "both operands");
  EXPECT_REFUSED(run({.arch = "sm_100", .modeA = vec32}), unsupported,
                 "both operands");
  EXPECT_REFUSED(run({.arch = "sm_100",
                      .modeA = CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3}),
                 unsupported, "not for fp8");
  EXPECT_REFUSED(
      run({.n = 4, .scales = false, .modeA = vec128, .modeB = vec128}), invalid,
      "scales is null");
  EXPECT_REFUSED(run({.arch = "sm_100",
                      .modeA = vec32,
                      .modeB = vec32,
                      .scalePadding = 127}),
                 CUBLAS_STATUS_EXECUTION_FAILED, "so must be zero");
}

TEST(CublasLt, HoldsTheCallerToWhatTheHeuristicWasTold) {
  EXPECT_REFUSED(run({.offsetOfD = 16}), unsupported,
                 "D is not aligned to the 256");
  EXPECT_OK(run({.promisedAlignment = 16, .offsetOfD = 16}));
  EXPECT_REFUSED(run({.promisedAlignment = 8}), unsupported, "aligned to 8");
  EXPECT_REFUSED(run({.workspace = 0}), invalid, "bytes of workspace, not 0");
  EXPECT_OK(run({.promisedWorkspace = 0, .workspace = 0}));
  EXPECT_REFUSED(run({.offsetOfWorkspace = 16}), invalid, "256 bytes");
}

TEST(CublasLt, ChecksTheProblemAgainAtTheCall) {
  EXPECT_REFUSED(run({.change = {{CUBLASLT_MATMUL_DESC_COMPUTE_TYPE,
                                  CUBLAS_COMPUTE_16F}}}),
                 unsupported, "must be f32");
  EXPECT_REFUSED(run({.change = {{CUBLASLT_MATMUL_DESC_EPILOGUE,
                                  CUBLASLT_EPILOGUE_BIAS}}}),
                 unsupported, "not chosen for this kind");
  EXPECT_REFUSED(run({.changeOfD = {{CUBLASLT_MATRIX_LAYOUT_COLS, 6}}}),
                 invalid, "the product is 24x5");
  EXPECT_REFUSED(run({.changeOfD = {{CUBLASLT_MATRIX_LAYOUT_LD, 16}}}), invalid,
                 "below its extent");
  EXPECT_REFUSED(run({.changeOfD = {{CUBLASLT_MATRIX_LAYOUT_LD, 28}}}),
                 unsupported, "leading dimension of C is 28");
  EXPECT_REFUSED(
      run({.batch = 2,
           .changeOfD = {{CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 0}}}),
      invalid, "batches of D overlap");
}

TEST(CublasLt, FaultsOnAnUninitializedOperand) {
  EXPECT_REFUSED(run({.initializeB = false}), CUBLAS_STATUS_EXECUTION_FAILED,
                 "uninitialized byte 0 of B");
}

TEST(CublasLt, ChecksItsHandlesAndAttributes) {
  cublasLtHandle_t handle = nullptr;
  EXPECT_OK(cuInit(0));
  EXPECT_REFUSED(cublasLtCreate(&handle), CUBLAS_STATUS_NOT_INITIALIZED,
                 "no context");
  cublasLtMatmulDesc_t description = nullptr;
  EXPECT_OK(cublasLtMatmulDescCreate(&description, CUBLAS_COMPUTE_32F, f32));
  int32_t on = 1;
  EXPECT_REFUSED(cublasLtMatmulDescSetAttribute(
                     description, CUBLASLT_MATMUL_DESC_FAST_ACCUM, &on, 4),
                 invalid, "takes 1 bytes, not 4");
  EXPECT_OK(cublasLtMatmulDescDestroy(description));
  EXPECT_REFUSED(cublasLtMatmulDescDestroy(description), invalid, "destroyed");
}

} // namespace
