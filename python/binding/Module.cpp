//===- Module.cpp - The module fp8c._runtime ------------------------------===//

#include "Binding.h"

using namespace fp8::python;

NB_MODULE(_runtime, module) {
  // Models often live until the process ends.
  nb::set_leak_warnings(false);
  // NOLINTNEXTLINE(bugprone-*): making it registers it.
  nb::exception<fp8rt::Error>(module, "Error", PyExc_RuntimeError);
  bindProgram(module);
  bindWeights(module);
  bindCheckpoint(module);
  bindSession(module);
  bindSnapshot(module);
  bindGroup(module);
  bindExport(module);
  bindTrace(module);
}
