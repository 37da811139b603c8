// Floats as 16-bit integers, two to a word, and the sums of their products. Included once per instruction
// set.
#if defined(SHOAL_SIMD_SHORTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_SIMD_SHORTS_INL_H
#undef SHOAL_SIMD_SHORTS_INL_H
#else
#define SHOAL_SIMD_SHORTS_INL_H
#endif

#include "device/cpu/simd/products-inl.h"

#if SHOAL_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

inline constexpr float kMaxShort = 32767;
inline constexpr bool kHasShortDot = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;

// The nearest integer to x * factor, in the low 16 bits. Adding 1.5 * 2^23 leaves it there.
HWY_INLINE Ints rounded_low(Floats x, Floats factor) {
  return hn::BitCast(kInts, hn::MulAdd(x, factor, hn::Set(kFloats, 0x1.8p23F)));
}

// Each word takes the low 16 bits of both.
HWY_INLINE Ints joined_lows(Ints even, Ints odd) {
  return hn::BitCast(kInts,
                     hn::OddEven(hn::BitCast(kShorts, hn::ShiftLeft<16>(odd)), hn::BitCast(kShorts, even)));
}

HWY_INLINE Ints rounded_pairs(Floats even, Floats odd, Floats factor) {
  return joined_lows(rounded_low(even, factor), rounded_low(odd, factor));
}

// Two vectors' worth of `values`, as 16-bit integers in the same order.
template <typename T>
HWY_INLINE Ints load_rounded(const T* values, Floats factor) {
  if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
    const auto [even, odd] = widen_pairs<T>(load_words(values));
    return rounded_pairs(even, odd, factor);
  } else {
    return hn::BitCast(
        kInts,
        hn::ConcatEven(kShorts, hn::BitCast(kShorts, rounded_low(load_floats(values + kLanes), factor)),
                       hn::BitCast(kShorts, rounded_low(load_floats(values), factor))));
  }
}

// Products of 16-bit integers, added in pairs.
template <bool kByDot>
class ShortTotal {
 public:
  HWY_INLINE void clear() { sum_ = spare_ = hn::Zero(kInts); }
  HWY_INLINE void add(Ints weights, Ints activations) {
#if HWY_ARCH_X86
    add_short_pairs<kByDot>(weights, activations, sum_);
#else
    sum_ = hn::ReorderWidenMulAccumulate(kInts, hn::BitCast(kShorts, weights),
                                         hn::BitCast(kShorts, activations), sum_, spare_);
    pin_to_register(sum_);
#endif
  }
  HWY_INLINE Ints value() const { return hn::RearrangeToOddPlusEven(sum_, spare_); }

 private:
  Ints sum_;
  Ints spare_;  // NEON keeps the upper half of a vector's products here
};

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SHOAL_HAS_VECTORS

#endif  // guard
