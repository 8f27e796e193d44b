//===- Manifest.cpp - The manifest as JSON --------------------------------===//

#include "checkpoint/Manifest.h"

#include "checkpoint/Checksums.h"
#include "support/Context.h"
#include "support/DType.h"
#include "support/Json.h"
#include "support/Limits.h"

namespace fp8::rt::checkpoint {
namespace {

fb::DType parseType(const std::string &name) {
  for (int dtype = 0; dtype <= FP8RT_I64; ++dtype)
    if (name == nameOf(fb::DType(dtype)))
      return fb::DType(dtype);
  throw Error("there is no element type '{}'", name);
}

/// One block's extent, or the extent of each.
Division parseDivision(int64_t extent, const Json &blocks) {
  if (!blocks.is_array()) {
    if (sizeIn(blocks, "blocks") == 0)
      throw Error("a block is empty");
    return {extent, blocks};
  }
  Shape starts;
  int64_t end = 0;
  for (const Json &block : blocks) {
    starts.push_back(end);
    end += sizeIn(block, "blocks");
    if (end == starts.back() || end > extent)
      throw Error("a block is empty, or ends after {}", extent);
  }
  if (end != extent)
    throw Error("its blocks add up to {}, not {}", end, extent);
  return Division::of(extent, std::move(starts));
}

Quantization parseQuantization(const Json &json) {
  Quantization quantization;
  Shape shape = sizesAt(json, "shape");
  const Json &blocks = fieldOf(json, "blocks", Json::value_t::array);
  if (blocks.size() != shape.size())
    throw Error("its blocks have {} dimensions, not {}", blocks.size(),
                shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim)
    quantization.grid.dims.push_back(parseDivision(shape[dim], blocks[dim]));
  quantization.hasZeroPoints =
      fieldOf(json, "zero_points", Json::value_t::boolean);
  if (!json.contains("packing"))
    return quantization;
  std::string packing = textAt(json, "packing");
  for (fp8rt_packing kind : {FP8RT_PACKED_INT4, FP8RT_PACKED_UINT4})
    if (packing == Packing{kind}.name())
      quantization.packing = {kind, unsigned(std::min<int64_t>(
                                        sizeAt(json, "packed_dim"), maxDims))};
  if (!quantization.packing)
    throw Error("there is no packing '{}'", packing);
  return quantization;
}

Json toJson(const Quantization &quantization) {
  Json blocks = Json::array();
  for (const Division &division : quantization.grid.dims) {
    Shape extents(division.starts.size());
    for (int64_t cell = 0; cell < std::ssize(extents); ++cell)
      extents[cell] = division.startOf(cell + 1) - division.startOf(cell);
    blocks.push_back(extents.empty() ? Json(division.block) : Json(extents));
  }
  Json json{{"shape", quantization.grid.shape()},
            {"blocks", blocks},
            {"zero_points", quantization.hasZeroPoints}};
  if (quantization.packing)
    json.update({{"packing", quantization.packing.name()},
                 {"packed_dim", quantization.packing.dim}});
  return json;
}

Tensor parseTensor(const Json &json) {
  Tensor tensor{parseType(textAt(json, "dtype")), sizesAt(json, "shape")};
  for (const Json &piece : fieldOf(json, "pieces", Json::value_t::array))
    tensor.pieces.push_back(
        {textAt(piece, "file"),
         {sizesAt(piece, "offsets"), sizesAt(piece, "shape")},
         textAt(piece, "checksum")});
  if (json.contains("quantization"))
    tensor.quantization = parseQuantization(json["quantization"]);
  if (json.contains("attributes"))
    tensor.attributes = textAt(json, "attributes");
  return tensor;
}

Json toJson(const Tensor &tensor) {
  Json json{{"dtype", nameOf(tensor.dtype)}, {"shape", tensor.shape}};
  for (const Piece &piece : tensor.pieces)
    json["pieces"].push_back({{"file", piece.file},
                              {"offsets", piece.box.offsets},
                              {"shape", piece.box.shape},
                              {"checksum", piece.checksum}});
  if (tensor.quantization)
    json["quantization"] = toJson(*tensor.quantization);
  if (!tensor.attributes.empty())
    json["attributes"] = tensor.attributes;
  return json;
}

} // namespace

Manifest Manifest::parse(std::string_view text) {
  Json json = parseJson(text, maxManifestBytes);
  if (!json.contains("format") || json["format"] != formatName)
    throw Error("it is not the manifest of a checkpoint");
  if (int64_t version = sizeAt(json, "version"); version != currentVersion)
    throw Error("it has version {}, and this runtime reads version {}{}",
                version, currentVersion,
                version > currentVersion ? "; it needs a newer fp8c" : "");

  Manifest manifest{.metadata = textAt(json, "metadata"),
                    .checksum = textAt(json, "checksum")};
  for (const auto &[name, file] :
       fieldOf(json, "files", Json::value_t::object).items())
    manifest.files[name] = within(fmt::format("file '{}'", name), [&] {
      return ShardFile(sizeAt(file, "bytes"), textAt(file, "header_checksum"));
    });
  for (const auto &[name, tensor] :
       fieldOf(json, "tensors", Json::value_t::object).items())
    manifest.tensors[name] = within(fmt::format("tensor '{}'", name),
                                    [&] { return parseTensor(tensor); });
  manifest.validate();

  // Last, since any other check says more about what is wrong.
  json.erase("checksum");
  if (checksumOf(asBytes(json.dump())) != manifest.checksum)
    throw Error("it has been altered: its checksum does not match");
  return manifest;
}

std::string Manifest::print() const {
  Json json{{"format", formatName},
            {"version", version},
            {"metadata", metadata},
            {"files", Json::object()},
            {"tensors", Json::object()}};
  for (const auto &[name, file] : files)
    json["files"][name] = {{"bytes", file.bytes},
                           {"header_checksum", file.headerChecksum}};
  for (const auto &[name, tensor] : tensors)
    json["tensors"][name] = toJson(tensor);
  std::string sum = checksumOf(asBytes(json.dump()));
  json["checksum"] = sum;
  std::string text = json.dump() + '\n';
  within(manifestName, [&] { checkJsonLimits(text, maxManifestBytes); });
  return text;
}

std::string printQuantization(const Quantization &quantization) {
  return toJson(quantization).dump();
}

void checkText(const std::string &text, const char *what) {
  try {
    std::ignore = Json(text).dump();
  } catch (const Json::exception &) {
    throw Error("{} must be UTF-8", what);
  }
}

} // namespace fp8::rt::checkpoint
