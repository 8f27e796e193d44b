//===- Safetensors.cpp - The file format of tensors -----------------------===//
//
// A file is the header's size as a little-endian u64, a JSON header, and the
// tensors' data, which has no gaps or overlaps.
//
//===----------------------------------------------------------------------===//

#include "program/Safetensors.h"

#include "support/Checked.h"
#include "support/Context.h"
#include "support/DType.h"
#include "support/Json.h"
#include "support/Limits.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace fp8::rt {
namespace {

constexpr size_t maxEntryTokens = 4 * maxDims;
constexpr std::string_view metadataKey = "__metadata__";

/// In the order of fb::DType. The format has no name for the later ones.
constexpr auto typeNames = std::to_array<std::string_view>(
    {"F32", "F16", "BF16", "F64", "F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ",
     "F8_E5M2FNUZ", "F8_E8M0", "BOOL", "I8", "U8", "I16", "I32", "I64"});
static_assert(typeNames.size() == size_t(fb::DType::I64) + 1);

[[noreturn]] void refuseMetadata() {
  throw Error("{} does not map strings to strings", metadataKey);
}

class Reader {
public:
  Reader(std::shared_ptr<const MappedFile> file, TensorSet &tensors)
      : file(std::move(file)), tensors(tensors) {}

  SafetensorsHeader read() {
    Bytes bytes = file->bytes();
    uint64_t headerBytes = 0;
    if (bytes.size() <= sizeof headerBytes)
      throw Error("not a safetensors file, or cut short: it has only {} bytes",
                  bytes.size());
    std::memcpy(&headerBytes, bytes.data(), sizeof headerBytes);
    bytes = bytes.subspan(sizeof headerBytes);
    std::string_view start = asText(bytes).substr(0, maxHeaderBytes);
    if (size_t first = start.find_first_not_of(" \t\r\n");
        first >= std::min(start.size(), headerBytes) || start[first] != '{')
      throw Error("not a safetensors file");
    checkLimit(headerBytes, "bytes of header", maxHeaderBytes);
    if (headerBytes > bytes.size())
      throw Error("the file is cut short within its header");
    data = bytes.subspan(headerBytes);
    parse(asText(bytes.first(headerBytes)));
    checkCoverage();
    return {file, {file->bytes().data(), data.data()}, std::move(metadata)};
  }

private:
  /// Takes each entry as the parser finishes it. A parsed document would have
  /// lost repeated names.
  void parse(std::string_view header) {
    using enum Json::parse_event_t;
    std::string name;
    size_t tokens = 0;
    auto visit = [&](int depth, Json::parse_event_t event, Json &parsed) {
      // With a callback, the parser takes quadratic time over inner objects,
      // so these checks cannot wait for the end of the entry.
      if (depth > 1 && name == metadataKey &&
          (event == object_start || event == array_start))
        refuseMetadata();
      tokens += depth > 1 && name != metadataKey;
      if (tokens > maxEntryTokens)
        throw Error("the entry '{}' has more than {} keys and values; a tensor "
                    "may have {} dimensions",
                    name, maxEntryTokens, maxDims);
      if (depth != 1 || event == object_start || event == array_start)
        return true;
      if (event == key) {
        name = parsed.get<std::string>();
        tokens = 0;
        return true;
      }
      if (name == metadataKey)
        readMetadata(parsed);
      else
        readEntry(name, parsed);
      return false;
    };
    parseJson(header, maxHeaderBytes, visit);
  }

  void readMetadata(const Json &map) {
    auto isString = [](const Json &value) { return value.is_string(); };
    if (map.is_null())
      return;
    if (!map.is_object() || !std::all_of(map.begin(), map.end(), isString))
      refuseMetadata();
    map.get_to(metadata);
  }

  void readEntry(const std::string &name, const Json &entry) {
    std::string type;
    std::vector<int64_t> shape, offsets;
    within(fmt::format("tensor '{}'", name), [&] {
      type = textAt(entry, "dtype");
      shape = sizesAt(entry, "shape");
      offsets = sizesAt(entry, "data_offsets");
      if (offsets.size() != 2 || offsets[0] > offsets[1])
        throw Error("'data_offsets' is not a range");
      if (size_t(offsets[1]) > data.size())
        throw Error("the file is cut short: it has {} bytes of data, and the "
                    "tensor ends at {}",
                    data.size(), offsets[1]);
    });
    extents.emplace_back(offsets[0], offsets[1], name);

    const auto *known = std::ranges::find(typeNames, type);
    if (known == typeNames.end())
      return tensors.addForeign(name, type);
    tensors.add(name,
                {fb::DType(known - typeNames.begin()), std::move(shape),
                 data.subspan(offsets[0], offsets[1] - offsets[0]), file});
  }

  void checkCoverage() {
    std::ranges::sort(extents);
    size_t reached = 0;
    for (const auto &[begin, end, name] : extents) {
      if (begin != reached)
        throw Error("tensor '{}' {}", name,
                    begin < reached ? "overlaps another" : "follows a gap");
      reached = end;
    }
    if (reached != data.size())
      throw Error("{} bytes follow the last tensor", data.size() - reached);
  }

  std::shared_ptr<const MappedFile> file;
  TensorSet &tensors;
  Bytes data;
  Metadata metadata;
  std::vector<std::tuple<size_t, size_t, std::string>> extents;
};

} // namespace

TensorSet readSafetensors(const std::filesystem::path &path,
                          SafetensorsHeader *header) {
  std::string origin = fmt::format("'{}'", path.string());
  TensorSet tensors(origin);
  Reader reader(std::make_shared<MappedFile>(path), tensors);
  SafetensorsHeader found = within(origin, [&] { return reader.read(); });
  if (header)
    *header = std::move(found);
  return tensors;
}

std::string layOutSafetensors(std::vector<SafetensorsEntry> &entries,
                              const Metadata &metadata) {
  // Wide types go first, which leaves every tensor aligned.
  std::ranges::sort(entries, {}, [](const SafetensorsEntry &entry) {
    return std::pair(-int(bitsOf(entry.dtype)), std::string_view(entry.name));
  });
  Json all = Json::object();
  if (!metadata.empty())
    all[metadataKey] = metadata;
  size_t offset = 0;
  for (const auto &[name, dtype, shape] : entries) {
    if (size_t(dtype) >= typeNames.size() || name == metadataKey)
      throw Error("safetensors cannot hold a tensor '{}' of {}", name,
                  nameOf(dtype));
    size_t end = offset + bytesOf(dtype, shape);
    all[name] = {{"dtype", typeNames[size_t(dtype)]},
                 {"shape", shape},
                 {"data_offsets", {offset, end}}};
    offset = end;
  }

  std::string text = all.dump();
  uint64_t bytes = roundUp(text.size(), 8);
  within("a safetensors header",
         [&] { checkJsonLimits(text, maxHeaderBytes); });
  text.resize(bytes, ' ');
  return text.insert(0, reinterpret_cast<const char *>(&bytes), sizeof bytes);
}

void writeSafetensors(const std::filesystem::path &path,
                      const TensorSet &tensors) {
  std::vector<SafetensorsEntry> entries;
  for (const auto &[name, tensor] : tensors.all()) {
    if (tensor.gpu || tensor.reader)
      throw Error("tensor '{}' is {}, and cannot be saved", name,
                  tensor.gpu ? "on a GPU" : "in the shards of a checkpoint");
    entries.push_back({name, tensor.dtype, tensor.shape});
  }
  std::string header = layOutSafetensors(entries);
  std::vector pieces{asBytes(header)};
  for (const SafetensorsEntry &entry : entries)
    pieces.push_back(tensors.find(entry.name)->data);
  writeAtomically(path, pieces);
}

} // namespace fp8::rt
