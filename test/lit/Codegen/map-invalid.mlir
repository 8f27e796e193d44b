// RUN: not fp8-opt %s --fp8-map-to-cpu 2>&1 | FileCheck %s --check-prefix=CPU
// RUN: not fp8-opt %s --fp8-map-to-gpu 2>&1 | FileCheck %s --check-prefix=GPU
// CPU: needs exactly one loop over rows on the CPU
// GPU: needs a loop over rows, and at most a second of one row

module {
  module @kernels {
    func.func @without_a_loop() {
      return
    }
  }
}
