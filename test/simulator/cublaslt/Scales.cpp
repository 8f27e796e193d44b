//===- Scales.cpp - The scale modes of A and B ----------------------------===//
//
// Written from "Narrow Precision Data Types Usage" in the cuBLAS manual.
//
//===----------------------------------------------------------------------===//

#include "cublaslt/Scales.h"

#include <cmath>

namespace fp8::sim {

static constexpr auto scalar = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
static constexpr auto outerVector = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
static constexpr auto vector32 = CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;
static constexpr auto vector128 = CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
static constexpr auto block128 = CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;

static bool spans128(const Scale &scale) {
  return scale.mode == vector128 || scale.mode == block128;
}

void checkScales(const Problem &problem, const Chip &chip) {
  constexpr auto invalid = CUBLAS_STATUS_INVALID_VALUE;
  constexpr auto unsupported = CUBLAS_STATUS_NOT_SUPPORTED;
  const Description &description = problem.description;
  const Scale &a = description.scaleA, &b = description.scaleB;
  require(!description.scaleD && !description.amaxD, invalid,
          "only an fp8 D has a scale or an amax");
  require(!description.fastAccumulation || isFp8(problem.a.type), unsupported,
          "fast accumulation is for fp8");
  for (const Scale &scale : {a, b}) {
    require(isFp8(problem.a.type) || (scale.mode == scalar && !scale.address),
            invalid, "only fp8 operands have scales");
    // Since cuBLAS 12.9.1 this holds for a single scale too.
    require(scale.address % 16 == 0, unsupported,
            "a scale is not aligned to 16 bytes");
    if (scale.mode == scalar)
      continue;
    bool hoppers = scale.mode == outerVector || spans128(scale);
    int mode = scale.mode;
    require(hoppers ? chip.capability == 90 : chip.capability >= 100,
            unsupported, "{} lacks scale mode {}", chip.name, mode);
    require(hoppers || scale.mode == vector32, unsupported,
            "scale mode {} is not for fp8", mode);
    require(problem.d.batch == 1, unsupported,
            "vectors of scales have no batch stride");
  }
  if (!spans128(a) || !spans128(b))
    return require(a.mode == b.mode, unsupported,
                   "a kind of scaling must be chosen for both operands");
  require(a.mode == vector128 || b.mode == vector128, unsupported,
          "only one operand can have 128x128 blocks");
  require(problem.m() % 4 == 0 && problem.n() % 4 == 0, unsupported,
          "blocks of 128 need M and N in multiples of 4, not {} and {}",
          problem.m(), problem.n());
}

static int64_t countBlocks(int64_t extent, int64_t block) {
  return (extent + block - 1) / block;
}

static float decodeE8M0(uint8_t code) {
  return code == 0xff ? NAN : std::ldexp(1.0f, code - 127);
}

/// Row-major tiles of 128 lines by 4 scales, whole ones even at the edges.
static std::vector<float> readTiles(const Execution &execution,
                                    CUdeviceptr address, int64_t lines,
                                    int64_t blocks, const char *name) {
  int64_t across = countBlocks(blocks, 4);
  int64_t bytes = countBlocks(lines, 128) * across * 512;
  const uint8_t *codes = execution.read(address, bytes, name).data;
  std::vector<float> values(lines * blocks);
  for (int64_t at = 0; at < bytes; ++at) {
    int64_t tile = at / 512, offset = at % 512;
    int64_t line = tile / across * 128 + offset % 16 / 4 * 32 + offset / 16;
    int64_t block = tile % across * 4 + offset % 4;
    if (line < lines && block < blocks)
      values[line * blocks + block] = decodeE8M0(codes[at]);
    else
      require(codes[at] == 0, CUDA_ERROR_LAUNCH_FAILED,
              "byte {} of {} is out of bounds, so must be zero", at, name);
  }
  return values;
}

Scales::Scales(const Execution &execution, Scale scale, int64_t lines,
               int64_t depth, const char *name)
    : blockDepth(scale.mode == vector32 ? 32
                 : spans128(scale)      ? 128
                                        : depth),
      blocks(countBlocks(depth, blockDepth)), values(lines * blocks, 1) {
  auto gather = [&](int64_t count, auto position) {
    const auto *stored = reinterpret_cast<const float *>(
        execution.read(scale.address, count * sizeof(float), name).data);
    for (int64_t line = 0; line < lines; ++line)
      for (int64_t block = 0; block < blocks; ++block)
        values[line * blocks + block] = stored[position(line, block)];
  };
  int64_t pitch = countBlocks(blocks, 4) * 4;
  if (scale.mode == vector32)
    values = readTiles(execution, scale.address, lines, blocks, name);
  else if (scale.mode == block128)
    gather(countBlocks(lines, 128) * pitch, [&](int64_t line, int64_t block) {
      return line / 128 * pitch + block;
    });
  else if (scale.mode != scalar)
    gather(lines * blocks,
           [&](int64_t line, int64_t block) { return block * lines + line; });
  else if (scale.address)
    gather(1, [](int64_t, int64_t) { return 0; });
}

} // namespace fp8::sim
