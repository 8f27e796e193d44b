//===- TensorSet.cpp - Whole tensors on the host, by name -----------------===//

#include "program/TensorSet.h"

#include "program/Access.h"
#include "support/Context.h"
#include "support/DType.h"

#include <algorithm>

namespace fp8::rt {

void TensorSet::checkUnused(const std::string &name) const {
  if (tensors.contains(name) || foreignTypes.contains(name))
    throw Error("tensor '{}' is listed twice", name);
}

void TensorSet::add(const std::string &name, HostTensor tensor) {
  checkUnused(name);
  within(fmt::format("tensor '{}'", name), [&] {
    size_t bytes = bytesOf(tensor.dtype, tensor.shape);
    if (tensor.data.size() != bytes)
      throw Error("it has {} bytes, and {} needs {}", tensor.data.size(),
                  describe(tensor.dtype, tensor.shape), bytes);
  });
  tensors.emplace(name, std::move(tensor));
}

void TensorSet::addForeign(const std::string &name, std::string type) {
  checkUnused(name);
  foreignTypes.emplace(name, std::move(type));
}

const HostTensor *TensorSet::find(const std::string &name) const {
  if (auto foreign = foreignTypes.find(name); foreign != foreignTypes.end())
    throw Error("tensor '{}' in {} has the unsupported type {}", name, origin,
                foreign->second);
  auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second;
}

const HostTensor *TensorSet::match(const fb::Tensor &wanted) const {
  std::string name = wanted.name()->str();
  const char *role = nameOf(wanted.role());
  std::span<const int64_t> shape = spanOf(wanted.shape());
  const HostTensor *given = find(name);
  if (!given && wanted.role() == fb::Role::State)
    return nullptr;
  if (!given)
    throw Error("{} '{}' is missing from {}; the program needs {}", role, name,
                origin, describe(wanted.dtype(), shape));

  bool converts = wanted.role() != fb::Role::Input &&
                  isWideFloat(given->dtype) && isWideFloat(wanted.dtype());
  if (!std::ranges::equal(given->shape, shape) ||
      (given->dtype != wanted.dtype() && !converts))
    throw Error("{} '{}' is {} in {}, but the program needs {}", role, name,
                describe(given->dtype, given->shape), origin,
                describe(wanted.dtype(), shape));
  return given;
}

} // namespace fp8::rt
