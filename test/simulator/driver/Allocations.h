//===- Allocations.h - Page-locked host memory ------------------*- C++ -*-===//

#ifndef FP8SIM_DRIVER_ALLOCATIONS_H
#define FP8SIM_DRIVER_ALLOCATIONS_H

#include <cstddef>

namespace fp8::sim {

/// Whether the driver allocated the host memory at `address`.
bool isPinned(const void *address);

} // namespace fp8::sim

#endif // FP8SIM_DRIVER_ALLOCATIONS_H
