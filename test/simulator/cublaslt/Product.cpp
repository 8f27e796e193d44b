//===- Product.cpp - The arithmetic of a matmul ---------------------------===//

#include "cublaslt/Product.h"

#include "cublaslt/Scales.h"
#include "support/Formats.h"

#include <cstring>

namespace fp8::sim {

static constexpr int64_t tileRows = 4, tileCols = 3, lanes = 8;
using Vector = float __attribute__((vector_size(lanes * sizeof(float))));

static Vector loadVector(const float *values) {
  Vector vector;
  std::memcpy(&vector, values, sizeof vector);
  return vector;
}

static int64_t roundUp(int64_t value, int64_t step) {
  return (value + step - 1) / step * step;
}

static const Format &formatOf(cudaDataType type) {
  return type == CUDA_R_8F_E4M3   ? e4m3
         : type == CUDA_R_8F_E5M2 ? e5m2
         : type == CUDA_R_16F     ? f16
                                  : bf16;
}

template <const Format &Narrow>
static const float *valuesByCode() {
  static const auto &values = *[] {
    auto *table = new std::vector<float>(2 * Narrow.signBit());
    for (uint32_t code = 0; code < table->size(); ++code)
      (*table)[code] = decode(Narrow, code);
    return table;
  }();
  return values.data();
}

static void widen(cudaDataType type, const uint8_t *from, int64_t count,
                  float *to, int64_t toStride) {
  auto each = [&]<typename Code>(Code, auto value) {
    for (int64_t i = 0; i < count; ++i)
      to[i * toStride] = value(reinterpret_cast<const Code *>(from)[i]);
  };
  auto by = [](const float *table) {
    return [table](uint32_t code) { return table[code]; };
  };
  if (type == CUDA_R_32F)
    each(float(), std::identity());
  else if (isFp8(type))
    each(uint8_t(), by(type == CUDA_R_8F_E4M3 ? valuesByCode<e4m3>()
                                              : valuesByCode<e5m2>()));
  else
    each(uint16_t(),
         by(type == CUDA_R_16F ? valuesByCode<f16>() : valuesByCode<bf16>()));
}

size_t extentOf(const Layout &layout) {
  return ((layout.batch - 1) * layout.batchStride +
          (layout.outer() - 1) * layout.ld + layout.inner()) *
         bytesOf(layout.type);
}

namespace {

/// Row-major floats, padded with zeros to whole tiles and vectors.
struct Panel {
  Panel(int64_t rows, int64_t cols)
      : pitch(roundUp(cols, lanes)),
        values(roundUp(rows, tileRows * tileCols) * pitch) {}
  float *operator[](int64_t row) { return &values[row * pitch]; }
  int64_t pitch;
  std::vector<float> values;
};

struct Matrix {
  const Layout &layout;
  View view;
  const char *name;

  size_t offset(int batch, int64_t line) const {
    return (batch * layout.batchStride + line * layout.ld) *
           bytesOf(layout.type);
  }

  Panel load(int batch, bool transpose) const {
    bool linesAreRows = transpose == (layout.order == CUBLASLT_ORDER_COL);
    int64_t lines = layout.outer(), length = layout.inner();
    Panel panel = linesAreRows ? Panel(lines, length) : Panel(length, lines);
    for (int64_t line = 0; line < lines; ++line) {
      view.requireInitialized(offset(batch, line),
                              length * bytesOf(layout.type), name);
      widen(layout.type, view.data + offset(batch, line), length,
            linesAreRows ? panel[line] : panel[0] + line,
            linesAreRows ? 1 : panel.pitch);
    }
    return panel;
  }

  /// Stores `value(row, col)` in every element.
  template <typename Value>
  void store(int batch, Value value) const {
    bool byColumn = layout.order == CUBLASLT_ORDER_COL;
    for (int64_t line = 0; line < layout.outer(); ++line) {
      uint8_t *start = view.data + offset(batch, line);
      for (int64_t i = 0; i < layout.inner(); ++i) {
        float element = byColumn ? value(i, line) : value(line, i);
        if (layout.type == CUDA_R_32F)
          reinterpret_cast<float *>(start)[i] = element;
        else
          reinterpret_cast<uint16_t *>(start)[i] =
              encode(formatOf(layout.type), element);
      }
      view.markInitialized(offset(batch, line),
                           layout.inner() * bytesOf(layout.type));
    }
  }
};

} // namespace

/// The dot product of each of `lhs`'s rows with each of `rhs`'s. Each block of
/// the sum is scaled by itself.
static Panel multiply(Panel &lhs, const Scales &lhsScales, int64_t rows,
                      Panel &rhs, const Scales &rhsScales, int64_t cols) {
  Panel result(rows, cols);
  int64_t step = roundUp(lhsScales.getBlockDepth(), lanes);
  for (int64_t col = 0; col < cols; col += tileCols)
    for (int64_t row = 0; row < rows; row += tileRows)
      for (int64_t block = 0; block * step < lhs.pitch; ++block) {
        Vector sums[tileRows][tileCols] = {};
        int64_t end = std::min((block + 1) * step, lhs.pitch);
        for (int64_t k = block * step; k < end; k += lanes)
          for (int64_t i = 0; i < tileRows; ++i)
            for (int64_t j = 0; j < tileCols; ++j)
              sums[i][j] +=
                  loadVector(lhs[row + i] + k) * loadVector(rhs[col + j] + k);
        for (int64_t i = 0; i < std::min(tileRows, rows - row); ++i)
          for (int64_t j = 0; j < std::min(tileCols, cols - col); ++j) {
            float sum = 0;
            for (int64_t lane = 0; lane < lanes; ++lane)
              sum += sums[i][j][lane];
            result[row + i][col + j] += double{sum} *
                                        lhsScales.at(row + i, block) *
                                        rhsScales.at(col + j, block);
          }
      }
  return result;
}

static std::vector<float> readVector(const Execution &execution,
                                     CUdeviceptr address, cudaDataType type,
                                     int64_t count, const char *name) {
  std::vector<float> values(count);
  widen(type, execution.read(address, count * bytesOf(type), name).data, count,
        values.data(), 1);
  return values;
}

static float readFactor(const Execution &execution, Factor factor,
                        const char *name) {
  return factor.address
             ? readVector(execution, factor.address, CUDA_R_32F, 1, name)[0]
             : factor.value;
}

bool Product::operator()(const Execution &execution) const {
  const Description &description = problem.description;
  auto matrix = [&](const Layout &layout, CUdeviceptr address, Access access,
                    const char *name) -> Matrix {
    return {layout, execution.use(address, extentOf(layout), access, name),
            name};
  };
  int64_t m = problem.m(), n = problem.n();
  float productFactor = readFactor(execution, alpha, "alpha");
  float addendFactor = readFactor(execution, beta, "beta");
  Scales scalesA(execution, description.scaleA, m, problem.k(),
                 "the scale of A");
  Scales scalesB(execution, description.scaleB, n, problem.k(),
                 "the scale of B");
  Matrix lhs = matrix(problem.a, a, Access::Read, "A");
  Matrix rhs = matrix(problem.b, b, Access::Read, "B");
  Matrix result = matrix(problem.d, d, Access::Write, "D");
  View scratch =
      execution.use(workspace, workspaceBytes, Access::Write, "the workspace");
  std::fill_n(scratch.initialized, workspaceBytes, 0);

  for (int batch = 0; batch < problem.d.batch; ++batch) {
    Panel rowsOfA = lhs.load(batch, problem.transposesA());
    Panel colsOfB = rhs.load(batch, !problem.transposesB());
    if (description.computeType == CUBLAS_COMPUTE_32F_FAST_TF32)
      for (Panel *panel : {&rowsOfA, &colsOfB})
        for (float &value : panel->values)
          value = decode(tf32, encode(tf32, value));
    Panel sums = multiply(colsOfB, scalesB, n, rowsOfA, scalesA, m);
    Panel addend =
        addendFactor == 0
            ? Panel(n, m)
            : matrix(problem.c, c, Access::Read, "C").load(batch, true);
    std::vector<float> bias(m);
    if (problem.hasBias())
      bias = readVector(execution,
                        description.bias + batch * description.biasBatchStride *
                                               bytesOf(problem.biasType()),
                        problem.biasType(), m, "the bias");
    result.store(batch, [&](int64_t row, int64_t col) {
      return productFactor * sums[col][row] + addendFactor * addend[col][row] +
             bias[row];
    });
  }
  return true;
}

} // namespace fp8::sim
