//===- Finite.cpp - Finding NaN and infinities ----------------------------===//

#include "support/Finite.h"

#include "support/DType.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace fp8::rt {
namespace {

/// For formats in which every magnitude above that of infinity is a NaN.
Finiteness classifyIeee(uint64_t code, unsigned bits, uint64_t infinity) {
  uint64_t sign = uint64_t(1) << (bits - 1), magnitude = code & ~sign;
  if (magnitude != infinity)
    return magnitude < infinity ? Finiteness::Finite : Finiteness::NaN;
  return code & sign ? Finiteness::MinusInfinity : Finiteness::PlusInfinity;
}

Finiteness classify(fb::DType dtype, uint64_t code) {
  auto nanIf = [](bool isNaN) {
    return isNaN ? Finiteness::NaN : Finiteness::Finite;
  };
  switch (dtype) {
  case fb::DType::F64:
    return classifyIeee(code, 64, 0x7FF0'0000'0000'0000);
  case fb::DType::F32:
    return classifyIeee(code, 32, 0x7F80'0000);
  case fb::DType::BF16:
    return classifyIeee(code, 16, 0x7F80);
  case fb::DType::F16:
    return classifyIeee(code, 16, 0x7C00);
  case fb::DType::E5M2:
    return classifyIeee(code, 8, 0x7C);
  case fb::DType::E4M3:
    return nanIf((code & 0x7F) == 0x7F);
  case fb::DType::E8M0:
    return nanIf(code == 0xFF);
  default: // The fnuz formats.
    return nanIf(code == 0x80);
  }
}

template <typename Code>
Finiteness scan(fb::DType dtype, Bytes data, Bytes previous) {
  Finiteness worst = Finiteness::Finite;
  for (size_t at = 0; at + sizeof(Code) <= data.size(); at += sizeof(Code)) {
    Code code;
    std::memcpy(&code, &data[at], sizeof code);
    Finiteness found = classify(dtype, code);
    if (found > worst && (previous.empty() ||
                          std::memcmp(&code, &previous[at], sizeof code) != 0))
      worst = found;
  }
  return worst;
}

} // namespace

const char *nameOf(Finiteness finiteness) {
  static constexpr std::array names{"finite", "-inf", "+inf", "NaN"};
  return names[size_t(finiteness)];
}

bool isFloat(fb::DType dtype) { return dtype <= fb::DType::E8M0; }

Finiteness findWorst(fb::DType dtype, Bytes data, Bytes previous) {
  switch (sizeOf(dtype)) {
  case 8:
    return scan<uint64_t>(dtype, data, previous);
  case 4:
    return scan<uint32_t>(dtype, data, previous);
  case 2:
    return scan<uint16_t>(dtype, data, previous);
  default:
    return scan<uint8_t>(dtype, data, previous);
  }
}

} // namespace fp8::rt
