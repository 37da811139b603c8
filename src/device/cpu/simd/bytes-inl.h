// What the kernels share that multiply 4-bit weights as 8-bit levels. Included once per instruction set.
#if defined(SHOAL_SIMD_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_SIMD_BYTES_INL_H
#undef SHOAL_SIMD_BYTES_INL_H
#else
#define SHOAL_SIMD_BYTES_INL_H
#endif

#include "device/cpu/simd/common-inl.h"

#if SHOAL_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

using ShortTag = hn::Repartition<int16_t, CodeTag>;
using IntTag = hn::Repartition<int32_t, CodeTag>;
using SumTag = hn::Repartition<float, CodeTag>;
using Shorts = hn::Vec<ShortTag>;
using Ints = hn::Vec<IntTag>;
using Sums = hn::Vec<SumTag>;
inline constexpr ShortTag kShorts;
inline constexpr IntTag kInts;
inline constexpr SumTag kSums;
inline constexpr int64_t kSumLanes = hn::MaxLanes(kSums);
inline constexpr int64_t kBlockBytes = kBlockValues / 2;

#if HWY_ARCH_X86
// x86 multiplies unsigned bytes by signed ones, so levels are raised by this and the excess is taken off
// later.
inline constexpr int kLevelOffset = 128;

HWY_INLINE Shorts multiply_pairs(Codes codebook, Codes activations) {
#if HWY_TARGET == HWY_SSE4
  return Shorts{_mm_maddubs_epi16(codebook.raw, activations.raw)};
#else
  return Shorts{_mm256_maddubs_epi16(codebook.raw, activations.raw)};
#endif
}
#else
inline constexpr int kLevelOffset = 0;

HWY_INLINE Shorts multiply_pairs(Codes codebook, Codes activations) {
  const int8x16_t a = vreinterpretq_s8_u8(codebook.raw);
  const int8x16_t b = vreinterpretq_s8_u8(activations.raw);
  return Shorts(vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
}
#endif

HWY_INLINE Codes level_table(const ByteCodebook& codebook) {
  const Codes table = hn::LoadDup128(kCodes, reinterpret_cast<const uint8_t*>(codebook.integers.data()));
  return hn::Add(table, hn::Set(kCodes, kLevelOffset));
}

// The levels of the high nibbles (even inputs), and of the low ones.
HWY_INLINE std::array<Codes, 2> look_up_levels(Codes table, const uint8_t* codes) {
  const Codes both = hn::LoadU(kCodes, codes);
  return {hn::TableLookupBytes(table, hn::ShiftRight<4>(both)),
          hn::TableLookupBytes(table, hn::And(both, hn::Set(kCodes, 15)))};
}

HWY_INLINE void store_shorts(Ints values, int16_t* shorts) {
  const hn::Rebind<int16_t, IntTag> narrow;
  hn::StoreU(hn::DemoteTo(narrow, values), narrow, shorts);
}

HWY_INLINE void store_byte_pairs(Ints first, Ints second, int16_t* pairs) {
  store_shorts(hn::Or(hn::ShiftLeft<8>(second), hn::And(first, hn::Set(kInts, 0xFF))), pairs);
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SHOAL_HAS_VECTORS

#endif  // guard
