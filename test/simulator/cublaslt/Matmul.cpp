//===- Matmul.cpp - cuBLASLt's handles, heuristic and matmul --------------===//

#include "cublaslt/Product.h"
#include "gpu/Stream.h"

#include <cstring>

using namespace fp8::sim;

static constexpr auto invalid = CUBLAS_STATUS_INVALID_VALUE;
static constexpr auto unsupported = CUBLAS_STATUS_NOT_SUPPORTED;

namespace {

struct Library {
  Context &context;
};

/// What the heuristic puts in a cublasLtMatmulAlgo_t: all that it assumed.
struct Algorithm {
  uint64_t kind;
  uint64_t workspaceBytes;
  /// Of A, B, C, D and the bias.
  uint32_t alignments[5];
};

} // namespace

static auto &libraries =
    *new Handles<cublasLtHandle_t, Library, CUBLAS_STATUS_NOT_INITIALIZED>(
        "cuBLASLt handle");

/// The heuristic's choice uses this much of the workspace that it is offered.
static constexpr uint64_t workspaceWanted = 64 << 10;

static Context &contextOf(cublasLtHandle_t handle) {
  Context &context = libraries[handle].context;
  require(&context == &currentContext(), CUBLAS_STATUS_EXECUTION_FAILED,
          "the handle was created in another context");
  return context;
}

/// Equal for the problems that one kernel can serve.
static uint64_t kindOf(const Problem &problem) {
  const Description &description = problem.description;
  uint64_t kind = 1;
  for (int trait : std::initializer_list<int>{
           problem.a.type, problem.b.type, problem.d.type, description.transA,
           description.transB, description.scaleA.mode, description.scaleB.mode,
           description.epilogue})
    kind = kind << 7 | trait;
  return kind;
}

static Problem
checkedProblem(const Context &context, cublasLtMatmulDesc_t description,
               cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
               cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  Problem problem{descriptionOf(description), layoutOf(a), layoutOf(b),
                  layoutOf(c), layoutOf(d)};
  problem.check(context.chip);
  return problem;
}

static Algorithm choose(const Problem &problem, const Preference &preference) {
  Algorithm algorithm{kindOf(problem),
                      std::min(preference.workspaceBytes, workspaceWanted)};
  const Layout *layouts[] = {&problem.a, &problem.b, &problem.c, &problem.d};
  for (int i = 0; i < 4; ++i) {
    algorithm.alignments[i] = std::min(preference.alignments[i], 256u);
    require(algorithm.alignments[i] >= problem.alignmentOf(*layouts[i]),
            unsupported, "no kernel takes {} aligned to {} bytes", "ABCD"[i],
            algorithm.alignments[i]);
  }
  algorithm.alignments[4] = 1
                            << std::countr_zero(problem.description.bias | 16);
  return algorithm;
}

static void checkOperands(const Product &product, const Algorithm &algorithm) {
  const Problem &problem = product.problem;
  const Description &description = problem.description;
  bool readsC = product.beta.address || product.beta.value != 0;
  struct {
    const char *name;
    CUdeviceptr address;
    bool needed;
  } operands[] = {{"A", product.a, true},
                  {"B", product.b, true},
                  {"C", product.c, readsC},
                  {"D", product.d, true},
                  {"the bias", description.bias, problem.hasBias()}};
  for (int i = 0; const auto &[name, address, needed] : operands) {
    uint32_t alignment = algorithm.alignments[i++];
    require(address || !needed, invalid, "{} is null", name);
    require(address % alignment == 0, unsupported,
            "{} is not aligned to the {} bytes that the algorithm assumes",
            name, alignment);
  }
  require(description.scaleA.mode == CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F ||
              (description.scaleA.address && description.scaleB.address),
          invalid, "a vector of scales is null");
  require(product.c != product.d || problem.c == problem.d, invalid,
          "C is D, but their layouts differ");
  for (auto [address, layout] :
       {std::pair{product.a, problem.a}, {product.b, problem.b}})
    require(address + extentOf(layout) <= product.d ||
                product.d + extentOf(problem.d) <= address,
            invalid, "D overlaps an operand");
}

static Factor factorAt(const void *pointer, const Problem &problem,
                       const Memory &memory) {
  auto address = reinterpret_cast<CUdeviceptr>(pointer);
  require(pointer != nullptr, invalid, "alpha or beta is null");
  if (problem.description.pointerMode == CUBLASLT_POINTER_MODE_DEVICE)
    return {.address = address};
  require(memory.from(address).bytes == 0, invalid,
          "alpha or beta is in device memory, but the pointer mode is host");
  return {.value = *static_cast<const float *>(pointer)};
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  return entryPoint(__func__, CUBLAS_STATUS_NOT_INITIALIZED, [&] {
    require(driverVersion() >= 13000, CUBLAS_STATUS_NOT_INITIALIZED,
            "driver {} is too old for CUDA 13", driverVersion());
    requireNoCaptureForbids();
    *handle = libraries.add(std::make_shared<Library>(currentContext()));
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return cublasCall([&] { libraries.remove(handle); });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
    cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
    cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int wanted,
    cublasLtMatmulHeuristicResult_t results[], int *found) {
  return cublasCall([&] {
    require(wanted > 0, invalid, "no algorithm was asked for");
    *found = 0;
    Algorithm algorithm =
        choose(checkedProblem(contextOf(handle), description, a, b, c, d),
               preferenceOf(preference));
    results[0] = {.workspaceSize = algorithm.workspaceBytes, .wavesCount = 1};
    std::memcpy(&results[0].algo, &algorithm, sizeof algorithm);
    *found = 1;
  });
}

cublasStatus_t
cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t description,
               const void *alpha, const void *a, cublasLtMatrixLayout_t layoutA,
               const void *b, cublasLtMatrixLayout_t layoutB, const void *beta,
               const void *c, cublasLtMatrixLayout_t layoutC, void *d,
               cublasLtMatrixLayout_t layoutD,
               const cublasLtMatmulAlgo_t *chosen, void *workspace,
               size_t workspaceBytes, cudaStream_t stream) {
  auto address = [](const void *pointer) {
    return reinterpret_cast<CUdeviceptr>(pointer);
  };
  return cublasCall([&] {
    Context &context = contextOf(handle);
    Problem problem = checkedProblem(context, description, layoutA, layoutB,
                                     layoutC, layoutD);
    Algorithm algorithm =
        choose(problem, {workspaceBytes, 0, {16, 16, 16, 16}});
    if (chosen)
      std::memcpy(&algorithm, chosen, sizeof algorithm);
    require(algorithm.kind == kindOf(problem), unsupported,
            "the algorithm was not chosen for this kind of matmul");
    require(address(workspace) % 256 == 0 && (workspace || workspaceBytes == 0),
            invalid, "the workspace is null, or not aligned to 256 bytes");
    require(workspaceBytes >= algorithm.workspaceBytes, invalid,
            "the algorithm needs {} bytes of workspace, not {}",
            algorithm.workspaceBytes, workspaceBytes);
    context.memory.view(address(workspace), workspaceBytes, "the workspace");

    Product product{problem,
                    factorAt(alpha, problem, context.memory),
                    factorAt(beta, problem, context.memory),
                    address(a),
                    address(b),
                    address(c),
                    address(d),
                    address(workspace),
                    algorithm.workspaceBytes};
    checkOperands(product, algorithm);
    streamIn(stream, context).enqueue({"cublasLtMatmul", product});
    count(Counter::Matmuls);
  });
}

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

const char *cublasLtGetStatusName(cublasStatus_t status) {
  switch (status) {
  case CUBLAS_STATUS_SUCCESS:
    return "CUBLAS_STATUS_SUCCESS";
  case CUBLAS_STATUS_NOT_INITIALIZED:
    return "CUBLAS_STATUS_NOT_INITIALIZED";
  case CUBLAS_STATUS_INVALID_VALUE:
    return "CUBLAS_STATUS_INVALID_VALUE";
  case CUBLAS_STATUS_EXECUTION_FAILED:
    return "CUBLAS_STATUS_EXECUTION_FAILED";
  case CUBLAS_STATUS_NOT_SUPPORTED:
    return "CUBLAS_STATUS_NOT_SUPPORTED";
  default:
    return "<unknown>";
  }
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
  return cublasLtGetStatusName(status);
}
