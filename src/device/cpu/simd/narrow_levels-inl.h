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

// A vector of a row's codes is half a block, a whole one or two. A step takes one block, or those two.
inline constexpr int64_t kStepBlocks = ceil_div(kLanes, kBlockWords);
inline constexpr int64_t kStepVectors = ceil_div(kBlockWords, kLanes);

// A vector of what goes with a step's codes. If the step has two blocks, `second` is the other's.
HWY_INLINE Ints load_step(const void* first, [[maybe_unused]] const void* second) {
#if HWY_TARGET == HWY_AVX3
  const hn::Repartition<uint8_t, IntTag> bytes;
  const hn::Half<decltype(bytes)> half;
  return hn::BitCast(kInts, hn::Combine(bytes, hn::LoadU(half, static_cast<const uint8_t*>(second)),
                                        hn::LoadU(half, static_cast<const uint8_t*>(first))));
#else
  return load_words(first);
#endif
}

// These two classes give the levels and scales of four rows. Spans are at most a block here, and are counted
// from the last `seek`. `corrected` turns a sum of products with what `even` and `odd` give into the true
// one.

// `Scale` is as they are stored.
template <typename Scale>
class CodebookLevels : public LevelTable<IntTag> {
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

  static HWY_INLINE Ints even(Ints codes) { return odd(hn::ShiftRight<4>(codes)); }
  static HWY_INLINE Ints odd(Ints codes) { return hn::And(codes, hn::Set(kInts, 0x0F0F0F0F)); }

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
  // `products(first, last, token, word, even, odd)` multiplies a vector of levels: those of the step from
  // block `first` to block `last`, from that word on.
  template <int64_t Tokens, typename Products, typename Finish>
  HWY_INLINE void sum_blocks(int64_t count, const Products& products, const Finish& finish) const {
    const auto finish_step = [&](int64_t first, const StepSums<Tokens>& sums) HWY_ATTR {
      finish(first, as_groups<0>(sums));
      if constexpr (kStepBlocks > 1) finish(first + 1, as_groups<1>(sums));
    };
    const int64_t whole = count / kStepBlocks * kStepBlocks;
    if (kStepBlocks == 1 || whole > 0) {
      // Finishing waits for a long chain of instructions. A step later, it holds up no others.
      auto waiting = sum_step<Tokens, kStepBlocks>(0, products);
      for (int64_t block = kStepBlocks; block < whole; block += kStepBlocks) {
        const auto sums = sum_step<Tokens, kStepBlocks>(block, products);
        finish_step(block - kStepBlocks, waiting);
        waiting = sums;
      }
      finish_step(whole - kStepBlocks, waiting);
    }
    if (whole < count) finish(whole, as_groups<0>(sum_step<Tokens, 1>(whole, products)));
  }

  // The same for one group and token. `products(even, odd)` gets the group in each 128-bit block.
  template <typename Products>
  HWY_INLINE RowInts sum_group(int64_t group, const Products& products) const {
    return part_of<0>(sum_words<1>(
        [&](const uint8_t* row)
            HWY_ATTR { return hn::LoadDup128(kBytes, row + first_byte_ + (4 * kGroupWords * group)); },
        [&](int64_t /*token*/, Ints even, Ints odd) HWY_ATTR { return products(even, odd); })[0]);
  }

 private:
  static constexpr hn::Repartition<uint8_t, IntTag> kBytes = {};

  template <size_t Tokens>
  using StepSums = Grid<Ints, kStepVectors, Tokens>;

  // Of its 128-bit blocks.
  template <int kIndex>
  static HWY_INLINE RowInts part_of(Ints lanes) {
#if HWY_TARGET == HWY_AVX3
    return {_mm512_maskz_extracti32x4_epi32(0xF, lanes.raw, kIndex)};
#elif HWY_TARGET == HWY_AVX2
    return kIndex == 0 ? hn::LowerHalf(kRowInts, lanes) : hn::UpperHalf(kRowInts, lanes);
#else
    return lanes;
#endif
  }

  template <int kBlock, size_t Tokens>
  static HWY_INLINE Grid<RowInts, Tokens, 2> as_groups(const StepSums<Tokens>& sums) {
    Grid<RowInts, Tokens, 2> groups;
    SHOAL_UNROLL
    for (size_t t = 0; t < Tokens; ++t) {
      groups[t] = {part_of<2 * kBlock>(sums.front()[t]), part_of<(2 * kBlock) + 1>(sums.back()[t])};
    }
    return groups;
  }

  // Of kBlocks, which may be half a step.
  template <int64_t Tokens, int64_t kBlocks, typename Products>
  HWY_INLINE StepSums<Tokens> sum_step(int64_t block, const Products& products) const {
    constexpr int64_t kPrefetchBytes = 1024;
    const int64_t first_byte = first_byte_ + (4 * kBlockWords * block);
    SHOAL_UNROLL
    for (const uint8_t* row : codes_) __builtin_prefetch(row + first_byte + kPrefetchBytes);
    StepSums<Tokens> sums;
    SHOAL_UNROLL
    for (int64_t word = 0; word < kBlockWords; word += kLanes) {
      sums[word / kLanes] = sum_words<Tokens>(
          [&](const uint8_t* row) HWY_ATTR {
            const uint8_t* first = row + first_byte + (4 * word);
            Ints codes = kBlocks == kStepBlocks ? load_words(first) : load_step(first, first);
            if constexpr (kStepBlocks > 1)
              pin_to_register(codes);  // or it is loaded twice, across two cache lines
            return codes;
          },
          [&](int64_t t, Ints even, Ints odd)
              HWY_ATTR { return products(block, block + kBlocks - 1, t, word, even, odd); });
    }
    return sums;
  }

  // Each 128-bit block of a result has the four rows' sums over that block.
  template <int64_t Tokens, typename Load, typename Products>
  HWY_INLINE std::array<Ints, Tokens> sum_words(const Load& load, const Products& products) const {
    std::array<Ints, Tokens> sums;
    SHOAL_UNROLL
    for (int64_t r = 0; r < kNarrowRows; r += 2) {
      const Ints first = hn::BitCast(kInts, load(codes_[r]));
      const Ints second = hn::BitCast(kInts, load(codes_[r + 1]));
      const std::array<Ints, 4> levels = {this->even(first), this->odd(first), this->even(second),
                                          this->odd(second)};
      SHOAL_UNROLL
      for (int64_t t = 0; t < Tokens; ++t) {
        const Ints pair =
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
    constexpr double kVectors = double{kBlockWords} / kLanes;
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
