//===- Alarm.cpp - Tells a process's ranks of a failure -------------------===//

#include "cuda/Alarm.h"

#include <map>

namespace fp8::rt::cuda {

std::shared_ptr<Alarm> Alarm::forGroup(const std::string &id) {
  static std::mutex registryMutex;
  static std::map<std::string, std::weak_ptr<Alarm>> registry;
  std::scoped_lock lock(registryMutex);
  std::erase_if(registry,
                [](const auto &entry) { return entry.second.expired(); });
  std::shared_ptr<Alarm> alarm = registry[id].lock();
  if (!alarm)
    registry[id] = alarm = std::make_shared<Alarm>();
  return alarm;
}

void Alarm::raise(const std::string &reason) {
  std::scoped_lock lock(mutex);
  if (!firstReason)
    firstReason = reason;
}

std::optional<std::string> Alarm::reason() const {
  std::scoped_lock lock(mutex);
  return firstReason;
}

} // namespace fp8::rt::cuda
