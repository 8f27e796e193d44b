//===- ProgramTest.cpp - Opening and checking programs --------------------===//

#include "Draft.h"

#include "program/Listing.h"
#include "program/Part.h"

namespace fp8::rt::test {
namespace {

using enum fb::CollectiveKind;
using fb::Role::Output, fb::Role::Weight, fb::Role::Constant;
using fb::Stream::Compute, fb::Stream::Communication;

std::string errorOfOpening(std::string_view file) {
  return errorOf([&] { Program(asBytes(file), "'m.fp8x'"); });
}

/// A sound program on two ranks, for tests to spoil.
struct Sound : Draft {
  Sound() : Draft("cpu", {2}) {
    cut(y, 0, {0}, {{0, 1}, {1, 1}});
    copy(w, scratch(128));
    collective(AllReduce, 0, {w}, {y});
  }

  fb::TensorT &output() { return *program.tensors[y.index()]; }
  fb::CutT &outputCut() { return *output().cuts[0]; }
  fb::CollectiveT &sum() { return *main->steps[1]->action.AsCollective(); }

  fb::Slice w = tensor("w", Weight, {32});
  fb::Slice y = tensor("y", Output, {2, 32}, 128);
};

TEST(ProgramFile, OpensFromAnyAlignment) {
  std::string file = Sound().serialize();
  for (size_t shift = 0; shift < 8; ++shift)
    EXPECT_EQ(
        errorOfOpening(
            std::string_view(std::string(shift, ' ') + file).substr(shift)),
        "no error");
}

TEST(ProgramFile, TellsItsFaultsApart) {
  std::string file = Sound().serialize(), flipped = file;
  flipped[file.size() / 2] ^= 1;
  EXPECT_THAT(errorOfOpening("module { func.func @main() }"),
              HasSubstr("'m.fp8x': not an fp8x program"));
  EXPECT_THAT(errorOfOpening(flipped), HasSubstr("damaged: its checksum"));
  EXPECT_THAT(errorOfOpening(file + "x"), HasSubstr("damaged"));
  EXPECT_THAT(errorOfOpening(frame(std::vector<uint8_t>(40, 0xEE), 1)),
              HasSubstr("damaged: its tables"));
  EXPECT_THAT(errorOfOpening(frame({}, 1)), HasSubstr("damaged: its tables"));
  EXPECT_THAT(errorOfOpening(Sound().serialize(4)),
              HasSubstr("version 4, which is newer"));
  for (size_t size = 0; size < file.size(); ++size)
    ASSERT_THAT(errorOfOpening(file.substr(0, size)), HasSubstr("cut short"));
}

TEST(ProgramFile, NoChangedByteUnderAGoodChecksumGetsPastTheChecks) {
  Sound sound;
  sound.matmul(1, 1, 1, sound.w, sound.w, sound.y);
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(fb::Program::Pack(builder, &sound.program));
  for (size_t index = 0; index < builder.GetSize(); ++index)
    for (uint8_t mask : {0x01, 0x04, 0x80, 0xFF}) {
      std::vector<uint8_t> bytes(builder.GetBufferPointer(),
                                 builder.GetBufferPointer() +
                                     builder.GetSize());
      bytes[index] ^= mask;
      // Listing follows every index that the checks have let through.
      ASSERT_THAT(errorOf([&] {
                    listSteps(Program(asBytes(frame(bytes, 1)), "m").root());
                  }),
                  testing::AnyOf("no error", HasSubstr("damaged"),
                                 HasSubstr("invalid program")));
    }
}

TEST(Parts, AreOneRunExactlyIfTheirElementsAreConsecutive) {
  // Every cut of two of three dimensions into up to two ranges each.
  std::vector<std::vector<fb::Range>> cuts;
  for (int code = 0; code < 81; ++code) {
    fb::Range first(code % 3, code / 3 % 3), second(code / 9 % 3, code / 27);
    if (std::max({first.begin() + first.size(), second.begin() + second.size(),
                  first.size() + second.size()}) <= 2)
      cuts.push_back({first, second});
  }
  for (const auto &outer : cuts)
    for (const auto &inner : cuts) {
      Draft draft("cpu", {1, 1});
      fb::Slice w = draft.tensor("w", Weight, {2, 2, 3});
      draft.cut(w, 0, {0}, outer, 2);
      draft.cut(w, 1, {1}, inner, 2);
      auto program = draft.open();
      Part part(program->tensor(0), program->mesh(), 0);
      Floats elements;
      part.forEachRun([&](size_t offset, size_t count) {
        std::ranges::copy(ramp(count, offset), std::back_inserter(elements));
      });
      std::optional<size_t> start;
      if (!elements.empty() && elements == ramp(elements.size(), elements[0]))
        start = elements[0];
      ASSERT_EQ(part.start(), start) << testing::PrintToString(elements);
    }
}

TEST(ProgramFile, OpeningDoesNotVisitTheRowsOfATensor) {
  Sound sound;
  fb::Slice tall = sound.tensor("tall", Weight, {1LL << 48, 2});
  sound.cut(tall, 1, {0}, {{0, 1}, {1, 1}});
  EXPECT_EQ(errorOfOpening(sound.serialize()), "no error");
}

using Spoiler = std::pair<const char *, void (*)(Sound &)>;

void expectRefusals(std::initializer_list<Spoiler> cases) {
  for (auto [message, spoil] : cases) {
    Sound sound;
    spoil(sound);
    EXPECT_THAT(errorOfOpening(sound.serialize()),
                AllOf(HasSubstr("invalid program"), HasSubstr(message)));
  }
}

TEST(Validation, MeshAndSchedules) {
  expectRefusals({
      {"target 'tpu'", [](Sound &s) { s.program.target = "tpu"; }},
      {"axis 'axis0' is empty", [](Sound &s) { s.program.mesh[0]->size = 0; }},
      {"more than 65536 ranks",
       [](Sound &s) { s.program.mesh[0]->size = ~0U; }},
      {"65 mesh axes are above the limit of 64",
       [](Sound &s) {
         s.program.mesh =
             std::move(Draft("cpu", std::vector(65, 1U)).program.mesh);
       }},
      {"rank 1 has no schedule", [](Sound &s) { s.schedule().ranks = {0}; }},
      {"rank 0 has two", [](Sound &s) { s.schedule().ranks = {0, 1, 0}; }},
      {"names rank 2", [](Sound &s) { s.schedule().ranks = {0, 1, 2}; }},
      {"0 sequences for 1 entries",
       [](Sound &s) { s.schedule().entries.clear(); }},
      {"no function 9",
       [](Sound &s) { s.schedule().prepare->calls[0]->function = 9; }},
      {"no residual slot 1",
       [](Sound &s) { s.schedule().prepare->calls[0]->residual_slot = 1; }},
      {"microbatches",
       [](Sound &s) { s.schedule().prepare->calls[0]->microbatch = 1; }},
      {"too large", [](Sound &s) { s.main->arena_bytes = ~0ULL; }},
  });
}

TEST(Validation, Tensors) {
  expectRefusals({
      {"tensor 'y': element type 99",
       [](Sound &s) { s.output().dtype = fb::DType(99); }},
      {"tensors of i4", [](Sound &s) { s.output().dtype = fb::DType::I4; }},
      {"negative extent", [](Sound &s) { s.output().shape[1] = -1; }},
      {"too large",
       [](Sound &s) { s.output().shape = {1LL << 32, 1LL << 32}; }},
      {"tensor 'y': 65 dimensions are above the limit of 64",
       [](Sound &s) { s.output().shape.resize(65, 1); }},
      {"stores 0 bytes", [](Sound &s) { s.tensor("c", Constant, {1}); }},
      {"dimension is missing", [](Sound &s) { s.outputCut().dim = 2; }},
      {"mesh axis 1", [](Sound &s) { s.outputCut().axes = {1}; }},
      {"2 ranges for 2 shards of 2", [](Sound &s) { s.outputCut().parts = 2; }},
      {"outside the extent",
       [](Sound &s) { s.outputCut().ranges[1] = {1, 2}; }},
      {"leave a gap", [](Sound &s) { s.outputCut().ranges[1] = {0, 1}; }},
      {"not an input", [](Sound &s) { s.program.entries[0]->inputs = {0}; }},
      {"no tensor 7", [](Sound &s) { s.program.entries[0]->outputs = {7}; }},
  });
}

TEST(Validation, Slices) {
  using enum fb::Space;
  expectRefusals({
      {"function 'main': step 2: a slice of 129 bytes",
       [](Sound &s) { s.copy({Tensor, 1, 0, 129}, s.scratch(256)); }},
      {"overruns Arena",
       [](Sound &s) { s.copy({Arena, 0, ~0ULL - 255, 256}, s.scratch(256)); }},
      {"overruns Residual", [](Sound &s) { s.copy({Residual, 0, 0, 1}, s.y); }},
      {"overruns Coordinate",
       [](Sound &s) { s.copy({Coordinate, 0, 0, 9}, s.y); }},
      {"no prepared buffer 0",
       [](Sound &s) { s.copy({Prepared, 0, 0, 1}, s.y); }},
      {"not aligned", [](Sound &s) { s.copy({Arena, 0, 4, 4}, s.y); }},
      {"read-only", [](Sound &s) { s.copy(s.y, s.w); }},
      {"read-only",
       [](Sound &s) {
         fb::Slice input = s.tensor("input", fb::Role::Input, {32});
         s.add(input, input, input);
       }},
      {"cannot have 4 results",
       [](Sound &s) {
         fb::Slice any = s.scratch(128);
         s.add(any, any, any).result_dtypes.resize(4);
       }},
  });
}

TEST(Validation, Steps) {
  expectRefusals({
      {"the result has 4 bytes, and needs 128",
       [](Sound &s) { s.copy(s.w, s.scratch(4)); }},
      {"argument 1 has 4 bytes",
       [](Sound &s) { s.add(s.w, s.scratch(4), s.y); }},
      {"rhs: the data has 128 bytes, and needs 256",
       [](Sound &s) { s.matmul(1, 2, 32, s.w, s.w, s.y); }},
      // Packed, 1 x 1 takes 32 rows of 32 floats and 4 bytes.
      {"needs 4224",
       [](Sound &s) { s.matmul(1, 1, 1, s.w, s.w, s.y).rhs->packed = true; }},
      {"an extent of 0", [](Sound &s) { s.matmul(1, 1, 0, s.w, s.w, s.y); }},
      {"too large",
       [](Sound &s) { s.matmul(1ULL << 62, 1, 4, s.w, s.w, s.y); }},
      {"only collectives and waits",
       [](Sound &s) { s.main->steps[0]->stream = Communication; }},
      {"nothing waits for step 1",
       [](Sound &s) { s.main->steps[1]->stream = Communication; }},
      {"step 2 is not an earlier one", [](Sound &s) { s.wait(2, Compute); }},
      {"step 0 is not an earlier one on the other",
       [](Sound &s) { s.wait(0, Compute); }},
  });
}

/// The right operand of a product: [33, 130] codes in blocks of 1 x 32, whose
/// scales have no room.
fb::MatrixT &addBlocks(Sound &s, fb::DType dtype) {
  fb::Slice any = s.scratch(1 << 16);
  fb::MatrixT &rhs = *s.matmul(1, 33, 130, any, any, any).rhs;
  rhs.dtype = dtype;
  rhs.block_rows = 1;
  rhs.block_depth = 32;
  rhs.scales = std::make_unique<fb::Slice>(s.scratch(0));
  return rhs;
}

TEST(Validation, ScaleLayouts) {
  using enum fb::ScaleLayout;
  for (auto [layout, count] : {std::pair{RowMajor, 33 * 5},
                               {Panels, 64 * 5},
                               {DepthMajor, 5 * 33},
                               {PaddedRows, 33 * 8},
                               {Tiles, 128 * 8}})
    for (auto [dtype, bytes] :
         {std::pair{fb::DType::F32, 4}, {fb::DType::E8M0, 1}}) {
      Sound sound;
      fb::MatrixT &rhs = addBlocks(sound, fb::DType::E4M3);
      rhs.scale_layout = layout;
      rhs.scale_dtype = dtype;
      *rhs.scales = sound.scratch(count * bytes);
      EXPECT_EQ(errorOfOpening(sound.serialize()), "no error");
      *rhs.scales = sound.scratch(count * bytes - 1);
      EXPECT_THAT(errorOfOpening(sound.serialize()),
                  HasSubstr("rhs: the list of scales has"));
    }
}

TEST(Validation, Integers) {
  using enum fb::DType;
  expectRefusals({
      {"scale layout 9 is unknown",
       [](Sound &s) { addBlocks(s, I8).scale_layout = fb::ScaleLayout(9); }},
      {"e4m3 codes cannot have zero points",
       [](Sound &s) {
         addBlocks(s, E4M3).zero_points = std::make_unique<fb::Slice>(s.w);
       }},
      {"zero points, but no scales",
       [](Sound &s) {
         fb::MatrixT &rhs = addBlocks(s, U8);
         rhs.zero_points = std::move(rhs.scales);
       }},
      {"the list of zero points has 128 bytes, and needs 165",
       [](Sound &s) {
         fb::MatrixT &rhs = addBlocks(s, U4);
         rhs.scales = std::make_unique<fb::Slice>(*rhs.data);
         rhs.zero_points = std::make_unique<fb::Slice>(s.w);
       }},
      // Packed, that is 64 rows of 160 half bytes and 4 bytes.
      {"the data has 128 bytes, and needs 5376",
       [](Sound &s) {
         fb::MatrixT &rhs = addBlocks(s, I4);
         rhs.packed = true;
         *rhs.data = s.w;
       }},
      {"the source has 128 bytes, and needs 256",
       [](Sound &s) {
         fb::PackMatrixT pack;
         pack.dtype = U4;
         pack.rows = pack.depth = 16;
         pack.source = std::make_unique<fb::Slice>(s.w);
         pack.result = std::make_unique<fb::Slice>(s.scratch(1024));
         s.main->steps[0]->action.Set(std::move(pack));
       }},
  });
}

TEST(Validation, Collectives) {
  expectRefusals({
      {"no mesh axis 1", [](Sound &s) { s.sum().axis = 1; }},
      {"no peer 2", [](Sound &s) { s.sum().peer = 2; }},
      {"1 sources and 0 results", [](Sound &s) { s.sum().results.clear(); }},
      {"cannot turn 128 bytes into 128",
       [](Sound &s) { s.sum().kind = AllGather; }},
      {"Max does not apply to f32",
       [](Sound &s) { s.sum().combiner = fb::Combiner::Max; }},
      {"Sum does not apply to e4m3",
       [](Sound &s) { s.sum().dtype = fb::DType::E4M3; }},
      {"rank 0 is its own peer",
       [](Sound &s) { s.collective(Send, 0, {s.w}, {}); }},
      {"ranks 0 and 1 disagree", [](Sound &s) { s.separate(1); }},
      {"ranks 0 and 1 disagree",
       [](Sound &s) {
         s.current = s.separate(1);
         s.collective(AllReduce, 0, {s.w}, {s.y});
         s.collective(Send, 0, {s.w}, {});
       }},
  });
}

} // namespace

} // namespace fp8::rt::test
