//===- FiniteCheck.h - Stops at NaN and infinities --------------*- C++ -*-===//

#ifndef FP8RT_EXECUTOR_FINITECHECK_H
#define FP8RT_EXECUTOR_FINITECHECK_H

#include "executor/Binder.h"
#include "support/Finite.h"

namespace fp8::rt {

/// Looks at every float that enters or is computed on one rank, and throws
/// Error at the first NaN or infinity.
///
/// Masks hold -inf with good reason, so that is an error only once it leaves a
/// matmul, an attention or the program. Until then it is followed from step to
/// step, so that an error can say where it came from.
class FiniteCheck {
public:
  FiniteCheck(const Program &program, unsigned rank, Device &device,
              const Memory &memory, std::function<void()> synchronize)
      : program(program), rank(rank), device(device), memory(memory),
        synchronize(std::move(synchronize)) {}

  /// Throws Error if the program does not give the types of its kernels'
  /// results.
  static void requireResultTypes(const Program &program);

  /// A tensor that has just come in.
  void checkGiven(unsigned tensor);
  void checkOutput(unsigned tensor);

  /// Runs `command`, which is `step` on the compute stream, and waits for it.
  void run(const fb::Step &step, const Command &command, unsigned residualSlot);

private:
  /// A slice that holds -inf.
  struct Trace {
    fb::Slice slice;
    std::string origin;
  };

  fb::Slice sliceOf(unsigned tensor) const;
  Finiteness scan(unsigned tensor) const;
  std::vector<std::byte> download(const fb::Slice &slice,
                                  unsigned residualSlot) const;
  std::string nameOf(unsigned tensor) const;
  std::string nameOf(const fb::Step &step) const;
  /// Where the first -inf in these slices came from; empty if they hold none.
  std::string originOf(std::span<const fb::Slice *const> slices) const;
  /// Notes that the slice has been written. An empty origin means no -inf.
  void note(const fb::Slice &slice, std::string origin);
  [[noreturn]] void fail(const std::string &what,
                         const std::string &origin) const;

  const Program &program;
  unsigned rank;
  Device &device;
  const Memory &memory;
  std::function<void()> synchronize;
  std::vector<Trace> traces;
};

} // namespace fp8::rt

#endif // FP8RT_EXECUTOR_FINITECHECK_H
