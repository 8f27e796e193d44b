//===- Group.h - The C API of collectives, for C++ --------------*- C++ -*-===//
//
// Each method is the function of the same name in collectives.h, which
// documents it.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_GROUP_H
#define FP8RT_GROUP_H

#include "fp8rt/Runtime.h"
#include "fp8rt/collectives.h"

namespace fp8rt {

class Group : public detail::Handle<fp8rt_group, fp8rt_group_free> {
public:
  using Buffers = std::span<const fp8rt_buffer>;
  using Splits = std::span<const int64_t>;
  using Options = fp8rt_collective_options;

  explicit Group(const SessionOptions &options)
      : Handle(fp8rt_group_create, &options) {}

  static std::vector<Group> ofThreads(uint32_t size,
                                      double timeoutSeconds = 0) {
    std::vector<fp8rt_group *> handles(size);
    std::vector<Group> groups;
    groups.reserve(size);
    check(fp8rt_group_create_threads(size, timeoutSeconds, handles.data()));
    for (fp8rt_group *handle : handles)
      groups.push_back(Group(handle));
    return groups;
  }

  uint32_t rank() const { return fp8rt_group_rank(get()); }
  uint32_t size() const { return fp8rt_group_size(get()); }

  void allGather(const fp8rt_buffer &input, Buffers outputs,
                 const Options &options = {}) {
    check(fp8rt_group_all_gather(get(), &input, outputs.data(), outputs.size(),
                                 &options));
  }

  void allToAll(Buffers inputs, Buffers outputs, const Options &options = {}) {
    check(fp8rt_group_all_to_all(get(), inputs.data(), inputs.size(),
                                 outputs.data(), outputs.size(), &options));
  }

  void allToAllSingle(const fp8rt_buffer &input, Splits inputSplits,
                      const fp8rt_buffer &output, Splits outputSplits,
                      const Options &options = {}) {
    check(fp8rt_group_all_to_all_single(
        get(), &input, inputSplits.data(), inputSplits.size(), &output,
        outputSplits.data(), outputSplits.size(), &options));
  }

  void broadcast(const fp8rt_buffer &buffer, uint32_t root,
                 const Options &options = {}) {
    check(fp8rt_group_broadcast(get(), &buffer, root, &options));
  }

  void reduceScatter(Buffers inputs, const fp8rt_buffer &output,
                     fp8rt_reduction reduction, const Options &options = {}) {
    check(fp8rt_group_reduce_scatter(get(), inputs.data(), inputs.size(),
                                     &output, reduction, &options));
  }

  void allReduce(const fp8rt_buffer &buffer, fp8rt_reduction reduction,
                 const Options &options = {}) {
    check(fp8rt_group_all_reduce(get(), &buffer, reduction, &options));
  }

  /// Always throws.
  void refuse(const char *reason) { check(fp8rt_group_refuse(get(), reason)); }

  fp8rt_traffic traffic(fp8rt_collective collective) const {
    return detail::call<fp8rt_traffic>(fp8rt_group_traffic, get(), collective);
  }

private:
  explicit Group(fp8rt_group *handle) : Handle(adopt, handle) {}

  static fp8rt_status adopt(fp8rt_group *handle, fp8rt_group **result) {
    *result = handle;
    return nullptr;
  }
};

} // namespace fp8rt

#endif // FP8RT_GROUP_H
