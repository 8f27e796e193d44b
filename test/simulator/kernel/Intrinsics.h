//===- Intrinsics.h - What NVVM's intrinsics compute ------------*- C++ -*-===//

#ifndef FP8SIM_KERNEL_INTRINSICS_H
#define FP8SIM_KERNEL_INTRINSICS_H

#include "kernel/Abi.h"

#include <array>
#include <bit>
#include <functional>
#include <map>
#include <string>

namespace fp8::sim {

struct Operands {
  std::array<uint64_t, maxOperands> bits;

  template <typename T>
  T get(unsigned index) const {
    if constexpr (std::is_same_v<T, float>)
      return std::bit_cast<float>(static_cast<uint32_t>(bits[index]));
    else if constexpr (std::is_same_v<T, double>)
      return std::bit_cast<double>(bits[index]);
    else
      return static_cast<T>(bits[index]);
  }
};

template <typename T>
Bits bitsOf(T value) {
  if constexpr (std::is_same_v<T, float>)
    return value != value ? 0x7fffffff : std::bit_cast<uint32_t>(value);
  else if constexpr (std::is_same_v<T, double>)
    return std::bit_cast<uint64_t>(value);
  else
    return value;
}

using Intrinsic = std::function<Bits(const Operands &)>;

/// Intrinsics by their names after "llvm.nvvm.". Inline PTX goes by its
/// opcodes, separated by spaces.
class IntrinsicTable {
public:
  /// Takes the types of the operands from those of `function`.
  template <typename Function>
  void add(const std::string &name, const Function &function) {
    entries[name] = erase(function, &Function::operator());
  }

  std::map<std::string, Intrinsic> entries;

private:
  template <typename Function, typename Result, typename... Args>
  static Intrinsic erase(const Function &function,
                         Result (Function::*)(Args...) const) {
    return [function](const Operands &operands) {
      return [&]<size_t... I>(std::index_sequence<I...>) {
        return bitsOf(function(operands.get<Args>(I)...));
      }(std::index_sequence_for<Args...>());
    };
  }
};

void addThreadIntrinsics(IntrinsicTable &table);
void addArithmeticIntrinsics(IntrinsicTable &table);
void addConversionIntrinsics(IntrinsicTable &table);

/// Refuses, by name, one that is not simulated.
const Intrinsic &findIntrinsic(std::string_view name);

} // namespace fp8::sim

#endif // FP8SIM_KERNEL_INTRINSICS_H
