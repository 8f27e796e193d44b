//===- Validate.h - What the executor may rely on ---------------*- C++ -*-===//
//
// The FlatBuffers verifier shows that a program can be read. These checks show
// that it can be run: each throws Error at the first fault, naming its place.
// Kernels are machine code, and are trusted.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_PROGRAM_VALIDATE_H
#define FP8RT_PROGRAM_VALIDATE_H

#include "program/Program.h"
#include "support/Error.h"

#include <span>

namespace fp8::rt {

/// Throws Error if its elements are misaligned, which the FlatBuffers verifier
/// notices only up to 4 bytes. FlatBuffers itself misaligns empty vectors.
template <typename T>
void checkAligned(const flatbuffers::Vector<T> *vector) {
  constexpr size_t alignment = alignof(std::remove_pointer_t<T>);
  if (vector && vector->size() > 0 &&
      reinterpret_cast<uintptr_t>(vector->Data()) % alignment != 0)
    throw Error("a list is not aligned to {} bytes", alignment);
}

/// Checks tensors, entries and kernels, then schedules and their agreement.
void validate(const fb::Program &program, const Mesh &mesh);

/// Checks that each step can run, on slices that lie within their buffers.
void validateSchedule(const fb::Program &program, const Mesh &mesh,
                      const fb::Schedule &schedule);

/// Checks that a step other than a collective or a wait has sound extents and
/// types, and slices as large as it needs.
void validateComputation(const fb::Program &program, const fb::Step &step);

/// Checks that the ranks at the ends of each collective agree on it.
/// `schedules` holds each rank's.
void validateAgreement(const fb::Program &program, const Mesh &mesh,
                       std::span<const fb::Schedule *const> schedules);

/// Equal for programs with one mesh whose ranks have the same collectives over
/// `axis`, so that each position along it may run its own.
uint64_t hashCollectives(const Program &program, unsigned axis);

} // namespace fp8::rt

#endif // FP8RT_PROGRAM_VALIDATE_H
