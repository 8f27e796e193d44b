//===- Groups.cpp - The C API of collectives ------------------------------===//

#include "api/Handles.h"
#include "api/Options.h"
#include "api/Ranks.h"
#include "comm/Threads.h"

using namespace fp8;
using namespace fp8::rt;

template <typename T>
static std::span<const T> arrayOf(const T *first, size_t count,
                                  const char *name) {
  return {count ? notNull(first, name) : first, count};
}

/// `fill` runs within the call, so that the other ranks hear of its errors.
template <typename Fill>
static fp8rt_status call(fp8rt_group *group, fp8rt_collective kind,
                         const fp8rt_collective_options *options, Fill fill) {
  return guard([&] {
    notNull(group, "group")->call([&] {
      Request request(kind, group->size(),
                      options ? *options : fp8rt_collective_options{});
      fill(request);
      return request;
    });
  });
}

fp8rt_status fp8rt_group_create(const fp8rt_session_options *options,
                                fp8rt_group **group) {
  return guard([&] {
    notNull(group, "group");
    SessionOptions given = optionsOf(notNull(options, "options"));
    if (!given.lentComms.empty())
      throw Error("NCCL groups are for the axes of a program's mesh");
    if (!given.rendezvous)
      throw Error("a group of processes needs a rendezvous folder or a store");
    Interruptible scope([&] { checkCaller(given.isInterrupted); });
    *group = new fp8rt_group(Group::connect(*given.rendezvous, given.timeout),
                             given.timeout, given.isInterrupted);
  });
}

fp8rt_status fp8rt_group_create_threads(uint32_t size, double timeoutSeconds,
                                        fp8rt_group **groups) {
  return guard([&] {
    constexpr uint32_t limit = 1024;
    if (size < 1 || size > limit)
      throw Error("a group of threads has 1 to {} ranks, not {}", limit, size);
    notNull(groups, "groups");
    Timeout timeout = timeoutOf(timeoutSeconds);
    std::vector<std::unique_ptr<fp8rt_group>> members;
    for (auto &links : createThreadCommunicators(allRanks(size), timeout))
      members.push_back(
          std::make_unique<fp8rt_group>(std::move(links), timeout, nullptr));
    for (std::unique_ptr<fp8rt_group> &member : members)
      *groups++ = member.release();
  });
}

void fp8rt_group_free(fp8rt_group *group) { delete group; }

uint32_t fp8rt_group_rank(const fp8rt_group *group) {
  return group ? group->rank() : 0;
}

uint32_t fp8rt_group_size(const fp8rt_group *group) {
  return group ? group->size() : 0;
}

fp8rt_status fp8rt_group_all_gather(fp8rt_group *group,
                                    const fp8rt_buffer *input,
                                    const fp8rt_buffer *outputs,
                                    size_t outputCount,
                                    const fp8rt_collective_options *options) {
  return call(group, FP8RT_ALL_GATHER, options, [&](Request &request) {
    request.sent = request.repeat(*notNull(input, "input"), "input");
    request.received =
        request.listOrCut(arrayOf(outputs, outputCount, "outputs"), "output");
  });
}

fp8rt_status fp8rt_group_all_to_all(fp8rt_group *group,
                                    const fp8rt_buffer *inputs,
                                    size_t inputCount,
                                    const fp8rt_buffer *outputs,
                                    size_t outputCount,
                                    const fp8rt_collective_options *options) {
  return call(group, FP8RT_ALL_TO_ALL, options, [&](Request &request) {
    request.sent = request.list(arrayOf(inputs, inputCount, "inputs"), "input");
    request.received =
        request.list(arrayOf(outputs, outputCount, "outputs"), "output");
  });
}

fp8rt_status fp8rt_group_all_to_all_single(
    fp8rt_group *group, const fp8rt_buffer *input, const int64_t *inputSplits,
    size_t inputSplitCount, const fp8rt_buffer *output,
    const int64_t *outputSplits, size_t outputSplitCount,
    const fp8rt_collective_options *options) {
  return call(group, FP8RT_ALL_TO_ALL, options, [&](Request &request) {
    request.sent = request.split(
        *notNull(input, "input"),
        arrayOf(inputSplits, inputSplitCount, "input_splits"), "input");
    request.received = request.split(
        *notNull(output, "output"),
        arrayOf(outputSplits, outputSplitCount, "output_splits"), "output");
  });
}

fp8rt_status fp8rt_group_broadcast(fp8rt_group *group,
                                   const fp8rt_buffer *buffer, uint32_t root,
                                   const fp8rt_collective_options *options) {
  return call(group, FP8RT_BROADCAST, options, [&](Request &request) {
    request.sent = request.received =
        request.repeat(*notNull(buffer, "buffer"), "tensor");
    request.setRoot(root);
  });
}

fp8rt_status
fp8rt_group_reduce_scatter(fp8rt_group *group, const fp8rt_buffer *inputs,
                           size_t inputCount, const fp8rt_buffer *output,
                           fp8rt_reduction reduction,
                           const fp8rt_collective_options *options) {
  return call(group, FP8RT_REDUCE_SCATTER, options, [&](Request &request) {
    request.sent =
        request.listOrCut(arrayOf(inputs, inputCount, "inputs"), "input");
    request.received = request.repeat(*notNull(output, "output"), "output");
    request.setReduction(reduction);
  });
}

fp8rt_status fp8rt_group_all_reduce(fp8rt_group *group,
                                    const fp8rt_buffer *buffer,
                                    fp8rt_reduction reduction,
                                    const fp8rt_collective_options *options) {
  return call(group, FP8RT_ALL_REDUCE, options, [&](Request &request) {
    request.sent = request.received =
        request.repeat(*notNull(buffer, "buffer"), "tensor");
    request.setReduction(reduction);
  });
}

fp8rt_status fp8rt_group_refuse(fp8rt_group *group, const char *reason) {
  return guard([&] {
    notNull(group, "group")->call([&]() -> Request {
      throw Error("{}", reason ? reason : "its host gave no reason");
    });
  });
}

fp8rt_status fp8rt_group_traffic(const fp8rt_group *group,
                                 fp8rt_collective collective,
                                 fp8rt_traffic *traffic) {
  return guard([&] {
    const Traffic &counted = notNull(group, "group")->traffic();
    if (size_t(collective) >= counted.size())
      throw Error("there is no collective {}", int(collective));
    *notNull(traffic, "traffic") = {counted[collective].calls,
                                    counted[collective].bytes};
  });
}
