//===- Checkpoint.h - The arguments of saves and loads ----------*- C++ -*-===//
//
// Python makes these, and hands them to a group or a session, which runs them
// in its turn and without the GIL.
//
//===----------------------------------------------------------------------===//

#ifndef FP8_PYTHON_BINDING_CHECKPOINT_H
#define FP8_PYTHON_BINDING_CHECKPOINT_H

#include "Binding.h"

#include "fp8rt/Checkpoints.h"

namespace fp8::python {

/// The views of a list of Python's shards, which it keeps alive.
struct ShardList {
  explicit ShardList(const nb::list &shards);

  nb::tuple owners;
  std::vector<fp8rt_shard> views;
};

struct Saved {
  uint64_t written = 0;
  /// What goes on in the background.
  std::optional<fp8rt::Saving> rest;
};

struct Save {
  Saved run(fp8rt::Group *group) const;
  Saved run(fp8rt::Session &session, uint32_t ranks) const;

  std::string path;
  ShardList shards;
  bool serial, background;
  std::optional<std::string> refusal;
};

struct Load {
  fp8rt_checkpoint_traffic run(fp8rt::Group *group) const;

  /// Null with a refusal.
  const fp8rt::Checkpoint *checkpoint;
  ShardList shards;
  fp8rt_exchange exchange;
  std::optional<std::string> refusal;
};

/// Loads the state called `names`, and leaves the rest.
void restore(fp8rt::Session &session, const fp8rt::Checkpoint &checkpoint,
             const std::vector<std::string> &names, fp8rt_exchange exchange);

} // namespace fp8::python

#endif // FP8_PYTHON_BINDING_CHECKPOINT_H
