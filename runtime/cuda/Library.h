//===- Library.h - A vendor library, opened at run time ---------*- C++ -*-===//

#ifndef FP8RT_CUDA_LIBRARY_H
#define FP8RT_CUDA_LIBRARY_H

#include <string>

namespace fp8::rt::cuda {

/// Found in the folder FP8RT_CUDA_LIBRARIES if that is set, and otherwise by
/// soname, as the dynamic linker would find it. It is never closed: NVIDIA's
/// libraries leave threads and exit handlers behind.
class Library {
public:
  /// `remedy` ends the message if the library is missing or too old.
  Library(const char *soname, const char *remedy);

  template <typename Function>
  void bind(Function *&function, const char *symbol) const {
    function = reinterpret_cast<Function *>(find(symbol));
  }

  [[noreturn]] void refuseAsTooOld(const std::string &evidence) const;

private:
  void *find(const char *symbol) const;

  const char *soname;
  const char *remedy;
  void *handle;
};

} // namespace fp8::rt::cuda

#endif // FP8RT_CUDA_LIBRARY_H
