//===- Consensus.h - Steps that succeed on all ranks or none ----*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_CONSENSUS_H
#define FP8RT_CHECKPOINT_CONSENSUS_H

#include "comm/Communicator.h"
#include "support/Error.h"

#include <functional>
#include <string>
#include <vector>

namespace fp8::rt::checkpoint {

/// A failure that all ranks know of, and after which their links still work.
class Refusal : public Error {
public:
  using Error::Error;
};

/// Takes the steps of one call. A step does not use the links. If it throws on
/// any rank, all throw the Refusal of the first, which begins with `subject`.
struct Consensus {
  Communicator &links;
  std::string subject;

  /// Returns every rank's result.
  std::vector<std::string>
  gather(const std::function<std::string()> &step) const;
  void run(const std::function<void()> &step) const;
  /// The step says what its rank does, and all must say the same.
  void agree(const std::function<std::string()> &step) const;
};

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_CONSENSUS_H
