//===- Machine.cpp - What the cost model knows of hardware ----------------===//

#include "Cost/Machine.h"

namespace mlir::fp8 {

constexpr int64_t kGB = 1'000'000'000;

// bench/estimates.py checks the CPU's row. No GPU's has been measured: they
// are about two thirds of the data sheets' dense arithmetic, and five
// sixths of their bandwidths.
// clang-format off
constexpr Machine kMachines[] = {
  //                         fp8      16-bit   f32     scalar memory  launch near   far    link   host memory
  {"cpu",    "a Zen 3 core", 70e9,    70e9,    70e9,   30e9,  20e9,   0.3e-6, 5e9,  1e9,   10e-6, 64, 4 * kGB,   false},
  {"sm_89",  "L40S",         490e12,  240e12,  60e12,  30e12, 720e9,  3e-6,  22e9,  22e9,  20e-6, 8,  48 * kGB,  true},
  {"sm_90",  "H100",         1300e12, 660e12,  45e12,  22e12, 2800e9, 3e-6,  370e9, 42e9,  15e-6, 8,  80 * kGB,  true},
  {"sm_100", "B200",         3000e12, 1500e12, 50e12,  25e12, 6600e9, 3e-6,  750e9, 42e9,  15e-6, 8,  180 * kGB, true},
};
// clang-format on

const Machine &Machine::of(Target target) {
  return *llvm::find_if(kMachines, [&](const Machine &machine) {
    return machine.target == target.str();
  });
}

double Machine::timeProduct(double flops, double bytes, Type operand) const {
  unsigned bits = operand.getIntOrFloatBitWidth();
  double rate = bits <= 8 ? float8Flops : bits <= 16 ? halfFlops : floatFlops;
  return launchTime + std::max(flops / rate, bytes / memoryRate);
}

double Machine::timeKernel(double ops, double bytes) const {
  return launchTime + std::max(ops / scalarOps, bytes / memoryRate);
}

double Machine::timeTransfer(double bytes, int64_t span) const {
  return linkTime + bytes / (span <= ranksPerHost ? nearRate : farRate);
}

int64_t getSpan(const Mesh &mesh, StringRef axis) {
  int64_t span = 1;
  for (const Mesh::Axis &each : llvm::reverse(mesh.getAxes())) {
    span *= each.size;
    if (each.name == axis)
      return span;
  }
  return 1;
}

} // namespace mlir::fp8
