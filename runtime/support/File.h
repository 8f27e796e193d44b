//===- File.h - Reading and writing files -----------------------*- C++ -*-===//

#ifndef FP8RT_SUPPORT_FILE_H
#define FP8RT_SUPPORT_FILE_H

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

namespace fp8::rt {

using Bytes = std::span<const std::byte>;

inline Bytes asBytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}

inline std::string_view asText(Bytes bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

/// Owns an open file.
class Descriptor {
public:
  /// Takes the result of a call such as open(), and throws Error if it failed.
  explicit Descriptor(int number);
  Descriptor(const Descriptor &) = delete;
  Descriptor &operator=(const Descriptor &) = delete;
  ~Descriptor();

  int get() const { return number; }
  void write(Bytes bytes) const;

private:
  int number;
};

/// A whole file, mapped for reading.
class MappedFile {
public:
  explicit MappedFile(const std::filesystem::path &path);
  MappedFile(const MappedFile &) = delete;
  MappedFile &operator=(const MappedFile &) = delete;
  ~MappedFile();

  Bytes bytes() const { return {data, size}; }

  /// Takes the file's pages out of resident memory. They stay readable.
  void evict() const { evict(bytes()); }
  void evict(Bytes some) const;
  /// Makes some of its bytes resident. Where touching them would be a SIGBUS,
  /// as on a bad disk, this throws Error.
  void fetch(Bytes some) const;

private:
  std::byte *data = nullptr;
  size_t size = 0;
};

/// Writes `pieces` end to end. Readers see the file as it was, or whole. A link
/// is followed, and a device or pipe is written to, not replaced.
void writeAtomically(const std::filesystem::path &path,
                     std::span<const Bytes> pieces);

/// The same for what `write` writes.
void writeAtomically(const std::filesystem::path &path,
                     const std::function<void(const Descriptor &)> &write);

/// Sixteen hexadecimal digits that no other call returns.
std::string uniqueToken();

} // namespace fp8::rt

#endif // FP8RT_SUPPORT_FILE_H
