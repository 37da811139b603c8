// Reads the scales of whole vectors of rows of codebook4, with AVX-512 a vector at a time. Included once per
// instruction set.
#if defined(SHOAL_SIMD_WIDE_SCALES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_SIMD_WIDE_SCALES_INL_H
#undef SHOAL_SIMD_WIDE_SCALES_INL_H
#else
#define SHOAL_SIMD_WIDE_SCALES_INL_H
#endif

#include "device/cpu/simd/panel-inl.h"
#include "device/cpu/simd/scales-inl.h"

#if SHOAL_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3

// table[the lowest bits of each index], for a table of kSize. Permutations are faster than a gather.
template <int kSize>
HWY_INLINE __m512 look_up(const float* table, __m512i indices) {
  if constexpr (kSize == 2 * kLanes) {
    return _mm512_permutex2var_ps(_mm512_loadu_ps(table), indices, _mm512_loadu_ps(table + kLanes));
  } else {
    return _mm512_mask_blend_ps(_mm512_test_epi32_mask(indices, _mm512_set1_epi32(kSize / 2)),
                                look_up<kSize / 2>(table, indices),
                                look_up<kSize / 2>(table + (kSize / 2), indices));
  }
}

// Lane i of word j has the bytes from 4j on of row i.
HWY_INLINE std::array<Ints, 4> load_byte_columns(const uint8_t* first, int64_t stride) {
  const auto rows_from = [&](int64_t row) HWY_ATTR {
    const auto load = [&](int64_t block) HWY_ATTR {
      return _mm_loadu_si128(reinterpret_cast<const __m128i*>(first + ((row + (4 * block)) * stride)));
    };
    const __m512i two = _mm512_inserti32x4(_mm512_zextsi128_si512(load(0)), load(1), 1);
    return Ints{_mm512_inserti32x4(_mm512_inserti32x4(two, load(2), 2), load(3), 3)};
  };
  const auto [a, b, c, d] = Quad{rows_from(0), rows_from(1), rows_from(2), rows_from(3)}.transposed();
  return {a, b, c, d};
}

// These two take a vector of rows from `row` on, and write their scales from `lane` on.
template <size_t kRows>
HWY_INLINE void read_nested_vector(const ScaleTables& tables, int64_t row, Range indices, int64_t lane,
                                   RowFloats<kRows>* HWY_RESTRICT scales) {
  const std::array<Ints, 4> words =
      load_byte_columns(tables.of_row<uint8_t>(row) + indices.begin, tables.per_row);
  const int64_t first = tables.first_index + (row * tables.row_step) + indices.begin;
  const int64_t in_group = first & ((int64_t{1} << tables.group_bits) - 1);
  const int64_t groups =
      ((in_group + ((kLanes - 1) * tables.row_step) + indices.size() - 1) >> tables.group_bits) + 1;
  const auto present = static_cast<uint32_t>((uint64_t{1} << groups) - 1);
  const float* factors = tables.groups + (first >> tables.group_bits);
  const __m512 low = _mm512_maskz_loadu_ps(static_cast<__mmask16>(present), factors);
  const __m512 high = _mm512_maskz_loadu_ps(static_cast<__mmask16>(present >> kLanes), factors + kLanes);
  Ints places = hn::Add(hn::Mul(hn::Iota(kInts, 0), hn::Set(kInts, static_cast<int32_t>(tables.row_step))),
                        hn::Set(kInts, static_cast<int32_t>(in_group)));
  const Ints group_bits = hn::Set(kInts, tables.group_bits);
  Ints codes = words[0];
  for (int64_t i = 0; i < indices.size(); ++i) {
    codes = i % 4 == 0 ? words[i / 4] : hn::ShiftRight<8>(codes);
    const Floats level = {look_up<kScaleCodebookSize>(tables.codebook, codes.raw)};
    const Floats factor = {_mm512_permutex2var_ps(low, hn::Shr(places, group_bits).raw, high)};
    hn::StoreU(hn::Add(hn::Mul(level, factor), hn::Set(kFloats, tables.offset)), kFloats, &scales[i][lane]);
    places = hn::Add(places, hn::Set(kInts, 1));
  }
}

template <size_t kRows>
HWY_INLINE void read_plain_vector(const ScaleTables& tables, int64_t row, Range indices, int64_t lane,
                                  RowFloats<kRows>* HWY_RESTRICT scales) {
  transpose(reinterpret_cast<const uint8_t*>(tables.of_row<float>(row) + indices.begin),
            tables.per_row * int64_t{sizeof(float)}, [&](int64_t i, Ints bits) HWY_ATTR {
              hn::StoreU(hn::BitCast(kFloats, bits), kFloats, &scales[i][lane]);
            });
}

// As `read_scales`, with room for kLanes elements. It reads so many of each row, which the piece's last rows
// lack.
template <size_t kRows>
HWY_INLINE void read_row_vectors(const MatrixPiece& piece, Range rows, Range columns,
                                 RowFloats<kRows>* HWY_RESTRICT scales) {
  constexpr int kMaxGroupBits = 24;  // so that places fit a lane
  const ScaleTables tables(piece);
  const Range indices = {columns.begin >> tables.span_bits, columns.end >> tables.span_bits};
  const bool is_inside = ((rows.begin + int64_t{kRows} - 1) * tables.per_row) + indices.begin + kLanes <=
                         piece.rows * tables.per_row;
  const bool has_few_groups =
      tables.group_bits <= kMaxGroupBits &&
      (((kLanes - 1) * tables.row_step) + kLanes) >> tables.group_bits < (2 * kLanes) - 1;
  if (HWY_UNLIKELY(!is_inside || !has_few_groups)) {
    read_scales(piece, rows, columns, scales);
    return;
  }
  for (int64_t lane = 0; lane < int64_t{kRows}; lane += kLanes) {
    if (tables.is_nested()) {
      read_nested_vector(tables, rows.begin + lane, indices, lane, scales);
    } else {
      read_plain_vector(tables, rows.begin + lane, indices, lane, scales);
    }
  }
}

#else

template <size_t kRows>
HWY_INLINE void read_row_vectors(const MatrixPiece& piece, Range rows, Range columns,
                                 RowFloats<kRows>* HWY_RESTRICT scales) {
  read_scales(piece, rows, columns, scales);
}

#endif

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SHOAL_HAS_VECTORS

#endif  // guard
