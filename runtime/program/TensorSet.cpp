//===- TensorSet.cpp - Whole tensors, by name -----------------------------===//

#include "program/TensorSet.h"

#include "huggingface/StoredCodes.h"
#include "program/Access.h"
#include "support/Context.h"
#include "support/DType.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace fp8::rt {

void TensorSet::checkUnused(const std::string &name) const {
  if (contains(name))
    throw Error("tensor '{}' is listed twice", name);
}

void TensorSet::add(const std::string &name, GivenTensor tensor) {
  checkUnused(name);
  put(name, std::move(tensor));
}

void TensorSet::put(const std::string &name, GivenTensor tensor) {
  within(fmt::format("tensor '{}'", name), [&] {
    size_t bytes = bytesOf(tensor.dtype, tensor.shape);
    if (!tensor.reader && tensor.data.size() != bytes)
      throw Error("it has {} bytes, and {} needs {}", tensor.data.size(),
                  describe(tensor.dtype, tensor.shape), bytes);
  });
  foreignTypes.erase(name);
  tensors.insert_or_assign(name, std::move(tensor));
}

bool TensorSet::take(const std::string &name, TensorSet &other) {
  return tensors.insert(other.tensors.extract(name)).inserted ||
         foreignTypes.insert(other.foreignTypes.extract(name)).inserted;
}

void TensorSet::addForeign(const std::string &name, std::string type) {
  checkUnused(name);
  foreignTypes.emplace(name, std::move(type));
}

void TensorSet::checkTypes() const {
  for (const auto &[name, type] : foreignTypes)
    find(name);
}

const GivenTensor *TensorSet::find(const std::string &name) const {
  if (auto foreign = foreignTypes.find(name); foreign != foreignTypes.end())
    throw Error("tensor '{}' in {} has the unsupported type {}", name, origin,
                foreign->second);
  auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second;
}

const GivenTensor *TensorSet::find(const fb::Tensor &wanted) const {
  const GivenTensor *given = find(wanted.name()->str());
  for (std::string_view alias : aliasesOf(wanted))
    if (!given)
      given = find(std::string(alias));
  return given;
}

const GivenTensor *TensorSet::match(const fb::Tensor &wanted) const {
  std::string name = wanted.name()->str();
  const char *role = wanted.trained() ? "weight" : nameOf(wanted.role());
  std::span<const int64_t> shape = spanOf(wanted.shape());
  std::vector<std::string_view> aliases = aliasesOf(wanted);
  const GivenTensor *given = find(wanted);
  if (!given && wanted.role() == fb::Role::State && !wanted.trained())
    return nullptr;
  if (!given)
    throw Error(
        "{} '{}'{} is missing from {}; the program needs {}", role, name,
        aliases.empty() ? ""
                        : fmt::format(" (or '{}')", fmt::join(aliases, "', '")),
        origin, describe(wanted.dtype(), shape));

  bool converts = wanted.role() != fb::Role::Input &&
                  isWideFloat(given->dtype) && isWideFloat(wanted.dtype());
  bool isLayer = isWideFloat(wanted.dtype()) && name.ends_with(".weight");
  if (!std::ranges::equal(given->shape, shape) ||
      (given->dtype != wanted.dtype() && !converts))
    throw Error("{} '{}' is {} in {}, but the program needs {}{}", role, name,
                describe(given->dtype, given->shape), origin,
                describe(wanted.dtype(), shape),
                isLayer && isFloat8Codes(given->dtype)
                    ? "; for a float8 model, make the program with "
                      "fp8c.export(..., weights=FOLDER)"
                    : "");
  return given;
}

} // namespace fp8::rt
