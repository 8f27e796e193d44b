//===- Torch.cpp - How PyTorch describes shards ---------------------------===//

#include "checkpoint/Torch.h"

#include "checkpoint/Checksums.h"
#include "support/Context.h"
#include "support/DType.h"
#include "support/Json.h"
#include "support/Limits.h"

namespace fp8::rt::checkpoint {

constexpr const char *shardingKey = "DCP_SHARDING_INFO";
constexpr const char *offsetsKey = "saved_offsets";

Metadata describeToTorch(const std::map<std::string, Shape> &offsets) {
  Json sharding = Json::object();
  for (const auto &[name, each] : offsets)
    sharding[name][offsetsKey] = each;
  return {
      {"format", "pt"}, {"DCP_VERSION", "1.0"}, {shardingKey, sharding.dump()}};
}

static void addPiece(Tensor &tensor, fb::DType dtype, Piece piece) {
  const Box &box = piece.box;
  if (box.offsets.size() != box.dims())
    throw Error("it has {} offsets for {} dimensions", box.offsets.size(),
                box.dims());
  if (tensor.pieces.empty())
    tensor = {dtype, Shape(box.dims())};
  if (dtype != tensor.dtype || box.dims() != tensor.shape.size())
    throw Error("it is {} here, but {} in '{}'", describe(dtype, box.shape),
                describe(tensor.dtype, tensor.pieces[0].box.shape),
                tensor.pieces[0].file);
  for (size_t dim = 0; dim < box.dims(); ++dim)
    tensor.shape[dim] = std::max(tensor.shape[dim], box.end(dim));
  tensor.pieces.push_back(std::move(piece));
}

static void addFile(Manifest &manifest, const std::string &file,
                    const TensorSet &tensors, const Metadata &metadata) {
  Json sharding;
  if (auto found = metadata.find(shardingKey); found != metadata.end())
    sharding = within(shardingKey,
                      [&] { return parseJson(found->second, maxHeaderBytes); });
  tensors.checkTypes();
  for (const auto &[name, given] : tensors.all())
    within(fmt::format("tensor '{}'", name), [&] {
      // Reading on without it would lose the checksums and the scales.
      if (metadata.contains(checksumsKey(name)))
        throw Error("it was saved with a {}, which is missing", manifestName);
      Box box = Box::whole(given.shape);
      if (!sharding.is_null())
        box.offsets = sizesAt(sharding.contains(name) ? sharding[name] : Json(),
                              offsetsKey);
      addPiece(manifest.tensors[name], given.dtype, {file, box});
    });
}

Manifest inferManifest(const std::filesystem::path &folder,
                       std::span<const std::string> files) {
  Manifest manifest{.version = 0};
  std::string headers;
  for (const std::string &file : files) {
    SafetensorsHeader header;
    TensorSet tensors = readSafetensors(folder / file, &header);
    within(fmt::format("'{}'", file),
           [&] { addFile(manifest, file, tensors, header.metadata); });
    manifest.files[file] = {header.file->bytes().size(),
                            checksumOf(header.bytes)};
    headers += manifest.files[file].headerChecksum;
  }
  manifest.checksum = checksumOf(asBytes(headers));
  manifest.validate();
  return manifest;
}

} // namespace fp8::rt::checkpoint
