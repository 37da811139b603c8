// Reads the scales of a few rows of codebook4 side by side. Included once per instruction set.
#if defined(SHOAL_SIMD_SCALES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_SIMD_SCALES_INL_H
#undef SHOAL_SIMD_SCALES_INL_H
#else
#define SHOAL_SIMD_SCALES_INL_H
#endif

#include <bit>

#include "device/cpu/simd/spans-inl.h"

#if SHOAL_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// Where a piece's scales are. Spans and groups are powers of two.
struct ScaleTables {
  explicit HWY_INLINE ScaleTables(const MatrixPiece& piece)
      : ScaleTables(piece.block_scales(), piece.width) {}
  HWY_INLINE ScaleTables(const BlockScales& blocks, int64_t width)
      : stored(blocks.scales.data()),
        span_bits(std::countr_zero<uint64_t>(blocks.span)),
        per_row(width >> span_bits) {
    if (!blocks.nested) return;
    codebook = blocks.nested->codebook.data<float>();
    groups = blocks.nested->group_scales.data<float>();
    offset = blocks.nested->offset;
    group_bits = std::countr_zero<uint64_t>(blocks.nested->group_size);
    first_index = blocks.nested->first_index;
    row_step = blocks.nested->row_step;
  }

  HWY_INLINE bool is_nested() const { return codebook != nullptr; }
  // T is uint8_t if they are nested, else float.
  template <typename T>
  HWY_INLINE const T* of_row(int64_t row) const {
    return reinterpret_cast<const T*>(stored) + (row * per_row);
  }
  // These two for scale `index` of a row.
  HWY_INLINE float group_scale(int64_t row, int64_t index) const {
    return groups[(first_index + (row * row_step) + index) >> group_bits];
  }
  HWY_INLINE int64_t group_end(int64_t row, int64_t index) const {
    return index + 1 + (~(first_index + (row * row_step) + index) & ((int64_t{1} << group_bits) - 1));
  }

  const std::byte* stored;
  int span_bits;
  int64_t per_row;
  // As in NestedScales.
  const float* codebook = nullptr;
  const float* groups = nullptr;
  float offset = 0;
  int group_bits = 0;
  int64_t first_index = 0;
  int64_t row_step = 0;
};

// The scales of four rows, as decode_row has them. T is as in ScaleTables.
template <typename T>
class FourRowScales {
 public:
  using Tag = hn::FixedTag<float, 4>;

  HWY_INLINE FourRowScales(const ScaleTables& tables, const std::array<int64_t, 4>& rows)
      : factors_(hn::Zero(kTag)),
        offset_(hn::Set(kTag, tables.offset)),
        tables_(tables),
        rows_(rows),
        codebook_(tables.codebook) {
    SHOAL_UNROLL
    for (size_t r = 0; r < 4; ++r) stored_[r] = tables.of_row<T>(rows[r]);
  }

  HWY_INLINE hn::Vec<Tag> at(int64_t index) {
    if constexpr (std::is_same_v<T, float>) {
      return gather([&](size_t r) { return stored_[r][index]; });
    } else {
      if (HWY_UNLIKELY(index >= valid_.end)) renew(index);
      return hn::Add(hn::Mul(gather([&](size_t r) { return codebook_[stored_[r][index]]; }), factors_),
                     offset_);
    }
  }
  // Before a run of `at` from this index on, unless it is the first.
  HWY_INLINE void seek(int64_t index) {
    if (index < valid_.begin) valid_ = {};
    SHOAL_UNROLL
    for (const T* row : stored_) __builtin_prefetch(row + index + (4 * kCacheLineBytes / sizeof(T)));
  }

 private:
  static constexpr Tag kTag = {};

  template <typename ValueOf>
  static HWY_INLINE hn::Vec<Tag> gather(const ValueOf& value_of) {
    hn::Vec<Tag> values = hn::Zero(kTag);
    values.raw = decltype(values.raw){value_of(0), value_of(1), value_of(2), value_of(3)};
    return values;
  }

  HWY_INLINE void renew(int64_t index) {
    factors_ = gather([&](size_t r) { return tables_.group_scale(rows_[r], index); });
    valid_ = {index, tables_.per_row};
    SHOAL_UNROLL
    for (const int64_t row : rows_) valid_.end = std::min(valid_.end, tables_.group_end(row, index));
  }

  hn::Vec<Tag> factors_;
  hn::Vec<Tag> offset_;
  const ScaleTables& tables_;
  const std::array<int64_t, 4>& rows_;
  const float* codebook_;
  std::array<const T*, 4> stored_;
  Range valid_;  // the indices that have these factors
};

// Writes an element for each scale that some whole blocks of `columns` have. If there are too few `rows`, the
// last is repeated.
template <size_t kRows>
HWY_INLINE void read_scales(const MatrixPiece& piece, Range rows, Range columns,
                            std::array<float, kRows>* HWY_RESTRICT scales) {
  const ScaleTables tables(piece);
  const int64_t first = columns.begin >> tables.span_bits;
  const int64_t count = columns.size() >> tables.span_bits;
  const auto read = [&]<typename T>(T /*type*/) HWY_ATTR {
    _Pragma("GCC unroll 1") for (int64_t r = 0; r < int64_t{kRows}; r += 4) {
      const std::array<int64_t, 4> numbers = four_of(rows, r);
      FourRowScales<T> four(tables, numbers);
      _Pragma("GCC unroll 2") for (int64_t i = 0; i < count; ++i) {
        hn::StoreU(four.at(first + i), typename FourRowScales<T>::Tag(), &scales[i][r]);
      }
    }
  };
  tables.is_nested() ? read(uint8_t()) : read(float());
}

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SHOAL_HAS_VECTORS

#endif  // guard
