//===- ManifestFuzzer.cpp - Reads the manifests of checkpoints ------------===//

#include "Fuzzer.h"

#include "checkpoint/Checksums.h"
#include "checkpoint/Manifest.h"
#include "support/Error.h"
#include "support/Json.h"

using namespace fp8::rt;
using namespace fp8::rt::checkpoint;

/// Puts the checksum right, which a mutation would never do.
static std::string reseal(std::string_view text) {
  Json json = parseJson(text, text.size());
  json.erase("checksum");
  std::string sum = checksumOf(asBytes(json.dump()));
  json["checksum"] = sum;
  return json.dump();
}

bool parses(std::string_view input) {
  Manifest manifest;
  try {
    manifest = Manifest::parse(input);
  } catch (const Error &error) {
    // That check is the last, so nothing else is wrong.
    if (!std::string_view(error.what()).starts_with("it has been altered"))
      return false;
    manifest = Manifest::parse(reseal(input));
  }
  std::string printed = manifest.print();
  require(Manifest::parse(printed).print() == printed,
          "a manifest reads back as it was printed");
  require(manifest.names().size() <= manifest.tensors.size(),
          "each name is a tensor's");
  return true;
}
