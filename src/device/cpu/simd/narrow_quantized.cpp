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
#include "device/cpu/simd/common-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {
namespace {
#if SHOAL_HAS_VECTORS

using ShortTag = hn::Repartition<int16_t, CodeTag>;
using IntTag = hn::Repartition<int32_t, CodeTag>;
using SumTag = hn::Repartition<float, CodeTag>;
using Shorts = hn::Vec<ShortTag>;
using Ints = hn::Vec<IntTag>;
using Sums = hn::Vec<SumTag>;
constexpr ShortTag kShorts;
constexpr IntTag kInts;
constexpr SumTag kSums;
constexpr int64_t kSumLanes = hn::MaxLanes(kSums);

// Two products of a level and an activation fit 16 bits, and four such sums times a multiplier fit 32.
constexpr float kMaxActivation = 63;
constexpr float kMaxMultiplier = 16383;

#if HWY_ARCH_X86
// x86 multiplies unsigned bytes by signed ones, so levels are raised by this and the excess is taken off later.
constexpr int kLevelOffset = 128;

HWY_INLINE Shorts multiply_pairs(Codes levels, Codes activations) {
#if HWY_TARGET == HWY_SSE4
  return Shorts{_mm_maddubs_epi16(levels.raw, activations.raw)};
#else
  return Shorts{_mm256_maddubs_epi16(levels.raw, activations.raw)};
#endif
}
#else
constexpr int kLevelOffset = 0;

HWY_INLINE Shorts multiply_pairs(Codes levels, Codes activations) {
  const int8x16_t a = vreinterpretq_s8_u8(levels.raw);
  const int8x16_t b = vreinterpretq_s8_u8(activations.raw);
  return Shorts(vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
}
#endif

// The activations of one block. Index 0 goes with the high nibbles (even inputs), index 1 with the low ones.
struct PackedBlock {
  Grid<int16_t, 2, kBlockValues / 4> pairs;  // two signed bytes each
  Grid<int16_t, 2, kBlockValues / 4> multipliers;
};

// One token: a float `step` that scales it all, its blocks, and the sum of its integers under each scale.
class PackedToken {
 public:
  PackedToken() = default;
  PackedToken(const Product& product, int64_t token)
      : start_(product.packed + (token * bytes(product))), block_count_(product.input.cols / kBlockValues) {}

  static int64_t bytes(const Product& product) {
    constexpr int64_t kBytesPerBlock = sizeof(PackedBlock) + (2 * sizeof(float));
    return round_up(kCacheLineBytes + (product.input.cols / kBlockValues * kBytesPerBlock), kCacheLineBytes);
  }
  float& step() const { return *reinterpret_cast<float*>(start_); }
  PackedBlock* blocks() const { return reinterpret_cast<PackedBlock*>(start_ + kCacheLineBytes); }
  float* sums() const { return reinterpret_cast<float*>(blocks() + block_count_); }

 private:
  std::byte* start_ = nullptr;
  int64_t block_count_ = 0;
};

int64_t packed_bytes(const Product& product) { return product.input.rows * PackedToken::bytes(product); }

// Quantizes lane i of `first` and `second` as a pair. Returns the sums of the values that they now stand for.
HWY_INLINE Sums pack_pairs(Sums first, Sums second, int16_t* pairs, int16_t* multipliers) {
  const Sums largest = hn::Max(hn::Abs(first), hn::Abs(second));
  const Sums needed = hn::Ceil(hn::Mul(largest, hn::Set(kSums, 1 / kMaxActivation)));
  const Sums multiplier = hn::Max(needed, hn::Set(kSums, 1));
  const Sums inverse = hn::Div(hn::Set(kSums, 1), multiplier);
  const Ints low = hn::NearestInt(hn::Mul(first, inverse));
  const Ints high = hn::NearestInt(hn::Mul(second, inverse));
  const hn::Rebind<int16_t, IntTag> narrow;
  const Ints both = hn::Or(hn::ShiftLeft<8>(high), hn::And(low, hn::Set(kInts, 0xFF)));
  hn::StoreU(hn::DemoteTo(narrow, both), narrow, pairs);
  hn::StoreU(hn::DemoteTo(narrow, hn::NearestInt(multiplier)), narrow, multipliers);
  return hn::Mul(hn::ConvertTo(kSums, hn::Add(low, high)), multiplier);
}

void pack(const Product& product, Range tokens) {
  const int64_t span = product.piece->block_scales().span;
  const int64_t width = product.input.cols;
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    const float* input = product.input.row(token);
    const PackedToken packed(product, token);
    packed.step() = magnitudes_of(input, width).largest / (kMaxActivation * kMaxMultiplier);
    const Sums inverse = hn::Set(kSums, inverse_of(packed.step()));
    float* sums = packed.sums();
    for (int64_t start = 0; start < width; start += span) {
      Sums sum = hn::Zero(kSums);
      for (int64_t i = start; i < start + span; i += 4 * kSumLanes) {
        std::array<Sums, 4> x;
        hn::LoadInterleaved4(kSums, input + i, x[0], x[1], x[2], x[3]);
        PackedBlock& block = packed.blocks()[i / kBlockValues];
        const int64_t lane = i % kBlockValues / 4;
        SHOAL_UNROLL
        for (size_t odd = 0; odd < 2; ++odd) {
          sum = hn::Add(sum, pack_pairs(hn::Mul(x[odd], inverse), hn::Mul(x[odd + 2], inverse),
                                        &block.pairs[odd][lane], &block.multipliers[odd][lane]));
        }
      }
      *sums++ = sum_of(kSums, sum);
    }
  }
}

// Each lane sums eight neighbouring products.
HWY_INLINE Sums block_products(const std::array<Codes, 2>& levels, const PackedBlock& block, int64_t lane) {
  Ints sum = hn::Zero(kInts);
  Ints spare = hn::Zero(kInts);
  SHOAL_UNROLL
  for (size_t odd = 0; odd < 2; ++odd) {
    const Codes activations = hn::BitCast(kCodes, hn::Load(kShorts, &block.pairs[odd][lane]));
    sum = hn::ReorderWidenMulAccumulate(kInts, multiply_pairs(levels[odd], activations),
                                        hn::Load(kShorts, &block.multipliers[odd][lane]), sum, spare);
  }
  return hn::ConvertTo(kSums, hn::RearrangeToOddPlusEven(sum, spare));
}

// The scales for the codes from `byte` on, in a block whose own start at `scales`.
template <int64_t ScalesPerBlock>
HWY_INLINE Sums scale_vector(const float* scales, int64_t byte) {
  if constexpr (ScalesPerBlock == 1) return hn::Set(kSums, scales[0]);
  if constexpr (kCodeBytes == 16) return hn::Set(kSums, scales[byte / kCodeBytes]);
  return hn::IfThenElse(hn::FirstN(kSums, kSumLanes / 2), hn::Set(kSums, scales[0]), hn::Set(kSums, scales[1]));
}

// What kLevelOffset adds to a row's sum, spread over the lanes.
HWY_INLINE Sums offset_excess(const float* scales, const float* sums, int64_t count) {
  Sums excess = hn::Zero(kSums);
  if constexpr (kLevelOffset == 0) return excess;
  int64_t i = 0;
  for (; i + kSumLanes <= count; i += kSumLanes) {
    excess = hn::MulAdd(hn::LoadU(kSums, scales + i), hn::LoadU(kSums, sums + i), excess);
  }
  float rest = 0;
  for (; i < count; ++i) rest += scales[i] * sums[i];
  return hn::Mul(hn::Add(excess, hn::Set(kSums, rest / kSumLanes)), hn::Set(kSums, kLevelOffset));
}

HWY_INLINE Codes level_table(const ByteLevels& levels) {
  const Codes table = hn::LoadDup128(kCodes, reinterpret_cast<const uint8_t*>(levels.integers.data()));
  return hn::Add(table, hn::Set(kCodes, kLevelOffset));
}

// Rows `first_row`, `first_row + row_gap` and so on, times the tokens from `first_token`.
template <int64_t Rows, int64_t Tokens, int64_t ScalesPerBlock>
HWY_INLINE void multiply_tile(const Product& product, int64_t first_row, int64_t row_gap, int64_t first_token) {
  constexpr int64_t kBlockBytes = kBlockValues / 2;
  constexpr int64_t kRunBlocks = 128;  // whose scales are decoded together
  constexpr int64_t kPrefetchBytes = 1024;
  const MatrixPiece& piece = *product.piece;
  const BlockScales& blocks = piece.block_scales();
  const int64_t block_count = piece.width / kBlockValues;
  const Codes table = level_table(*product.byte_levels);
  const Codes low_nibble = hn::Set(kCodes, 15);

  std::array<PackedToken, Tokens> tokens;
  for (int64_t t = 0; t < Tokens; ++t) tokens[t] = PackedToken(product, first_token + t);
  std::array<const uint8_t*, Rows> codes;
  Grid<Sums, Rows, Tokens> totals;
  SHOAL_UNROLL
  for (int64_t r = 0; r < Rows; ++r) {
    codes[r] = piece.row_data(first_row + (r * row_gap));
    totals[r].fill(hn::Zero(kSums));
  }

  for (int64_t start = 0; start < block_count; start += kRunBlocks) {
    const int64_t end = std::min(start + kRunBlocks, block_count);
    const Range wanted = {start * ScalesPerBlock, end * ScalesPerBlock};
    HWY_ALIGN Grid<float, Rows, kRunBlocks * ScalesPerBlock> buffers;
    std::array<const float*, Rows> scales;
    SHOAL_UNROLL
    for (int64_t r = 0; r < Rows; ++r) {
      scales[r] = row_scales(piece, blocks, first_row + (r * row_gap), wanted, buffers[r].data());
    }
    for (int64_t byte = start * kBlockBytes; byte < end * kBlockBytes; byte += kCodeBytes) {
      const auto block = static_cast<uint64_t>(byte) / kBlockBytes;
      const int64_t within = kCodeBytes == kBlockBytes ? 0 : byte % kBlockBytes;
      SHOAL_UNROLL
      for (int64_t r = 0; r < Rows; ++r) {
        __builtin_prefetch(codes[r] + byte + kPrefetchBytes);
        const Codes both = hn::LoadU(kCodes, codes[r] + byte);
        const std::array<Codes, 2> levels = {hn::TableLookupBytes(table, hn::ShiftRight<4>(both)),
                                             hn::TableLookupBytes(table, hn::And(both, low_nibble))};
        const Sums scale = scale_vector<ScalesPerBlock>(scales[r] + ((block - start) * ScalesPerBlock), within);
        SHOAL_UNROLL
        for (int64_t t = 0; t < Tokens; ++t) {
          totals[r][t] = hn::MulAdd(block_products(levels, tokens[t].blocks()[block], within / 2), scale, totals[r][t]);
          pin_to_register(totals[r][t]);
        }
      }
    }
    SHOAL_UNROLL
    for (int64_t i = 0; i < Rows * Tokens; ++i) {
      const float* sums = tokens[i % Tokens].sums() + wanted.begin;
      Sums& total = totals[i / Tokens][i % Tokens];
      total = hn::Sub(total, offset_excess(scales[i / Tokens], sums, wanted.size()));
    }
  }

  SHOAL_UNROLL
  for (int64_t i = 0; i < Rows * Tokens; ++i) {
    const int64_t r = i / Tokens;
    const int64_t t = i % Tokens;
    const float step = tokens[t].step() * product.byte_levels->step;
    product.store(first_token + t, first_row + (r * row_gap), sum_of(kSums, totals[r][t]) * step);
  }
}

// A tile's rows lie far apart, so that each is part of one long stream for the memory prefetcher.
template <int64_t Rows, int64_t Tokens, int64_t ScalesPerBlock>
HWY_NOINLINE void multiply_rows(const Product& product, Range rows, int64_t first_token) {
  const int64_t gap = rows.size() / Rows;
  for (int64_t row = rows.begin; row < rows.begin + gap; ++row) {
    multiply_tile<Rows, Tokens, ScalesPerBlock>(product, row, gap, first_token);
  }
  for (int64_t row = rows.begin + (gap * Rows); row < rows.end; ++row) {
    multiply_tile<Rows, Tokens, ScalesPerBlock>(product, row, 0, first_token);
  }
}

template <int64_t ScalesPerBlock>
void multiply_tokens(const Product& product, Range rows) {
  int64_t token = 0;
  for (; token + 4 <= product.input.rows; token += 4) multiply_rows<2, 4, ScalesPerBlock>(product, rows, token);
  const int64_t rest = product.input.rows - token;
  if (rest == 3) multiply_rows<2, 3, ScalesPerBlock>(product, rows, token);
  if (rest == 2) multiply_rows<2, 2, ScalesPerBlock>(product, rows, token);
  if (rest == 1) multiply_rows<4, 1, ScalesPerBlock>(product, rows, token);
}

void multiply(const Product& product, Range rows) {
  if (product.piece->block_scales().span == kBlockValues) {
    multiply_tokens<1>(product, rows);
  } else {
    multiply_tokens<2>(product, rows);
  }
}

void install(Kernels& kernels) {
  kernels.narrow_quantized = {.packed_bytes = packed_bytes, .pack = pack, .row_multiple = 4, .multiply = multiply};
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
