//===- Writer.cpp - Writes one rank's shard files -------------------------===//

#include "checkpoint/Writer.h"

#include "checkpoint/Archive.h"
#include "checkpoint/Checksums.h"
#include "checkpoint/Folder.h"
#include "checkpoint/Torch.h"
#include "support/Checked.h"
#include "support/Context.h"
#include "support/Folders.h"
#include "support/Interrupt.h"

#include <fcntl.h>
#include <unistd.h>

namespace fp8::rt::checkpoint {
namespace {

/// A file holds one piece of a tensor at most, as PyTorch requires.
using Contents = std::map<std::string, const Parcel *>;

struct WrittenPiece {
  std::string tensor;
  Box box;
  std::string checksum;

  static auto fields(auto &self) {
    return std::tie(self.tensor, self.box, self.checksum);
  }
};

struct WrittenFile {
  std::string name;
  uint64_t bytes;
  std::string headerChecksum;
  std::vector<WrittenPiece> pieces;

  static auto fields(auto &self) {
    return std::tie(self.name, self.bytes, self.headerChecksum, self.pieces);
  }
};

/// A new file. Its disk is kept at work, so that the sync has little left to
/// do.
class Output {
public:
  explicit Output(const std::filesystem::path &path) : file(createFile(path)) {}

  uint64_t size() const { return end; }

  void append(Bytes bytes) {
    constexpr uint64_t stride = 8 << 20;
    file.write(bytes);
    end += bytes.size();
    if (uint64_t full = end / stride * stride; full > flushed) {
      sync_file_range(file.get(), flushed, full - flushed,
                      SYNC_FILE_RANGE_WRITE);
      flushed = full;
    }
  }

  void finish(Bytes header) const {
    if (lseek(file.get(), 0, SEEK_SET) != 0)
      throw Error("{}", systemError());
    file.write(header);
    sync(file);
  }

private:
  Descriptor file;
  uint64_t end = 0, flushed = 0;
};

/// Returns the checksums of its blocks.
std::string writePiece(Output &output, const Parcel &parcel) {
  BlockHasher hasher;
  for (const Box &box :
       parcel.box.slabs(slabBytes / sizeOf(parcel.source.dtype))) {
    checkInterrupt();
    Array slab = parcel.source.extract(box);
    hasher.add(slab.bytes());
    output.append(slab.bytes());
  }
  return hasher.finish();
}

WrittenFile writeFile(const std::filesystem::path &path,
                      const Contents &contents) {
  std::vector<SafetensorsEntry> entries;
  std::map<std::string, Shape> offsets;
  Metadata metadata;
  for (const auto &[name, parcel] : contents) {
    entries.push_back({name, parcel->source.dtype, parcel->box.shape});
    offsets[name] = parcel->box.offsets;
    // These are known only at the end, but their length fixes the header's.
    size_t blocks = divideUp(parcel->source.bytesOf(parcel->box), blockBytes);
    metadata[checksumsKey(name)].assign(blocks * checksumDigits, '0');
  }
  metadata.merge(describeToTorch(offsets));

  Output output(path);
  output.append(asBytes(layOutSafetensors(entries, metadata)));
  WrittenFile written{path.filename()};
  for (const SafetensorsEntry &entry : entries) {
    const Parcel &parcel = *contents.at(entry.name);
    std::string &checksums = metadata[checksumsKey(entry.name)];
    checksums = within(fmt::format("tensor '{}'", entry.name),
                       [&] { return writePiece(output, parcel); });
    written.pieces.push_back(
        {entry.name, parcel.box, checksumOf(asBytes(checksums))});
  }
  std::string header = layOutSafetensors(entries, metadata);
  output.finish(asBytes(header));
  written.bytes = output.size();
  written.headerChecksum = checksumOf(asBytes(header));
  return written;
}

} // namespace

std::string writeShards(const std::filesystem::path &folder, unsigned rank,
                        std::span<const Parcel> parcels) {
  std::vector<Contents> files;
  std::map<std::string_view, size_t> piecesOf;
  for (const Parcel &parcel : parcels) {
    size_t index = piecesOf[parcel.tensor]++;
    files.resize(std::max(files.size(), index + 1));
    files[index][parcel.tensor] = &parcel;
  }

  std::vector<WrittenFile> receipt;
  for (size_t index = 0; index < files.size(); ++index) {
    std::string name = shardName(rank, index, files.size());
    receipt.push_back(within(fmt::format("cannot write '{}'", name), [&] {
      return writeFile(folder / name, files[index]);
    }));
  }
  return encode(receipt);
}

void addReceipt(Manifest &manifest, std::string_view receipt) {
  for (const WrittenFile &file : decode<std::vector<WrittenFile>>(receipt)) {
    manifest.files[file.name] = {file.bytes, file.headerChecksum};
    for (const auto &[tensor, box, checksum] : file.pieces)
      manifest.tensors.at(tensor).pieces.push_back({file.name, box, checksum});
  }
}

} // namespace fp8::rt::checkpoint
