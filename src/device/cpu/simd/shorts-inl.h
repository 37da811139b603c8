// 4-bit codes as 16-bit integers. Included once per instruction set.
#if defined(SHOAL_SIMD_SHORTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_SIMD_SHORTS_INL_H
#undef SHOAL_SIMD_SHORTS_INL_H
#else
#define SHOAL_SIMD_SHORTS_INL_H
#endif

#include "device/cpu/simd/common-inl.h"

#if SHOAL_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

class ShortDecoder {
 public:
  explicit ShortDecoder(const Codebook& codebook) {
    for (size_t code = 0; code < codebook.size(); ++code) {
      const auto level = static_cast<int16_t>(std::lrint(codebook[code] * 32767));
      codebook_[code] = codebook_[code + codebook.size()] = level;
      low_bytes_[code] = static_cast<uint8_t>(level);
      high_bytes_[code] = static_cast<uint8_t>(level >> 8);
    }
  }

  // Writes level * multiplier for `count` values, two to a word. Each 2^span_bits of them have a multiplier.
  HWY_INLINE void decode(const uint8_t* codes, int64_t count, const int16_t* multipliers, int span_bits,
                         int32_t* words) const {
#if HWY_TARGET == HWY_AVX3
    // A word's two halves both get its byte. Their look-up takes five bits, so the levels are there twice.
    const __m512i spread =
        _mm512_mullo_epi32(_mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0),
                           _mm512_set1_epi32(0x01010101));
    const __m512i codebook = _mm512_load_si512(codebook_.data());
    const hn::ScalableTag<uint8_t> bytes;
    for (int64_t first = 0; first < count; first += int64_t{1} << span_bits) {
      const __m512i scaled = _mm512_mulhrs_epi16(codebook, _mm512_set1_epi16(*multipliers++));
      const auto decode_32 = [&](int64_t byte) HWY_ATTR {
        const __m512i both = _mm512_shuffle_epi8(hn::LoadDup128(bytes, codes + byte).raw, spread);
        _mm512_store_si512(words + byte,
                           _mm512_permutexvar_epi16(_mm512_srlv_epi16(both, _mm512_set1_epi32(4)), scaled));
      };
      decode_32(first / 2);
      if (span_bits > 5) decode_32((first / 2) + 16);
    }
#else
    const hn::Repartition<int16_t, CodeTag> shorts;
    const hn::Repartition<int32_t, CodeTag> word_tag;
    const Codes low_table = hn::LoadDup128(kCodes, low_bytes_.data());
    const Codes high_table = hn::LoadDup128(kCodes, high_bytes_.data());
    for (int64_t byte = 0; byte < count / 2; byte += kCodeBytes) {
      const Codes both = load_codes(codes + byte);
      const Codes even = hn::ShiftRight<4>(both);
      const Codes odd = hn::And(both, hn::Set(kCodes, 15));
      const std::array<Codes, 2> halves = {hn::InterleaveLower(kCodes, even, odd),
                                           hn::InterleaveUpper(kCodes, even, odd)};
      SHOAL_UNROLL
      for (int64_t half = 0; half < 2; ++half) {
        const int64_t first_value = (2 * byte) + (half * kCodeBytes);
        const auto multiplier = hn::Set(shorts, multipliers[first_value >> span_bits]);
        const Codes low = hn::TableLookupBytes(low_table, halves[half]);
        const Codes high = hn::TableLookupBytes(high_table, halves[half]);
        const auto first =
            hn::MulFixedPoint15(hn::BitCast(shorts, hn::InterleaveLower(kCodes, low, high)), multiplier);
        const auto second =
            hn::MulFixedPoint15(hn::BitCast(shorts, hn::InterleaveUpper(kCodes, low, high)), multiplier);
        hn::Store(hn::BitCast(word_tag, first), word_tag, words + (first_value / 2));
        hn::Store(hn::BitCast(word_tag, second), word_tag, words + (first_value / 2) + (kCodeBytes / 4));
      }
    }
#endif
  }

 private:
  // Interleaving works within 128-bit halves. Dealing the 32-bit words out to the halves first makes its
  // results come out in order.
  static HWY_INLINE Codes load_codes(const uint8_t* codes) {
    const Codes loaded = hn::LoadU(kCodes, codes);
    if constexpr (kCodeBytes == 16) return loaded;
    const hn::Repartition<int32_t, CodeTag> words;
    static constexpr std::array<int32_t, 8> kOrder = {0, 2, 4, 6, 1, 3, 5, 7};
    const auto order = hn::SetTableIndices(words, kOrder.data());
    return hn::BitCast(kCodes, hn::TableLookupLanes(hn::BitCast(words, loaded), order));
  }

  // The levels in 15-bit fixed point.
  HWY_ALIGN std::array<int16_t, 32> codebook_ = {};
  std::array<uint8_t, 16> low_bytes_ = {};
  std::array<uint8_t, 16> high_bytes_ = {};
};

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SHOAL_HAS_VECTORS

#endif  // guard
