//===- Rounding.h - PTX's rounding and flushing modifiers -------*- C++ -*-===//

#ifndef FP8SIM_KERNEL_ROUNDING_H
#define FP8SIM_KERNEL_ROUNDING_H

#include <cmath>
#include <string>
#include <vector>
#include <xmmintrin.h>

namespace fp8::sim {

/// `.rn`, `.rz.ftz` and so on.
struct Modifiers {
  std::string suffix;
  int rounding;
  bool flushes;
};

/// Each rounding mode, with and without flushing.
inline std::vector<Modifiers> allModifiers() {
  std::vector<Modifiers> all;
  for (auto [name, mode] : {std::pair{".rn", int{_MM_ROUND_NEAREST}},
                            {".rz", _MM_ROUND_TOWARD_ZERO},
                            {".rm", _MM_ROUND_DOWN},
                            {".rp", _MM_ROUND_UP}}) {
    all.push_back({name, mode, false});
    all.push_back({std::string(name) + ".ftz", mode, true});
  }
  return all;
}

/// Evaluates `function(operands...)` in the mode that `modifiers` select.
template <typename Function, typename... Ts>
auto evaluate(const Modifiers &modifiers, Function function, Ts... operands) {
  unsigned usual = _mm_getcsr();
  constexpr unsigned flush = 0x8040; // Both results and operands.
  _mm_setcsr(usual | modifiers.rounding | (modifiers.flushes ? flush : 0));
  // Volatile accesses keep the arithmetic between the two changes of mode.
  volatile auto result = function(static_cast<volatile Ts &>(operands)...);
  _mm_setcsr(usual);
  return result;
}

} // namespace fp8::sim

#endif // FP8SIM_KERNEL_ROUNDING_H
