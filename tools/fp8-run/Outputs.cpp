//===- Outputs.cpp - What goes into the output file -----------------------===//

#include "Outputs.h"

#include "Destinations.h"
#include "Signals.h"

#include <csignal>

namespace fp8::tools {

void Outputs::read(uint32_t index) {
  fp8rt::Program::Tensor tensor = program.tensor(index);
  std::vector<std::byte> data(leads ? tensor.bytes : 0);
  session.read(index, data);
  add(tensor, std::move(data));
}

void Outputs::add(const fp8rt_tensor_info &info, std::vector<std::byte> data) {
  if (leads)
    tensors.add(info, storage.emplace_back(std::move(data)).data());
}

void Outputs::save(const std::string &path) const {
  // The run is as good as done, so a request to stop no longer cuts it short,
  // which would leave the file's draft behind.
  if (getsADraft(path))
    for (int signal : stopSignals())
      std::signal(signal, SIG_IGN);
  tensors.save(path);
}

} // namespace fp8::tools
