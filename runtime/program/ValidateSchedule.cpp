//===- ValidateSchedule.cpp - Checks steps and their slices ---------------===//

#include "program/Access.h"
#include "program/Part.h"
#include "program/Validate.h"
#include "support/Checked.h"
#include "support/Context.h"
#include "support/DType.h"

#include <algorithm>

namespace fp8::rt {
namespace {

constexpr uint64_t sliceAlignment = 256;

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
    checkCalls(*sequence.calls());
    if (!sequence.refresh())
      return;
    checkCalls(*sequence.refresh());
    for (const fb::Call *call : *sequence.refresh())
      for (const fb::Step *step :
           *schedule.functions()->Get(call->function())->steps())
        if (step->action_as_Collective())
          throw Error("a refresh cannot hold a collective");
  }

  void checkCalls(const Calls &calls) const {
    for (const fb::Call *call : calls) {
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
    if (const auto *launch = step.action_as_Launch())
      checkAligned(launch->args());
    if (const auto *collective = step.action_as_Collective()) {
      checkAligned(collective->sources());
      checkAligned(collective->results());
    }
    for (const fb::Slice *slice : slicesOf(step))
      checkBounds(*slice, function);

    if (const auto *collective = step.action_as_Collective()) {
      check(*collective);
    } else if (const auto *wait = step.action_as_Wait()) {
      if (wait->step() >= index ||
          function.steps()->Get(wait->step())->stream() == step.stream())
        throw Error("step {} is not an earlier one on the other stream",
                    wait->step());
    } else if (step.stream() != fb::Stream::Compute) {
      throw Error("only collectives and waits run on the communication stream");
    } else {
      validateComputation(program, step);
    }
    for (const Result &result : resultsOf(step))
      checkWritable(*result.slice);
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

  void checkWritable(const fb::Slice &slice) const {
    bool readOnly = slice.space() == fb::Space::Coordinate;
    if (slice.space() == fb::Space::Tensor) {
      fb::Role role = program.tensors()->Get(slice.index())->role();
      readOnly = role != fb::Role::Output && role != fb::Role::State;
    }
    if (readOnly)
      throw Error("the result is in read-only memory");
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
