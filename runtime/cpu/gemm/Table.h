//===- Table.h - From float8 to bf16, by looking codes up -------*- C++ -*-===//
//
// One instruction looks 64 bytes up in a table of 128, which has room for every
// magnitude. That is a third of the work of going through f32.
//
//===----------------------------------------------------------------------===//

#ifndef FP8RT_CPU_GEMM_TABLE_H
#define FP8RT_CPU_GEMM_TABLE_H

#include "cpu/gemm/Decode.h"

#include <immintrin.h>

#include <type_traits>
#include <utility>

namespace fp8::rt::gemm::FP8_GEMM_VARIANT {

/// In the other formats, a sign changes more than the sign.
template <typename F, typename Arithmetic>
concept LooksUp = Arithmetic::cellDepth == 2 &&
                  (std::is_same_v<F, E4M3> || std::is_same_v<F, E5M2>);

template <typename F, bool DividesByGain>
class Table;

#if FP8_GEMM_BF16_DOT
template <typename F, bool DividesByGain>
class Table {
public:
  using Codes = Vector<uint8_t, 2 * width>;

  static Table get() {
    static const Table table;
    return table;
  }

  /// The codes' values in their order, as pairs.
  Floats decode(Codes codes) const {
    return interleave(lookUp(low, codes), lookUp(high, codes) | (codes & 0x80),
                      std::make_index_sequence<sizeof(Floats)>());
  }

private:
  using Entries = Vector<uint8_t, 128>;

  Table() {
    for (size_t code = 0; code < sizeof(Entries); ++code) {
      float value = F::decode(Bytes(code))[0] / (DividesByGain ? F::gain : 1);
      low[code] = bitCast<uint32_t>(value) >> 16;
      high[code] = bitCast<uint32_t>(value) >> 24;
    }
  }

  static Codes lookUp(Entries entries, Codes codes) {
    return bitCast<Codes>(_mm512_permutex2var_epi8(
        bitCast<__m512i>(Codes(entries.lo)), bitCast<__m512i>(codes),
        bitCast<__m512i>(Codes(entries.hi))));
  }

  template <size_t... Byte>
  static Floats interleave(Codes even, Codes odd,
                           std::index_sequence<Byte...>) {
    return bitCast<Floats>(__builtin_shufflevector(
        even, odd, (Byte / 2 + Byte % 2 * sizeof(Codes))...));
  }

  Entries low, high;
};
#endif

} // namespace fp8::rt::gemm::FP8_GEMM_VARIANT

#endif // FP8RT_CPU_GEMM_TABLE_H
