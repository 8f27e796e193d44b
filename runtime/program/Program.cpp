//===- Program.cpp - An opened .fp8x file ---------------------------------===//

#include "program/Program.h"

#include "program/Access.h"
#include "program/Validate.h"
#include "support/Context.h"
#include "support/Limits.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>

namespace fp8::rt {
namespace {

using flatbuffers::uoffset_t;

flatbuffers::Verifier verifierOf(Bytes buffer) {
  constexpr uoffset_t maxDepth = 16;
  // Every table takes some bytes, unless the buffer repeats one to stall us.
  auto maxTables = uoffset_t(buffer.size());
  return {reinterpret_cast<const uint8_t *>(buffer.data()), buffer.size(),
          maxDepth, maxTables};
}

/// Checks the size prefix and the identifier, which follows the root's offset.
void checkFrame(Bytes file) {
  constexpr size_t identifierAt = 2 * sizeof(uoffset_t);
  constexpr size_t identifierBytes = flatbuffers::kFileIdentifierLength;
  if (file.size() < identifierAt + identifierBytes)
    throw Error("not an fp8x program, or cut short: it has only {} bytes",
                file.size());
  if (std::memcmp(&file[identifierAt], fb::FileIdentifier(), identifierBytes) !=
      0)
    throw Error("not an fp8x program; fp8-compile makes those");

  checkLimit(file.size(), "bytes", FLATBUFFERS_MAX_BUFFER_SIZE - 1);
  uoffset_t prefix = 0;
  std::memcpy(&prefix, file.data(), sizeof prefix);
  size_t expected = sizeof prefix + prefix;
  if (file.size() < expected)
    throw Error("the program is cut short: it has {} of its {} bytes",
                file.size(), expected);
  if (file.size() > expected)
    throw Error(
        "the program is damaged: it has {} bytes, and its header says {}",
        file.size(), expected);
}

void checkVersion(uint32_t version) {
  constexpr auto current = uint32_t(fb::Version::Current);
  if (version == 0)
    throw Error("the program is damaged: it has no version");
  if (version > current)
    throw Error("the program has format version {}, which is newer than this "
                "runtime's {}",
                version, current);
}

} // namespace

Program::Program(Bytes file, std::string_view origin) {
  within(origin, [&] {
    checkFrame(file);
    std::vector<std::byte> aligned;
    if (reinterpret_cast<uintptr_t>(file.data()) % alignof(uint64_t) != 0) {
      aligned.assign(file.begin(), file.end());
      file = aligned;
    }
    flatbuffers::Verifier outerVerifier = verifierOf(file);
    if (!fb::VerifySizePrefixedFileBuffer(outerVerifier))
      throw Error("the program is damaged: its header is malformed");
    const fb::File &header = *fb::GetSizePrefixedFile(file.data());
    checkVersion(header.version());

    Bytes inner = std::as_bytes(spanOf(header.program()));
    hash = XXH3_64bits(inner.data(), inner.size());
    if (hash != header.checksum())
      throw Error("the program is damaged: its checksum does not match");
    buffer.assign(inner.begin(), inner.end());
    if (!verifierOf(buffer).VerifyBuffer<fb::Program>(nullptr))
      throw Error("the program is damaged: its tables are malformed");

    within("invalid program", [&] {
      ranks = Mesh(root());
      validate(root(), ranks);
    });
  });
}

std::shared_ptr<const Program>
Program::open(const std::filesystem::path &path) {
  return std::make_shared<Program>(MappedFile(path).bytes(),
                                   fmt::format("'{}'", path.string()));
}

const fb::Schedule &Program::scheduleOf(unsigned rank) const {
  for (const fb::Schedule *schedule : *root().schedules())
    if (std::ranges::count(spanOf(schedule->ranks()), rank))
      return *schedule;
  throw Error("there is no rank {}; the program has {}", rank, ranks.size());
}

const fb::Tensor &Program::tensor(size_t index) const {
  return at(root().tensors(), index, "tensor");
}

const fb::Entry &Program::entry(size_t index) const {
  return at(root().entries(), index, "entry");
}

} // namespace fp8::rt
