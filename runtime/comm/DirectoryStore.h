//===- DirectoryStore.h - Where processes meet ------------------*- C++ -*-===//

#ifndef FP8RT_COMM_DIRECTORYSTORE_H
#define FP8RT_COMM_DIRECTORYSTORE_H

#include "comm/Store.h"
#include "support/Notifier.h"

#include <filesystem>

namespace fp8::rt {

/// Keeps each key as a file in a folder that all ranks can reach. Runs may use
/// one folder in turn, however the earlier ones ended, but not at once.
class DirectoryStore final : public Store {
public:
  /// Makes the folder if need be. Rank 0 waits for all others, and they for it.
  DirectoryStore(std::filesystem::path folder, unsigned rank, unsigned size,
                 Timeout timeout);
  /// The last rank to go removes the run's keys.
  ~DirectoryStore() override { leave(); }

  void set(std::string_view key, std::string_view value) override;
  std::string get(std::string_view key) override;

private:
  void welcomeAll();
  void join();
  bool hasJoined(unsigned member) const;
  void leave() noexcept;
  std::filesystem::path seatOf(unsigned member) const;
  std::filesystem::path pathOf(std::string_view key) const;

  std::filesystem::path folder;
  /// Holds the keys of this run only.
  std::filesystem::path runFolder;
  unsigned rank, size;
  Timeout timeout;
};

} // namespace fp8::rt

#endif // FP8RT_COMM_DIRECTORYSTORE_H
