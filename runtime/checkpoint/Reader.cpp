//===- Reader.cpp - Checks boxes, and then reads them ---------------------===//

#include "checkpoint/Reader.h"

#include "checkpoint/Checksums.h"
#include "checkpoint/Workers.h"
#include "support/Checked.h"
#include "support/Context.h"
#include "support/DType.h"

#include <sys/mman.h>

#include <algorithm>

namespace fp8::rt::checkpoint {

/// Touching a page also maps its neighbours, so those behind go too.
static void evictUpTo(const MappedFile &file, Bytes some) {
  size_t behind =
      std::min<size_t>(some.data() - file.bytes().data(), slabBytes);
  file.evict({some.data() - behind, some.size() + behind});
}

/// Lets a page fault read whole huge pages, in place of the device's window,
/// which is often 128 KB. They are also quicker to map.
static void readAhead(const MappedFile &file) {
  Bytes all = file.bytes();
  madvise(const_cast<std::byte *>(all.data()), all.size(), MADV_HUGEPAGE);
}

void Reader::expect(const std::string &name, const Box &box) {
  const auto &[key, tensor] = *checkpoint.manifest.tensors.find(name);
  size_t size = sizeOf(tensor.dtype);
  for (const Piece &piece : tensor.pieces) {
    if (!piece.box.overlaps(box))
      continue;
    Checkpoint::Stored stored = checkpoint.find(name, piece);
    auto &runs =
        needs.try_emplace(stored.data.data(), Needed{&key, &piece, stored})
            .first->second.runs;
    forEachRun(piece.box.intersect(box), piece.box, piece.box,
               [&](size_t first, size_t, size_t count) {
                 size_t begin = first * size / blockBytes;
                 size_t end = divideUp((first + count) * size, blockBytes);
                 if (!runs.empty() && runs.back().first <= begin &&
                     begin <= runs.back().second)
                   runs.back().second = std::max(runs.back().second, end);
                 else
                   runs.emplace_back(begin, end);
               });
  }
}

static Bytes blocksOf(Bytes data, size_t begin, size_t end) {
  return data.first(std::min(data.size(), end * blockBytes))
      .subspan(begin * blockBytes);
}

void Reader::checkBlocks(const Needed &needed, size_t begin, size_t end) {
  const auto &[file, data, checksums] = needed.stored;
  within(fmt::format("'{}': tensor '{}'", needed.piece->file, *needed.tensor),
         [&] {
           file->fetch(blocksOf(data, begin, end));
           for (size_t block = begin; block < end && !checksums.empty();
                ++block)
             if (Bytes bytes = blocksOf(data, block, block + 1);
                 checksumOf(bytes) !=
                 checksums.substr(block * checksumDigits, checksumDigits))
               throw Error(
                   "the data is damaged: bytes {} to {} of the piece do not "
                   "match their checksum",
                   block * blockBytes, block * blockBytes + bytes.size());
           evictUpTo(*file, blocksOf(data, begin, end));
         });
}

uint64_t Reader::check() const {
  std::vector<Task> tasks;
  std::map<const MappedFile *, uint64_t> bytesIn;
  for (const auto &[address, needed] : needs) {
    auto runs = needed.runs;
    std::ranges::sort(runs);
    size_t reached = 0;
    for (auto [first, last] : runs)
      for (size_t begin = std::max(first, reached); begin < last;
           begin = reached) {
        reached = std::min(begin + slabBytes / blockBytes, last);
        tasks.push_back({blocksOf(needed.stored.data, begin, reached).size(),
                         [&needed, begin, reached] {
                           checkBlocks(needed, begin, reached);
                         }});
        bytesIn[needed.stored.file] += tasks.back().bytes;
      }
  }
  uint64_t bytes = 0;
  for (auto [file, count] : bytesIn) {
    if (count >= slabBytes)
      readAhead(*file);
    bytes += count;
  }
  runTasks(tasks);
  return bytes;
}

void Reader::read(const std::string &name, const Box &box, std::byte *to,
                  const Box &frame) const {
  const Tensor &tensor = checkpoint.manifest.tensors.at(name);
  size_t size = sizeOf(tensor.dtype);
  for (const Piece &piece : tensor.pieces) {
    if (!piece.box.overlaps(box))
      continue;
    Checkpoint::Stored stored = checkpoint.find(name, piece);
    for (const Box &slab : piece.box.intersect(box).slabs(slabBytes / size)) {
      auto [begin, end] = slab.spanIn(piece.box);
      Bytes bytes = stored.data.subspan(begin * size, (end - begin) * size);
      if (end - begin == slab.size())
        stored.file->fetch(bytes);
      copyBox(slab, size, to, frame, stored.data.data(), piece.box);
      evictUpTo(*stored.file, bytes);
    }
  }
}

void checkAndRead(const Checkpoint &checkpoint, const std::string &tensor,
                  const Box &box, std::byte *to, const Box &frame) {
  Reader reader(checkpoint);
  reader.expect(tensor, box);
  reader.check();
  reader.read(tensor, box, to, frame);
}

} // namespace fp8::rt::checkpoint
