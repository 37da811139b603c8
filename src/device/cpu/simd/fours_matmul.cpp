// 4-bit weights on x86 without VNNI, whose products of bytes are added up in 16 bits.
//
// Each run of four activations is bytes under a multiplier of its own, such that neither the positive nor the
// negative ones add up to more than 128. Their four products then fit 16 bits, and the multiplier rides on
// the widening multiplication that the sum needs anyway. An outlier costs the precision of only three
// neighbours.

#include "device/cpu/simd/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/simd/fours_matmul.cpp"
#include <hwy/foreach_target.h>
// The headers below must follow foreach_target.h.
#include "device/cpu/simd/narrow_levels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {
namespace {
#if SHOAL_HAS_VECTORS && HWY_ARCH_X86

class BoundedFours : public LevelArithmetic {
 public:
  static constexpr int64_t kTileTokens = HWY_TARGET == HWY_AVX3 ? 8 : 4;  // as the registers allow
  static constexpr MatmulCost kPanelCost = panel_cost(6);
  static constexpr MatmulCost kNarrowCost = narrow_cost(5.25);

  // A tile is [block][token].
  static int64_t tile_bytes(int64_t values, int64_t tokens) {
    return values / kBlockValues * tokens * int64_t{sizeof(Block)};
  }

  static void pack(const Matmul& matmul, const float* values, int64_t count, TilePlace place,
                   std::byte* tile) {
    const bool has_long_spans = matmul.piece->block_scales().span >= kBlockValues;
    const float level_step = matmul.byte_codebook->step;
    Block* block = reinterpret_cast<Block*>(tile) + place.index;
    for (const float* end = values + count; values != end; values += kBlockValues, block += place.tokens) {
      if (has_long_spans) {
        pack_span<kBlockValues>(values, 0, level_step, *block);
      } else {
        for (const int64_t half : {0, 1}) pack_span<kGroupValues>(values, half, level_step, *block);
      }
    }
  }

  template <int64_t Tokens>
  static void multiply(const Panel& panel, const std::byte* tile, int64_t count,
                       Column<float>* HWY_RESTRICT sums, Prefetcher& prefetcher) {
    const auto* blocks = reinterpret_cast<const Block*>(tile);
    const auto* levels = panel.levels.data();
    const auto* scales = panel.scales.data();
    const int64_t span_words = panel.span / 8;
    for (const auto* end = levels + (count / 8); levels != end; blocks += Tokens) {
      prefetcher.fetch_rows(kPanelRows / 8);
      for (int64_t word = 0, span = 0; word < kBlockWords; ++span, ++scales) {
        Grid<Ints, Tokens, kRowVectors> totals;
        SHOAL_UNROLL
        for (int64_t t = 0; t < Tokens; ++t) totals[t].fill(hn::Set(kInts, blocks[t].corrections[span]));
        for (const int64_t last = word + span_words; word < last; word += kGroupWords) {
          SHOAL_UNROLL
          for (int64_t i = 0; i < kGroupWords; ++i) add_word<Tokens>(*levels++, blocks, word + i, totals);
        }
        SHOAL_UNROLL
        for (int64_t t = 0; t < Tokens; ++t) add_scaled(totals[t], *scales, blocks[t].steps[span], sums[t]);
      }
    }
  }

  template <int64_t Tokens, typename Rows>
  static HWY_INLINE void multiply_narrow(Rows& rows, Range columns, const std::byte* tile,
                                         std::array<RowSums, Tokens>& sums) {
    const int64_t count = columns.size();
    rows.move_to(columns);
    const auto* blocks = reinterpret_cast<const Block*>(tile);
    const auto products = [&](int64_t first, int64_t last, int64_t t, int64_t word, Ints even,
                              Ints odd) HWY_ATTR {
      const Block& low = blocks[(first * Tokens) + t];
      const Block& high = blocks[(last * Tokens) + t];
      const auto runs =
          hn::Add(multiply_byte_pairs(even, load_step(&low.bytes[0][word], &high.bytes[0][word])),
                  multiply_byte_pairs(odd, load_step(&low.bytes[1][word], &high.bytes[1][word])));
      return multiply_short_pairs(hn::BitCast(kInts, runs),
                                  load_step(&low.multipliers[word], &high.multipliers[word]));
    };
    const auto finish = [&](int64_t index, const Grid<RowInts, Tokens, 2>& groups) HWY_ATTR {
      const auto add_span = [&](int64_t span, int64_t half, const auto& total_of) HWY_ATTR {
        const RowSums scales = rows.scales(span);
        SHOAL_UNROLL
        for (int64_t t = 0; t < Tokens; ++t) {
          const Block& block = blocks[(index * Tokens) + t];
          const RowInts total = rows.corrected(total_of(groups[t]), span, block.corrections[half]);
          sums[t] = add_scaled(kRowSums, total, scales, block.steps[half], sums[t]);
        }
      };
      if (HWY_LIKELY(rows.has_long_spans())) {
        add_span(index, 0, [](const auto& both) HWY_ATTR { return hn::Add(both[0], both[1]); });
        return;
      }
      SHOAL_UNROLL
      for (int64_t half = 0; half < 2; ++half) {
        add_span((2 * index) + half, half, [&](const auto& both) HWY_ATTR { return both[half]; });
      }
    };
    rows.template sum_blocks<Tokens>(count / kBlockValues, products, finish);
  }

 private:
  // This leaves room for rounding, and four equal inputs exact. A block's 16 runs, each times its multiplier,
  // fit 32 bits.
  static constexpr float kMaxSum = 124;
  static constexpr float kMaxMultiplier = 4095;

  struct Block {
    ByteWords<kBlockWords> bytes;
    std::array<int32_t, kBlockWords> multipliers;  // 16 bits for each run
    // For each span of a weight's scale, which is the block or half of it.
    std::array<int32_t, 2> corrections;
    std::array<float, 2> steps;
  };

  // The larger of each run's positive and negative sums.
  static HWY_INLINE hn::Vec<FourTag> larger_sums(const Fours& x) {
    const auto magnitudes =
        hn::Add(hn::Add(hn::Abs(x[0]), hn::Abs(x[1])), hn::Add(hn::Abs(x[2]), hn::Abs(x[3])));
    const auto sum = hn::Add(hn::Add(x[0], x[1]), hn::Add(x[2], x[3]));
    return hn::Mul(hn::Add(magnitudes, hn::Abs(sum)), hn::Set(kFours, 0.5F));
  }

  template <int64_t kSpan>
  static HWY_INLINE void pack_span(const float* block_values, int64_t span, float level_step, Block& block) {
    constexpr int64_t kParts = kSpan / (4 * kFourLanes);
    std::array<Fours, kParts> x;
    std::array<hn::Vec<FourTag>, kParts> bounds;
    auto largest = hn::Zero(kFours);
    auto faults = hn::Zero(kFours);  // NaN if an input is not finite
    SHOAL_UNROLL
    for (int64_t part = 0; part < kParts; ++part) {
      x[part] = load_fours(block_values + (span * kSpan) + (4 * kFourLanes * part));
      bounds[part] = larger_sums(x[part]);
      largest = hn::Max(largest, bounds[part]);
      faults = hn::MulAdd(bounds[part], hn::Zero(kFours), faults);
    }
    const float step = hn::GetLane(hn::MaxOfLanes(kFours, largest)) * (1 / (kMaxSum * kMaxMultiplier));
    const auto inverse = hn::Set(kFours, inverse_of(step));
    auto total = hn::Zero(kFourInts);
    SHOAL_UNROLL
    for (int64_t part = 0; part < kParts; ++part) {
      const int64_t word = ((span * kSpan) + (4 * kFourLanes * part)) / 8;
      const auto needed = hn::Mul(hn::Mul(bounds[part], inverse), hn::Set(kFours, 1 / kMaxSum));
      const auto multipliers = hn::Max(hn::Ceil(needed), hn::Set(kFours, 1));
      store_halves(hn::NearestInt(multipliers), &block.multipliers[word]);
      const auto sums = round_fours(x[part], hn::Div(inverse, multipliers), word, block.bytes);
      total = hn::Add(total, hn::Mul(sums, hn::NearestInt(multipliers)));
    }
    block.corrections[span] = correction_for(total);
    block.steps[span] = (step * level_step) + sum_of(kFours, faults);
  }

  template <int64_t Tokens>
  static HWY_INLINE void add_word(const std::array<Column<int32_t>, 2>& levels, const Block* blocks,
                                  int64_t word, Grid<Ints, Tokens, kRowVectors>& totals) {
    Grid<Ints, 2, kRowVectors> weights;
    SHOAL_UNROLL
    for (int64_t i = 0; i < 2 * kRowVectors; ++i) weights[i % 2][i / 2] = levels[i % 2].load(i / 2);
    SHOAL_UNROLL
    for (int64_t t = 0; t < Tokens; ++t) {
      std::array<hn::Vec<ShortTag>, kRowVectors> runs;
      SHOAL_UNROLL
      for (int64_t odd = 0; odd < 2; ++odd) {
        const Ints activations = hn::Set(kInts, blocks[t].bytes[odd][word]);
        SHOAL_UNROLL
        for (int64_t v = 0; v < kRowVectors; ++v) {
          const auto pairs = multiply_byte_pairs(weights[odd][v], activations);
          runs[v] = odd == 0 ? pairs : hn::Add(runs[v], pairs);
          pin_to_register(runs[v]);
        }
      }
      const Ints multipliers = hn::Set(kInts, blocks[t].multipliers[word]);
      SHOAL_UNROLL
      for (int64_t v = 0; v < kRowVectors; ++v) {
        add_short_pairs</*kByDot=*/false>(hn::BitCast(kInts, runs[v]), multipliers, totals[t][v]);
      }
    }
  }
};

void install(Kernels& kernels) {
  if (!kernels.uses_dot) kernels.quantized = NarrowOrPanel<BoundedFours>::kernel();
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
void install_fours_matmul(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace shoal::cpu
#endif
