//===- Checkpoint.cpp - A checkpoint that is open -------------------------===//

#include "checkpoint/Checkpoint.h"

#include "checkpoint/Background.h"
#include "checkpoint/Checksums.h"
#include "checkpoint/Folder.h"
#include "checkpoint/Torch.h"
#include "program/ModelFolder.h"
#include "support/Checked.h"
#include "support/Context.h"
#include "support/DType.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

namespace fp8::rt::checkpoint {

namespace fs = std::filesystem;

static fs::path findFolder(const std::string &path) {
  fs::path folder = resolve(path);
  awaitSavings(folder);
  return locate(folder);
}

static std::vector<std::string> listSafetensors(const fs::path &folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (const fs::path &entry : fs::directory_iterator(folder, error))
    // macOS leaves a hidden "._NAME" beside files that it copies.
    if (std::string name = entry.filename();
        name.ends_with(".safetensors") && !name.starts_with('.'))
      names.push_back(name);
  if (error)
    throw Error("{}", error.message());
  std::ranges::sort(names);
  return names;
}

static std::string describeContents(const std::string &first, size_t count) {
  return fmt::format("tensor '{}'{}", first,
                     count > 1 ? fmt::format(" and {} more", count - 1) : "");
}

[[noreturn]] static void refuseStray(const fs::path &path) {
  TensorSet tensors = readSafetensors(path);
  throw Error("'{}', with {}, is a stale shard: {} does not list it",
              path.filename().string(),
              tensors.all().empty()
                  ? "no tensor"
                  : describeContents(tensors.all().begin()->first,
                                     tensors.all().size()),
              manifestName);
}

static Manifest readManifest(const fs::path &folder) {
  std::vector<std::string> names = listSafetensors(folder);
  if (!isListed(folder / manifestName)) {
    if (names.empty())
      throw Error("the folder has neither {} nor safetensors files",
                  manifestName);
    return inferManifest(folder, names);
  }
  MappedFile file(folder / manifestName);
  Manifest manifest = within(
      manifestName, [&] { return Manifest::parse(asText(file.bytes())); });
  // PyTorch would mix it in.
  for (const std::string &name : names)
    if (isShardName(name) && !manifest.files.contains(name))
      refuseStray(folder / name);
  return manifest;
}

Checkpoint::Checkpoint(const std::string &path)
    : path(path), folder(findFolder(path)), manifest(readManifest(folder)) {
  for (const auto &[name, file] : manifest.files)
    files[name];
  for (const auto &[name, tensor] : manifest.tensors)
    for (const Piece &piece : tensor.pieces)
      files[piece.file].pieces[name] = &piece;
}

namespace {

/// Notices that a save replaces a folder. It holds that open, so that no later
/// one can get its inode.
class Watch {
public:
  explicit Watch(const std::string &path) : path(path) {
    if (int number = open(path.c_str(), O_PATH | O_CLOEXEC); number >= 0)
      held.emplace(number);
  }

  bool isReplaced() const {
    struct stat before{}, now{};
    if (held)
      fstat(held->get(), &before);
    stat(path.c_str(), &now);
    return before.st_ino != now.st_ino;
  }

private:
  const std::string &path;
  std::optional<Descriptor> held;
};

} // namespace

std::shared_ptr<const Checkpoint> Checkpoint::open(const std::string &path) {
  constexpr unsigned attempts = 100;
  for (unsigned attempt = 1;; ++attempt) {
    Watch watch(path);
    try {
      auto checkpoint = std::make_shared<Checkpoint>(path);
      checkpoint->openFiles(0, 1);
      return checkpoint;
    } catch (const Error &error) {
      if (attempt == attempts || !watch.isReplaced())
        throw Error("{}: {}", subjectOf(path), error.what());
    }
  }
}

std::string Checkpoint::subjectOf(std::string_view path) {
  return fmt::format("cannot read the checkpoint '{}'", path);
}

void Checkpoint::openFiles(unsigned share, unsigned shares) const {
  size_t index = 0;
  for (const auto &[name, file] : manifest.files)
    if (index++ % shares == share)
      openFile(name);
}

void Checkpoint::checkPiece(const TensorSet &tensors, const Metadata &metadata,
                            const std::string &tensor,
                            const Piece &piece) const {
  const GivenTensor *given = tensors.find(tensor);
  fb::DType dtype = manifest.tensors.at(tensor).dtype;
  if (!given)
    throw Error("it lacks tensor '{}'", tensor);
  if (given->dtype != dtype || given->shape != piece.box.shape)
    throw Error("its piece of tensor '{}' is {}, but {} in {}", tensor,
                describe(given->dtype, given->shape),
                describe(dtype, piece.box.shape), manifestName);
  if (manifest.version == 0)
    return;
  auto checksums = metadata.find(checksumsKey(tensor));
  if (checksums == metadata.end() ||
      checksums->second.size() !=
          divideUp(given->data.size(), blockBytes) * checksumDigits ||
      checksumOf(asBytes(checksums->second)) != piece.checksum)
    throw Error("its checksums of tensor '{}' are not those in {}", tensor,
                manifestName);
}

const Checkpoint::File &Checkpoint::openFile(const std::string &name) const {
  std::lock_guard lock(mutex);
  File &file = files.at(name);
  if (file.tensors)
    return file;

  std::string contents =
      file.pieces.empty()
          ? "no tensor"
          : describeContents(file.pieces.begin()->first, file.pieces.size());
  TensorSet tensors = within(fmt::format("the shard with {}", contents), [&] {
    return readSafetensors(folder / name, &file.header);
  });
  within(fmt::format("'{}' is stale or altered", name), [&] {
    for (const auto &[tensor, piece] : file.pieces)
      checkPiece(tensors, file.header.metadata, tensor, *piece);
    const ShardFile &listed = manifest.files.at(name);
    if (file.header.file->bytes().size() != listed.bytes ||
        checksumOf(file.header.bytes) != listed.headerChecksum)
      throw Error("its header, of {}, does not match {}", contents,
                  manifestName);
  });
  file.header.file->evict();
  file.tensors = std::move(tensors);
  return file;
}

Checkpoint::Stored Checkpoint::find(const std::string &tensor,
                                    const Piece &piece) const {
  const File &file = openFile(piece.file);
  Stored stored{file.header.file.get(), file.tensors->find(tensor)->data};
  if (manifest.version > 0)
    stored.checksums = file.header.metadata.at(checksumsKey(tensor));
  return stored;
}

const std::string *
Checkpoint::choose(std::span<const std::string> names) const {
  for (const std::string &name : names)
    if (auto found = manifest.tensors.find(name);
        found != manifest.tensors.end())
      return &found->first;
  return nullptr;
}

bool isCheckpoint(const std::string &path) {
  // What is wrong with any other path is for its own reader to say.
  try {
    fs::path folder = findFolder(path);
    // PyTorch's shards may be those of a model's index. Ours never are.
    std::error_code absent;
    return holdsCheckpoint(folder) &&
           (exists(folder / manifestName, absent) || !isModelFolder(folder));
  } catch (const Error &) {
    return false;
  }
}

} // namespace fp8::rt::checkpoint
