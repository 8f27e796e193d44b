//===- Runtime.h - The C API, with destructors and exceptions ---*- C++ -*-===//
//
// Each method is the function of the same name in fp8rt.h, which documents it.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_RUNTIME_H
#define FP8RT_RUNTIME_H

#include "fp8rt/fp8rt.h"

#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace fp8rt {

class Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// Throws Error if the status is a failure, and frees it.
inline void check(fp8rt_status status) {
  std::unique_ptr<fp8rt_error, void (*)(fp8rt_status)> owner(status,
                                                             fp8rt_status_free);
  if (status)
    throw Error(fp8rt_status_message(status));
}

namespace detail {

/// Calls a function whose last parameter receives its result.
template <typename Result, typename Function, typename... Args>
Result call(Function function, Args... args) {
  Result result{};
  check(function(args..., &result));
  return result;
}

template <typename T, void (*Free)(T *)>
class Handle {
public:
  T *get() const { return pointer.get(); }

protected:
  template <typename Function, typename... Args>
  explicit Handle(Function create, Args... args)
      : pointer(call<T *>(create, args...), Free) {}

private:
  std::unique_ptr<T, void (*)(T *)> pointer;
};

} // namespace detail

class Tensors : public detail::Handle<fp8rt_tensors, fp8rt_tensors_free> {
public:
  struct View : fp8rt_tensor_info {
    const void *data;
  };

  Tensors() : Handle(fp8rt_tensors_create) {}
  explicit Tensors(const std::string &path)
      : Handle(fp8rt_tensors_open, path.c_str()) {}

  void add(const fp8rt_tensor_info &info, const void *data) {
    check(fp8rt_tensors_add(get(), &info, data));
  }

  void put(const std::string &name, const fp8rt_buffer &buffer,
           const fp8rt_loan *loan = nullptr) {
    check(fp8rt_tensors_put(get(), name.c_str(), &buffer, loan));
  }

  bool contain(const std::string &name) const {
    return fp8rt_tensors_contain(get(), name.c_str()) != 0;
  }

  View at(const std::string &name) const {
    View view{};
    check(fp8rt_tensors_get(get(), name.c_str(), &view, &view.data));
    return view;
  }

  void save(const std::string &path) const {
    check(fp8rt_tensors_save(get(), path.c_str()));
  }
};

class Program : public detail::Handle<fp8rt_program, fp8rt_program_free> {
public:
  struct Tensor : fp8rt_tensor_info {
    fp8rt_role role;
    bool trained;
  };

  explicit Program(const std::string &path)
      : Handle(fp8rt_program_open, path.c_str()) {}
  explicit Program(std::span<const std::byte> file)
      : Handle(fp8rt_program_from_memory, file.data(), file.size()) {}

  fp8rt_program_info describe() const {
    return detail::call<fp8rt_program_info>(fp8rt_program_describe, get());
  }

  fp8rt_axis_info axis(uint32_t index) const {
    return detail::call<fp8rt_axis_info>(fp8rt_program_axis, get(), index);
  }

  fp8rt_entry_info entry(uint32_t index) const {
    return detail::call<fp8rt_entry_info>(fp8rt_program_entry, get(), index);
  }

  Tensor tensor(uint32_t index) const {
    Tensor tensor{};
    check(fp8rt_program_tensor(get(), index, &tensor, &tensor.role));
    tensor.trained = detail::call<int>(fp8rt_program_is_trained, get(), index);
    return tensor;
  }

  const char *optimizer() const {
    return detail::call<const char *>(fp8rt_program_optimizer, get());
  }

  std::vector<const char *> aliases(uint32_t tensor) const {
    std::vector<const char *> names;
    while (const char *name = detail::call<const char *>(
               fp8rt_program_alias, get(), tensor, uint32_t(names.size())))
      names.push_back(name);
    return names;
  }

  const char *listing() const {
    return detail::call<const char *>(fp8rt_program_listing, get());
  }
};

struct SessionOptions : fp8rt_session_options {
  SessionOptions() : fp8rt_session_options{} {
    struct_size = sizeof(fp8rt_session_options);
  }
};

class Session : public detail::Handle<fp8rt_session, fp8rt_session_free> {
public:
  explicit Session(const Program &program, const SessionOptions &options = {})
      : Handle(fp8rt_session_create, program.get(), &options) {}

  Session(const Program &program, Session &sibling, bool shareState)
      : Handle(fp8rt_session_create_sibling, program.get(), sibling.get(),
               int(shareState)) {}

  void load(const Tensors &weights = {}) {
    check(fp8rt_session_load(get(), weights.get()));
  }

  void reload(const Tensors &weights) {
    check(fp8rt_session_reload(get(), weights.get()));
  }

  void resetState(const Tensors &values = {}) {
    check(fp8rt_session_reset_state(get(), values.get()));
  }

  void writeState(const Tensors &values) {
    check(fp8rt_session_write_state(get(), values.get()));
  }

  fp8rt_memory_use memory() const {
    return detail::call<fp8rt_memory_use>(fp8rt_session_memory, get());
  }

  std::span<const int64_t> localShape(uint32_t tensor) const {
    size_t dims = 0;
    const auto *shape = detail::call<const int64_t *>(fp8rt_session_local_shape,
                                                      get(), tensor, &dims);
    return {shape, dims};
  }

  /// Returns the bytes copied.
  size_t call(uint32_t entry, std::span<const fp8rt_buffer> inputs,
              std::span<const fp8rt_buffer> outputs,
              void *cudaStream = nullptr) {
    return detail::call<size_t>(fp8rt_session_call, get(), entry, inputs.data(),
                                inputs.size(), outputs.data(), outputs.size(),
                                cudaStream);
  }

  void setInputs(uint32_t entry, const Tensors &inputs) {
    check(fp8rt_session_set_inputs(get(), entry, inputs.get()));
  }

  void run(uint32_t entry) { check(fp8rt_session_run(get(), entry)); }

  void read(uint32_t tensor, std::span<std::byte> data) {
    check(fp8rt_session_read(get(), tensor, data.data(), data.size()));
  }

  void gather(uint32_t tensor, std::span<std::byte> data) {
    check(fp8rt_session_gather(get(), tensor, data.data(), data.size()));
  }

  void readLocal(uint32_t tensor, const fp8rt_buffer &into) {
    check(fp8rt_session_read_local(get(), tensor, &into));
  }

  int64_t maximum(int64_t value) {
    check(fp8rt_session_maximum(get(), &value));
    return value;
  }

  void abort(const char *reason) { fp8rt_session_abort(get(), reason); }

  bool hasEnded() const { return fp8rt_session_has_ended(get()) != 0; }

  fp8rt_traffic traffic(uint32_t rank, uint32_t entry,
                        fp8rt_collective collective) const {
    return detail::call<fp8rt_traffic>(fp8rt_session_traffic, get(), rank,
                                       entry, collective);
  }
};

} // namespace fp8rt

#endif // FP8RT_RUNTIME_H
