//===- Globs.cpp - Lists of globs -----------------------------------------===//

#include "huggingface/Globs.h"

#include <fnmatch.h>

#include <algorithm>

namespace fp8::rt {

std::string trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\n\v\f\r";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(blanks) + 1));
}

std::vector<std::string> splitList(std::string_view list) {
  std::vector<std::string> items;
  while (!list.empty()) {
    size_t comma = std::min(list.find(','), list.size());
    if (std::string item = trim(list.substr(0, comma)); !item.empty())
      items.push_back(std::move(item));
    list.remove_prefix(std::min(comma + 1, list.size()));
  }
  return items;
}

bool matchesGlob(const std::string &glob, const std::string &name) {
  return glob == name || fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

bool isAmong(const std::string &name, std::string_view globs) {
  return std::ranges::any_of(splitList(globs), [&](const std::string &glob) {
    return matchesGlob(glob, name);
  });
}

} // namespace fp8::rt
