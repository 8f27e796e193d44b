//===- Handles.h - Opaque handles that can be checked -----------*- C++ -*-===//

#ifndef FP8SIM_SUPPORT_HANDLES_H
#define FP8SIM_SUPPORT_HANDLES_H

#include "support/Refusal.h"

#include <cstdint>
#include <map>
#include <memory>

namespace fp8::sim {

/// A number that no other handle, of any kind, has had.
inline uintptr_t freshHandle() {
  static uintptr_t last = 0x1000;
  return last += 0x10;
}

/// Owns the objects behind one kind of handle, and refuses with `Invalid` a
/// handle that is stale or made up.
template <typename Handle, typename Object, auto Invalid>
class Handles {
public:
  explicit Handles(const char *kind) : kind(kind) {}

  Handle add(std::shared_ptr<Object> object) {
    auto handle = reinterpret_cast<Handle>(freshHandle());
    objects[handle] = std::move(object);
    return handle;
  }

  const std::shared_ptr<Object> &share(Handle handle) const {
    auto found = objects.find(handle);
    require(found != objects.end(), Invalid,
            "the {} was never created, or has been destroyed", kind);
    return found->second;
  }

  Object &operator[](Handle handle) const { return *share(handle); }

  std::shared_ptr<Object> remove(Handle handle) {
    std::shared_ptr<Object> object = share(handle);
    objects.erase(handle);
    return object;
  }

private:
  const char *kind;
  std::map<Handle, std::shared_ptr<Object>> objects;
};

} // namespace fp8::sim

#endif // FP8SIM_SUPPORT_HANDLES_H
