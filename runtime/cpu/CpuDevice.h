//===- CpuDevice.h - The CPU as a device ------------------------*- C++ -*-===//

#ifndef FP8RT_CPU_CPUDEVICE_H
#define FP8RT_CPU_CPUDEVICE_H

#include "cpu/KernelLibrary.h"
#include "executor/Device.h"

namespace fp8::rt {

/// The number of CPUs that this process may run on.
unsigned countUsableCpus();

/// A device that does each step at once, on up to `threads` threads.
std::unique_ptr<Device>
createCpuDevice(const fb::Program &program,
                std::shared_ptr<const KernelLibrary> library, unsigned threads);

} // namespace fp8::rt

#endif // FP8RT_CPU_CPUDEVICE_H
