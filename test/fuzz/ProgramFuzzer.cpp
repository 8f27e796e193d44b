//===- ProgramFuzzer.cpp - Opens .fp8x files ------------------------------===//
//
// No session is made, so a program's code is never loaded or run.
//
//===----------------------------------------------------------------------===//

#include "Fuzzer.h"

#include "program/Listing.h"
#include "program/Part.h"
#include "program/Validate.h"
#include "support/DType.h"
#include "support/Error.h"

#include <xxhash.h>

using namespace fp8;
using namespace fp8::rt;

/// Puts the checksum right, which a mutation would never do.
static void reseal(std::vector<uint8_t> &file) {
  // The verifier reads the identifier before it looks at the size.
  if (file.size() < 3 * sizeof(flatbuffers::uoffset_t))
    return;
  flatbuffers::Verifier verifier(file.data(), file.size());
  if (!fb::VerifySizePrefixedFileBuffer(verifier))
    return;
  const auto &program = *fb::GetSizePrefixedFile(file.data())->program();
  auto *header =
      flatbuffers::GetMutableSizePrefixedRoot<flatbuffers::Table>(file.data());
  header->SetField<uint64_t>(fb::File::VT_CHECKSUM,
                             XXH3_64bits(program.data(), program.size()), 0);
}

/// What sessions and `fp8-run --inspect` ask of a program, relying on its
/// validation.
static void readThrough(const Program &program) {
  const Mesh &mesh = program.mesh();
  listSteps(program.root());
  for (unsigned axis = 0; axis < mesh.countAxes(); ++axis)
    hashCollectives(program, axis);
  for (const fb::Tensor *tensor : *program.root().tensors()) {
    describeForm(*tensor, program.root());
    size_t whole = bytesOf(tensor->dtype(),
                           {tensor->shape()->data(), tensor->shape()->size()});
    for (unsigned rank : {0U, mesh.size() - 1})
      require(Part(*tensor, mesh, rank).bytes() <= whole,
              "a part is no larger than its tensor");
  }
}

bool parses(std::string_view input) {
  std::vector<uint8_t> file(input.begin(), input.end());
  reseal(file);
  std::optional<Program> program;
  try {
    program.emplace(std::as_bytes(std::span(file)), "the input");
  } catch (const Error &) {
    return false;
  }
  readThrough(*program);
  return true;
}
