// The loops of a matrix multiplication for up to three tokens, with AVX-512. Included once per instruction
// set.
//
// A vector of rows is transposed as for a panel, but multiplied while it is still in registers, and memory is
// asked for evenly all the while. The results are the panel's, to the bit.
//
// Besides what NarrowOrPanel needs, an `Arithmetic` has:
//   multiply_direct<Tokens>(rows, tile, sums)    adds a chunk of DirectRows to each token's sums
#if defined(SHOAL_SIMD_DIRECT_MATMUL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_SIMD_DIRECT_MATMUL_INL_H
#undef SHOAL_SIMD_DIRECT_MATMUL_INL_H
#else
#define SHOAL_SIMD_DIRECT_MATMUL_INL_H
#endif

#include "device/cpu/simd/narrow_levels-inl.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// One transposition takes so many groups of each row.
inline constexpr int64_t kStepGroups = kLanes / kGroupWords;

// One chunk of a vector of rows.
template <typename LevelsOf>
struct DirectRows {
  HWY_INLINE int64_t group_count() const { return 2 * stored.bytes / kGroupValues; }
  HWY_INLINE Floats scales_of(int64_t group) const { return load_floats(scales[group >> group_bits].data()); }

  // These two call use(group, word of the group, its even and odd levels). The first counts groups from
  // `first`.
  template <typename Use>
  HWY_INLINE void read_step(int64_t first, const Use& use) const {
    const int64_t byte = first * kGroupValues / 2;
    const uint8_t* later = coming + (kLanes * byte);
    transpose(stored.first + byte, stored.stride, [&](int64_t word, Ints codes) HWY_ATTR {
      __builtin_prefetch(later + (word * kCacheLineBytes));
      use(word / kGroupWords, word % kGroupWords, levels_of(first + (word / kGroupWords), codes));
    });
  }
  template <typename Use>
  HWY_INLINE void read_group(int64_t group, const Use& use) const {
    const std::array<Ints, 4> words =
        load_byte_columns(stored.first + (group * kGroupValues / 2), stored.stride);
    SHOAL_UNROLL
    for (int64_t word = 0; word < kGroupWords; ++word) use(word, levels_of(group, words[word]));
  }

  StoredRows stored;
  const uint8_t* coming;  // the chunk's share of the next rows, which is fetched in the order of its bytes
  const ChunkScales<kLanes>& scales;
  int group_bits;  // log2 of the groups in a span
  const LevelsOf& levels_of;
};

// The narrow loops and the panel take whatever this leaves.
template <typename Arithmetic>
class DirectMatmul {
 public:
  static MatmulKernel kernel() {
    MatmulKernel made = PanelMatmul<Arithmetic>::kernel();
    made.multiply = multiply;
    return made;
  }

 private:
  // One token of longer rows is faster in the narrow loops, since two vectors of them no longer fit in L1.
  static constexpr int64_t kMaxWidthForOneToken = 2048;

  // Nested scales are few, so they go on into L1.
  static HWY_INLINE void prefetch_next_scales(const MatrixPiece& piece, int64_t row) {
    if (piece.block_scales().codes != CodeType::codebook4) return;
    const ScaleTables tables(piece);
    if (!tables.is_nested()) return;
    for (int64_t byte = 0; byte < kLanes * tables.per_row; byte += kCacheLineBytes)
      __builtin_prefetch(tables.of_row<uint8_t>(row + kLanes) + byte);
    const int64_t group =
        (tables.first_index + ((row + (4 * kLanes)) * tables.row_step)) >> tables.group_bits;
    __builtin_prefetch(tables.groups + group + kLanes);
  }

  template <int64_t Tokens>
  static HWY_INLINE void multiply_vector(const Matmul& matmul, const PackedTokens<Arithmetic>& packed,
                                         int64_t row, const uint8_t* coming) {
    const MatrixPiece& piece = *matmul.piece;
    const int64_t stride = piece.width / 2;
    const int group_bits = piece.block_scales().span >= kBlockValues ? 1 : 0;
    std::array<Floats, Tokens> sums;
    sums.fill(hn::Zero(kFloats));
    Grid<double, Tokens, kLanes> exact_sums;
    if (matmul.is_exact()) exact_sums = {};
    std::array<float, kLanes> terms;
    ChunkScales<kLanes> scales;
    prefetch_next_scales(piece, row);
    for (int64_t chunk = 0; chunk < packed.chunk_count(); ++chunk) {
      const Range columns = packed.columns_of(chunk);
      if (columns.empty()) continue;
      prefetch_scales<kLanes>(piece, row + (2 * kLanes), columns);
      const StoredRows stored = {piece.values.data<uint8_t>() + (row * stride) + (columns.begin / 2), stride,
                                 columns.size() / 2};
      read_chunk(matmul, {row, row + kLanes}, columns, scales,
                 [&]<typename LevelsOf>(int64_t /*vector*/, const LevelsOf& levels_of) HWY_ATTR {
                   const DirectRows<LevelsOf> rows = {stored, coming + (kLanes * columns.begin / 2), scales,
                                                      group_bits, levels_of};
                   Arithmetic::template multiply_direct<Tokens>(rows, packed.tile(chunk, 0), sums);
                 });
      if (!matmul.is_exact()) continue;
      SHOAL_UNROLL
      for (int64_t t = 0; t < Tokens; ++t) {
        hn::StoreU(std::exchange(sums[t], hn::Zero(kFloats)), kFloats, terms.data());
        add_on_grid(terms, exact_sums[t]);
      }
    }
    SHOAL_UNROLL
    for (int64_t t = 0; t < Tokens; ++t) {
      if (matmul.is_exact()) {
        for (int64_t r = 0; r < kLanes; ++r) matmul.store_exact(t, row + r, exact_sums[t][r]);
      } else {
        store_rows(matmul, t, row, sums[t]);
      }
    }
  }

  template <int64_t Tokens>
  static HWY_NOINLINE HWY_FLATTEN void multiply_vectors(const Matmul& shared, Range rows) {
    const Matmul matmul = shared;  // which no store can change
    const PackedTokens<Arithmetic> packed(matmul);
    const MatrixPiece& piece = *matmul.piece;
    const auto codes_of = [&](int64_t row) { return piece.values.data<uint8_t>() + (row * piece.width / 2); };
    prefetch_scales<2 * kLanes>(piece, rows.begin, {0, piece.width});
    for (int64_t byte = 0; byte < kLanes * piece.width / 2; byte += kCacheLineBytes)
      __builtin_prefetch(codes_of(rows.begin) + byte);
    for (int64_t row = rows.begin; row < rows.end; row += kLanes)
      multiply_vector<Tokens>(matmul, packed, row, codes_of(std::min(row + kLanes, rows.end - kLanes)));
  }

  static void multiply(const Matmul& matmul, Range rows) {
    const MatrixPiece& piece = *matmul.piece;
    constexpr std::array kByTokens = {multiply_vectors<1>, multiply_vectors<2>, multiply_vectors<3>};
    const int64_t tokens = matmul.input.rows;
    if (tokens == 1 ? piece.width <= kMaxWidthForOneToken : tokens <= std::ssize(kByTokens)) {
      // A step may read a block past the end of a chunk, which the piece's last row does not have.
      const bool has_whole_steps = !matmul.is_exact() && piece.width % (kStepGroups * kGroupValues) == 0;
      const int64_t end = std::min(rows.end, piece.rows - (has_whole_steps ? 0 : 1));
      const Range direct = {rows.begin, rows.begin + ((end - rows.begin) / kLanes * kLanes)};
      if (!direct.empty()) kByTokens[tokens - 1](matmul, direct);
      rows.begin = direct.end;
    }
    if (!rows.empty()) NarrowOrPanel<Arithmetic>::kernel().multiply(matmul, rows);
  }
};

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // HWY_TARGET == HWY_AVX3

#endif  // guard
