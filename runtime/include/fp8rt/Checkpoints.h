//===- Checkpoints.h - The C API of checkpoints, for C++ --------*- C++ -*-===//
//
// Each function is the one of the like name in checkpoint.h, which documents
// it.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CHECKPOINTS_H
#define FP8RT_CHECKPOINTS_H

#include "fp8rt/Group.h"
#include "fp8rt/checkpoint.h"

namespace fp8rt {

using Shards = std::span<const fp8rt_shard>;

struct CheckpointOptions : fp8rt_checkpoint_options {
  CheckpointOptions() : fp8rt_checkpoint_options{} {
    struct_size = sizeof(fp8rt_checkpoint_options);
  }
};

/// Making one starts a save in the background.
class Saving : public detail::Handle<fp8rt_saving, fp8rt_saving_free> {
public:
  Saving(const std::string &path, Group *group, Shards shards,
         const CheckpointOptions &options = {})
      : Handle(fp8rt_checkpoint_save, path.c_str(),
               group ? group->get() : nullptr, shards.data(), shards.size(),
               &options) {}

  Saving(Session &session, const std::string &path, Shards extras = {},
         const CheckpointOptions &options = {})
      : Handle(fp8rt_session_save, session.get(), path.c_str(), extras.data(),
               extras.size(), &options) {}

  bool isDone() const { return fp8rt_saving_is_done(get()) != 0; }
  void wait() const { check(fp8rt_saving_wait(get())); }
};

inline void save(const std::string &path, Group *group, Shards shards,
                 const CheckpointOptions &options = {}) {
  check(fp8rt_checkpoint_save(path.c_str(), group ? group->get() : nullptr,
                              shards.data(), shards.size(), &options, nullptr));
}

inline void load(const std::string &path, Group *group, Shards shards,
                 const CheckpointOptions &options = {}) {
  check(fp8rt_checkpoint_load(path.c_str(), group ? group->get() : nullptr,
                              shards.data(), shards.size(), &options));
}

inline void save(Session &session, const std::string &path, Shards extras = {},
                 const CheckpointOptions &options = {}) {
  check(fp8rt_session_save(session.get(), path.c_str(), extras.data(),
                           extras.size(), &options, nullptr));
}

inline void restore(Session &session, const std::string &path,
                    Shards extras = {}, const CheckpointOptions &options = {}) {
  check(fp8rt_session_restore(session.get(), path.c_str(), extras.data(),
                              extras.size(), &options));
}

class Checkpoint
    : public detail::Handle<fp8rt_checkpoint, fp8rt_checkpoint_free> {
public:
  explicit Checkpoint(const std::string &path)
      : Handle(fp8rt_checkpoint_open, path.c_str()) {}

  static bool exists(const std::string &path) {
    return detail::call<int>(fp8rt_checkpoint_exists, path.c_str()) != 0;
  }

  fp8rt_checkpoint_info describe() const {
    return detail::call<fp8rt_checkpoint_info>(fp8rt_checkpoint_describe,
                                               get());
  }

  fp8rt_saved_tensor tensor(uint32_t index) const {
    return detail::call<fp8rt_saved_tensor>(fp8rt_checkpoint_tensor, get(),
                                            index);
  }

  void read(Shards shards) const {
    check(fp8rt_checkpoint_read(get(), shards.data(), shards.size()));
  }

  void verify() const { check(fp8rt_checkpoint_verify(get())); }

  void verify(uint32_t tensor) const {
    check(fp8rt_checkpoint_verify_tensor(get(), tensor));
  }

  void merge(const std::string &path) const {
    check(fp8rt_checkpoint_merge(get(), path.c_str()));
  }
};

} // namespace fp8rt

#endif // FP8RT_CHECKPOINTS_H
