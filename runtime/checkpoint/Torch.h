//===- Torch.h - How PyTorch describes shards -------------------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_TORCH_H
#define FP8RT_CHECKPOINT_TORCH_H

#include "checkpoint/Manifest.h"
#include "program/Safetensors.h"

namespace fp8::rt::checkpoint {

/// The metadata by which PyTorch's reader places a file's pieces.
Metadata describeToTorch(const std::map<std::string, Shape> &offsets);

/// For safetensors files without a manifest. As in PyTorch, a tensor ends where
/// its furthest piece does.
Manifest inferManifest(const std::filesystem::path &folder,
                       std::span<const std::string> files);

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_TORCH_H
