//===- Json.h - Reading JSON that may be damaged ----------------*- C++ -*-===//

#ifndef FP8RT_CHECKPOINT_JSON_H
#define FP8RT_CHECKPOINT_JSON_H

#include "program/Box.h"

#include <nlohmann/json.hpp>

namespace fp8::rt::checkpoint {

using Json = nlohmann::json;

/// Throws Error, before it parses anything, if the text is nested too deeply.
Json parseJson(std::string_view text);

// These throw Error, naming the key, unless it holds what they give.
const Json &fieldOf(const Json &object, const char *key, Json::value_t type);
std::string textAt(const Json &object, const char *key);
int64_t sizeAt(const Json &object, const char *key);
/// One for each dimension.
Shape sizesAt(const Json &object, const char *key);
/// `value` was found under `key`.
int64_t sizeIn(const Json &value, const char *key);

} // namespace fp8::rt::checkpoint

#endif // FP8RT_CHECKPOINT_JSON_H
