//===- Outputs.h - What goes into the output file ---------------*- C++ -*-===//

#ifndef FP8RT_TOOLS_FP8_RUN_OUTPUTS_H
#define FP8RT_TOOLS_FP8_RUN_OUTPUTS_H

#include "fp8rt/Runtime.h"

namespace fp8::tools {

/// Whole tensors, kept in the process that `leads`: that of rank 0.
class Outputs {
public:
  Outputs(const fp8rt::Program &program, fp8rt::Session &session, bool leads)
      : program(program), session(session), leads(leads) {}

  /// Copies an output or state. Every process of the session makes this call.
  void read(uint32_t tensor);
  void add(const fp8rt_tensor_info &info, std::vector<std::byte> data);

  void save(const std::string &path) const;

private:
  const fp8rt::Program &program;
  fp8rt::Session &session;
  bool leads;
  std::vector<std::vector<std::byte>> storage;
  fp8rt::Tensors tensors;
};

} // namespace fp8::tools

#endif // FP8RT_TOOLS_FP8_RUN_OUTPUTS_H
