// Sums of neighbouring products of small integers, which Highway lacks. Included once per instruction set.
//
// `kByDot` asks for VNNI or ARM's dot product. They are assembly, because the code around them is compiled
// for CPUs without. Highway's own target for VNNI is of no use: Debian's version compiles it to encodings
// that Ice Lake and Zen 4 lack.
#if defined(SHOAL_SIMD_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_SIMD_PRODUCTS_INL_H
#undef SHOAL_SIMD_PRODUCTS_INL_H
#else
#define SHOAL_SIMD_PRODUCTS_INL_H
#endif

#include "device/cpu/simd/panel-inl.h"

#if SHOAL_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// sum + integers * scales * step. Every kernel does it this way, so that they agree to the bit.
template <typename Tag, typename Integers>
HWY_INLINE hn::Vec<Tag> add_scaled(Tag tag, Integers integers, hn::Vec<Tag> scales, float step,
                                   hn::Vec<Tag> sum) {
  return hn::MulAdd(hn::ConvertTo(tag, integers), hn::Mul(scales, hn::Set(tag, step)), sum);
}

#if HWY_ARCH_X86

// Products of unsigned and signed bytes, added in pairs to 16 bits.
template <typename Vector>
HWY_INLINE auto multiply_byte_pairs(Vector levels, Vector activations) {
  using Pairs = hn::Vec<hn::Repartition<int16_t, hn::DFromV<Vector>>>;
  if constexpr (sizeof(Vector) == 64) {
    return Pairs{_mm512_maddubs_epi16(levels.raw, activations.raw)};
  } else if constexpr (sizeof(Vector) == 32) {
    return Pairs{_mm256_maddubs_epi16(levels.raw, activations.raw)};
  } else {
    return Pairs{_mm_maddubs_epi16(levels.raw, activations.raw)};
  }
}

// Products of 16-bit integers, added in pairs to 32 bits.
template <typename Vector>
HWY_INLINE Vector multiply_short_pairs(Vector a, Vector b) {
  const hn::DFromV<Vector> ints;
  const hn::Repartition<int16_t, decltype(ints)> shorts;
  Vector spare = hn::Zero(ints);
  return hn::ReorderWidenMulAccumulate(ints, hn::BitCast(shorts, a), hn::BitCast(shorts, b), hn::Zero(ints),
                                       spare);
}

// Adds those to `sum`.
template <bool kByDot>
HWY_INLINE void add_short_pairs(Ints a, Ints b, Ints& sum) {
  if constexpr (kByDot && HWY_TARGET == HWY_AVX3) {
    asm volatile("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else if constexpr (kByDot) {
    asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
  } else if constexpr (HWY_TARGET == HWY_SSE4) {
    asm volatile("paddd %1, %0" : "+x"(sum.raw) : "x"(multiply_short_pairs(a, b).raw));
  } else {
    // GCC would add into another register and copy the sum back, which is a third more instructions.
    asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(multiply_short_pairs(a, b).raw));
  }
}

// Each lane of `sum` gains the products of four unsigned levels and four signed activations.
template <bool kByDot, typename Vector>
  requires kByDot
HWY_INLINE void add_byte_fours(Vector levels, Vector activations, Vector& sum) {
  if constexpr (HWY_TARGET == HWY_AVX3) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(levels.raw), "v"(activations.raw));
  } else {
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(levels.raw), "x"(activations.raw));
  }
}

#else

// Each lane of `sum` gains the products of four signed levels and four signed activations, none of them -128.
template <bool kByDot>
HWY_INLINE void add_byte_fours(Ints levels, Ints activations, Ints& sum) {
  if constexpr (kByDot) {
    asm volatile(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
                 : "+w"(sum.raw)
                 : "w"(levels.raw), "w"(activations.raw));
  } else {
    const int8x16_t a = vreinterpretq_s8_s32(levels.raw);
    const int8x16_t b = vreinterpretq_s8_s32(activations.raw);
    sum.raw = vpadalq_s16(sum.raw, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
    pin_to_register(sum);
  }
}

#endif

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SHOAL_HAS_VECTORS

#endif  // guard
