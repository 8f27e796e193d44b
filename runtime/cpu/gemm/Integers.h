//===- Integers.h - Integer codes in panels ---------------------*- C++ -*-===//
//
// A panel holds 32 bits of each row together: four depths of 8-bit codes, or
// eight of 4-bit codes. That is a bundle; a float format's is its step.
//
// In general one logic operation masks a code where it lies, and
// adds the exponent that makes its lowest bit worth 1, which gives a power of
// two plus the code. One subtraction then takes away that power and the zero
// point together, exactly. Signed codes get their sign bit flipped on the way.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CPU_GEMM_INTEGERS_H
#define FP8RT_CPU_GEMM_INTEGERS_H

#include "cpu/gemm/Pack.h"
#include "cpu/gemm/Scales.h"

namespace fp8::rt::gemm::FP8_GEMM_VARIANT {

template <size_t Bits>
struct Int {
  /// Before packing.
  using Codes = Bytes;
  using Unit = uint32_t;
  static constexpr float gain = 1;
  static constexpr size_t bits = Bits;
};

/// Signed codes with no zero points. They have a decoder of their own, since on
/// AVX2 the general one's logic operation takes two instructions.
struct SymmetricInt8 : Int<8> {};

/// What a bundle's decoder leaves its values to be multiplied by.
template <typename F>
constexpr float decoderGain = F::gain;
template <>
inline constexpr float decoderGain<SymmetricInt8> = 0x1p-24;

template <typename F>
concept Integer = requires { F::bits; };

/// The bytes that `depths` of one row take in a panel.
template <typename F>
constexpr size_t packedBytes(size_t depths) {
  if constexpr (Integer<F>)
    return depths * F::bits / 8;
  return depths * elementBytes<F>;
}

/// The most depths in a bundle.
constexpr size_t maxBundleDepth = 8;

/// Decodes the bundles of one segment of a panel: to their values less their
/// zero points, divided by `decoderGain`.
template <typename F>
struct BundleDecoder {
  static constexpr size_t steps = 1, bytes = stepBytes<F>;

  BundleDecoder(Bytes /*zeroPoints*/, bool /*isSigned*/) {}
  Step decode(const std::byte *bundle, size_t /*step*/) const {
    return F::decodeStep(bundle);
  }
};

template <size_t Bits>
class BundleDecoder<Int<Bits>> {
public:
  static constexpr size_t steps = 16 / Bits, bytes = sizeof(Dwords);

  [[gnu::always_inline]] BundleDecoder(Bytes zeroPoints, bool isSigned) {
    uint32_t signBit = isSigned ? 1 << (Bits - 1) : 0;
    uint32_t byteSignBit = isSigned ? 0x80 : 0;
    auto zeros = convert<Floats>(
        bitCast<Vector<int32_t>>(convert<Dwords>(zeroPoints) ^ byteSignBit));
#pragma unroll
    for (size_t place = 0; place < places; ++place) {
      auto power = static_cast<float>(1 << (23 - place * Bits));
      exponents[place] = bitCast<uint32_t>(power) | signBit << place * Bits;
      offsets[place] = zeros + (power + signBit - byteSignBit);
    }
  }

  [[gnu::always_inline]] Step decode(const std::byte *bundle,
                                     size_t step) const {
    auto codes = load<Dwords>(bundle);
    return {valueAt(codes, 2 * step), valueAt(codes, 2 * step + 1)};
  }

private:
  /// Codes in the high half of a bundle are first moved to the low half.
  static constexpr size_t places = 16 / Bits;

  [[gnu::always_inline]] Floats valueAt(Dwords codes, size_t depth) const {
    // Depths 4 to 7 are the high halves of the four bytes.
    size_t bit = depth % 4 * 8 + depth / 4 * 4, place = bit % 16 / Bits;
    uint32_t mask = ((1 << Bits) - 1) << place * Bits;
    Dwords low = bit < 16 ? codes : codes >> 16;
    return bitCast<Floats>((low & mask) ^ exponents[place]) - offsets[place];
  }

  uint32_t exponents[places];
  Floats offsets[places];
};

/// Moves a code to the top of its 32 bits, and converts those.
template <>
struct BundleDecoder<SymmetricInt8> {
  static constexpr size_t steps = 2, bytes = sizeof(Dwords);

  BundleDecoder(Bytes /*zeroPoints*/, bool /*isSigned*/) {}
  [[gnu::always_inline]] Step decode(const std::byte *bundle,
                                     size_t step) const {
    auto valueAt = [codes = load<Dwords>(bundle)](size_t depth) {
      return convert<Floats>(
          bitCast<Vector<int32_t>>(codes << (24 - 8 * depth) & 0xFF000000));
    };
    return {valueAt(2 * step), valueAt(2 * step + 1)};
  }
};

/// Packs the low halves of bytes, by merging bundles of 8-bit codes in pairs.
template <>
[[gnu::noinline]] inline Floats
packPanel<Int<4>>(const Operand &matrix, size_t firstRow, Interval depths,
                  std::byte *panel) {
  constexpr size_t piece = 128;
  for (size_t done = 0; done < depths.size; done += piece) {
    size_t size = min(piece, depths.size - done);
    Dwords bundles[piece / 4];
    packPanel<Int<8>>(matrix, firstRow, {depths.begin + done, size},
                      reinterpret_cast<std::byte *>(bundles));
    for (size_t i = 0; i < divideUp(size, 8); ++i)
      store(panel + (done / 8 + i) * sizeof(Dwords),
            (bundles[2 * i] & 0x0F0F0F0F) | (bundles[2 * i + 1] & 0x0F0F0F0F)
                                                << 4);
  }
  return 1;
}

/// Like withFormat, for any format.
template <typename Body>
void withRhsFormat(const Operand &matrix, Body body) {
  Format format = matrix.format;
  if (format == Format::Int8 && matrix.isSigned && !matrix.zeroPoints)
    return body.template operator()<SymmetricInt8>();
  if (format == Format::Int8)
    return body.template operator()<Int<8>>();
  if (format == Format::Int4)
    return body.template operator()<Int<4>>();
  withFormat(format, body);
}

} // namespace fp8::rt::gemm::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_GEMM_INTEGERS_H
