//===- Json.cpp - Reading JSON that may be damaged ------------------------===//

#include "support/Json.h"

#include "support/Checked.h"
#include "support/Limits.h"

#include <array>

namespace fp8::rt {

void checkJsonLimits(std::string_view text, size_t maxBytes) {
  checkLimit(text.size(), "bytes of JSON", maxBytes);
  // Of each list and object that is open.
  std::array<size_t, maxNesting + 1> commas{};
  size_t depth = 0;
  bool isQuoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    char next = text[at];
    if (next == '"') {
      isQuoted = !isQuoted;
    } else if (isQuoted) {
      at += next == '\\';
    } else if (next == '[' || next == '{') {
      if (++depth > maxNesting)
        throw Error("it is nested more than {} deep", maxNesting);
      commas[depth] = 0;
    } else if (next == ']' || next == '}') {
      depth -= depth > 0;
    } else if (next == ',' && ++commas[depth] >= maxItems) {
      throw Error("at byte {}, a list or object has more than {} items", at,
                  maxItems);
    }
  }
}

template <typename Document>
Document parseJson(std::string_view text, size_t maxBytes,
                   const typename Document::parser_callback_t &visit) {
  checkJsonLimits(text, maxBytes);
  try {
    return Document::parse(text, visit);
  } catch (const Json::exception &error) {
    throw Error("it is not valid JSON, and may be cut short: {:.300}",
                error.what());
  }
}

template Json parseJson<Json>(std::string_view, size_t,
                              const Json::parser_callback_t &);
template OrderedJson
parseJson<OrderedJson>(std::string_view, size_t,
                       const OrderedJson::parser_callback_t &);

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

std::vector<int64_t> sizesAt(const Json &object, const char *key) {
  const Json &list = fieldOf(object, key, Json::value_t::array);
  checkDims(list.size());
  std::vector<int64_t> sizes;
  for (const Json &size : list)
    sizes.push_back(sizeIn(size, key));
  return sizes;
}

} // namespace fp8::rt
