// Unmasked attention for many queries, as a vision encoder has.
//
// Vectors run across queries, and keys and values are broadcast. The online softmax thus compares no lanes,
// and no head size leaves any idle.

#include "device/cpu/simd/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/simd/wide_attention.cpp"
#include <hwy/foreach_target.h>
// The headers below must follow foreach_target.h.
#include "device/cpu/simd/common-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {
namespace {
#if SHOAL_HAS_VECTORS

constexpr int64_t kVectors = 3;
constexpr int64_t kGroupQueries = kVectors * kLanes;
constexpr int64_t kBlockRows = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4 ? 4 : 8;  // for 16 registers
static_assert(AttentionTile::kMaxRows % kGroupQueries == 0 && kPageTokens % kBlockRows == 0 &&
              kMaxHeadSize % kBlockRows == 0);

// One number for each query of a group.
using Across = std::array<float, kGroupQueries>;

struct HWY_ALIGN_MAX QueryGroup {
  std::array<Across, kMaxHeadSize> queries;  // times the scores' scale
  // The softmax so far, relative to the highest score.
  std::array<Across, kMaxHeadSize> weighted_values;
  Across weight_sums;
  Across peaks;
};

// sums[r] = sums[r] * decay + the sum over k of numbers[k * stride + r] * factors[k], for a block of rows.
// Without a decay they start from zero.
HWY_NOINLINE void multiply_block(const float* numbers, int64_t stride, const Across* factors, int64_t count,
                                 const Across* decay, Across* HWY_RESTRICT sums) {
  Grid<Floats, kBlockRows, kVectors> held;
  SHOAL_UNROLL
  for (int64_t r = 0; r < kBlockRows; ++r) {
    SHOAL_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      held[r][v] = decay == nullptr ? hn::Zero(kFloats)
                                    : hn::Mul(hn::Load(kFloats, &sums[r][v * kLanes]),
                                              hn::Load(kFloats, &(*decay)[v * kLanes]));
    }
  }
  for (int64_t k = 0; k < count; ++k, numbers += stride) {
    std::array<Floats, kVectors> factor;
    SHOAL_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) factor[v] = hn::Load(kFloats, &factors[k][v * kLanes]);
    SHOAL_UNROLL
    for (int64_t r = 0; r < kBlockRows; ++r) {
      const Floats number = hn::Set(kFloats, numbers[r]);
      SHOAL_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) held[r][v] = hn::MulAdd(number, factor[v], held[r][v]);
    }
  }
  SHOAL_UNROLL
  for (int64_t r = 0; r < kBlockRows; ++r) {
    SHOAL_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) hn::Store(held[r][v], kFloats, &sums[r][v * kLanes]);
  }
}

// Turns a page's scores into weights. `decay` is how much they lower all that came before.
HWY_INLINE void weigh_page(Across* scores, int64_t tokens, QueryGroup& group, Across& decay) {
  for (int64_t lane = 0; lane < kGroupQueries; lane += kLanes) {
    const Floats earlier = hn::Load(kFloats, &group.peaks[lane]);
    Floats peak = earlier;
    for (int64_t j = 0; j < tokens; ++j) peak = hn::Max(peak, hn::Load(kFloats, &scores[j][lane]));
    const Floats lowered = exp_of_negative(hn::Sub(earlier, peak));
    Floats sum = hn::Zero(kFloats);
    for (int64_t j = 0; j < tokens; ++j) {
      const Floats weight = exp_of_negative(hn::Sub(hn::Load(kFloats, &scores[j][lane]), peak));
      hn::Store(weight, kFloats, &scores[j][lane]);
      sum = hn::Add(sum, weight);
    }
    hn::Store(peak, kFloats, &group.peaks[lane]);
    hn::Store(lowered, kFloats, &decay[lane]);
    float* total = &group.weight_sums[lane];
    hn::Store(hn::MulAdd(hn::Load(kFloats, total), lowered, sum), kFloats, total);
  }
}

// A last block may run past a value into the next or into the keys; those rows are never used.
void attend_page(const HeadPages& head, int64_t page, int64_t tokens, QueryGroup& group) {
  HWY_ALIGN std::array<Across, kPageTokens> weights;
  HWY_ALIGN Across decay;
  for (int64_t j = 0; j < tokens; j += kBlockRows) {
    multiply_block(head.keys<float>(page) + j, kPageTokens, group.queries.data(), head.size, nullptr,
                   &weights[j]);
  }
  weigh_page(weights.data(), tokens, group, decay);
  for (int64_t i = 0; i < head.size; i += kBlockRows) {
    multiply_block(head.values<float>(page) + i, head.size, weights.data(), tokens, &decay,
                   &group.weighted_values[i]);
  }
}

void attend_wide(const AttentionTile& tile) {
  const int64_t size = tile.head.size;
  std::array<QueryGroup, AttentionTile::kMaxRows / kGroupQueries> groups;
  for (QueryGroup& group : groups) {
    std::fill_n(group.weighted_values.begin(), round_up(size, kBlockRows), Across{});
    group.weight_sums = {};
    group.peaks.fill(std::numeric_limits<float>::lowest());
  }
  for (int64_t r = 0; r < AttentionTile::kMaxRows; ++r) {
    for (int64_t i = 0; i < size; ++i) {
      groups[r / kGroupQueries].queries[i][r % kGroupQueries] = tile.rows[r].query[i] * tile.score_scale;
    }
  }
  const int64_t key_count = tile.rows[0].visible.end;
  for (int64_t page = 0; page * kPageTokens < key_count; ++page) {
    for (QueryGroup& group : groups) {
      attend_page(tile.head, tile.pages[page], nth_run(page, kPageTokens, key_count).size(), group);
    }
  }
  for (int64_t r = 0; r < AttentionTile::kMaxRows; ++r) {
    const QueryGroup& group = groups[r / kGroupQueries];
    const float inverse = 1 / group.weight_sums[r % kGroupQueries];
    for (int64_t i = 0; i < size; ++i) {
      tile.rows[r].output[i] = group.weighted_values[i][r % kGroupQueries] * inverse;
    }
  }
}

void install(Kernels& kernels) { kernels.attend_wide = attend_wide; }

#else
void install(Kernels& /*kernels*/) {}
#endif
}  // namespace
}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::cpu {
HWY_EXPORT(install);
void install_wide_attention(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace shoal::cpu
#endif
