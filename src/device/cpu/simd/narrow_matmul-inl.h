// The loops of a matrix multiplication for a few tokens, straight from the checkpoint's own layout. Included
// once per instruction set.
//
// They spare a panel's transposition, and pay for it with sums across lanes. Those are sums of integers, so
// the results are the panel's, to the bit.
//
// Besides what PanelMatmul needs, an `Arithmetic` has:
//   kNarrowCost
//   with_rows(matmul, use)      calls use(make), where make(numbers) gives what reads those four rows
//   multiply_narrow<Tokens>(rows, columns, tile, sums)    adds to the four rows' sums for each token
#if defined(SHOAL_SIMD_NARROW_MATMUL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_SIMD_NARROW_MATMUL_INL_H
#undef SHOAL_SIMD_NARROW_MATMUL_INL_H
#else
#define SHOAL_SIMD_NARROW_MATMUL_INL_H
#endif

#include "device/cpu/simd/panel_matmul-inl.h"

#if SHOAL_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

inline constexpr int64_t kNarrowRows = 4;
using RowNumbers = std::array<int64_t, kNarrowRows>;

// A lane for each row.
using RowTag = hn::FixedTag<float, kNarrowRows>;
using RowIntTag = hn::RebindToSigned<RowTag>;
using RowSums = hn::Vec<RowTag>;
using RowInts = hn::Vec<RowIntTag>;
inline constexpr RowTag kRowSums;
inline constexpr RowIntTag kRowInts;

// Within each 128-bit block, combines the halves of two vectors of int32 and interleaves them by `Unit`.
// Folding two rows by int32, and two such pairs by int64, leaves a lane for each row.
template <typename Unit, typename Vector, typename Combine>
HWY_INLINE Vector fold(Vector first, Vector second, const Combine& combine) {
  const hn::DFromV<Vector> ints;
  const hn::Repartition<Unit, decltype(ints)> units;
  const auto a = hn::BitCast(units, first);
  const auto b = hn::BitCast(units, second);
  return combine(hn::BitCast(ints, hn::InterleaveLower(units, a, b)),
                 hn::BitCast(ints, hn::InterleaveUpper(units, a, b)));
}

struct Adding {
  template <typename Vector>
  HWY_INLINE Vector operator()(Vector a, Vector b) const {
    return hn::Add(a, b);
  }
};

// Takes the narrow loops or the panel's, whichever cost less.
template <typename Arithmetic>
class NarrowOrPanel {
 public:
  static MatmulKernel kernel() {
    MatmulKernel made = PanelMatmul<Arithmetic>::kernel();
    made.multiply = multiply;
    return made;
  }

 private:
  // One token is limited by memory alone, which the narrow loops read best.
  static constexpr int64_t max_narrow_tokens() {
    int64_t most = 1;
    while (most < Arithmetic::kTileTokens &&
           Arithmetic::kNarrowCost.of(most + 1) < Arithmetic::kPanelCost.of(most + 1))
      ++most;
    return most;
  }

  template <int64_t Tokens, typename Rows>
  static HWY_INLINE void multiply_four(const Matmul& matmul, const PackedTokens<Arithmetic>& packed,
                                       const RowNumbers& numbers, Rows rows) {
    std::array<RowSums, Tokens> sums;
    sums.fill(hn::Zero(kRowSums));
    Grid<double, Tokens, kNarrowRows> exact_sums = {};
    std::array<float, kNarrowRows> terms;
    for (int64_t chunk = 0; chunk < packed.chunk_count(); ++chunk) {
      const Range columns = packed.columns_of(chunk);
      if (columns.empty()) continue;
      Arithmetic::template multiply_narrow<Tokens>(rows, columns, packed.tile(chunk, 0), sums);
      if (!matmul.is_exact()) continue;
      SHOAL_UNROLL
      for (int64_t t = 0; t < Tokens; ++t) {
        hn::StoreU(std::exchange(sums[t], hn::Zero(kRowSums)), kRowSums, terms.data());
        add_on_grid(terms, exact_sums[t]);
      }
    }
    SHOAL_UNROLL
    for (int64_t t = 0; t < Tokens; ++t) {
      hn::StoreU(sums[t], kRowSums, terms.data());
      for (int64_t r = 0; r < kNarrowRows; ++r) {
        matmul.is_exact() ? matmul.store_exact(t, numbers[r], exact_sums[t][r])
                          : matmul.store(t, numbers[r], terms[r]);
      }
    }
  }

  // The four rows lie far apart, so that each is part of one long stream for the memory prefetcher.
  template <int64_t Tokens, typename MakeRows>
  static HWY_NOINLINE HWY_FLATTEN void multiply_narrow(const Matmul& shared, Range rows,
                                                       const MakeRows& make_rows) {
    const Matmul matmul = shared;  // which no store can change
    const PackedTokens<Arithmetic> packed(matmul);
    const int64_t gap = ceil_div(rows.size(), kNarrowRows);
    for (int64_t first = rows.begin; first < rows.begin + gap; ++first) {
      RowNumbers numbers;
      for (int64_t r = 0; r < kNarrowRows; ++r) numbers[r] = std::min(first + (r * gap), rows.end - 1);
      multiply_four<Tokens>(matmul, packed, numbers, make_rows(numbers));
    }
  }

  template <int64_t Tokens = max_narrow_tokens()>
  static void multiply(const Matmul& matmul, Range rows) {
    if constexpr (Tokens == 0) {
      PanelMatmul<Arithmetic>::multiply(matmul, rows);
    } else if (matmul.input.rows != Tokens || matmul.piece->bits() == 8) {  // only a panel widens those
      multiply<Tokens - 1>(matmul, rows);
    } else {
      Arithmetic::with_rows(
          matmul, [&](const auto& make_rows) HWY_ATTR { multiply_narrow<Tokens>(matmul, rows, make_rows); });
    }
  }
};

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SHOAL_HAS_VECTORS

#endif  // guard
