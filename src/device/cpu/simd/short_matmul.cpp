// 16- and 32-bit weights as 16-bit integers, which do twice the work per instruction that floats do. Each
// row and each token has one scale for a chunk.

#include "device/cpu/simd/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/simd/short_matmul.cpp"
#include <hwy/foreach_target.h>
// The headers below must follow foreach_target.h.
#include "device/cpu/simd/narrow_matmul-inl.h"
#include "device/cpu/simd/shorts-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {
namespace {
#if SHOAL_HAS_VECTORS

constexpr int64_t kChunkWords = 128;  // of two integers each
// A chunk's dot product is at most the largest weight times the sum of the activations' magnitudes. That
// bound keeps it within 32 bits, rounding included, and leaves an outlier the full 16.
constexpr float kMaxWeight = 8191;
constexpr float kMaxActivationSum = (0x1p31F / kMaxWeight) - (2 * kChunkWords);

// The largest magnitude in each lane of words that hold values of type T. Without their signs, floats are
// ordered as their bits are, and infinity and NaN come last.
template <typename T>
class Largest {
 public:
  HWY_INLINE Largest() : largest_(hn::Zero(kBits)) {}

  HWY_INLINE void note(Ints words) {
    largest_ = hn::Max(largest_,
                       hn::BitCast(kBits, hn::And(words, hn::Set(kInts, kIsWide ? 0x7FFFFFFF : 0x7FFF7FFF))));
  }
  // As the bits of floats.
  HWY_INLINE Ints bits() const {
    if constexpr (kIsWide) {
      return largest_;
    } else {
      const auto [even, odd] = widen_pairs<T>(hn::BitCast(kInts, largest_));
      return hn::Max(hn::BitCast(kInts, even), hn::BitCast(kInts, odd));
    }
  }

 private:
  static constexpr bool kIsWide = std::is_same_v<T, float>;
  using BitTag = std::conditional_t<kIsWide, IntTag, ShortTag>;
  static constexpr BitTag kBits = {};

  hn::Vec<BitTag> largest_;
};

// The steps of rows with these largest magnitudes, and their inverses as `inverse_of` gives them.
template <typename Tag, typename Bits>
HWY_INLINE std::array<hn::Vec<Tag>, 2> steps_for(Tag tag, Bits largest) {
  const auto steps = hn::Mul(hn::BitCast(tag, largest), hn::Set(tag, 1 / kMaxWeight));
  const auto is_normal = hn::Ge(steps, hn::Set(tag, std::numeric_limits<float>::min()));
  return {steps, hn::IfThenElseZero(is_normal, hn::Div(hn::Set(tag, 1), steps))};
}

struct ShortPanel {
  HWY_INLINE void decode(const Matmul& matmul, Range /*rows*/, Range /*columns*/, StoredRows stored) {
    for (int64_t v = 0; v < kRowVectors; ++v) {
      visit_dtype(matmul.piece->dtype, [&]<typename T>(T /*type*/) HWY_ATTR { decode_vector<T>(stored, v); });
    }
  }

  template <typename T>
  HWY_INLINE void decode_vector(StoredRows stored, int64_t v) {
    Largest<T> largest;
    const int64_t whole = stored.bytes & -kVectorBytes;
    for_each_word({stored.first, stored.stride, whole}, v, [&](int64_t word, Ints values) HWY_ATTR {
      words[word].store(v, values);
      largest.note(values);
    });
    // What follows the chunk may belong to another segment, and must not change the step.
    for_each_word({stored.first + whole, stored.stride, stored.bytes - whole}, v,
                  [&](int64_t word, Ints values) HWY_ATTR { words[(whole / 4) + word].store(v, values); });
    for (int64_t word = whole / 4; 4 * word < stored.bytes; ++word) largest.note(words[word].load(v));

    const auto [step, inverse] = steps_for(kFloats, largest.bits());
    steps.store(v, step);
    const int64_t count = ceil_div(stored.bytes, 2 * int64_t{sizeof(T)});
    _Pragma("GCC unroll 4") for (int64_t word = 0; word < count; ++word) {
      std::array<Floats, 2> pair;
      if constexpr (std::is_same_v<T, float>) {
        pair = {hn::BitCast(kFloats, words[2 * word].load(v)),
                hn::BitCast(kFloats, words[(2 * word) + 1].load(v))};
      } else {
        pair = widen_pairs<T>(words[word].load(v));
      }
      words[word].store(v, rounded_pairs(pair[0], pair[1], inverse));
    }
  }

  std::array<Column<int32_t>, 2 * kChunkWords> words;  // float32 weights pass through the second half too
  Column<float> steps;
};

// Combines all lanes of each of four rows' vectors.
template <typename Combine>
HWY_INLINE RowInts fold_rows(const std::array<Ints, kNarrowRows>& rows, const Combine& combine) {
  const auto fold_halves = [&](auto lanes) HWY_ATTR {
    if constexpr (sizeof(lanes) > sizeof(RowInts)) {
      const hn::Half<hn::DFromV<decltype(lanes)>> half;
      return combine(hn::LowerHalf(half, lanes), hn::UpperHalf(half, lanes));
    } else {
      return lanes;
    }
  };
  return fold_halves(fold_halves(fold<int64_t>(fold<int32_t>(rows[0], rows[1], combine),
                                               fold<int32_t>(rows[2], rows[3], combine), combine)));
}

template <bool kByDot>
class ShortArithmetic {
 public:
  using Panel = ShortPanel;
  static constexpr int64_t kChunkValues = 2 * kChunkWords;
  // As the registers allow.
  static constexpr int64_t kTileTokens = HWY_TARGET == HWY_AVX3 ? 8 : (HWY_TARGET == HWY_NEON ? 3 : 6);
  // Loading a vector twice, finding its largest and rounding it are ten instructions.
  static constexpr MatmulCost kPanelCost = {10 + kTransposeCost + 5, kByDot ? 1.25 : 2.25};
  static constexpr MatmulCost kNarrowCost = {10, kPanelCost.per_token + (8.0 * kLanes / kChunkWords)};

  // A tile is vectors of words, as [vector][token], and then each token's step.
  static int64_t tile_bytes(int64_t values, int64_t tokens) { return 4 * tokens * (word_count(values) + 1); }

  static void pack(const Matmul& /*matmul*/, const float* values, int64_t count, TilePlace place,
                   std::byte* tile) {
    const Magnitudes magnitudes = magnitudes_of(values, count);
    const float step = std::max(magnitudes.sum / kMaxActivationSum, magnitudes.largest / kMaxShort);
    std::array<float, kChunkValues> padded;
    values = in_whole_vectors(values, count, padded);
    auto* words = reinterpret_cast<int32_t*>(tile);
    for (int64_t word = 0; word < word_count(count); word += kLanes) {
      hn::Store(load_rounded(values + (2 * word), hn::Set(kFloats, inverse_of(step))), kInts,
                words + (word * place.tokens) + (place.index * kLanes));
    }
    reinterpret_cast<float*>(words + (word_count(count) * place.tokens))[place.index] = step;
  }

  template <int64_t Tokens>
  static void multiply(const Panel& panel, const std::byte* tile, int64_t count,
                       Column<float>* HWY_RESTRICT sums, Prefetcher& prefetcher) {
    const auto* words = reinterpret_cast<const int32_t*>(tile);
    Grid<Total, Tokens, kRowVectors> totals;
    SHOAL_UNROLL
    for (int64_t i = 0; i < Tokens * kRowVectors; ++i) totals[i / kRowVectors][i % kRowVectors].clear();
    const Column<int32_t>* column = panel.words.data();
    const auto* end = column + word_count(count);
    // With a path around the loop, or unrolled, GCC keeps each total in two registers and runs out of them.
    if (column == end) __builtin_unreachable();
    for (; column != end; words += (Tokens - 1) * kLanes) {
      prefetcher.fetch_rows(kPanelRows * kLanes / kChunkWords);
      _Pragma("GCC unroll 1") for (int64_t lane = 0; lane < kLanes; ++lane, ++column, ++words) {
        std::array<Ints, kRowVectors> weights;
        SHOAL_UNROLL
        for (int64_t v = 0; v < kRowVectors; ++v) weights[v] = column->load(v);
        SHOAL_UNROLL
        for (int64_t t = 0; t < Tokens; ++t) {
          const Ints activations = hn::Set(kInts, words[t * kLanes]);
          SHOAL_UNROLL
          for (int64_t v = 0; v < kRowVectors; ++v) totals[t][v].add(weights[v], activations);
        }
      }
    }
    const auto* steps = reinterpret_cast<const float*>(words);
    SHOAL_UNROLL
    for (int64_t i = 0; i < Tokens * kRowVectors; ++i) {
      const auto [t, v] = std::pair(i / kRowVectors, i % kRowVectors);
      sums[t].store(
          v, add_scaled(kFloats, totals[t][v].value(), panel.steps.load(v), steps[t], sums[t].load(v)));
    }
  }

  template <typename Use>
  static HWY_INLINE void with_rows(const Matmul& matmul, const Use& use) {
    const MatrixPiece& piece = *matmul.piece;
    visit_dtype(piece.dtype, [&]<typename T>(T /*type*/) HWY_ATTR {
      use([&](const RowNumbers& numbers) {
        std::array<const T*, kNarrowRows> rows;
        for (int64_t r = 0; r < kNarrowRows; ++r)
          rows[r] = piece.values.data<T>() + (numbers[r] * piece.width);
        return rows;
      });
    });
  }

  template <int64_t Tokens, typename T>
  static HWY_INLINE void multiply_narrow(std::array<const T*, kNarrowRows> rows, Range columns,
                                         const std::byte* tile, std::array<RowSums, Tokens>& sums) {
    const int64_t count = 2 * word_count(columns.size());
    Grid<T, kNarrowRows, kChunkValues> padded;
    SHOAL_UNROLL
    for (int64_t r = 0; r < kNarrowRows; ++r)
      rows[r] = in_whole_vectors(rows[r] + columns.begin, columns.size(), padded[r]);
    const auto [steps, inverses] = steps_for(kRowSums, largest_of(rows, count));
    std::array<float, kNarrowRows> factors;
    hn::StoreU(inverses, kRowSums, factors.data());

    const auto* words = reinterpret_cast<const int32_t*>(tile);
    Grid<Ints, Tokens, kNarrowRows> products;
    for (int64_t r = 0; r < kNarrowRows; ++r) {
      std::array<Total, Tokens> totals;
      SHOAL_UNROLL
      for (Total& total : totals) total.clear();
      _Pragma("GCC unroll 2") for (int64_t i = 0; i < count; i += 2 * kLanes) {
        prefetch_pair_of_vectors(rows[r] + i);
        const Ints weights = load_rounded(rows[r] + i, hn::Set(kFloats, factors[r]));
        SHOAL_UNROLL
        for (int64_t t = 0; t < Tokens; ++t)
          totals[t].add(weights, hn::Load(kInts, words + (i / 2 * Tokens) + (t * kLanes)));
      }
      SHOAL_UNROLL
      for (int64_t t = 0; t < Tokens; ++t) products[t][r] = totals[t].value();
    }
    const auto* token_steps = reinterpret_cast<const float*>(words + (count / 2 * Tokens));
    SHOAL_UNROLL
    for (int64_t t = 0; t < Tokens; ++t) {
      sums[t] = add_scaled(kRowSums, fold_rows(products[t], Adding()), steps, token_steps[t], sums[t]);
    }
  }

 private:
  using Total = ShortTotal<kByDot>;

  // In whole vectors.
  static HWY_INLINE int64_t word_count(int64_t values) {
    return ((values + (2 * kLanes) - 1) & -(2 * kLanes)) >> 1;
  }

  // The values themselves, or if they end within a vector of words, a copy with zeros after them.
  template <typename T>
  static HWY_INLINE const T* in_whole_vectors(const T* values, int64_t count,
                                              std::array<T, kChunkValues>& copy) {
    if (HWY_LIKELY(count == 2 * word_count(count))) return values;
    std::fill(std::copy_n(values, count, copy.begin()), copy.begin() + (2 * word_count(count)), T());
    return copy.data();
  }

  template <typename T>
  static HWY_INLINE void prefetch_pair_of_vectors(const T* values) {
    constexpr int64_t kAhead = 2 * kChunkValues;
    SHOAL_UNROLL
    for (int64_t i = 0; i < 2 * kLanes; i += kCacheLineBytes / int64_t{sizeof(T)})
      __builtin_prefetch(values + i + kAhead);
  }

  template <typename T>
  static HWY_INLINE RowInts largest_of(const std::array<const T*, kNarrowRows>& rows, int64_t count) {
    std::array largest = {Largest<T>(), Largest<T>(), Largest<T>(), Largest<T>()};
    for (int64_t i = 0; i < count; i += kVectorBytes / int64_t{sizeof(T)}) {
      SHOAL_UNROLL
      for (int64_t r = 0; r < kNarrowRows; ++r) largest[r].note(load_words(rows[r] + i));
    }
    return fold_rows({largest[0].bits(), largest[1].bits(), largest[2].bits(), largest[3].bits()},
                     [](auto a, auto b) HWY_ATTR { return hn::Max(a, b); });
  }
};

void install(Kernels& kernels) {
  kernels.dense = kernels.uses_dot ? NarrowOrPanel<ShortArithmetic<kHasShortDot>>::kernel()
                                   : NarrowOrPanel<ShortArithmetic<false>>::kernel();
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
void install_short_matmul(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace shoal::cpu
#endif
