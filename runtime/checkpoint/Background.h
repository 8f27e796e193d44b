//===- Background.h - Saves that are still going on -------------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_BACKGROUND_H
#define FP8RT_CHECKPOINT_BACKGROUND_H

#include <filesystem>
#include <functional>
#include <future>

namespace fp8::rt::checkpoint {

/// One rank's share of a save in the background.
using Saving = std::shared_future<void>;

/// Runs `work`, which saves to the resolved path `folder`, on a new thread.
Saving startSaving(const std::filesystem::path &folder,
                   std::function<void()> work);

/// Waits for this process's saves to `folder`, whether they succeed or fail.
void awaitSavings(const std::filesystem::path &folder);

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_BACKGROUND_H
