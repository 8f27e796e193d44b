//===- Json.h - Reading JSON that may be damaged ----------------*- C++ -*-===//

#ifndef FP8RT_SUPPORT_JSON_H
#define FP8RT_SUPPORT_JSON_H

#include <nlohmann/json.hpp>

namespace fp8::rt {

using Json = nlohmann::json;
/// Keeps its keys in the order of its text.
using OrderedJson = nlohmann::ordered_json;

/// Throws Error if the text is above `maxBytes`, `maxNesting` or `maxItems`. It
/// allocates nothing, whereas parsing takes many times the text's size.
void checkJsonLimits(std::string_view text, size_t maxBytes);

/// Checks those limits first. `visit` is the parser's callback.
template <typename Document = Json>
Document parseJson(std::string_view text, size_t maxBytes,
                   const typename Document::parser_callback_t &visit = nullptr);

// These throw Error, naming the key, unless it holds what they give.
const Json &fieldOf(const Json &object, const char *key, Json::value_t type);
std::string textAt(const Json &object, const char *key);
int64_t sizeAt(const Json &object, const char *key);
/// One for each dimension.
std::vector<int64_t> sizesAt(const Json &object, const char *key);
/// `value` was found under `key`.
int64_t sizeIn(const Json &value, const char *key);

} // namespace fp8::rt

#endif // FP8RT_SUPPORT_JSON_H
