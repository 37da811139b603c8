// Turns a few rows of a checkpoint's matrix on their side, so that vectors run across rows. Included once per
// instruction set.
#if defined(SHOAL_SIMD_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_SIMD_PANEL_INL_H
#undef SHOAL_SIMD_PANEL_INL_H
#else
#define SHOAL_SIMD_PANEL_INL_H
#endif

#include <bit>

#include "device/cpu/simd/common-inl.h"

#if SHOAL_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

using IntTag = hn::RebindToSigned<FloatTag>;
using ShortTag = hn::Repartition<int16_t, FloatTag>;
using Ints = hn::Vec<IntTag>;
inline constexpr IntTag kInts;
inline constexpr ShortTag kShorts;

inline constexpr int64_t kVectorBytes = 4 * kLanes;
inline constexpr int64_t kRowVectors = HWY_TARGET == HWY_NEON ? 4 : 2;
inline constexpr int64_t kPanelRows = kRowVectors * kLanes;
inline constexpr double kTransposeCost = std::countr_zero<uint64_t>(kLanes);  // in instructions per vector

// Something of each row of a panel.
template <typename T>
struct alignas(kVectorBytes) Column {
  using Tag = hn::Rebind<T, FloatTag>;

  HWY_INLINE hn::Vec<Tag> load(int64_t vector) const { return hn::Load(Tag(), &rows[vector * kLanes]); }
  HWY_INLINE void store(int64_t vector, hn::Vec<Tag> values) {
    hn::Store(values, Tag(), &rows[vector * kLanes]);
  }

  std::array<T, kPanelRows> rows;
};

// The stored bytes of one chunk of a panel's rows. Each row can be read up to a whole number of vectors.
struct StoredRows {
  const uint8_t* first = nullptr;
  int64_t stride = 0;
  int64_t bytes = 0;
};

// Fetches a later chunk a little at a time, so that the memory works while the multipliers do.
class Prefetcher {
 public:
  HWY_INLINE explicit Prefetcher(StoredRows rows)
      : rows_(rows), end_(rows.first + (kPanelRows * rows.stride)) {}

  HWY_INLINE void fetch_rows(int64_t count) {
    for (; count > 0 && rows_.first != end_; --count, rows_.first += rows_.stride) {
      for (int64_t byte = 0; byte < rows_.bytes; byte += kCacheLineBytes) {
        __builtin_prefetch(rows_.first + byte + kCacheLineBytes - 1, 0, 2);
      }
    }
  }

 private:
  StoredRows rows_;
  const uint8_t* end_;
};

HWY_INLINE Ints load_words(const void* address) {
  return hn::BitCast(kInts,
                     hn::LoadU(hn::Repartition<uint8_t, IntTag>(), static_cast<const uint8_t*>(address)));
}

// Four vectors, whose 128-bit blocks each hold a 4 x 4 matrix of words.
struct Quad {
  static HWY_INLINE Quad load_transposed(const uint8_t* first, int64_t stride) {
    const auto row = [&](int64_t index) HWY_ATTR {
      Ints words = load_words(first + (index * stride));
      pin_to_register(words);  // or it is loaded twice
      return words;
    };
    return Quad{row(0), row(1), row(2), row(3)}.transposed();
  }

  HWY_INLINE Quad transposed() const {
    const hn::Repartition<int64_t, IntTag> pairs;
    const auto low_ab = hn::BitCast(pairs, hn::InterleaveLower(kInts, a, b));
    const auto high_ab = hn::BitCast(pairs, hn::InterleaveUpper(kInts, a, b));
    const auto low_cd = hn::BitCast(pairs, hn::InterleaveLower(kInts, c, d));
    const auto high_cd = hn::BitCast(pairs, hn::InterleaveUpper(kInts, c, d));
    return {hn::BitCast(kInts, hn::InterleaveLower(pairs, low_ab, low_cd)),
            hn::BitCast(kInts, hn::InterleaveUpper(pairs, low_ab, low_cd)),
            hn::BitCast(kInts, hn::InterleaveLower(pairs, high_ab, high_cd)),
            hn::BitCast(kInts, hn::InterleaveUpper(pairs, high_ab, high_cd))};
  }

  Ints a, b, c, d;
};

// Of the 128-bit blocks of both vectors, `first` gets the even ones and `second` the odd ones.
HWY_INLINE void deal_blocks(Ints& first, Ints& second) {
#if HWY_TARGET == HWY_AVX3
  const Ints even = {_mm512_maskz_shuffle_i32x4(0xFFFF, first.raw, second.raw, 0x88)};
  second = {_mm512_maskz_shuffle_i32x4(0xFFFF, first.raw, second.raw, 0xDD)};
#else
  const Ints even = hn::ConcatLowerLower(kInts, second, first);
  second = hn::ConcatUpperUpper(kInts, second, first);
#endif
  first = even;
}

HWY_INLINE void deal_blocks(Quad& first, Quad& second) {
  deal_blocks(first.a, second.a);
  deal_blocks(first.b, second.b);
  deal_blocks(first.c, second.c);
  deal_blocks(first.d, second.d);
}

// Calls use(j, words) for each j, where lane i of `words` is the 32-bit word j of row i.
template <typename Use>
HWY_INLINE void transpose(const uint8_t* first, int64_t stride, const Use& use) {
  const auto load = [&](int64_t row)
                        HWY_ATTR { return Quad::load_transposed(first + (row * stride), stride); };
  const auto use_quad = [&](int64_t word, const Quad& quad) HWY_ATTR {
    use(word, quad.a);
    use(word + 1, quad.b);
    use(word + 2, quad.c);
    use(word + 3, quad.d);
  };
  Quad top = load(0);
  if constexpr (kLanes > 4) {
    Quad second = load(4);
    deal_blocks(top, second);
    if constexpr (kLanes > 8) {
      Quad third = load(8);
      Quad fourth = load(12);
      deal_blocks(third, fourth);
      deal_blocks(top, third);
      deal_blocks(second, fourth);
      use_quad(8, third);
      use_quad(12, fourth);
    }
    use_quad(4, second);
  }
  use_quad(0, top);
}

// Calls use(word, values) for the 32-bit words of one vector of rows, and for up to kLanes - 1 more.
template <typename Use>
HWY_INLINE HWY_FLATTEN void for_each_word(StoredRows rows, int64_t vector, const Use& use) {
  const uint8_t* first = rows.first + (vector * kLanes * rows.stride);
  for (int64_t word = 0; 4 * word < rows.bytes; word += kLanes) {
    transpose(first + (4 * word), rows.stride, [&](int64_t i, Ints words) HWY_ATTR { use(word + i, words); });
  }
}

// The two 16-bit floats in each word.
template <typename T>
HWY_INLINE std::array<Floats, 2> widen_pairs(Ints words) {
  if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
    return {hn::BitCast(kFloats, hn::ShiftLeft<16>(words)),
            hn::BitCast(kFloats, hn::And(words, hn::Set(kInts, ~0xFFFF)))};
  } else {
    const hn::Rebind<int16_t, FloatTag> half;
    const hn::Rebind<T, FloatTag> stored;
    const auto both = hn::BitCast(kShorts, words);
    const Floats lower = hn::PromoteTo(kFloats, hn::BitCast(stored, hn::LowerHalf(half, both)));
    const Floats upper = hn::PromoteTo(kFloats, hn::BitCast(stored, hn::UpperHalf(half, both)));
    return {hn::ConcatEven(kFloats, upper, lower), hn::ConcatOdd(kFloats, upper, lower)};
  }
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SHOAL_HAS_VECTORS

#endif  // guard
