//===- Decode.h - Between the stored formats and f32 ------------*- C++ -*-===//
//
// Each format is a struct with
//   Codes       a vector of its elements
//   decode      Codes to their exact values
//   Unit        the piece of a row that stays together in a panel
//   decodeStep  two depths of a panel to their values, divided by `gain`
//
// An fp8 code becomes an f16 by a shift and a mask, subnormals included, and
// the hardware widens that. Correcting the exponent's bias and finding NaNs
// would double the work, so `decodeStep` does neither. Instead each packed row
// has a factor for its sums: `gain`, or NaN if the row holds one.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CPU_GEMM_DECODE_H
#define FP8RT_CPU_GEMM_DECODE_H

#include "cpu/gemm/Kernels.h"
#include "cpu/gemm/Vector.h"

namespace fp8::rt::gemm::FP8_GEMM_VARIANT {

/// A panel's values at two successive depths.
struct Step {
  Floats even, odd;
};

template <typename F>
constexpr size_t elementBytes = sizeof(typename F::Codes) / width;
template <typename F>
constexpr size_t stepBytes = 2 * sizeof(typename F::Codes);

/// A panel's depth is padded to whole slices: this many bytes of each row.
constexpr size_t sliceBytes = 16;
template <typename F>
constexpr size_t sliceSteps = sliceBytes * width / stepBytes<F>;

/// A format whose NaNs `decodeStep` takes for numbers.
template <typename F>
concept HidesNans = requires(Words codes) { F::isNan(codes); };

/// A format that the hardware converts.
template <typename Elements, typename Bits>
struct Ieee {
  using Codes = Elements;
  using Unit = Bits;
  static constexpr float gain = 1;

  static Floats decode(Codes codes) { return convert<Floats>(codes); }
  static Codes encode(Floats values) { return convert<Codes>(values); }
  static Step decodeStep(const std::byte *step) {
    return {decode(load<Codes>(step)),
            decode(load<Codes>(step + sizeof(Codes)))};
  }
};

using F32 = Ieee<Floats, uint32_t>;
using F16 = Ieee<Halves, uint16_t>;

struct BF16 {
  using Codes = Words;
  using Unit = uint32_t;
  static constexpr float gain = 1;

  static Floats decode(Codes codes) {
    return bitCast<Floats>(convert<Dwords>(codes) << 16);
  }
  static Codes encode(Floats values) {
    auto bits = bitCast<Dwords>(values);
    Dwords nearestEven = bits + 0x7FFF + (bits >> 16 & 1);
    Dwords quietNan = bits | 0x400000;
    return convert<Words>((values == values ? nearestEven : quietNan) >> 16);
  }
  static Step decodeStep(const std::byte *step) {
    auto pairs = load<Dwords>(step);
    return {bitCast<Floats>(pairs << 16), bitCast<Floats>(pairs & 0xFFFF0000)};
  }
};

/// `F::toHalves`, `F::widen` and `F::isNan` take codes in the high byte of each
/// word, and ignore the low byte.
template <typename F>
struct Fp8 {
  using Codes = Bytes;
  using Unit = uint16_t;

  static Floats widen(Words high) {
    return F16::decode(bitCast<Halves>(F::toHalves(high)));
  }
  static Floats decode(Codes codes) {
    Words high = convert<Words>(codes) << 8;
    Floats values = F::widen(high) * F::gain;
    if constexpr (HidesNans<F>)
      return bitCast<Floats>(bitCast<Dwords>(values) |
                             convert<Dwords>(F::isNan(high)));
    return values;
  }
  static Step decodeStep(const std::byte *step) {
    auto pairs = load<Words>(step);
    return {F::widen(pairs << 8), F::widen(pairs)};
  }

private:
  Fp8() = default;
  friend F;
};

inline SignedWords isFnuzNan(Words high) { return (high & 0xFF00) == 0x8000; }

struct E4M3 : Fp8<E4M3> {
  static constexpr float gain = 0x1p8;
  /// Makes room for f16's fifth exponent bit, below the sign.
  static Words toHalves(Words high) {
    return bitCast<Words>(bitCast<SignedWords>(high) >> 1) & 0xBF80;
  }
  static SignedWords isNan(Words high) { return (high & 0x7F00) == 0x7F00; }
};

struct E4M3FNUZ : Fp8<E4M3FNUZ> {
  static constexpr float gain = 0x1p7;
  static Words toHalves(Words high) { return E4M3::toHalves(high); }
  static SignedWords isNan(Words high) { return isFnuzNan(high); }
};

struct E5M2 : Fp8<E5M2> {
  static constexpr float gain = 1;
  static Words toHalves(Words high) { return high & 0xFF00; }
};

struct E5M2FNUZ : Fp8<E5M2FNUZ> {
  static constexpr float gain = 1;
  /// The bias is one more than e5m2's. The top exponent, which e5m2 keeps for
  /// infinity, is lowered before widening; the others are halved after it.
  static Floats widen(Words high) {
    constexpr uint16_t half = 0x3800, exponentStep = 0x400;
    Words lowered = bitCast<Words>((high & 0x7C00) == 0x7C00) & exponentStep;
    return E5M2::widen(high - lowered) * E5M2::widen(half + lowered);
  }
  static SignedWords isNan(Words high) { return isFnuzNan(high); }
};

/// A step that is decoded in two stages, with other work between them.
template <typename F>
struct Staged {
  void start(const std::byte *step) { codes = step; }
  Step finish() const { return F::decodeStep(codes); }

  const std::byte *codes;
};

/// The halves go through memory on purpose. From there their conversion needs
/// no shuffles, and Zen 3 does it twice as fast as from a register.
template <typename F>
  requires requires { &F::toHalves; }
struct Staged<F> {
  void start(const std::byte *step) {
    auto pairs = load<Words>(step);
    halves[0] = F::toHalves(pairs << 8);
    halves[1] = F::toHalves(pairs);
    asm volatile("" : "+m"(halves));
  }
  Step finish() const {
    return F16::decodeStep(reinterpret_cast<const std::byte *>(halves));
  }

  Words halves[2];
};

/// Calls `body.operator()<F>()` with the struct for a float `format`.
template <typename Body>
void withFormat(Format format, Body body) {
  switch (format) {
  case Format::F32:
    return body.template operator()<F32>();
  case Format::F16:
    return body.template operator()<F16>();
  case Format::BF16:
    return body.template operator()<BF16>();
  case Format::E4M3:
    return body.template operator()<E4M3>();
  case Format::E5M2:
    return body.template operator()<E5M2>();
  case Format::E4M3FNUZ:
    return body.template operator()<E4M3FNUZ>();
  case Format::E5M2FNUZ:
    return body.template operator()<E5M2FNUZ>();
  case Format::Int8:
  case Format::Int4:
    __builtin_trap();
  }
}

} // namespace fp8::rt::gemm::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_GEMM_DECODE_H
