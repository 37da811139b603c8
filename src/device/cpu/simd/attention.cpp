// Attention page by page with an online softmax, so that no row of scores is ever held whole.

#include "device/cpu/simd/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/simd/attention.cpp"
#include <hwy/foreach_target.h>
// The headers below must follow foreach_target.h.
#include "device/cpu/simd/common-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {
namespace {
#if SHOAL_HAS_VECTORS

constexpr int64_t kGroupRows = 4;  // with two vectors, enough sums in flight to hide their latency
constexpr int64_t kTwoVectors = 2 * kLanes;
static_assert(kPageTokens % kTwoVectors == 0 && kMaxHeadSize % kTwoVectors == 0);

// One query's softmax so far, relative to its highest score.
struct RunningSoftmax {
  Floats weight_sums;
  std::array<float, kMaxHeadSize> weighted_values;
  HWY_ALIGN std::array<float, kPageTokens> weights;  // of the current page; scores at first
  float peak;
  float decay;  // by which the current page lowers all that came before
};

template <typename T, int64_t Rows>
HWY_INLINE void score_page(const AttentionTile::Row* rows, const T* keys, int64_t size,
                           RunningSoftmax* softmax) {
  for (int64_t first = 0; first < kPageTokens; first += kTwoVectors) {
    Grid<Floats, Rows, 2> scores;
    for (auto& row : scores) row.fill(hn::Zero(kFloats));
    for (int64_t i = 0; i < size; ++i) {
      const T* key = keys + (i * kPageTokens) + first;
      const std::array<Floats, 2> both = {load_floats(key), load_floats(key + kLanes)};
      SHOAL_UNROLL
      for (int64_t r = 0; r < Rows; ++r) {
        const Floats query = hn::Set(kFloats, rows[r].query[i]);
        scores[r] = {hn::MulAdd(query, both[0], scores[r][0]), hn::MulAdd(query, both[1], scores[r][1])};
      }
    }
    SHOAL_UNROLL
    for (int64_t r = 0; r < Rows; ++r) {
      hn::Store(scores[r][0], kFloats, &softmax[r].weights[first]);
      hn::Store(scores[r][1], kFloats, &softmax[r].weights[first + kLanes]);
    }
  }
}

// Turns the scores of the page at position `start` into weights.
HWY_INLINE void weigh_page(const AttentionTile::Row& row, int64_t start, float score_scale,
                           RunningSoftmax& softmax) {
  float* weights = softmax.weights.data();
  if (row.visible.begin > start ||
      (row.block_ends != nullptr ? row.own : row.visible.end) < start + kPageTokens) {
    for (int64_t j = 0; j < kPageTokens; ++j) {
      if (!row.sees(start + j)) weights[j] = -std::numeric_limits<float>::infinity();
    }
  }
  Floats peaks = hn::Set(kFloats, softmax.peak);
  SHOAL_UNROLL
  for (int64_t j = 0; j < kPageTokens; j += kLanes) peaks = hn::Max(peaks, hn::Load(kFloats, weights + j));
  const float peak = max_of(peaks);
  softmax.decay = peak == softmax.peak ? 1 : std::exp((softmax.peak - peak) * score_scale);
  softmax.peak = peak;
  Floats sums = hn::Mul(softmax.weight_sums, hn::Set(kFloats, softmax.decay));
  SHOAL_UNROLL
  for (int64_t j = 0; j < kPageTokens; j += kLanes) {
    const Floats below = hn::Sub(hn::Load(kFloats, weights + j), hn::Set(kFloats, peak));
    const Floats weight = exp_of_negative(hn::Mul(below, hn::Set(kFloats, score_scale)));
    hn::Store(weight, kFloats, weights + j);
    sums = hn::Add(sums, weight);
  }
  softmax.weight_sums = sums;
}

// For the columns from `first`. The last vector may run past a value into the next or into the keys; those
// lanes are never used.
template <typename T, int64_t Rows, int64_t Vectors>
HWY_INLINE void add_values(const T* values, Range tokens, int64_t size, int64_t first,
                           RunningSoftmax* softmax) {
  Grid<Floats, Rows, Vectors> sums;
  const auto held = [&](int64_t i) {
    return &softmax[i / Vectors].weighted_values[first + (i % Vectors * kLanes)];
  };
  SHOAL_UNROLL
  for (int64_t i = 0; i < Rows * Vectors; ++i) {
    sums[i / Vectors][i % Vectors] =
        hn::Mul(hn::Load(kFloats, held(i)), hn::Set(kFloats, softmax[i / Vectors].decay));
  }
  for (int64_t j = tokens.begin; j < tokens.end; ++j) {
    std::array<Floats, Vectors> value;
    SHOAL_UNROLL
    for (int64_t v = 0; v < Vectors; ++v) value[v] = load_floats(values + (j * size) + first + (v * kLanes));
    SHOAL_UNROLL
    for (int64_t i = 0; i < Rows * Vectors; ++i) {
      Floats& sum = sums[i / Vectors][i % Vectors];
      sum = hn::MulAdd(hn::Set(kFloats, softmax[i / Vectors].weights[j]), value[i % Vectors], sum);
    }
  }
  SHOAL_UNROLL
  for (int64_t i = 0; i < Rows * Vectors; ++i) hn::Store(sums[i / Vectors][i % Vectors], kFloats, held(i));
}

template <typename T, int64_t Rows>
HWY_NOINLINE void attend_page(const AttentionTile& tile, int64_t first_row, int64_t page_index,
                              RunningSoftmax* softmax) {
  const AttentionTile::Row* rows = &tile.rows[first_row];
  const int64_t start = page_index * kPageTokens;
  // Only tokens that some row sees: the rest of a page may hold anything, NaN included.
  const Range tokens = {std::max<int64_t>(rows[0].visible.begin - start, 0),
                        std::min(tile.visible_end({first_row, first_row + Rows}) - start, kPageTokens)};
  if (tokens.empty()) return;
  const int64_t page = tile.pages[page_index];
  score_page<T, Rows>(rows, tile.head.keys<T>(page), tile.head.size, softmax);
  for (int64_t r = 0; r < Rows; ++r) weigh_page(rows[r], start, tile.score_scale, softmax[r]);
  const T* values = tile.head.values<T>(page);
  const int64_t size = tile.head.size;
  // Three vectors at a time while that leaves none alone, which would wait for its own sums.
  int64_t first = 0;
  for (int64_t rest = ceil_div(size, kLanes); rest == 3 || rest > 4; rest -= 3, first += 3 * kLanes) {
    add_values<T, Rows, 3>(values, tokens, size, first, softmax);
  }
  for (; first < size; first += kTwoVectors) add_values<T, Rows, 2>(values, tokens, size, first, softmax);
}

template <typename T>
void attend_as(const AttentionTile& tile) {
  const int64_t size = tile.head.size;
  std::array<RunningSoftmax, AttentionTile::kMaxRows> softmax;
  for (int64_t r = 0; r < tile.row_count; ++r) {
    softmax[r].weight_sums = hn::Zero(kFloats);
    softmax[r].peak = std::numeric_limits<float>::lowest();
    std::fill_n(softmax[r].weighted_values.begin(), round_up(size, kTwoVectors), 0);
  }
  const int64_t end_page = ceil_div(tile.visible_end({0, tile.row_count}), kPageTokens);
  for (int64_t page = tile.rows[0].visible.begin / kPageTokens; page < end_page; ++page) {
    for (int64_t r = 0; r < tile.row_count; r += kGroupRows) {
      constexpr std::array kByRowCount = {attend_page<T, 1>, attend_page<T, 2>, attend_page<T, 3>,
                                          attend_page<T, 4>};
      kByRowCount[std::min(kGroupRows, tile.row_count - r) - 1](tile, r, page, &softmax[r]);
    }
  }
  for (int64_t r = 0; r < tile.row_count; ++r) {
    const float sink_weight = std::exp(tile.rows[r].sink - (softmax[r].peak * tile.score_scale));
    const Floats inverse = hn::Set(kFloats, 1 / (sum_of(kFloats, softmax[r].weight_sums) + sink_weight));
    for (int64_t i = 0; i < size; i += kLanes) {
      store_some(hn::Mul(hn::Load(kFloats, &softmax[r].weighted_values[i]), inverse), tile.rows[r].output + i,
                 size - i);
    }
  }
}

void attend(const AttentionTile& tile) {
  if (tile.head.dtype == DType::f16) {
    attend_as<hwy::float16_t>(tile);
  } else {
    attend_as<float>(tile);
  }
}

template <typename T>
HWY_INLINE void store_as(const HeadPages& head, int64_t slot, const T* key, const T* value) {
  const int64_t offset = slot % kPageTokens;
  std::copy_n(value, head.size, head.values<T>(slot / kPageTokens) + (offset * head.size));
  T* keys = head.keys<T>(slot / kPageTokens) + offset;
  for (int64_t i = 0; i < head.size; ++i) keys[i * kPageTokens] = key[i];
}

HWY_INLINE void to_float16(const float* numbers, int64_t count, hwy::float16_t* halves) {
  const hn::Rebind<hwy::float16_t, FloatTag> tag;
  const Floats limit = hn::Set(kFloats, kMaxFloat16);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats number = load_some(numbers + i, count - i);
    const Floats clamped =
        hn::IfThenElse(hn::Gt(hn::Abs(number), limit), hn::CopySign(limit, number), number);
    hn::StoreU(hn::DemoteTo(tag, clamped), tag, halves + i);
  }
}

void store_key_value(const HeadPages& head, int64_t slot, const float* key, const float* value) {
  if (head.dtype == DType::f32) {
    store_as(head, slot, key, value);
    return;
  }
  Grid<hwy::float16_t, 2, kMaxHeadSize> halves;
  to_float16(key, head.size, halves[0].data());
  to_float16(value, head.size, halves[1].data());
  store_as(head, slot, halves[0].data(), halves[1].data());
}

void install(Kernels& kernels) {
  kernels.store_key_value = store_key_value;
  kernels.attend = attend;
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
void install_attention(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace shoal::cpu
#endif
