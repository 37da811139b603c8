// Reads four 4-bit rows as 8-bit levels, for the narrow loops. Included once per instruction set.
#if defined(SHOAL_SIMD_NARROW_LEVELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_SIMD_NARROW_LEVELS_INL_H
#undef SHOAL_SIMD_NARROW_LEVELS_INL_H
#else
#define SHOAL_SIMD_NARROW_LEVELS_INL_H
#endif

#include "device/cpu/simd/bytes-inl.h"
#include "device/cpu/simd/narrow_matmul-inl.h"

#if SHOAL_HAS_VECTORS
HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {

// At most one block of a row's codes.
using CodeTag = hn::CappedTag<int32_t, kBlockWords>;
using Codes = hn::Vec<CodeTag>;
inline constexpr CodeTag kCodes;
inline constexpr int64_t kCodeWords = hn::MaxLanes(kCodes);

// These two classes give the levels and scales of four rows. Spans are at most a block here, and are counted
// from the last `seek`. `corrected` turns a sum of products with what `even` and `odd` give into the true
// one.

// `Scale` is as they are stored.
template <typename Scale>
class CodebookLevels : public LevelTable<CodeTag> {
 public:
  HWY_INLINE CodebookLevels(const Matmul& matmul, const ScaleTables& tables, const RowNumbers& rows)
      : LevelTable(*matmul.byte_codebook), scales_(tables, rows), span_bits_(tables.span_bits) {}

  HWY_INLINE void seek(Range columns) {
    first_scale_ = columns.begin >> span_bits_;
    scales_.seek(first_scale_);
  }
  HWY_INLINE bool has_long_spans() const { return int64_t{1} << span_bits_ == kBlockValues; }
  // In rising order.
  HWY_INLINE RowSums scales(int64_t span) { return scales_.at(first_scale_ + span); }
  static HWY_INLINE RowInts corrected(RowInts sums, int64_t /*span*/, int32_t correction) {
    return kLevelOffset != 0 ? hn::Add(sums, hn::Set(kRowInts, correction)) : sums;
  }

 private:
  FourRowScales<Scale> scales_;
  int span_bits_;
  int64_t first_scale_ = 0;
};

// Multiplies the codes as they are, and takes the zero points out of the sums.
class IntegerLevels {
 public:
  HWY_INLINE IntegerLevels(const Matmul& matmul, const SpanReader& reader, const RowNumbers& rows)
      : reader_(reader),
        rows_(rows),
        has_long_spans_(matmul.piece->block_scales().span >= kBlockValues),
        repeat_bits_(std::countr_zero<uint64_t>(ceil_div(matmul.piece->block_scales().span, kBlockValues))) {
    zero_codes_.fill(hn::Set(kRowInts, 8));
  }

  static HWY_INLINE Codes even(Codes codes) { return odd(hn::ShiftRight<4>(codes)); }
  static HWY_INLINE Codes odd(Codes codes) { return hn::And(codes, hn::Set(kCodes, 0x0F0F0F0F)); }

  HWY_INLINE void seek(Range columns) {
    chunk_.spans = reader_.spans_of(columns);
    reader_.read_scales(rows_, chunk_.spans, /*lane=*/0, chunk_.scales.data());
    skipped_ = (columns.begin - reader_.end_of(chunk_.spans.begin - 1)) / kBlockValues;
    if (!reader_.has_zero_points()) return;
    reader_.read_zero_points(rows_, chunk_.spans, /*lane=*/0, chunk_.zero_points.data());
    for (int64_t i = 0; i < chunk_.spans.size(); ++i) {
      const RowInts zero_points = hn::ConvertTo(kRowInts, hn::LoadU(kRowSums, chunk_.zero_points[i].data()));
      zero_codes_[i] = hn::Add(zero_points, hn::Set(kRowInts, 8));
    }
  }
  HWY_INLINE bool has_long_spans() const { return has_long_spans_; }
  HWY_INLINE RowSums scales(int64_t span) const {
    return hn::LoadU(kRowSums, chunk_.scales[index_of(span)].data());
  }
  HWY_INLINE RowInts corrected(RowInts sums, int64_t span, int32_t correction) const {
    const RowInts negated_sum = hn::ShiftRight<kCorrectionShift>(hn::Set(kRowInts, correction));
    return hn::Add(sums, hn::Mul(zero_codes_[index_of(span)], negated_sum));
  }

 private:
  HWY_INLINE int64_t index_of(int64_t span) const { return (skipped_ + span) >> repeat_bits_; }

  const SpanReader& reader_;
  const RowNumbers& rows_;
  bool has_long_spans_;
  int repeat_bits_;      // log2 of the blocks that share a scale
  int64_t skipped_ = 0;  // those of the first that lie before the columns
  ChunkSpans<kNarrowRows> chunk_;
  std::array<RowInts, kMaxChunkSpans> zero_codes_;
};

// Four rows, and a place in them from which blocks and groups are counted.
template <typename Levels>
class NarrowRows : public Levels {
 public:
  template <typename Tables>
  HWY_INLINE NarrowRows(const Matmul& matmul, const Tables& tables, const RowNumbers& rows)
      : Levels(matmul, tables, rows) {
    SHOAL_UNROLL
    for (int64_t r = 0; r < kNarrowRows; ++r)
      codes_[r] = matmul.piece->values.data<uint8_t>() + (rows[r] * matmul.piece->width / 2);
  }

  HWY_INLINE void move_to(Range columns) {
    first_byte_ = columns.begin >> 1;
    this->seek(columns);
  }

  // Calls finish(block, sums) with each token's sums over the two groups of each block.
  // `products(block, token, word, even, odd)` multiplies a vector of levels, from that word of the block on.
  template <int64_t Tokens, typename Products, typename Finish>
  HWY_INLINE void sum_blocks(int64_t count, const Products& products, const Finish& finish) const {
    // Finishing waits for a long chain of instructions. A block later, it holds up no others.
    auto waiting = sum_block<Tokens>(0, products);
    for (int64_t block = 1; block < count; ++block) {
      const auto sums = sum_block<Tokens>(block, products);
      finish(block - 1, as_groups(waiting));
      waiting = sums;
    }
    finish(count - 1, as_groups(waiting));
  }

  // The same for one group and token. `products(even, odd)` gets the group in each 128-bit block.
  template <typename Products>
  HWY_INLINE RowInts sum_group(int64_t group, const Products& products) const {
    return lowest_block(sum_words<1>(
        [&](const uint8_t* row)
            HWY_ATTR { return hn::LoadDup128(kBytes, row + first_byte_ + (4 * kGroupWords * group)); },
        [&](int64_t /*token*/, Codes even, Codes odd) HWY_ATTR { return products(even, odd); })[0]);
  }

 private:
  static constexpr hn::Repartition<uint8_t, CodeTag> kBytes = {};

  template <size_t Tokens>
  using BlockSums = Grid<Codes, kBlockWords / kCodeWords, Tokens>;

  static HWY_INLINE RowInts lowest_block(Codes lanes) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    return hn::LowerHalf(kRowInts, lanes);
#else
    return lanes;
#endif
  }

  template <size_t Tokens>
  static HWY_INLINE Grid<RowInts, Tokens, 2> as_groups(const BlockSums<Tokens>& sums) {
    Grid<RowInts, Tokens, 2> groups;
    SHOAL_UNROLL
    for (size_t t = 0; t < Tokens; ++t) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
      groups[t] = {lowest_block(sums[0][t]), hn::UpperHalf(kRowInts, sums[0][t])};
#else
      groups[t] = {sums[0][t], sums[1][t]};
#endif
    }
    return groups;
  }

  template <int64_t Tokens, typename Products>
  HWY_INLINE BlockSums<Tokens> sum_block(int64_t block, const Products& products) const {
    constexpr int64_t kPrefetchBytes = 1024;
    const int64_t first_byte = first_byte_ + (4 * kBlockWords * block);
    SHOAL_UNROLL
    for (const uint8_t* row : codes_) __builtin_prefetch(row + first_byte + kPrefetchBytes);
    BlockSums<Tokens> sums;
    SHOAL_UNROLL
    for (int64_t word = 0; word < kBlockWords; word += kCodeWords) {
      sums[word / kCodeWords] = sum_words<Tokens>(
          [&](const uint8_t* row) HWY_ATTR { return hn::LoadU(kBytes, row + first_byte + (4 * word)); },
          [&](int64_t t, Codes even, Codes odd) HWY_ATTR { return products(block, t, word, even, odd); });
    }
    return sums;
  }

  // Each 128-bit block of a result has the four rows' sums over that block.
  template <int64_t Tokens, typename Load, typename Products>
  HWY_INLINE std::array<Codes, Tokens> sum_words(const Load& load, const Products& products) const {
    std::array<Codes, Tokens> sums;
    SHOAL_UNROLL
    for (int64_t r = 0; r < kNarrowRows; r += 2) {
      const Codes first = hn::BitCast(kCodes, load(codes_[r]));
      const Codes second = hn::BitCast(kCodes, load(codes_[r + 1]));
      const std::array<Codes, 4> levels = {this->even(first), this->odd(first), this->even(second),
                                           this->odd(second)};
      SHOAL_UNROLL
      for (int64_t t = 0; t < Tokens; ++t) {
        const Codes pair =
            fold<int32_t>(products(t, levels[0], levels[1]), products(t, levels[2], levels[3]), Adding());
        sums[t] = r == 0 ? pair : fold<int64_t>(sums[t], pair, Adding());
        pin_to_register(sums[t]);
      }
    }
    return sums;
  }

  std::array<const uint8_t*, kNarrowRows> codes_;
  int64_t first_byte_ = 0;
};

// What the arithmetics for 4-bit weights have in common.
struct LevelArithmetic {
  using Panel = LevelPanel;
  static constexpr int64_t kChunkValues = kByteChunkValues;

  // Both are for one block, given the instructions for one vector of codes and one token.
  // Loading and looking up a vector of codes is six instructions.
  static constexpr MatmulCost narrow_cost(double products) {
    constexpr double kScale = 3;
    constexpr double kFolding = 2.25;
    constexpr double kVectors = double{kBlockWords} / kCodeWords;
    return {kScale + (6 * kVectors), (products + kFolding) * kVectors};
  }
  static constexpr MatmulCost panel_cost(double products) {
    constexpr double kScale = 5;
    constexpr double kStoringAndLoading = 4;
    constexpr double kVectors = double{kBlockWords} / kLanes;
    return {kScale + ((6 + kTransposeCost + kStoringAndLoading) * kVectors), products * kVectors};
  }

  template <typename Use>
  static HWY_INLINE void with_rows(const Matmul& matmul, const Use& use) {
    if (matmul.piece->block_scales().codes == CodeType::int4) {
      const SpanReader reader(*matmul.piece);
      use([&](const RowNumbers& rows) HWY_ATTR { return NarrowRows<IntegerLevels>(matmul, reader, rows); });
      return;
    }
    const ScaleTables tables(*matmul.piece);
    if (tables.is_nested()) {
      use([&](const RowNumbers& rows)
              HWY_ATTR { return NarrowRows<CodebookLevels<uint8_t>>(matmul, tables, rows); });
    } else {
      use([&](const RowNumbers& rows)
              HWY_ATTR { return NarrowRows<CodebookLevels<float>>(matmul, tables, rows); });
    }
  }
};

}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif  // SHOAL_HAS_VECTORS

#endif  // guard
