//===- StoredCodes.cpp - Float8 layers in a model's files -----------------===//

#include "huggingface/StoredCodes.h"

namespace fp8::rt {

bool isFloat8Codes(fb::DType dtype) {
  using enum fb::DType;
  return dtype == E4M3 || dtype == E5M2 || dtype == E4M3FNUZ ||
         dtype == E5M2FNUZ;
}

std::optional<std::string> findScale(const TensorSet &tensors,
                                     const std::string &weight) {
  auto found = tensors.all().find(weight);
  if (found != tensors.all().end() && isFloat8Codes(found->second.dtype))
    for (const char *suffix : {"_scale", "_scale_inv"})
      if (tensors.contains(weight + suffix))
        return weight + suffix;
  return std::nullopt;
}

void typeExponents(TensorSet &tensors) {
  for (const auto &entry : tensors.all()) {
    std::optional<std::string> name = findScale(tensors, entry.first);
    auto found = name ? tensors.all().find(*name) : tensors.all().end();
    if (found == tensors.all().end() || found->second.dtype != fb::DType::U8)
      continue;
    GivenTensor scale = found->second;
    scale.dtype = fb::DType::E8M0;
    tensors.put(found->first, std::move(scale));
  }
}

} // namespace fp8::rt
