//===- Binder.cpp - Turns steps into calls on a device --------------------===//

#include "executor/Binder.h"

#include "program/Access.h"
#include "support/Context.h"

#include <algorithm>
#include <map>

namespace fp8::rt {

static BoundStep record(std::shared_ptr<Event> event, fb::Stream stream) {
  return {[event = std::move(event), stream] { event->record(stream); }};
}

static BoundStep await(std::shared_ptr<Event> event, fb::Stream stream) {
  return {[event = std::move(event), stream] { event->await(stream); }};
}

std::vector<BoundStep> Binder::bind(const fb::Function &function) const {
  std::map<size_t, std::shared_ptr<Event>> finished;
  bool usesBothStreams = false;
  for (const fb::Step *step : *function.steps()) {
    usesBothStreams |= step->stream() == fb::Stream::Communication;
    if (const auto *wait = step->action_as_Wait();
        wait && !finished.contains(wait->step()))
      finished[wait->step()] = device.createEvent();
  }

  std::vector<BoundStep> commands;
  // Even a stream that may start at once must follow the function before.
  if (usesBothStreams) {
    std::shared_ptr<Event> started = device.createEvent();
    commands = {record(started, fb::Stream::Compute),
                await(started, fb::Stream::Communication)};
  }
  for (size_t index = 0; index < function.steps()->size(); ++index) {
    const fb::Step &step = *function.steps()->Get(index);
    const auto *wait = step.action_as_Wait();
    commands.push_back(wait ? await(finished[wait->step()], step.stream())
                            : BoundStep{bind(step, step.stream()), &step});
    if (finished.contains(index))
      commands.push_back(record(finished[index], step.stream()));
  }
  return commands;
}

Command Binder::bind(const fb::Step &step, fb::Stream stream) const {
  if (const auto *launch = step.action_as_Launch())
    return bind(*launch);
  if (const auto *matmul = step.action_as_Matmul())
    return within(step.label() ? step.label()->string_view() : "matmul",
                  [&] { return bind(*matmul); });
  if (const auto *attention = step.action_as_Attention())
    return within(step.label() ? step.label()->string_view() : "attention",
                  [&] { return bind(*attention); });
  if (const auto *gradient = step.action_as_AttentionGradient())
    return within(step.label() ? step.label()->string_view() : "attention",
                  [&] { return bind(*gradient); });
  if (const auto *pack = step.action_as_PackMatrix())
    return bind(*pack);
  if (const auto *copy = step.action_as_Copy())
    return bind(*copy);
  return bind(*step.action_as_Collective(), stream);
}

Command Binder::bind(const fb::Launch &launch) const {
  std::vector<Address> args;
  for (const fb::Slice *arg : *launch.args())
    args.push_back(address(arg));
  return [&device = device, kernel = launch.kernel(), args,
          pointers = std::vector<void *>(args.size())]() mutable {
    std::ranges::transform(args, pointers.begin(), &Address::get);
    device.launch(kernel, pointers);
  };
}

template <typename Args, typename Plan, typename... Slices>
Command Binder::bindPlan(std::unique_ptr<Plan> plan, Slices... slices) const {
  return [plan = std::shared_ptr(std::move(plan)), ... args = address(slices)] {
    plan->run(Args{args.get()...});
  };
}

Command Binder::bind(const fb::Matmul &matmul) const {
  return bindPlan<MatmulArgs>(device.plan(matmul), matmul.lhs()->data(),
                              matmul.lhs()->scales(), matmul.rhs()->data(),
                              matmul.rhs()->scales(), matmul.bias(),
                              matmul.result(), matmul.rhs()->zero_points());
}

Command Binder::bind(const fb::Attention &attention) const {
  return bindPlan<AttentionArgs>(device.plan(attention), attention.query(),
                                 attention.key(), attention.value(),
                                 attention.position(), attention.mask(),
                                 attention.result(), attention.log_sums());
}

Command Binder::bind(const fb::AttentionGradient &step) const {
  const fb::Attention &attention = *step.attention();
  return bindPlan<AttentionArgs>(
      device.plan(step), attention.query(), attention.key(), attention.value(),
      attention.position(), attention.mask(), attention.result(),
      attention.log_sums(), step.result_gradient(), step.query_gradient(),
      step.key_gradient(), step.value_gradient());
}

Command Binder::bind(const fb::PackMatrix &pack) const {
  return [&device = device, &pack, from = address(pack.source()),
          to = address(pack.result())] {
    device.pack(pack, from.get(), to.get());
  };
}

Command Binder::bind(const fb::Copy &copy) const {
  return [&device = device, to = address(copy.result()),
          from = address(copy.source()), bytes = copy.source()->bytes()] {
    device.copy(to.get(), from.get(), bytes);
  };
}

Command Binder::bind(const fb::Collective &collective,
                     fb::Stream stream) const {
  Communicator &group = *communicators[collective.axis()];
  std::vector<Address> sources, results;
  std::vector<Transfer> transfers;
  for (size_t index = 0; index < countBuffers(collective); ++index) {
    auto addressIn = [&](const auto *slices) {
      return address(index < slices->size() ? slices->Get(index) : nullptr);
    };
    sources.push_back(addressIn(collective.sources()));
    results.push_back(addressIn(collective.results()));
    transfers.push_back({.bytes = pieceBytes(collective, index, group.size())});
  }
  return [&group, &collective, sources, results, transfers, stream]() mutable {
    for (size_t index = 0; index < transfers.size(); ++index) {
      transfers[index].source = sources[index].get();
      transfers[index].result = results[index].get();
    }
    Reduction reduction{collective.dtype(), collective.combiner()};
    switch (collective.kind()) {
    case fb::CollectiveKind::AllReduce:
      return group.allReduce(transfers, reduction, stream);
    case fb::CollectiveKind::AllGather:
      return group.allGather(transfers[0], stream);
    case fb::CollectiveKind::ReduceScatter:
      return group.reduceScatter(transfers[0], reduction, stream);
    case fb::CollectiveKind::AllToAll:
      return group.allToAll(transfers[0], stream);
    case fb::CollectiveKind::Broadcast:
      return group.broadcast(transfers[0], collective.peer(), stream);
    case fb::CollectiveKind::Send:
      return group.send(transfers[0], collective.peer(), stream);
    case fb::CollectiveKind::Recv:
      return group.recv(transfers[0], collective.peer(), stream);
    }
  };
}

} // namespace fp8::rt
