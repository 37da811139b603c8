// 4-bit weights times a few tokens, straight from the checkpoint's own layout.
//
// A byte shuffle turns codes into 8-bit levels. Each pair of activations is two 7-bit integers times a 14-bit
// multiplier of its own, which rides on the widening multiplication that the sum needs anyway. An outlier
// thus costs the precision of one neighbour rather than of a whole block.

#include "device/cpu/simd/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/simd/narrow_quantized.cpp"
#include <hwy/foreach_target.h>
// The headers below must follow foreach_target.h.
#include "device/cpu/simd/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {
namespace {
#if SHOAL_HAS_VECTORS

constexpr int64_t kPrefetchBytes = 1024;

// Two products of a level and an activation fit 16 bits, and four such sums times a multiplier fit 32.
constexpr float kMaxActivation = 63;
constexpr float kMaxMultiplier = 16383;

// The activations of one block. Index 0 goes with the high nibbles (even inputs), index 1 with the low ones.
struct PackedBlock {
  Grid<int16_t, 2, kBlockValues / 4> pairs;  // two signed bytes each
  Grid<int16_t, 2, kBlockValues / 4> multipliers;
  std::array<int32_t, kBlockValues / 8> corrections;  // for kLevelOffset, per eight inputs
};

// One token is the float that scales each segment, in cache lines of their own, and then each segment's
// blocks. A block that two segments share is there for both.
int64_t steps_bytes(const Matmul& matmul) {
  return round_up(matmul.segment_count * int64_t{sizeof(float)}, kCacheLineBytes);
}
int64_t token_bytes(const Matmul& matmul) {
  const int64_t blocks = (matmul.input.cols / kBlockValues) + matmul.segment_count - 1;
  return round_up(steps_bytes(matmul) + (blocks * int64_t{sizeof(PackedBlock)}), kCacheLineBytes);
}
float* steps_of(const Matmul& matmul, int64_t token) {
  return reinterpret_cast<float*>(matmul.packed + (token * token_bytes(matmul)));
}
PackedBlock* blocks_of(const Matmul& matmul, int64_t token) {
  return reinterpret_cast<PackedBlock*>(matmul.packed + (token * token_bytes(matmul)) + steps_bytes(matmul));
}
int64_t packed_bytes(const Matmul& matmul) { return matmul.input.rows * token_bytes(matmul); }
HWY_INLINE Range blocks_under(Range columns) {
  return {static_cast<int64_t>(static_cast<uint64_t>(columns.begin) / kBlockValues),
          static_cast<int64_t>(static_cast<uint64_t>(columns.end + kBlockValues - 1) / kBlockValues)};
}

// One vector's worth of a block's activations.
struct Activations {
  std::array<Codes, 2> pairs;
  std::array<Shorts, 2> multipliers;

  // `byte` counts the block's codes.
  static HWY_INLINE Activations load(const PackedBlock& block, int64_t byte) {
    return {{hn::BitCast(kCodes, hn::Load(kShorts, &block.pairs[0][byte / 2])),
             hn::BitCast(kCodes, hn::Load(kShorts, &block.pairs[1][byte / 2]))},
            {hn::Load(kShorts, &block.multipliers[0][byte / 2]),
             hn::Load(kShorts, &block.multipliers[1][byte / 2])}};
  }

  // Each lane adds eight neighbouring products to `sum`.
  template <bool kVnni = false>
  HWY_INLINE Ints times(const std::array<Codes, 2>& codebook, Ints sum) const {
    if constexpr (kVnni) {
      add_pairs_by_vnni(multiply_pairs(codebook[0], pairs[0]), multipliers[0], sum);
      add_pairs_by_vnni(multiply_pairs(codebook[1], pairs[1]), multipliers[1], sum);
      return sum;
    }
    Ints spare = hn::Zero(kInts);
    sum = hn::ReorderWidenMulAccumulate(kInts, multiply_pairs(codebook[0], pairs[0]), multipliers[0], sum,
                                        spare);
    sum = hn::ReorderWidenMulAccumulate(kInts, multiply_pairs(codebook[1], pairs[1]), multipliers[1], sum,
                                        spare);
    return hn::RearrangeToOddPlusEven(sum, spare);
  }
};

// Quantizes lane i of `first` and `second` as a pair.
HWY_INLINE void pack_pairs(Sums first, Sums second, int16_t* pairs, int16_t* multipliers) {
  const Sums largest = hn::Max(hn::Abs(first), hn::Abs(second));
  const Sums needed = hn::Ceil(hn::Mul(largest, hn::Set(kSums, 1 / kMaxActivation)));
  const Sums multiplier = hn::Max(needed, hn::Set(kSums, 1));
  const Sums inverse = hn::Div(hn::Set(kSums, 1), multiplier);
  store_byte_pairs(hn::NearestInt(hn::Mul(first, inverse)), hn::NearestInt(hn::Mul(second, inverse)), pairs);
  store_shorts(hn::NearestInt(multiplier), multipliers);
}

HWY_INLINE void pack_block(const float* input, Sums inverse_step, PackedBlock& block) {
  for (int64_t lane = 0; lane < kBlockValues / 4; lane += kSumLanes) {
    std::array<Sums, 4> x;
    hn::LoadInterleaved4(kSums, input + (4 * lane), x[0], x[1], x[2], x[3]);
    SHOAL_UNROLL
    for (size_t odd = 0; odd < 2; ++odd) {
      pack_pairs(hn::Mul(x[odd], inverse_step), hn::Mul(x[odd + 2], inverse_step), &block.pairs[odd][lane],
                 &block.multipliers[odd][lane]);
    }
  }
  const Codes offset = hn::Set(kCodes, kLevelOffset);
  for (int64_t byte = 0; byte < kBlockBytes; byte += kCodeBytes) {
    const Ints excess = Activations::load(block, byte).times({offset, offset}, hn::Zero(kInts));
    hn::Store(hn::Neg(excess), kInts, &block.corrections[byte / 4]);
  }
}

// Returns the block after the segment's last.
HWY_INLINE PackedBlock* pack_segment(const float* input, Range columns, float& step, PackedBlock* packed) {
  step = magnitudes_of(input + columns.begin, columns.size()).largest / (kMaxActivation * kMaxMultiplier);
  const Range blocks = blocks_under(columns);
  for (int64_t first = blocks.begin * kBlockValues; first < columns.end; first += kBlockValues) {
    const Range own = {std::max(first, columns.begin), std::min(first + kBlockValues, columns.end)};
    const float* values = input + first;
    std::array<float, kBlockValues> padded;
    if (own.size() < kBlockValues) {
      padded = {};
      std::copy(input + own.begin, input + own.end, &padded[own.begin - first]);
      values = padded.data();
    }
    pack_block(values, hn::Set(kSums, inverse_of(step)), *packed++);
  }
  return packed;
}

void pack(const Matmul& matmul, Range tokens) {
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    PackedBlock* packed = blocks_of(matmul, token);
    for (int64_t index = 0; index < matmul.segment_count; ++index) {
      packed = pack_segment(matmul.input.row(token), matmul.segment(index), steps_of(matmul, token)[index],
                            packed);
    }
  }
}

// These two read a row's scales. They hold from the one they were made at up to `end`.
struct PlainScales {
  const float* scales;
  int64_t end;

  static HWY_INLINE PlainScales from(const BlockScales& blocks, int64_t per_row, int64_t row,
                                     int64_t /*first*/) {
    return {blocks.scales.data<float>() + (row * per_row), per_row};
  }
  HWY_INLINE Sums at(int64_t index, const float* /*codebook*/, Sums /*offset*/) const {
    return hn::Set(kSums, scales[index]);
  }
};

// Decoding these between the products is faster than a pass of its own, during which no weights would stream.
struct GroupScales {
  const uint8_t* codes;
  int64_t end;
  Sums group_scale = hn::Zero(kSums);

  static HWY_INLINE GroupScales from(const BlockScales& blocks, int64_t per_row, int64_t row, int64_t first) {
    const NestedScales& nested = *blocks.nested;  // NOLINT(bugprone-unchecked-optional-access): see multiply
    const int64_t index = nested.first_index + (row * nested.row_step) + first;
    const uint8_t* codes = blocks.scales.data<uint8_t>() + (row * per_row);
    const int64_t end = std::min(first + nested.group_size - (index % nested.group_size), per_row);
    for (int64_t ahead = first; ahead < end; ahead += kCacheLineBytes)
      __builtin_prefetch(codes + ahead + (kPrefetchBytes / 4));
    return {codes, end, hn::Set(kSums, nested.group_scales.data<float>()[index / nested.group_size])};
  }
  HWY_INLINE Sums at(int64_t index, const float* codebook, Sums offset) const {
    return hn::MulAdd(hn::Set(kSums, codebook[codes[index]]), group_scale, offset);
  }
};

// Rows `first_row`, `first_row + row_gap` and so on, times the tokens from `first_token`.
template <int64_t Rows, int64_t Tokens, typename Scales, bool kVnni>
class Tile {
 public:
  HWY_INLINE Tile(const Matmul& matmul, int64_t first_row, int64_t row_gap, int64_t first_token)
      : table_(level_table(*matmul.byte_codebook)),
        matmul_(matmul),
        blocks_(matmul.piece->block_scales()),
        scale_offset_(hn::Set(kSums, blocks_.nested ? blocks_.nested->offset : 0)),
        scale_codebook_(blocks_.nested ? blocks_.nested->codebook.data<float>() : nullptr),
        first_row_(first_row),
        row_gap_(row_gap),
        first_token_(first_token),
        codes_(matmul.piece->row_data(first_row)),
        codes_gap_(row_gap * matmul.piece->row_bytes()),
        packed_(blocks_of(matmul, first_token)),
        token_gap_(token_bytes(matmul)) {}

  HWY_INLINE void multiply() {
    const Totals totals = sum_over(blocks_under(matmul_.segment(0)));
    SHOAL_UNROLL
    for (int64_t i = 0; i < Rows * Tokens; ++i) {
      const float step = *steps_of(matmul_, token_of(i)) * matmul_.byte_codebook->step;
      matmul_.store(token_of(i), row_of(i), sum_of(kSums, totals[i]) * step);
    }
  }

  HWY_INLINE void multiply_exactly() {
    std::array<ExactSum<SumTag>, Rows * Tokens> sums = {};
    const float* steps = steps_of(matmul_, first_token_);
    for (int64_t index = 0; index < matmul_.segment_count; ++index) {
      const Totals totals = sum_over(blocks_under(matmul_.segment(index)));
      SHOAL_UNROLL
      for (int64_t i = 0; i < Rows * Tokens; ++i) {
        sums[i].add(totals[i], of_token(steps, i % Tokens)[index] * matmul_.byte_codebook->step);
      }
    }
    for (int64_t i = 0; i < Rows * Tokens; ++i) matmul_.store_exact(token_of(i), row_of(i), sums[i].total());
  }

 private:
  using Totals = std::array<Sums, Rows * Tokens>;

  HWY_INLINE int64_t token_of(int64_t total) const { return first_token_ + (total % Tokens); }
  HWY_INLINE int64_t row_of(int64_t total) const { return first_row_ + (total / Tokens * row_gap_); }
  template <typename T>
  HWY_INLINE const T* of_token(const T* of_first, int64_t token) const {
    return reinterpret_cast<const T*>(reinterpret_cast<const std::byte*>(of_first) + (token * token_gap_));
  }

  HWY_INLINE void renew_scales(int64_t block) {
    const int64_t per_row = matmul_.piece->width / kBlockValues;
    scales_end_ = per_row;
    SHOAL_UNROLL
    for (int64_t r = 0; r < Rows; ++r) {
      scales_[r] = Scales::from(blocks_, per_row, first_row_ + (r * row_gap_), block);
      scales_end_ = std::min(scales_end_, scales_[r].end);
    }
  }

  HWY_INLINE Totals sum_over(Range blocks) {
    Totals totals;
    SHOAL_UNROLL
    for (int64_t i = 0; i < Rows * Tokens; ++i) totals[i] = hn::Zero(kSums);
    for (int64_t block = blocks.begin; block < blocks.end;) {
      if (block >= scales_end_) renew_scales(block);
      for (const int64_t end = std::min(scales_end_, blocks.end); block < end; ++block, ++packed_) {
        SHOAL_UNROLL
        for (int64_t byte = 0; byte < kBlockBytes; byte += kCodeBytes) add(block, byte, totals);
      }
    }
    return totals;
  }

  HWY_INLINE void add(int64_t block, int64_t byte, Totals& totals) const {
    SHOAL_UNROLL
    for (int64_t r = 0; r < Rows; ++r) {
      const uint8_t* codes = codes_ + (block * kBlockBytes) + (r * codes_gap_);
      __builtin_prefetch(codes + kPrefetchBytes);
      const std::array<Codes, 2> codebook = look_up_levels(table_, codes + byte);
      const Sums scale = scales_[r].at(block, scale_codebook_, scale_offset_);
      SHOAL_UNROLL
      for (int64_t t = 0; t < Tokens; ++t) {
        const PackedBlock& packed = *of_token(packed_, t);
        const Ints sum = Activations::load(packed, byte)
                             .template times<kVnni>(codebook, hn::Load(kInts, &packed.corrections[byte / 4]));
        totals[(r * Tokens) + t] = hn::MulAdd(hn::ConvertTo(kSums, sum), scale, totals[(r * Tokens) + t]);
      }
    }
  }

  Codes table_;
  const Matmul& matmul_;
  const BlockScales& blocks_;
  Sums scale_offset_;
  const float* scale_codebook_;
  int64_t first_row_;
  int64_t row_gap_;
  int64_t first_token_;
  const uint8_t* codes_;
  int64_t codes_gap_;
  const PackedBlock* packed_;  // the first token's next
  int64_t token_gap_;          // in bytes
  std::array<Scales, Rows> scales_ = {};
  int64_t scales_end_ = 0;  // the block from which they are out of date
};

// A tile's rows lie far apart, so that each is part of one long stream for the memory prefetcher. Those left
// over are a tile each.
template <int64_t Rows, int64_t Tokens, typename Scales, bool kVnni, bool kExact>
HWY_NOINLINE void multiply_rows(const Matmul& matmul, Range rows, int64_t first_token) {
  const int64_t gap = rows.size() / Rows;
  for (int64_t index = 0; index < gap + (rows.size() % Rows); ++index) {
    Tile<Rows, Tokens, Scales, kVnni> tile(matmul, rows.begin + index + (index < gap ? 0 : gap * (Rows - 1)),
                                           index < gap ? gap : 0, first_token);
    if constexpr (kExact) {
      tile.multiply_exactly();
    } else {
      tile.multiply();
    }
  }
}

template <typename Scales, bool kVnni, bool kExact>
void multiply_tokens(const Matmul& matmul, Range rows) {
  constexpr int64_t kRows = HWY_TARGET == HWY_AVX3 ? 4 : 2;  // for several tokens, as the registers allow
  constexpr std::array kByTokenCount = {
      multiply_rows<4, 1, Scales, kVnni, kExact>, multiply_rows<kRows, 2, Scales, kVnni, kExact>,
      multiply_rows<kRows, 3, Scales, kVnni, kExact>, multiply_rows<kRows, 4, Scales, kVnni, kExact>};
  for (int64_t token = 0; token < matmul.input.rows; token += 4) {
    kByTokenCount[std::min<int64_t>(matmul.input.rows - token, 4) - 1](matmul, rows, token);
  }
}

template <bool kVnni>
void multiply(const Matmul& matmul, Range rows) {
  constexpr std::array kPlain = {multiply_tokens<PlainScales, kVnni, false>,
                                 multiply_tokens<PlainScales, kVnni, true>};
  constexpr std::array kNested = {multiply_tokens<GroupScales, kVnni, false>,
                                  multiply_tokens<GroupScales, kVnni, true>};
  (matmul.piece->block_scales().nested ? kNested : kPlain)[matmul.is_exact() ? 1 : 0](matmul, rows);
}

void install(Kernels& kernels) {
  kernels.narrow_quantized = {.packed_bytes = packed_bytes,
                              .pack = pack,
                              .row_multiple = 4,
                              .multiply = kernels.uses_vnni ? multiply<kMayHaveVnni> : multiply<false>};
}

#else
void install(Kernels& /*kernels*/) {}
#endif
}  // namespace
}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::cpu {
HWY_EXPORT(install);
void install_narrow_quantized(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace shoal::cpu
#endif
