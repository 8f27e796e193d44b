//===- Archive.h - Values as bytes, between ranks ---------------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_ARCHIVE_H
#define FP8RT_CHECKPOINT_ARCHIVE_H

#include "program/Box.h"
#include "support/Error.h"

#include <cstring>
#include <tuple>

namespace fp8::rt::checkpoint {

/// A struct takes part by listing its members in `fields`.
template <typename T>
auto fieldsOf(T &value) {
  if constexpr (std::is_same_v<std::remove_const_t<T>, Box>)
    return std::tie(value.offsets, value.shape);
  else
    return std::remove_const_t<T>::fields(value);
}

template <typename T>
void encodeTo(std::string &bytes, const T &value) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    bytes.append(reinterpret_cast<const char *>(&value), sizeof value);
  } else if constexpr (std::ranges::range<T>) {
    encodeTo(bytes, value.size());
    for (const auto &each : value)
      encodeTo(bytes, each);
  } else {
    std::apply([&](const auto &...each) { (encodeTo(bytes, each), ...); },
               fieldsOf(value));
  }
}

template <typename T>
void decodeFrom(std::string_view &bytes, T &value) {
  auto require = [&](size_t count) {
    if (count > bytes.size())
      throw Error("a message from another rank is cut short");
  };
  if constexpr (std::is_trivially_copyable_v<T>) {
    require(sizeof value);
    bytes.copy(reinterpret_cast<char *>(&value), sizeof value);
    bytes.remove_prefix(sizeof value);
  } else if constexpr (std::ranges::range<T>) {
    size_t count = 0;
    decodeFrom(bytes, count);
    require(count);
    value.resize(count);
    for (auto &each : value)
      decodeFrom(bytes, each);
  } else {
    std::apply([&](auto &...each) { (decodeFrom(bytes, each), ...); },
               fieldsOf(value));
  }
}

template <typename T>
std::string encode(const T &value) {
  std::string bytes;
  encodeTo(bytes, value);
  return bytes;
}

template <typename T>
T decode(std::string_view bytes) {
  T value{};
  decodeFrom(bytes, value);
  return value;
}

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_ARCHIVE_H
