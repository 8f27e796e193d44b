//===- StoredCodes.h - Float8 layers in a model's files ---------*- C++ -*-===//

#ifndef FP8RT_HUGGINGFACE_STOREDCODES_H
#define FP8RT_HUGGINGFACE_STOREDCODES_H

#include "program/TensorSet.h"

namespace fp8::rt {

bool isFloat8Codes(fb::DType dtype);

/// The name of the scale that goes with `weight`, if that is float8 codes.
std::optional<std::string> findScale(const TensorSet &tensors,
                                     const std::string &weight);

/// Gives scales that are stored as plain bytes their type, e8m0.
void typeExponents(TensorSet &tensors);

} // namespace fp8::rt

#endif // FP8RT_HUGGINGFACE_STOREDCODES_H
