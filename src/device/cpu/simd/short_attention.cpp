// Unmasked attention in 16-bit integers, which do twice the work per instruction that floats do.
//
// As in wide_attention.cpp, vectors run across queries. Each query has a scale, each block of keys one, and
// each column of a block's values one. A block's weights are rounded relative to the highest of that block,
// and the softmax divides by the sum of the rounded ones.

#include "device/cpu/simd/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/simd/short_attention.cpp"
#include <hwy/foreach_target.h>
// The headers below must follow foreach_target.h.
#include "device/cpu/simd/shorts-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {
namespace {
#if SHOAL_HAS_VECTORS

constexpr int64_t kBlockKeys = 128;
constexpr int64_t kTileQueries = 128;  // which share a block while it is cached
constexpr int64_t kVectors = 2;
constexpr int64_t kGroupQueries = kVectors * kLanes;
constexpr int64_t kSumRows = HWY_TARGET == HWY_AVX3 ? 8 : 4;  // as the registers allow
constexpr int64_t kMaxSize = ShortAttention::kMaxHeadSize;

// The highest weight is 2^kWeightBits. Times a column's sum of magnitudes, it must fit 31 bits.
constexpr int kWeightBits = 13;
constexpr float kMaxValueSum = (0x1p31F / (1 << kWeightBits)) - (2 * kBlockKeys);

// One number for each query of a group.
template <typename T>
using Across = std::array<T, kGroupQueries>;

// A block is words of keys as [key][pair of columns], words of values as [pair of keys][column], the values'
// steps, and the keys' one step.
struct BlockLayout {
  HWY_INLINE explicit BlockLayout(int64_t size)
      : key_words(round_up(size, 2 * kLanes) / 2), value_words(round_up(size, kLanes)) {}

  HWY_INLINE int64_t values() const { return kBlockKeys * key_words; }
  HWY_INLINE int64_t value_steps() const { return values() + (kBlockKeys / 2 * value_words); }
  HWY_INLINE int64_t key_step() const { return value_steps() + value_words; }
  HWY_INLINE int64_t words() const { return key_step() + (kCacheLineBytes / 4); }

  int64_t key_words;
  int64_t value_words;
};

// With vectors of at most this length, even the difference of two dot products fits 31 bits.
constexpr float kMaxLength = kMaxShort - 16;  // rounding may add to it

HWY_INLINE float step_for_length(const float* row, int64_t size) {
  Floats squares = hn::Zero(kFloats);
  for (int64_t i = 0; i < size; i += kLanes) {
    const Floats x = load_some(row + i, size - i);
    squares = hn::MulAdd(x, x, squares);
  }
  return std::sqrt(sum_of(kFloats, squares)) / kMaxLength;
}

// Zeros follow, up to a whole vector of words.
HWY_INLINE void round_row(const float* row, int64_t size, float step, int32_t* words) {
  std::array<float, kMaxSize> padded;
  std::fill(std::copy_n(row, size, padded.begin()), padded.begin() + round_up(size, 2 * kLanes), 0);
  for (int64_t i = 0; i < size; i += 2 * kLanes) {
    hn::StoreU(load_rounded(&padded[i], hn::Set(kFloats, inverse_of(step))), kInts, words + (i / 2));
  }
}

void pack_keys(const Tensor& keys, const BlockLayout& layout, int32_t* block) {
  float step = 0;
  for (int64_t key = 0; key < keys.rows; ++key) {
    const float own = step_for_length(keys.row(key), keys.cols);
    if (own > step || std::isnan(own)) step = own;
  }
  for (int64_t key = 0; key < keys.rows; ++key)
    round_row(keys.row(key), keys.cols, step, block + (key * layout.key_words));
  block[layout.key_step()] = std::bit_cast<int32_t>(step);
}

void pack_values(const Tensor& values, const BlockLayout& layout, int32_t* block) {
  for (int64_t i = 0; i < values.cols; i += kLanes) {
    const auto load = [&](int64_t key) HWY_ATTR {
      return key < values.rows ? load_some(values.row(key) + i, values.cols - i) : hn::Zero(kFloats);
    };
    Floats largest = hn::Zero(kFloats);
    Floats sum = hn::Zero(kFloats);
    for (int64_t key = 0; key < values.rows; ++key) {
      largest = hn::Max(largest, hn::Abs(load(key)));
      sum = hn::Add(sum, hn::Abs(load(key)));
    }
    // The sum, which passes NaN on, is kept unless the other is greater.
    const Floats by_sum = hn::Mul(sum, hn::Set(kFloats, 1 / kMaxValueSum));
    const Floats by_largest = hn::Mul(largest, hn::Set(kFloats, 1 / (kMaxShort - 1)));
    const Floats steps = hn::IfThenElse(hn::Gt(by_largest, by_sum), by_largest, by_sum);
    const Floats inverses =
        hn::IfThenElseZero(hn::Ge(steps, hn::Set(kFloats, std::numeric_limits<float>::min())),
                           hn::Div(hn::Set(kFloats, 1), steps));
    hn::StoreU(hn::BitCast(kInts, steps), kInts, block + layout.value_steps() + i);
    for (int64_t key = 0; key < values.rows; key += 2) {
      hn::StoreU(rounded_pairs(load(key), load(key + 1), inverses), kInts,
                 block + layout.values() + (key / 2 * layout.value_words) + i);
    }
  }
}

int64_t packed_bytes(int64_t key_count, int64_t size) {
  return ceil_div(key_count, kBlockKeys) * BlockLayout(size).words() * 4;
}

void pack(const Tensor& keys, const Tensor& values, std::byte* packed) {
  const BlockLayout layout(keys.cols);
  for (int64_t index = 0; index < ceil_div(keys.rows, kBlockKeys); ++index) {
    const Range rows = nth_run(index, kBlockKeys, keys.rows);
    int32_t* block = reinterpret_cast<int32_t*>(packed) + (index * layout.words());
    pack_keys(keys.row_range(rows), layout, block);
    pack_values(values.row_range(rows), layout, block);
  }
}

struct HWY_ALIGN_MAX QueryGroup {
  std::array<Across<int32_t>, kMaxSize / 2> words;
  Across<float> steps;  // times the scores' scale, for powers of 2
  // The softmax so far, relative to the highest score.
  std::array<Across<float>, kMaxSize> weighted_values;
  Across<float> weight_sums;
  Across<float> peaks;
};

// What one block does to a group's softmax.
struct HWY_ALIGN_MAX Update {
  std::array<Across<int32_t>, kBlockKeys> scores;
  std::array<Across<int32_t>, kBlockKeys / 2> weights;
  Across<float> decay;  // of all that came before
  Across<float> gain;   // of the block's weights
};

// The nearest integer to 2^x, for x up to kWeightBits, in the low 16 bits. The cubic is within 1.1e-4, and is
// below 1 at 0.
HWY_INLINE Ints rounded_power(Floats x) {
  const auto all = [](float value) HWY_ATTR { return hn::Set(kFloats, value); };
  constexpr float kShift = 0x1.8p23F + 127;  // as in exp_of_negative
  x = hn::Max(x, all(-2));
  const Floats shifted = hn::Add(x, all(kShift));
  const Floats r = hn::Sub(x, hn::Sub(shifted, all(kShift)));
  const Floats cubic = hn::MulAdd(
      hn::MulAdd(hn::MulAdd(r, all(0.0551716F), all(0.2426111F)), r, all(0.6932610F)), r, all(0.9999281F));
  return rounded_low(cubic, hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kInts, shifted))));
}

HWY_INLINE Floats power_of_negative(Floats x) {
  return exp_of_negative(hn::Mul(x, hn::Set(kFloats, std::numbers::ln2_v<float>)));
}

template <bool kByDot>
class BlockAttention {
 public:
  // The last sums of either product may run past the keys or the columns; those are never used.
  static HWY_NOINLINE void add(const int32_t* block, int64_t keys, int64_t size, QueryGroup& group) {
    const BlockLayout layout(size);
    Update update;
    for (int64_t key = 0; key < keys; key += kSumRows) {
      score(block + (key * layout.key_words), layout.key_words, ceil_div(size, 2), group,
            &update.scores[key]);
    }
    for (int64_t lane = 0; lane < kGroupQueries; lane += kLanes) {
      weigh(keys, std::bit_cast<float>(block[layout.key_step()]), lane, group, update);
    }
    for (int64_t column = 0; column < size; column += kSumRows) {
      add_values(block + column, layout, ceil_div(keys, 2), update, &group.weighted_values[column]);
    }
  }

 private:
  using Totals = Grid<ShortTotal<kByDot>, kSumRows, kVectors>;

  // totals[r] = the sum over k of words[r * row_stride + k * stride] . factors[k]
  static HWY_INLINE void multiply(const int32_t* words, int64_t row_stride, int64_t stride,
                                  const Across<int32_t>* factors, int64_t count, Totals& totals) {
    SHOAL_UNROLL
    for (int64_t i = 0; i < kSumRows * kVectors; ++i) totals[i / kVectors][i % kVectors].clear();
    for (const auto* end = factors + count; factors != end; ++factors, words += stride) {
      std::array<Ints, kVectors> factor;
      SHOAL_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) factor[v] = hn::Load(kInts, &(*factors)[v * kLanes]);
      SHOAL_UNROLL
      for (int64_t r = 0; r < kSumRows; ++r) {
        const Ints word = hn::Set(kInts, words[r * row_stride]);
        SHOAL_UNROLL
        for (int64_t v = 0; v < kVectors; ++v) totals[r][v].add(factor[v], word);
      }
    }
  }

  static HWY_NOINLINE void score(const int32_t* keys, int64_t key_words, int64_t count,
                                 const QueryGroup& group, Across<int32_t>* HWY_RESTRICT scores) {
    Totals totals;
    multiply(keys, key_words, 1, group.words.data(), count, totals);
    SHOAL_UNROLL
    for (int64_t i = 0; i < kSumRows * kVectors; ++i) {
      hn::Store(totals[i / kVectors][i % kVectors].value(), kInts,
                &scores[i / kVectors][i % kVectors * kLanes]);
    }
  }

  static HWY_NOINLINE void weigh(int64_t keys, float key_step, int64_t lane, QueryGroup& group,
                                 Update& update) {
    const auto score_of = [&](int64_t key) HWY_ATTR { return hn::Load(kInts, &update.scores[key][lane]); };
    std::array<Ints, 2> highest = {score_of(0), score_of(keys - 1)};
    for (int64_t key = 0; key + 1 < keys; key += 2) {
      highest = {hn::Max(highest[0], score_of(key)), hn::Max(highest[1], score_of(key + 1))};
    }
    const Ints top = hn::Max(highest[0], highest[1]);
    const Floats step = hn::Mul(hn::Load(kFloats, &group.steps[lane]), hn::Set(kFloats, key_step));
    const auto weight_of = [&](int64_t key) HWY_ATTR {
      return rounded_power(hn::MulAdd(hn::ConvertTo(kFloats, hn::Sub(score_of(key), top)), step,
                                      hn::Set(kFloats, kWeightBits)));
    };
    ShortTotal<kByDot> total;
    total.clear();
    const auto keep = [&](int64_t key, Ints pairs) HWY_ATTR {
      hn::Store(pairs, kInts, &update.weights[key / 2][lane]);
      total.add(pairs, hn::Set(kInts, 0x00010001));
    };
    for (int64_t key = 0; key + 1 < keys; key += 2)
      keep(key, joined_lows(weight_of(key), weight_of(key + 1)));
    if (keys % 2 != 0) keep(keys - 1, joined_lows(weight_of(keys - 1), hn::Zero(kInts)));

    const Floats own_peak = hn::Mul(hn::ConvertTo(kFloats, top), step);
    const Floats earlier = hn::Load(kFloats, &group.peaks[lane]);
    const Floats peak = hn::Max(earlier, own_peak);
    const Floats decay = power_of_negative(hn::Sub(earlier, peak));
    const Floats gain = power_of_negative(hn::Sub(own_peak, peak));
    hn::Store(peak, kFloats, &group.peaks[lane]);
    hn::Store(decay, kFloats, &update.decay[lane]);
    hn::Store(gain, kFloats, &update.gain[lane]);
    float* sums = &group.weight_sums[lane];
    hn::Store(
        hn::MulAdd(hn::ConvertTo(kFloats, total.value()), gain, hn::Mul(hn::Load(kFloats, sums), decay)),
        kFloats, sums);
  }

  // `block` is shifted by the first column.
  static HWY_NOINLINE void add_values(const int32_t* block, const BlockLayout& layout, int64_t pairs,
                                      const Update& update, Across<float>* HWY_RESTRICT sums) {
    Totals totals;
    multiply(block + layout.values(), 1, layout.value_words, update.weights.data(), pairs, totals);
    SHOAL_UNROLL
    for (int64_t i = 0; i < kSumRows * kVectors; ++i) {
      const auto [r, lane] = std::pair(i / kVectors, i % kVectors * kLanes);
      const Floats earlier =
          hn::Mul(hn::Load(kFloats, &sums[r][lane]), hn::Load(kFloats, &update.decay[lane]));
      hn::Store(add_scaled(kFloats, totals[r][i % kVectors].value(), hn::Load(kFloats, &update.gain[lane]),
                           std::bit_cast<float>(block[layout.value_steps() + r]), earlier),
                kFloats, &sums[r][lane]);
    }
  }
};

// Lanes beyond the queries get zeros.
void start_group(const Tensor& queries, float score_scale, QueryGroup& group) {
  const int64_t size = queries.cols;
  std::fill_n(group.words.begin(), ceil_div(size, 2), Across<int32_t>());
  std::fill_n(group.weighted_values.begin(), round_up(size, kSumRows), Across<float>());
  group.steps = group.weight_sums = {};
  group.peaks.fill(std::numeric_limits<float>::lowest());
  for (int64_t query = 0; query < queries.rows; ++query) {
    const float step = step_for_length(queries.row(query), size);
    std::array<int32_t, kMaxSize / 2> words;
    round_row(queries.row(query), size, step, words.data());
    for (int64_t word = 0; 2 * word < size; ++word) group.words[word][query] = words[word];
    group.steps[query] = step * score_scale * std::numbers::log2e_v<float>;
  }
}

template <bool kByDot>
void attend(const std::byte* packed, int64_t key_count, float score_scale, const Tensor& queries,
            const Tensor& output) {
  const int64_t size = queries.cols;
  std::array<QueryGroup, kTileQueries / kGroupQueries> groups;
  for (int64_t tile = 0; tile < ceil_div(queries.rows, kTileQueries); ++tile) {
    const Range rows = nth_run(tile, kTileQueries, queries.rows);
    const int64_t count = ceil_div(rows.size(), kGroupQueries);
    for (int64_t g = 0; g < count; ++g) {
      start_group(queries.row_range(nth_run(g, kGroupQueries, rows.size()).shifted(rows.begin)), score_scale,
                  groups[g]);
    }
    for (int64_t index = 0; index < ceil_div(key_count, kBlockKeys); ++index) {
      const int32_t* block = reinterpret_cast<const int32_t*>(packed) + (index * BlockLayout(size).words());
      for (int64_t g = 0; g < count; ++g) {
        BlockAttention<kByDot>::add(block, nth_run(index, kBlockKeys, key_count).size(), size, groups[g]);
      }
    }
    for (int64_t r = 0; r < rows.size(); ++r) {
      const QueryGroup& group = groups[r / kGroupQueries];
      const float inverse = 1 / group.weight_sums[r % kGroupQueries];
      float* result = output.row(rows.begin + r);
      for (int64_t i = 0; i < size; ++i) result[i] = group.weighted_values[i][r % kGroupQueries] * inverse;
    }
  }
}

void install(Kernels& kernels) {
  kernels.short_attention = {packed_bytes, pack, kernels.uses_dot ? attend<kHasShortDot> : attend<false>};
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
void install_short_attention(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace shoal::cpu
#endif
