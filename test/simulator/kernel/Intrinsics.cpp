//===- Intrinsics.cpp - What NVVM's intrinsics compute --------------------===//

#include "kernel/Intrinsics.h"

#include "support/Refusal.h"
#include "support/Settings.h"

#include <cuda.h>

namespace fp8::sim {

/// The opcodes of inline PTX, less its declarations and moves.
static std::string opcodesOf(std::string_view ptx) {
  constexpr const char *blanks = " \t\n{}";
  std::string opcodes;
  for (const std::string &statement : split(ptx, ';')) {
    size_t start = statement.find_first_not_of(blanks);
    if (start == std::string::npos)
      continue;
    std::string opcode =
        statement.substr(start, statement.find_first_of(blanks, start) - start);
    if (opcode != ".reg" && opcode != "mov.b64")
      opcodes += (opcodes.empty() ? "" : " ") + opcode;
  }
  return opcodes;
}

const Intrinsic &findIntrinsic(std::string_view name) {
  static const IntrinsicTable &table = *[] {
    auto *all = new IntrinsicTable;
    addThreadIntrinsics(*all);
    addArithmeticIntrinsics(*all);
    addConversionIntrinsics(*all);
    return all;
  }();
  constexpr std::string_view prefix = "llvm.nvvm.";
  auto found = table.entries.find(name.starts_with(prefix)
                                      ? std::string(name.substr(prefix.size()))
                                      : opcodesOf(name));
  require(found != table.entries.end(), CUDA_ERROR_NOT_SUPPORTED,
          "the module uses {}, which is not simulated", name);
  return found->second;
}

} // namespace fp8::sim
