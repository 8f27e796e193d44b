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

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstring>

namespace fp8::rt {
namespace {

using Json = nlohmann::json;

constexpr uint64_t maxHeaderBytes = 100'000'000;
constexpr int maxNesting = 8;
constexpr std::string_view metadataKey = "__metadata__";

/// In the order of fb::DType. The format has no name for the later ones.
constexpr auto typeNames = std::to_array<std::string_view>(
    {"F32", "F16", "BF16", "F64", "F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ",
     "F8_E5M2FNUZ", "F8_E8M0", "BOOL", "I8", "U8", "I16", "I32", "I64"});
static_assert(typeNames.size() == size_t(fb::DType::I64) + 1);

std::vector<int64_t> sizesAt(const Json &entry, const char *key) {
  auto isSize = [](const Json &value) {
    return value.is_number_unsigned() && value.get<uint64_t>() <= maxSize;
  };
  auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), isSize))
    throw Error("'{}' is not a list of sizes", key);
  return list->get<std::vector<int64_t>>();
}

class Reader {
public:
  Reader(std::shared_ptr<const MappedFile> file, TensorSet &tensors)
      : file(std::move(file)), tensors(tensors) {}

  void read() {
    Bytes bytes = file->bytes();
    uint64_t headerBytes = 0;
    if (bytes.size() <= sizeof headerBytes)
      throw Error("not a safetensors file, or cut short: it has only {} bytes",
                  bytes.size());
    std::memcpy(&headerBytes, bytes.data(), sizeof headerBytes);
    bytes = bytes.subspan(sizeof headerBytes);
    if (headerBytes > maxHeaderBytes || bytes[0] != std::byte('{'))
      throw Error("not a safetensors file");
    if (headerBytes > bytes.size())
      throw Error("the file is cut short within its header");
    data = bytes.subspan(headerBytes);
    parse({reinterpret_cast<const char *>(bytes.data()), headerBytes});
    checkCoverage();
  }

private:
  /// Takes each entry as the parser finishes it. A parsed document would have
  /// lost repeated names.
  void parse(std::string_view header) {
    using enum Json::parse_event_t;
    std::string name;
    auto visit = [&](int depth, Json::parse_event_t event, Json &parsed) {
      if (depth > maxNesting)
        throw Error("the header is nested too deeply");
      if (depth != 1 || event == object_start || event == array_start)
        return true;
      if (event == key) {
        name = parsed.get<std::string>();
        return true;
      }
      if (name == metadataKey)
        checkMetadata(parsed);
      else
        readEntry(name, parsed);
      return false;
    };
    try {
      std::ignore = Json::parse(header, visit);
    } catch (const Json::exception &error) {
      throw Error("the header is not valid JSON: {}", error.what());
    }
  }

  static void checkMetadata(const Json &metadata) {
    auto isString = [](const Json &value) { return value.is_string(); };
    if (!metadata.is_null() &&
        !(metadata.is_object() &&
          std::all_of(metadata.begin(), metadata.end(), isString)))
      throw Error("{} does not map strings to strings", metadataKey);
  }

  void readEntry(const std::string &name, const Json &entry) {
    std::vector<int64_t> shape, offsets;
    within(fmt::format("tensor '{}'", name), [&] {
      if (!entry.contains("dtype") || !entry["dtype"].is_string())
        throw Error("'dtype' is not a string");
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

    auto type = entry["dtype"].get<std::string>();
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
  std::vector<std::tuple<size_t, size_t, std::string>> extents;
};

} // namespace

TensorSet readSafetensors(const std::filesystem::path &path) {
  std::string origin = fmt::format("'{}'", path.string());
  TensorSet tensors(origin);
  Reader reader(std::make_shared<MappedFile>(path), tensors);
  within(origin, [&] { reader.read(); });
  return tensors;
}

void writeSafetensors(const std::filesystem::path &path,
                      const TensorSet &tensors) {
  Json entries = Json::object();
  std::vector<Bytes> pieces;
  size_t offset = 0;
  // Wide types go first, which leaves every tensor aligned.
  for (unsigned bits = 64; bits > 0; bits /= 2)
    for (const auto &[name, tensor] : tensors.all()) {
      if (bitsOf(tensor.dtype) != bits)
        continue;
      if (tensor.gpu)
        throw Error("tensor '{}' is on a GPU, and cannot be saved", name);
      if (size_t(tensor.dtype) >= typeNames.size() || name == metadataKey)
        throw Error("safetensors cannot hold a tensor '{}' of {}", name,
                    nameOf(tensor.dtype));
      entries[name] = {{"dtype", typeNames[size_t(tensor.dtype)]},
                       {"shape", tensor.shape},
                       {"data_offsets", {offset, offset + tensor.data.size()}}};
      pieces.push_back(tensor.data);
      offset += tensor.data.size();
    }

  std::string header = entries.dump();
  uint64_t headerBytes = roundUp(header.size(), 8);
  header.resize(headerBytes, ' ');
  pieces.insert(pieces.begin(),
                {std::as_bytes(std::span(&headerBytes, 1)), asBytes(header)});
  writeAtomically(path, pieces);
}

} // namespace fp8::rt
