// Included once per instruction set, hence Highway's toggling guard.
#if defined(SHOAL_SIMD_COMMON_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_SIMD_COMMON_INL_H
#undef SHOAL_SIMD_COMMON_INL_H
#else
#define SHOAL_SIMD_COMMON_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "device/cpu/kernels.h"

#undef SHOAL_HAS_VECTORS
#define SHOAL_HAS_VECTORS (HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)

// Register tiles are arrays, which stay in registers only if their loops vanish.
#undef SHOAL_UNROLL
#define SHOAL_UNROLL _Pragma("GCC unroll 24")

#if SHOAL_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr FloatTag kFloats;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);

inline constexpr int64_t kCacheLineBytes = 64;

template <typename T, size_t Rows, size_t Columns>
using Grid = std::array<std::array<T, Columns>, Rows>;

// Has a sum computed at this very point. GCC otherwise moves a tile's additions behind all of its
// multiplications, runs out of registers, and keeps the sums on the stack at half the speed.
template <typename Vector>
HWY_INLINE void pin_to_register(Vector& vector) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(vector.raw));
#else
  asm volatile("" : "+w"(vector.raw));
#endif
}

template <typename Tag, typename Vector>
HWY_INLINE float sum_of(Tag tag, Vector vector) {
  return hn::GetLane(hn::SumOfLanes(tag, vector));
}

HWY_INLINE float max_of(Floats vector) { return hn::GetLane(hn::MaxOfLanes(kFloats, vector)); }

// T is float, hwy::float16_t or hwy::bfloat16_t.
template <typename T>
HWY_INLINE Floats load_floats(const T* stored) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(kFloats, stored);
  } else if constexpr (std::is_same_v<T, hwy::bfloat16_t> && HWY_TARGET == HWY_AVX2) {
    // One shuffle, where widening and shifting are two instructions. An index of 0x80 gives a zero.
    alignas(32) static constexpr std::array<uint32_t, 8> kPlaces = {
        0x01008080, 0x03028080, 0x05048080, 0x07068080, 0x09088080, 0x0B0A8080, 0x0D0C8080, 0x0F0E8080};
    const hn::Repartition<uint8_t, FloatTag> bytes;
    Floats widened = hn::BitCast(kFloats, hn::LoadDup128(bytes, reinterpret_cast<const uint8_t*>(stored)));
    asm("vpshufb %1, %0, %0"
        : "+x"(widened.raw)
        : "m"(kPlaces));  // from memory, since a tile has no register left
    return widened;
  } else {
    return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<T, FloatTag>(), stored));
  }
}

// The same for `count` values, which may be fewer than a vector; the other lanes are zero.
template <typename T>
HWY_INLINE Floats load_some(const T* stored, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) return load_floats(stored);
  std::array<T, kLanes> padded = {};
  std::copy_n(stored, count, padded.begin());
  return load_floats(padded.data());
}

HWY_INLINE void store_some(Floats vector, float* destination, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) {
    hn::StoreU(vector, kFloats, destination);
    return;
  }
  std::array<float, kLanes> lanes;
  hn::StoreU(vector, kFloats, lanes.data());
  std::copy_n(lanes.begin(), count, destination);
}

// Calls `visit` with a value of the type that `load_floats` takes for dense weights of this dtype.
template <typename Visit>
HWY_INLINE void visit_dtype(DType dtype, const Visit& visit) {
  if (dtype == DType::bf16) {
    visit(hwy::bfloat16_t());
  } else if (dtype == DType::f16) {
    visit(hwy::float16_t());
  } else {
    visit(float());
  }
}

// e^x for x <= 0, passing NaN on. Results that could turn subnormal in a product, and slow it, are zero.
// Highway's Exp also handles overflow, at twice the cost.
HWY_INLINE Floats exp_of_negative(Floats x) {
  const auto all = [](float value) HWY_ATTR { return hn::Set(kFloats, value); };
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds n into the low bits, with a float's exponent bias.
  constexpr float kShift = 0x1.8p23F + 127;
  const Floats shifted = hn::MulAdd(x, all(std::numbers::log2e_v<float>), all(kShift));
  const Floats r = hn::NegMulAdd(hn::Sub(shifted, all(kShift)), all(std::numbers::ln2_v<float>), x);
  const Floats power =
      hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<FloatTag>(), shifted)));
  // Taylor's series in pairs of terms, which do not wait for each other.
  const Floats square = hn::Mul(r, r);
  const Floats high = hn::MulAdd(square, all(1.0F / 720), hn::MulAdd(r, all(1.0F / 120), all(1.0F / 24)));
  const Floats middle = hn::MulAdd(square, high, hn::MulAdd(r, all(1.0F / 6), all(0.5F)));
  const Floats series = hn::MulAdd(square, middle, hn::Add(r, all(1)));
  return hn::IfThenZeroElse(hn::Lt(x, all(-60)), hn::Mul(series, power));
}

struct Magnitudes {
  float largest = 0;
  float sum = 0;
};

// Both are NaN if any value is not finite, so that scales derived from them pass the fault on.
template <typename T>
HWY_INLINE Magnitudes magnitudes_of(const T* values, int64_t count) {
  Floats largest = hn::Zero(kFloats);
  Floats sum = hn::Zero(kFloats);
  int64_t i = 0;
  for (; i + (4 * kLanes) <= count; i += 4 * kLanes) {
    std::array<Floats, 4> x;
    SHOAL_UNROLL
    for (int64_t j = 0; j < 4; ++j) x[j] = hn::Abs(load_floats(values + i + (j * kLanes)));
    largest = hn::Max(largest, hn::Max(hn::Max(x[0], x[1]), hn::Max(x[2], x[3])));
    sum = hn::Add(sum, hn::Add(hn::Add(x[0], x[1]), hn::Add(x[2], x[3])));
  }
  for (; i < count; i += kLanes) {
    const Floats x = hn::Abs(load_some(values + i, count - i));
    largest = hn::Max(largest, x);
    sum = hn::Add(sum, x);
  }
  const float total = sum_of(kFloats, sum);
  if (!std::isfinite(total))
    return {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::quiet_NaN()};
  return {max_of(largest), total};
}

// 1 / step, or 0 where that would not be finite: such values round to zero.
HWY_INLINE float inverse_of(float step) { return step >= std::numeric_limits<float>::min() ? 1 / step : 0; }

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SHOAL_HAS_VECTORS

#endif  // guard
