//===- ValidateSchedule.cpp - Checks steps and their slices ---------------===//

#include "program/Access.h"
#include "program/Part.h"
#include "program/Validate.h"
#include "support/Checked.h"
#include "support/Context.h"
#include "support/DType.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace fp8::rt {
namespace {

constexpr uint64_t sliceAlignment = 256;

uint64_t arrayBytes(fb::DType dtype, uint64_t rows, uint64_t columns) {
  return divideUp(checkedProduct({rows, columns, bitsOf(dtype)}), 8);
}

uint64_t packedBytes(fb::DType dtype, uint64_t rows, uint64_t depth) {
  constexpr auto tile = uint64_t(fb::Packing::Tile);
  // Refuses an extent so large that rounding it up would wrap.
  checkedProduct({rows, depth});
  rows = roundUp(rows, tile);
  return arrayBytes(dtype, rows, roundUp(depth, tile)) +
         rows * uint64_t(fb::Packing::RowBytes);
}

void require(const fb::Slice *slice, uint64_t bytes, std::string_view what) {
  if (!slice)
    throw Error("{} is missing", what);
  if (slice->bytes() < bytes)
    throw Error("{} has {} bytes, and needs {}", what, slice->bytes(), bytes);
}

void checkMatrix(const fb::Matrix &matrix, uint64_t batch, uint64_t rows,
                 uint64_t depth) {
  if (matrix.zero_points())
    throw Error("this runtime cannot apply zero points");
  auto *bytes = matrix.packed() ? packedBytes : arrayBytes;
  require(matrix.data(),
          checkedProduct({batch, bytes(matrix.dtype(), rows, depth)}),
          "the data");
  if (!matrix.scales())
    return;
  auto blocks = [](uint64_t extent, uint64_t block) {
    return block ? divideUp(extent, block) : 1;
  };
  uint64_t scaleBytes =
      arrayBytes(matrix.scale_dtype(), blocks(rows, matrix.block_rows()),
                 blocks(depth, matrix.block_depth()));
  require(matrix.scales(), checkedProduct({batch, scaleBytes}),
          "the list of scales");
}

bool isAttentionFloat(fb::DType dtype) {
  return isWideFloat(dtype) && dtype != fb::DType::F64;
}

void checkMask(const fb::Attention &attention) {
  fb::DType dtype = attention.mask_dtype();
  if (dtype != fb::DType::Bool && !isAttentionFloat(dtype))
    throw Error("a mask cannot be {}", nameOf(dtype));
  std::array full{attention.batch(), attention.heads(), attention.queries(),
                  attention.keys()};
  std::span<const uint64_t> shape = spanOf(attention.mask_shape());
  auto broadcasts = [](uint64_t from, uint64_t to) {
    return from == to || from == 1;
  };
  if (!std::ranges::equal(shape, full, broadcasts) || shape[3] != full[3])
    throw Error("a mask of [{}] does not fit scores of [{}]",
                fmt::join(shape, ", "), fmt::join(full, ", "));
  require(
      attention.mask(),
      checkedProduct({shape[0], shape[1], shape[2], shape[3], sizeOf(dtype)}),
      "the mask");
}

void checkReduction(const fb::Collective &collective) {
  using enum fb::DType;
  fb::DType dtype = collective.dtype();
  bool isSigned = dtype == I8 || dtype == I16 || dtype == I32 || dtype == I64;
  bool canSum = isSigned || dtype == U8 || isWideFloat(dtype);
  if (collective.combiner() > fb::Combiner::MAX)
    throw Error("combiner {} is unknown to this runtime",
                int(collective.combiner()));
  if (!(collective.combiner() == fb::Combiner::Max ? isSigned : canSum))
    throw Error("{} does not apply to {}",
                fb::EnumNameCombiner(collective.combiner()), nameOf(dtype));
  for (const fb::Slice *result : *collective.results())
    if (result->bytes() % sizeOf(dtype) != 0)
      throw Error("{} bytes are no whole number of {}", result->bytes(),
                  nameOf(dtype));
}

class ScheduleChecker {
public:
  ScheduleChecker(const fb::Program &program, const Mesh &mesh,
                  const fb::Schedule &schedule)
      : program(program), mesh(mesh), schedule(schedule) {
    for (const fb::Tensor *tensor : *program.tensors()) {
      uint64_t least = maxSize;
      for (unsigned rank : *schedule.ranks())
        least = std::min(least, Part(*tensor, mesh, rank).bytes());
      tensorBytes.push_back(least);
    }
  }

  void checkFunction(const fb::Function &function) const {
    checkedProduct({function.arena_bytes()});
    // One more than the last collective that Compute has yet to wait for.
    size_t unawaited = 0;
    for (size_t index = 0; index < function.steps()->size(); ++index) {
      const fb::Step &step = *function.steps()->Get(index);
      within(fmt::format("step {}", index),
             [&] { checkStep(function, index); });
      const fb::Wait *wait = step.action_as_Wait();
      bool onCompute = step.stream() == fb::Stream::Compute;
      if (!wait && !onCompute)
        unawaited = index + 1;
      if (wait && onCompute && wait->step() + 1 >= unawaited)
        unawaited = 0;
    }
    if (unawaited)
      throw Error("nothing waits for step {}", unawaited - 1);
  }

  void checkSequence(const fb::Sequence &sequence) const {
    for (const fb::Call *call : *sequence.calls()) {
      at(schedule.functions(), call->function(), "function");
      if (call->microbatch() != 0)
        throw Error("this runtime cannot run microbatches");
      if (call->residual_slot() >= std::max(schedule.residual_slots(), 1U))
        throw Error("there is no residual slot {}", call->residual_slot());
    }
  }

private:
  void checkStep(const fb::Function &function, size_t index) const {
    const fb::Step &step = *function.steps()->Get(index);
    if (step.stream() > fb::Stream::MAX)
      throw Error("stream {} is unknown to this runtime", int(step.stream()));
    for (const fb::Slice *slice : slicesOf(step))
      checkBounds(*slice, function);

    if (const auto *collective = step.action_as_Collective())
      return check(*collective);
    if (const auto *wait = step.action_as_Wait()) {
      if (wait->step() >= index ||
          function.steps()->Get(wait->step())->stream() == step.stream())
        throw Error("step {} is not an earlier one on the other stream",
                    wait->step());
      return;
    }
    if (step.stream() != fb::Stream::Compute)
      throw Error("only collectives and waits run on the communication stream");
    if (const auto *launch = step.action_as_Launch())
      return check(*launch);
    if (const auto *matmul = step.action_as_Matmul())
      return check(*matmul);
    if (const auto *attention = step.action_as_Attention())
      return check(*attention);
    if (const auto *pack = step.action_as_PackMatrix())
      return check(*pack);
    if (const auto *copy = step.action_as_Copy())
      return check(*copy);
    throw Error("action {} is unknown to this runtime",
                int(step.action_type()));
  }

  uint64_t bufferBytes(const fb::Slice &slice,
                       const fb::Function &function) const {
    switch (slice.space()) {
    case fb::Space::Arena:
      return function.arena_bytes();
    case fb::Space::Tensor:
      at(program.tensors(), slice.index(), "tensor");
      return tensorBytes[slice.index()];
    case fb::Space::Prepared:
      return at(schedule.prepared(), slice.index(), "prepared buffer").bytes();
    case fb::Space::Coordinate:
      at(program.mesh(), slice.index(), "mesh axis");
      return sizeof(int64_t);
    case fb::Space::Residual:
      return schedule.residual_slots() ? schedule.residual_bytes() : 0;
    }
    throw Error("space {} is unknown to this runtime", int(slice.space()));
  }

  void checkBounds(const fb::Slice &slice, const fb::Function &function) const {
    uint64_t size = bufferBytes(slice, function);
    if (slice.offset() > size || slice.bytes() > size - slice.offset())
      throw Error("a slice of {} bytes at {} overruns {} {}, which has {}",
                  slice.bytes(), slice.offset(),
                  fb::EnumNameSpace(slice.space()), slice.index(), size);
    if (slice.offset() % sliceAlignment != 0)
      throw Error("a slice at {} is not aligned to {} bytes", slice.offset(),
                  sliceAlignment);
  }

  void requireResult(const fb::Slice *slice, uint64_t bytes) const {
    require(slice, bytes, "the result");
    bool readOnly = slice->space() == fb::Space::Coordinate;
    if (slice->space() == fb::Space::Tensor) {
      fb::Role role = program.tensors()->Get(slice->index())->role();
      readOnly = role != fb::Role::Output && role != fb::Role::State;
    }
    if (readOnly)
      throw Error("the result is in read-only memory");
  }

  void check(const fb::Launch &launch) const {
    const fb::Kernel &kernel = at(program.kernels(), launch.kernel(), "kernel");
    std::span<const uint64_t> needs = spanOf(kernel.arg_bytes());
    if (launch.args()->size() != needs.size())
      throw Error("kernel '{}' takes {} arguments, not {}",
                  kernel.name()->string_view(), needs.size(),
                  launch.args()->size());
    for (size_t arg = 0; arg < needs.size(); ++arg)
      require(launch.args()->Get(arg), needs[arg],
              fmt::format("argument {}", arg));
    size_t results =
        launch.result_dtypes() ? launch.result_dtypes()->size() : 0;
    if (results > needs.size())
      throw Error("a launch with {} arguments cannot have {} results",
                  needs.size(), results);
    for (size_t arg = needs.size() - results; arg < needs.size(); ++arg)
      requireResult(launch.args()->Get(arg), 0);
  }

  void check(const fb::Matmul &matmul) const {
    uint64_t batch = matmul.batch(), m = matmul.m(), n = matmul.n(),
             k = matmul.k();
    if (batch == 0 || m == 0 || n == 0 || k == 0)
      throw Error("a matmul has an extent of 0");
    within("lhs", [&] { checkMatrix(*matmul.lhs(), batch, m, k); });
    within("rhs", [&] { checkMatrix(*matmul.rhs(), batch, n, k); });
    if (matmul.bias())
      require(matmul.bias(), arrayBytes(matmul.result_dtype(), 1, n),
              "the bias");
    requireResult(matmul.result(), arrayBytes(matmul.result_dtype(),
                                              checkedProduct({batch, m}), n));
  }

  void check(const fb::Attention &step) const {
    if (std::min({step.batch(), step.queries(), step.keys(), step.heads(),
                  step.key_heads(), step.depth(), step.value_depth()}) == 0)
      throw Error("an attention has an extent of 0");
    if (step.heads() % step.key_heads() != 0)
      throw Error("{} key heads do not divide {} heads", step.key_heads(),
                  step.heads());
    if (!isAttentionFloat(step.dtype()))
      throw Error("attention does not apply to {}", nameOf(step.dtype()));
    if (step.window() && !step.causal())
      throw Error("only a causal attention can have a window");

    auto bytes = [&](uint64_t tokens, uint64_t heads, uint64_t depth) {
      return checkedProduct(
          {step.batch(), tokens, heads, depth, sizeOf(step.dtype())});
    };
    require(step.query(), bytes(step.queries(), step.heads(), step.depth()),
            "the query");
    require(step.key(), bytes(step.keys(), step.key_heads(), step.depth()),
            "the key");
    require(step.value(),
            bytes(step.keys(), step.key_heads(), step.value_depth()),
            "the value");
    requireResult(step.result(),
                  bytes(step.queries(), step.heads(), step.value_depth()));
    if (step.position())
      require(step.position(), sizeof(int64_t), "the position");
    if (step.mask())
      checkMask(step);
  }

  void check(const fb::PackMatrix &pack) const {
    require(pack.source(), arrayBytes(pack.dtype(), pack.rows(), pack.depth()),
            "the source");
    requireResult(pack.result(),
                  packedBytes(pack.dtype(), pack.rows(), pack.depth()));
  }

  void check(const fb::Copy &copy) const {
    require(copy.source(), 0, "the source");
    requireResult(copy.result(), copy.source()->bytes());
  }

  void check(const fb::Collective &collective) const {
    using enum fb::CollectiveKind;
    fb::CollectiveKind kind = collective.kind();
    if (kind > MAX)
      throw Error("collective {} is unknown to this runtime", int(kind));
    unsigned members =
        at(program.mesh(), collective.axis(), "mesh axis").size();
    if (collective.peer() >= members)
      throw Error("there is no peer {} among {} ranks", collective.peer(),
                  members);

    const auto &sources = *collective.sources(),
               &results = *collective.results();
    size_t buffers = kind == AllReduce ? countBuffers(collective) : 1;
    if (sources.size() != (kind == Recv ? 0 : buffers) ||
        results.size() != (kind == Send ? 0 : buffers))
      throw Error("{} cannot have {} sources and {} results", nameOf(kind),
                  sources.size(), results.size());
    for (const fb::Slice *result : results)
      requireResult(result, 0);
    if (kind == Send || kind == Recv) {
      for (unsigned rank : *schedule.ranks())
        if (mesh.coordinate(rank, collective.axis()) == collective.peer())
          throw Error("rank {} is its own peer", rank);
      return;
    }

    uint64_t piecesIn = kind == ReduceScatter || kind == AllToAll ? members : 1;
    uint64_t piecesOut = kind == AllGather || kind == AllToAll ? members : 1;
    for (size_t index = 0; index < buffers; ++index) {
      uint64_t piece = pieceBytes(collective, index, members);
      uint64_t in = sources[index]->bytes(), out = results[index]->bytes();
      if (in != checkedProduct({piece, piecesIn}) ||
          out != checkedProduct({piece, piecesOut}))
        throw Error("{} among {} ranks cannot turn {} bytes into {}",
                    nameOf(kind), members, in, out);
    }
    if (kind == AllReduce || kind == ReduceScatter)
      checkReduction(collective);
  }

  const fb::Program &program;
  const Mesh &mesh;
  const fb::Schedule &schedule;
  /// The smallest part of each tensor among the schedule's ranks.
  std::vector<uint64_t> tensorBytes;
};

} // namespace

void validateSchedule(const fb::Program &program, const Mesh &mesh,
                      const fb::Schedule &schedule) {
  if (schedule.entries()->size() != program.entries()->size())
    throw Error("it has {} sequences for {} entries",
                schedule.entries()->size(), program.entries()->size());
  checkedProduct({schedule.residual_bytes(), schedule.residual_slots()});
  for (const fb::Prepared *prepared : *schedule.prepared())
    checkedProduct({prepared->bytes()});

  ScheduleChecker checker(program, mesh, schedule);
  for (const fb::Function *function : *schedule.functions())
    within(fmt::format("function '{}'", function->name()->string_view()),
           [&] { checker.checkFunction(*function); });
  checker.checkSequence(*schedule.prepare());
  for (const fb::Sequence *sequence : *schedule.entries())
    checker.checkSequence(*sequence);
}

} // namespace fp8::rt
