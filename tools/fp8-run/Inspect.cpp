//===- Inspect.cpp - Describes a program ----------------------------------===//

#include "Inspect.h"

#include <fmt/ranges.h>

#include <vector>

namespace fp8::tools {

static std::string namesOf(const fp8rt::Program &program,
                           std::span<const uint32_t> tensors) {
  std::vector<const char *> names;
  for (uint32_t tensor : tensors)
    names.push_back(program.tensor(tensor).name);
  return fmt::format("({})", fmt::join(names, ", "));
}

void inspect(const fp8rt::Program &program) {
  fp8rt_program_info info = program.describe();
  fmt::print("target {}\nchecksum {:016x}\nranks {}\n", info.target,
             info.checksum, info.ranks);

  std::vector<std::string> axes;
  for (uint32_t index = 0; index < info.axes; ++index) {
    fp8rt_axis_info axis = program.axis(index);
    axes.push_back(fmt::format("{}={}", axis.name, axis.size));
  }
  if (!axes.empty())
    fmt::print("mesh {}\n", fmt::join(axes, ","));
  if (const char *optimizer = program.optimizer())
    fmt::print("optimizer {}\n", optimizer);

  for (uint32_t index = 0; index < info.tensors; ++index) {
    fp8rt::Program::Tensor tensor = program.tensor(index);
    std::vector<const char *> aliases = program.aliases(index);
    fmt::print("{} {} {}[{}]{}{}{}\n", fp8rt_role_name(tensor.role),
               tensor.name, fp8rt_dtype_name(tensor.dtype),
               fmt::join(std::span(tensor.shape, tensor.dims), ", "),
               tensor.trained ? ", trained" : "",
               aliases.empty() ? "" : ", also named ",
               fmt::join(aliases, ", "));
  }
  for (uint32_t index = 0; index < info.entries; ++index) {
    fp8rt_entry_info entry = program.entry(index);
    fmt::print("entry {}{} -> {}\n", entry.name,
               namesOf(program, {entry.inputs, entry.input_count}),
               namesOf(program, {entry.outputs, entry.output_count}));
  }
  fmt::print("{}", program.listing());
}

} // namespace fp8::tools
