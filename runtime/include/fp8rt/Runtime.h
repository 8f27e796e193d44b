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
    return tensor;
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

  void load(const Tensors &weights = {}) {
    check(fp8rt_session_load(get(), weights.get()));
  }

  void setInputs(uint32_t entry, const Tensors &inputs) {
    check(fp8rt_session_set_inputs(get(), entry, inputs.get()));
  }

  void run(uint32_t entry) { check(fp8rt_session_run(get(), entry)); }

  void read(uint32_t tensor, std::span<std::byte> data) {
    check(fp8rt_session_read(get(), tensor, data.data(), data.size()));
  }

  int64_t maximum(int64_t value) {
    check(fp8rt_session_maximum(get(), &value));
    return value;
  }

  void abort(const char *reason) { fp8rt_session_abort(get(), reason); }

  fp8rt_traffic traffic(uint32_t rank, uint32_t entry,
                        fp8rt_collective collective) const {
    return detail::call<fp8rt_traffic>(fp8rt_session_traffic, get(), rank,
                                       entry, collective);
  }
};

} // namespace fp8rt

#endif // FP8RT_RUNTIME_H
