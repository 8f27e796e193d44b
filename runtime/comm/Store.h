//===- Store.h - Where ranks meet -------------------------------*- C++ -*-===//

#ifndef FP8RT_COMM_STORE_H
#define FP8RT_COMM_STORE_H

#include <string>
#include <string_view>

namespace fp8::rt {

/// A map that all ranks of one run share. Each key is set once.
class Store {
public:
  virtual ~Store() = default;
  virtual void set(std::string_view key, std::string_view value) = 0;
  /// Waits for the key, and throws Error if it does not come in time.
  virtual std::string get(std::string_view key) = 0;
};

} // namespace fp8::rt

#endif // FP8RT_COMM_STORE_H
