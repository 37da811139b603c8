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

// 4-bit codes are unpacked at most one block at a time, which is 256 bits.
using CodeTag = hn::CappedTag<uint8_t, kBlockValues / 2>;
using Codes = hn::Vec<CodeTag>;
inline constexpr CodeTag kCodes;
inline constexpr int64_t kCodeBytes = hn::MaxLanes(kCodes);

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

// sum += the products of `a` and `b`, which hold 16-bit integers, added in pairs. Only for CPUs with VNNI.
template <typename Ints, typename Shorts>
HWY_INLINE void add_pairs_by_vnni([[maybe_unused]] Shorts a, [[maybe_unused]] Shorts b,
                                  [[maybe_unused]] Ints& sum) {
#if HWY_TARGET == HWY_AVX3
  asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#endif
}
inline constexpr bool kMayHaveVnni = HWY_TARGET == HWY_AVX3;

// An exact sum (device/exact_sum.h) whose terms come as vectors of floats.
template <typename Tag>
class ExactSum {
 public:
  // `= {}` would not do: Highway's NEON vectors have a constructor, which leaves them unset.
  HWY_INLINE ExactSum() : sums_(hn::Zero(kDoubles)) {}

  HWY_INLINE void add(hn::Vec<Tag> terms, double factor) {
    const auto pairs = hn::Add(hn::LowerHalf(terms), hn::UpperHalf(hn::Half<Tag>(), terms));
    const auto shift = hn::Set(kDoubles, kGridShift);
    const auto shifted = hn::MulAdd(hn::PromoteTo(kDoubles, pairs), hn::Set(kDoubles, factor), shift);
    sums_ = hn::Add(sums_, hn::Sub(shifted, shift));
  }
  HWY_INLINE double total() const { return hn::GetLane(hn::SumOfLanes(kDoubles, sums_)); }

 private:
  using DoubleTag = hn::Repartition<double, Tag>;
  static constexpr DoubleTag kDoubles = {};

  hn::Vec<DoubleTag> sums_;
};

// T is float, hwy::float16_t or hwy::bfloat16_t.
template <typename T>
HWY_INLINE Floats load_floats(const T* stored) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(kFloats, stored);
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

// Calls `visit` with a dense row as a pointer to float, hwy::float16_t or hwy::bfloat16_t.
template <typename Visit>
HWY_INLINE auto visit_row(const MatrixPiece& piece, int64_t row, Visit visit) {
  const uint8_t* data = piece.row_data(row);
  if (piece.dtype == DType::f16) return visit(reinterpret_cast<const hwy::float16_t*>(data));
  if (piece.dtype == DType::bf16) return visit(reinterpret_cast<const hwy::bfloat16_t*>(data));
  return visit(reinterpret_cast<const float*>(data));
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

// Some scales of a 4-bit row. Returns the piece's own scales if they are floats, else fills `buffer`.
HWY_INLINE const float* row_scales(const MatrixPiece& piece, const BlockScales& blocks, int64_t row,
                                   Range wanted, float* HWY_RESTRICT buffer) {
  const int64_t per_row =
      blocks.span == kBlockValues ? piece.width / kBlockValues : piece.width / (kBlockValues / 2);
  const int64_t start = (row * per_row) + wanted.begin;
  if (!blocks.nested) return blocks.scales.data<float>() + start;

  const NestedScales& nested = *blocks.nested;
  const uint8_t* codes = blocks.scales.data<uint8_t>() + start;
  const float* codebook = nested.codebook.data<float>();
  const int64_t first_index = nested.first_index + (row * nested.row_step) + wanted.begin;
  const float* group_scale = nested.group_scales.data<float>() + (first_index / nested.group_size);
  int64_t group_end = nested.group_size - (first_index % nested.group_size);
  for (int64_t i = 0; i < wanted.size(); group_end += nested.group_size) {
    const float scale = *group_scale++;
    const float offset = nested.offset;
    for (const int64_t end = std::min(group_end, wanted.size()); i < end; ++i) {
      buffer[i] = (codebook[codes[i]] * scale) + offset;
    }
  }
  return buffer;
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SHOAL_HAS_VECTORS

#endif  // guard
