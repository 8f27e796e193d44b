//===- Json.cpp - Reading JSON that may be damaged ------------------------===//

#include "checkpoint/Json.h"

#include "checkpoint/Manifest.h"
#include "support/Checked.h"

namespace fp8::rt::checkpoint {

static void checkNesting(std::string_view text) {
  constexpr int limit = 16;
  int depth = 0;
  bool isQuoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    char next = text[at];
    if (next == '"')
      isQuoted = !isQuoted;
    else if (isQuoted)
      at += next == '\\';
    else if (next == ']' || next == '}')
      --depth;
    else if ((next == '[' || next == '{') && ++depth > limit)
      throw Error("it is nested more than {} deep", limit);
  }
}

Json parseJson(std::string_view text) {
  checkNesting(text);
  try {
    return Json::parse(text);
  } catch (const Json::exception &error) {
    throw Error("it is not valid JSON, and may be cut short: {:.300}",
                error.what());
  }
}

const Json &fieldOf(const Json &object, const char *key, Json::value_t type) {
  auto found = object.find(key);
  if (found == object.end() || found->type() != type)
    throw Error("'{}' is missing, or is no {}", key, Json(type).type_name());
  return *found;
}

std::string textAt(const Json &object, const char *key) {
  return fieldOf(object, key, Json::value_t::string);
}

int64_t sizeIn(const Json &value, const char *key) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() > maxSize)
    throw Error("'{}' holds something that is no size", key);
  return value;
}

int64_t sizeAt(const Json &object, const char *key) {
  return sizeIn(fieldOf(object, key, Json::value_t::number_unsigned), key);
}

Shape sizesAt(const Json &object, const char *key) {
  const Json &list = fieldOf(object, key, Json::value_t::array);
  checkDims(list.size());
  Shape sizes;
  for (const Json &size : list)
    sizes.push_back(sizeIn(size, key));
  return sizes;
}

void checkText(const std::string &text, const char *what) {
  try {
    std::ignore = Json(text).dump();
  } catch (const Json::exception &) {
    throw Error("{} must be UTF-8", what);
  }
}

} // namespace fp8::rt::checkpoint
