//===- Globs.h - Lists of globs --------------------------------*- C++ -*-===//

#ifndef FP8RT_HUGGINGFACE_GLOBS_H
#define FP8RT_HUGGINGFACE_GLOBS_H

#include <string>
#include <vector>

namespace fp8::rt {

/// Without the white space at its ends.
std::string trim(std::string_view text);

/// The items between commas, trimmed, without empty ones, as in the compiler.
std::vector<std::string> splitList(std::string_view list);

/// A name matches itself, whatever characters it has.
bool matchesGlob(const std::string &glob, const std::string &name);

/// Whether any of a list of globs matches.
bool isAmong(const std::string &name, std::string_view globs);

} // namespace fp8::rt

#endif // FP8RT_HUGGINGFACE_GLOBS_H
