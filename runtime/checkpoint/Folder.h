//===- Folder.h - Replacing a checkpoint in one step ------------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_FOLDER_H
#define FP8RT_CHECKPOINT_FOLDER_H

#include "support/Folders.h"

#include <optional>
#include <string>

namespace fp8::rt::checkpoint {

/// As PyTorch names it. `rank` and `index` count from 0.
std::string shardName(unsigned rank, size_t index, size_t count);
bool isShardName(std::string_view name);

/// Where the checkpoint of a resolved path is. That is the path itself, unless
/// a save died between the two renames that some file systems need, and the
/// path is still absent or an empty folder.
std::filesystem::path locate(const std::filesystem::path &folder);

/// Whether a folder has a shard, or a manifest that calls itself ours.
bool holdsCheckpoint(const std::filesystem::path &folder);

/// Throws Error if it is clear already that a save to this resolved path would
/// fail.
void checkDestination(const std::filesystem::path &folder);

/// A hidden folder beside a checkpoint's, in which the next one is written.
class Draft {
public:
  /// Also removes the drafts of saves that died. `folder` is resolved.
  explicit Draft(std::filesystem::path folder);
  Draft(const Draft &) = delete;
  /// Removes the draft, or the checkpoint that it has replaced.
  ~Draft();

  static std::filesystem::path pathOf(const std::filesystem::path &folder,
                                      std::string_view token);
  const std::string &token() const { return name; }

  /// Adds the manifest to the shards, which are synced, and takes the place of
  /// the folder. What that held beside a checkpoint stays in it.
  void commit(std::string_view manifest);

private:
  bool create();
  void sweep() const;
  void replace() const;
  void discard(const std::filesystem::path &old) const;

  std::filesystem::path folder;
  std::string name;
  std::filesystem::path path;
  /// Locked, so that other saves see that the draft is alive.
  std::optional<Descriptor> opened;
};

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_FOLDER_H
