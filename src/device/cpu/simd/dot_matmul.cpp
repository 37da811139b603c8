// 4-bit weights on CPUs that add four products of bytes into 32 bits: x86 with VNNI, and ARM.
//
// Each group of 32 activations is bytes under one scale. That alone would move a trained model's perplexity
// by a percent, because a few outliers leave their groups no precision. So a group with an outlier is
// multiplied once more, with what its rounding has left over. In SmolLM2, that is one group in nine.

#include <span>

#include "device/cpu/simd/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/simd/dot_matmul.cpp"
#include <hwy/foreach_target.h>
// The headers below must follow foreach_target.h.
#include "device/cpu/simd/direct_matmul-inl.h"
#include "device/cpu/simd/narrow_levels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {
namespace {
#if SHOAL_HAS_VECTORS && HWY_TARGET != HWY_SSE4

template <bool kByDot>
class RefinedBytes : public LevelArithmetic {
 public:
  static constexpr int64_t kTileTokens = HWY_TARGET == HWY_AVX3 ? 8 : 6;  // as the registers allow
  static constexpr MatmulCost kPanelCost = panel_cost(kByDot ? 3 : 9);
  static constexpr MatmulCost kNarrowCost = narrow_cost(kByDot ? 4.5 : 10.5);

  // A tile is the blocks as [block][token], the number of leftovers, and the leftovers.
  static int64_t tile_bytes(int64_t values, int64_t tokens) {
    return int64_t{sizeof(int32_t)} +
           (values / kBlockValues * tokens * int64_t{sizeof(Block) + (2 * sizeof(Leftover))});
  }

  static void pack(const Matmul& matmul, const float* values, int64_t count, TilePlace place,
                   std::byte* tile) {
    auto* blocks = reinterpret_cast<Block*>(tile);
    auto* leftover_count = reinterpret_cast<int32_t*>(blocks + (count / kBlockValues * place.tokens));
    if (place.index == 0) *leftover_count = 0;
    const float level_step = matmul.byte_codebook->step;
    const float mean = magnitudes_of(values, count).sum / static_cast<float>(count);
    for (int64_t group = 0; group < count / kGroupValues; ++group, values += kGroupValues) {
      Block& block = blocks[(group / 2 * place.tokens) + place.index];
      const float step = pack_group(values, group % 2, level_step, block);
      if (std::isnan(mean)) {
        block.steps[group % 2] = mean;
      } else if (kMaxByte * step > kOutlierRatio * mean) {
        Leftover& leftover = reinterpret_cast<Leftover*>(leftover_count + 1)[(*leftover_count)++];
        leftover.token = static_cast<int16_t>(place.index);
        leftover.group = static_cast<int16_t>(group);
        pack_group(rounding_errors(values, step).data(), 0, level_step, leftover.errors);
      }
    }
  }

  template <int64_t Tokens>
  static void multiply(const Panel& panel, const std::byte* tile, int64_t count,
                       Column<float>* HWY_RESTRICT sums, Prefetcher& prefetcher) {
    const auto* blocks = reinterpret_cast<const Block*>(tile);
    for (int64_t group = 0; group < count / kGroupValues; group += 2, blocks += Tokens) {
      prefetcher.fetch_rows(kPanelRows / 8);
      add_group<Tokens>(panel, group, blocks, 0, sums);
      add_group<Tokens>(panel, group + 1, blocks, 1, sums);
    }
    for (const Leftover& leftover : leftovers_after(blocks)) {
      add_group<1>(panel, leftover.group, &leftover.errors, 0, sums + leftover.token);
    }
  }

  template <int64_t Tokens, typename Rows>
  static HWY_INLINE void multiply_narrow(Rows& rows, Range columns, const std::byte* tile,
                                         std::array<RowSums, Tokens>& sums) {
    const int64_t count = columns.size();
    rows.move_to(columns);
    const auto* blocks = reinterpret_cast<const Block*>(tile);
    std::array<RowSums, kChunkValues / kGroupValues> scales;  // of each group
    const auto products = [&](int64_t first, int64_t last, int64_t t, int64_t word, Ints even, Ints odd)
                              HWY_ATTR {
                                const auto& low = blocks[(first * Tokens) + t].bytes;
                                const auto& high = blocks[(last * Tokens) + t].bytes;
                                return dot(even, load_step(&low[0][word], &high[0][word]), odd,
                                           load_step(&low[1][word], &high[1][word]));
                              };
    const auto span_at = [&](int64_t group) { return rows.has_long_spans() ? group >> 1 : group; };
    const auto finish = [&](int64_t index, const Grid<RowInts, Tokens, 2>& groups) HWY_ATTR {
      const RowSums first = rows.scales(span_at(2 * index));
      const std::array<RowSums, 2> both = {first,
                                           rows.has_long_spans() ? first : rows.scales((2 * index) + 1)};
      SHOAL_UNROLL
      for (int64_t half = 0; half < 2; ++half) {
        scales[(2 * index) + half] = both[half];
        SHOAL_UNROLL
        for (int64_t t = 0; t < Tokens; ++t) {
          const Block& block = blocks[(index * Tokens) + t];
          const RowInts total =
              rows.corrected(groups[t][half], span_at((2 * index) + half), block.corrections[half]);
          sums[t] = add_scaled(kRowSums, total, both[half], block.steps[half], sums[t]);
        }
      }
    };
    rows.template sum_blocks<Tokens>(count / kBlockValues, products, finish);
    for (const Leftover& leftover : leftovers_after(blocks + (count / kBlockValues * Tokens))) {
      const Groups<1>& errors = leftover.errors;
      const RowInts raised = rows.sum_group(leftover.group, [&](Ints even, Ints odd) HWY_ATTR {
        return dot(even, hn::LoadDup128(kInts, errors.bytes[0].data()), odd,
                   hn::LoadDup128(kInts, errors.bytes[1].data()));
      });
      const RowInts total = rows.corrected(raised, span_at(leftover.group), errors.corrections[0]);
      SHOAL_UNROLL
      for (int64_t t = 0; t < Tokens; ++t) {
        if (t == leftover.token)
          sums[t] = add_scaled(kRowSums, total, scales[leftover.group], errors.steps[0], sums[t]);
      }
    }
  }

#if HWY_TARGET == HWY_AVX3
  template <int64_t Tokens, typename Rows>
  static HWY_INLINE void multiply_direct(const Rows& rows, const std::byte* tile,
                                         std::array<Floats, Tokens>& sums) {
    const auto* blocks = reinterpret_cast<const Block*>(tile);
    for (int64_t first = 0; first < rows.group_count(); first += kStepGroups) {
      // Half a step reads on into the room for leftovers, and discards what comes of that.
      const auto block_of = [&](int64_t group, int64_t t) -> const Block& {
        return blocks[(((first / 2) + (group / 2)) * Tokens) + t];
      };
      Grid<Ints, kStepGroups, Tokens> totals;
      SHOAL_UNROLL
      for (int64_t i = 0; i < kStepGroups * Tokens; ++i) {
        totals[i / Tokens][i % Tokens] =
            hn::Set(kInts, block_of(i / Tokens, i % Tokens).correction(i / Tokens % 2));
      }
      rows.read_step(first, [&](int64_t group, int64_t word, const std::array<Ints, 2>& levels) HWY_ATTR {
        SHOAL_UNROLL
        for (int64_t t = 0; t < Tokens; ++t)
          add_word(levels, block_of(group, t), (group % 2 * kGroupWords) + word, totals[group][t]);
      });
      SHOAL_UNROLL
      for (int64_t group = 0; group < kStepGroups; ++group) {
        if (group == kStepGroups / 2 && first + group == rows.group_count()) break;
        const Floats scales = rows.scales_of(first + group);
        SHOAL_UNROLL
        for (int64_t t = 0; t < Tokens; ++t)
          sums[t] =
              add_scaled(kFloats, totals[group][t], scales, block_of(group, t).steps[group % 2], sums[t]);
      }
    }
    for (const Leftover& leftover : leftovers_after(blocks + (rows.group_count() / 2 * Tokens))) {
      Ints total = hn::Set(kInts, leftover.errors.correction(0));
      rows.read_group(leftover.group, [&](int64_t word, const std::array<Ints, 2>& levels)
                                          HWY_ATTR { add_word(levels, leftover.errors, word, total); });
      SHOAL_UNROLL
      for (int64_t t = 0; t < Tokens; ++t) {
        if (t == leftover.token)
          sums[t] =
              add_scaled(kFloats, total, rows.scales_of(leftover.group), leftover.errors.steps[0], sums[t]);
      }
    }
  }
#endif

 private:
  static constexpr float kMaxByte = 127;
  // To the mean magnitude in its chunk. For normally distributed values, this is eight deviations.
  static constexpr float kOutlierRatio = 10;

  template <int64_t kCount>
  struct Groups {
    HWY_INLINE int32_t correction(int64_t index) const { return kLevelOffset != 0 ? corrections[index] : 0; }

    ByteWords<kCount * kGroupWords> bytes;
    std::array<int32_t, kCount> corrections;
    std::array<float, kCount> steps;
  };
  using Block = Groups<2>;

  struct Leftover {
    Groups<1> errors;
    int16_t token;
    int16_t group;  // in the chunk
  };

  static HWY_INLINE std::span<const Leftover> leftovers_after(const Block* end) {
    const auto* count = reinterpret_cast<const int32_t*>(end);
    return {reinterpret_cast<const Leftover*>(count + 1), static_cast<size_t>(*count)};
  }

  // Returns the activations' step.
  template <int64_t kCount>
  static HWY_INLINE float pack_group(const float* values, int64_t index, float level_step,
                                     Groups<kCount>& groups) {
    Floats largest = hn::Zero(kFloats);
    SHOAL_UNROLL
    for (int64_t i = 0; i < kGroupValues; i += kLanes)
      largest = hn::Max(largest, hn::Abs(load_floats(values + i)));
    const float step = max_of(largest) * (1 / kMaxByte);
    const auto inverse = hn::Set(kFours, inverse_of(step));
    auto total = hn::Zero(kFourInts);
    SHOAL_UNROLL
    for (int64_t i = 0; i < kGroupValues; i += 4 * kFourLanes) {
      total = hn::Add(
          total, round_fours(load_fours(values + i), inverse, (index * kGroupWords) + (i / 8), groups.bytes));
    }
    groups.corrections[index] = correction_for(total);
    groups.steps[index] = step * level_step;
    return step;
  }

  static HWY_INLINE std::array<float, kGroupValues> rounding_errors(const float* values, float step) {
    std::array<float, kGroupValues> errors;
    SHOAL_UNROLL
    for (int64_t i = 0; i < kGroupValues; i += kLanes) {
      const Floats x = load_floats(values + i);
      const Floats rounded = hn::Round(hn::Mul(x, hn::Set(kFloats, inverse_of(step))));
      hn::StoreU(hn::NegMulAdd(rounded, hn::Set(kFloats, step), x), kFloats, &errors[i]);
    }
    return errors;
  }

  static HWY_INLINE Ints dot(Ints even, Ints even_activations, Ints odd, Ints odd_activations) {
    Ints sum = hn::Zero(kInts);
    add_byte_fours<kByDot>(even, even_activations, sum);
    add_byte_fours<kByDot>(odd, odd_activations, sum);
    return sum;
  }

  template <int64_t kCount>
  static HWY_INLINE void add_word(const std::array<Ints, 2>& levels, const Groups<kCount>& token,
                                  int64_t word, Ints& total) {
    add_byte_fours<kByDot>(levels[0], hn::Set(kInts, token.bytes[0][word]), total);
    add_byte_fours<kByDot>(levels[1], hn::Set(kInts, token.bytes[1][word]), total);
  }

  // One `group` of the panel, times group `index` of each token's.
  template <int64_t Tokens, int64_t kCount>
  static HWY_INLINE void add_group(const Panel& panel, int64_t group, const Groups<kCount>* tokens,
                                   int64_t index, Column<float>* HWY_RESTRICT sums) {
    Grid<Ints, Tokens, kRowVectors> totals;
    SHOAL_UNROLL
    for (int64_t t = 0; t < Tokens; ++t) totals[t].fill(hn::Set(kInts, tokens[t].correction(index)));
    const auto* levels = &panel.levels[group * kGroupWords];
    SHOAL_UNROLL
    for (int64_t i = 0; i < 2 * kGroupWords; ++i) {
      std::array<Ints, kRowVectors> weights;
      SHOAL_UNROLL
      for (int64_t v = 0; v < kRowVectors; ++v) weights[v] = levels[i / 2][i % 2].load(v);
      SHOAL_UNROLL
      for (int64_t t = 0; t < Tokens; ++t) {
        const Ints activations = hn::Set(kInts, (&tokens[t].bytes[i % 2][index * kGroupWords])[i / 2]);
        SHOAL_UNROLL
        for (int64_t v = 0; v < kRowVectors; ++v)
          add_byte_fours<kByDot>(weights[v], activations, totals[t][v]);
      }
    }
    const auto& scales = panel.scales[panel.span == kBlockValues ? group >> 1 : group];
    SHOAL_UNROLL
    for (int64_t t = 0; t < Tokens; ++t) add_scaled(totals[t], scales, tokens[t].steps[index], sums[t]);
  }
};

void install(Kernels& kernels) {
#if HWY_TARGET == HWY_AVX3
  if (kernels.uses_dot) kernels.quantized = DirectMatmul<RefinedBytes<true>>::kernel();
#else
  if (kernels.uses_dot) kernels.quantized = NarrowOrPanel<RefinedBytes<true>>::kernel();
#endif
#if HWY_TARGET == HWY_NEON
  if (!kernels.uses_dot) kernels.quantized = NarrowOrPanel<RefinedBytes<false>>::kernel();
#endif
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
void install_dot_matmul(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace shoal::cpu
#endif
