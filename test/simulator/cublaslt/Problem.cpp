//===- Problem.cpp - A matmul, and the rules that it must meet ------------===//

#include "cublaslt/Problem.h"

#include "cublaslt/Scales.h"

namespace fp8::sim {

static constexpr auto invalid = CUBLAS_STATUS_INVALID_VALUE;
static constexpr auto unsupported = CUBLAS_STATUS_NOT_SUPPORTED;

bool isFp8(cudaDataType type) {
  return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2;
}

size_t bytesOf(cudaDataType type) {
  return type == CUDA_R_32F ? 4 : isFp8(type) ? 1 : 2;
}

static const char *nameOf(int type) {
  switch (type) {
  case CUDA_R_32F:
    return "f32";
  case CUDA_R_16F:
    return "f16";
  case CUDA_R_16BF:
    return "bf16";
  case CUDA_R_8F_E4M3:
    return "e4m3";
  case CUDA_R_8F_E5M2:
    return "e5m2";
  default:
    refuse(unsupported, "data type {} is not simulated", type);
  }
}

static void checkLayout(const Problem &problem, const Layout &layout,
                        char name) {
  nameOf(layout.type);
  require(layout.order <= CUBLASLT_ORDER_ROW, unsupported,
          "the tiled order of {} is not simulated", name);
  require(layout.rows > 0 && layout.cols > 0 && layout.batch > 0, invalid,
          "{} is empty", name);
  require(layout.ld >= layout.inner(), invalid,
          "the leading dimension of {} is {}, below its extent {}", name,
          layout.ld, layout.inner());
  require(layout.batch == problem.d.batch, invalid,
          "{} has {} batches, and D has {}", name, layout.batch,
          problem.d.batch);
  require(layout.batchStride >= 0, unsupported,
          "negative strides are not simulated");
  for (auto [what, elements] :
       {std::pair{"contiguous extent", layout.inner()},
        {"leading dimension", layout.ld},
        {"batch stride", layout.batch > 1 ? layout.batchStride : 0}})
    require(elements * bytesOf(layout.type) % problem.alignmentOf(layout) == 0,
            unsupported, "the {} of {} is {}, not a multiple of 16 bytes", what,
            name, elements);
}

static void checkShapes(const Problem &problem) {
  const auto &[description, a, b, c, d] = problem;
  int64_t depthOfB = problem.transposesB() ? b.cols : b.rows;
  require(depthOfB == problem.k(), invalid,
          "op(A) is {}x{}, but op(B) is {}x{}", problem.m(), problem.k(),
          depthOfB, problem.n());
  for (const Layout &result : {c, d})
    require(std::cmp_equal(result.rows, problem.m()) &&
                std::cmp_equal(result.cols, problem.n()),
            invalid, "the product is {}x{}, but C or D is {}x{}", problem.m(),
            problem.n(), result.rows, result.cols);
  require(c.order == d.order, unsupported, "C and D differ in order");
  require(d.batch == 1 || d.batchStride >= d.inner(), invalid,
          "the batches of D overlap");
}

static void checkTypes(const Problem &problem, const Chip &chip) {
  const auto &[description, a, b, c, d] = problem;
  require(description.scaleType == CUDA_R_32F &&
              (description.computeType == CUBLAS_COMPUTE_32F ||
               (!isFp8(a.type) &&
                description.computeType == CUBLAS_COMPUTE_32F_PEDANTIC) ||
               (a.type == CUDA_R_32F &&
                description.computeType == CUBLAS_COMPUTE_32F_FAST_TF32)),
          unsupported, "the compute and scale types must be f32");
  require(!isFp8(d.type), unsupported, "an fp8 D is not simulated");
  bool fp8 = isFp8(a.type) && isFp8(b.type);
  bool listed =
      fp8 ? a.type == CUDA_R_8F_E4M3 || b.type == CUDA_R_8F_E4M3
          : a.type == b.type && (d.type == a.type || d.type == CUDA_R_32F);
  require(listed && c.type == d.type, unsupported,
          "no kernel takes A {}, B {}, C {} and D {}", nameOf(a.type),
          nameOf(b.type), nameOf(c.type), nameOf(d.type));
  if (!fp8)
    return;
  require(chip.capability >= 89, unsupported, "{} has no fp8", chip.name);
  bool depthIsContiguous =
      problem.transposesA() == (a.order == CUBLASLT_ORDER_COL) &&
      problem.transposesB() == (b.order == CUBLASLT_ORDER_ROW);
  require(depthIsContiguous || chip.capability >= 100, unsupported,
          "{} multiplies fp8 only in the TN layout", chip.name);
}

static void checkEpilogue(const Problem &problem) {
  const Description &description = problem.description;
  require(description.pointerMode <= CUBLASLT_POINTER_MODE_DEVICE, unsupported,
          "vectors of alpha are not simulated");
  if (description.epilogue == CUBLASLT_EPILOGUE_DEFAULT)
    return;
  require(problem.hasBias(), unsupported, "epilogue {} is not simulated",
          static_cast<int>(description.epilogue));
  require(problem.d.order == CUBLASLT_ORDER_COL, unsupported,
          "a row-major D takes no epilogue");
  if (description.biasType != -1)
    require(description.biasType == problem.biasType(), unsupported,
            "the bias must be {}, not {}", nameOf(problem.biasType()),
            nameOf(description.biasType));
  require(description.bias % problem.alignmentOf(problem.d) == 0, unsupported,
          "the bias is misaligned");
}

void Problem::check(const Chip &chip) const {
  checkTypes(*this, chip);
  checkShapes(*this);
  checkLayout(*this, a, 'A');
  checkLayout(*this, b, 'B');
  checkLayout(*this, c, 'C');
  checkLayout(*this, d, 'D');
  checkScales(*this, chip);
  checkEpilogue(*this);
}

} // namespace fp8::sim
