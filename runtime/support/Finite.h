//===- Finite.h - Finding NaN and infinities --------------------*- C++ -*-===//

#ifndef FP8RT_SUPPORT_FINITE_H
#define FP8RT_SUPPORT_FINITE_H

#include "program_generated.h"
#include "support/File.h"

namespace fp8::rt {

/// From the least alarming to the most.
enum class Finiteness { Finite, MinusInfinity, PlusInfinity, NaN };

/// Such as "-inf".
const char *nameOf(Finiteness finiteness);

bool isFloat(fb::DType dtype);

/// The worst of the floats in `data`. Given a `previous` of the same size, it
/// passes over those that are the same there.
Finiteness findWorst(fb::DType dtype, Bytes data, Bytes previous = {});

} // namespace fp8::rt

#endif // FP8RT_SUPPORT_FINITE_H
