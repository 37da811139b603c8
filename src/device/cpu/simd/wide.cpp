// Any weights times many tokens.
//
// Vectors run across tokens and weights are broadcast, so weights need no transposing: a few rows at a time
// are decoded from the checkpoint's layout into a panel that stays in the first-level cache. Both sides are
// cut along the inputs into chunks of 32-bit words. A word is one float, or two 16-bit integers under one
// scale per chunk; the integers do twice the work per instruction.

#include <cstring>

#include "device/cpu/simd/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/simd/wide.cpp"
#include <hwy/foreach_target.h>
// The headers below must follow foreach_target.h.
#include "device/cpu/simd/shorts-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {
namespace {
#if SHOAL_HAS_VECTORS

using IntTag = hn::RebindToSigned<FloatTag>;
using Ints = hn::Vec<IntTag>;
constexpr IntTag kInts;

constexpr int64_t kChunkWords = 256;
// With two vectors of tokens, three quarters of the registers.
constexpr int64_t kPanelRows = HWY_TARGET == HWY_AVX3 ? 12 : 6;
constexpr int64_t kTileTokens = 2 * kLanes;
constexpr int64_t kBlockRows = 96;  // they share a chunk of tokens while it is cached

// The two arithmetics have the same members. `encode_*` write a chunk's words and return its scale.
struct FloatArithmetic {
  using Word = float;
  static constexpr int64_t kValuesPerWord = 1;

  struct Accumulator {
    Floats sum;

    HWY_INLINE void clear() { sum = hn::Zero(kFloats); }
    HWY_INLINE void add_product(Floats a, Floats b) { sum = hn::MulAdd(a, b, sum); }
    HWY_INLINE Floats total() const { return sum; }
  };

  explicit FloatArithmetic(const MatrixPiece& matrix) : piece(matrix) {}

  static float encode_activations(const float* values, int64_t count, Word* words) {
    std::copy_n(values, count, words);
    return 1;
  }

  float encode_weights(int64_t row, Range inputs, Word* words) const {
    if (!piece.quantized) {
      visit_row(piece, row, [&](const auto* values) HWY_ATTR {
        for (int64_t i = 0; i < inputs.size(); i += kLanes) {
          hn::Store(load_some(values + inputs.begin + i, inputs.size() - i), kFloats, words + i);
        }
      });
      return 1;
    }
    const BlockScales& blocks = *piece.quantized;
    std::array<float, 2 * kChunkWords / kBlockValues> buffer;
    const float* scales =
        row_scales(piece, blocks, row, {inputs.begin / blocks.span, inputs.end / blocks.span}, buffer.data());
    const uint8_t* codes = piece.row_data(row) + (inputs.begin / 2);
    for (int64_t i = 0; i < inputs.size() / 2; ++i) {
      words[2 * i] = blocks.codebook[codes[i] >> 4];
      words[(2 * i) + 1] = blocks.codebook[codes[i] & 15];
    }
    for (int64_t start = 0; start < inputs.size(); start += blocks.span) {
      const Floats scale = hn::Set(kFloats, *scales++);
      for (int64_t i = start; i < start + blocks.span; i += kLanes) {
        hn::Store(hn::Mul(hn::Load(kFloats, words + i), scale), kFloats, words + i);
      }
    }
    return 1;
  }

  const MatrixPiece& piece;
};

template <bool kVnni>
class IntegerArithmetic {
 public:
  using Word = int32_t;
  static constexpr int64_t kValuesPerWord = 2;

  struct Accumulator {
    Ints sum;
    Ints spare;  // only NEON uses it

    HWY_INLINE void clear() { sum = spare = hn::Zero(kInts); }
    HWY_INLINE void add_product(Ints a, Ints b) {
      if constexpr (kVnni) {
        add_pairs_by_vnni(a, b, sum);
        return;
      }
      const hn::Repartition<int16_t, IntTag> shorts;
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
      // GCC would add into another register and copy the sum back, which is a third more instructions.
      const Ints matmul = hn::ReorderWidenMulAccumulate(kInts, hn::BitCast(shorts, a), hn::BitCast(shorts, b),
                                                        hn::Zero(kInts), spare);
      asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(matmul.raw));
#else
      sum = hn::ReorderWidenMulAccumulate(kInts, hn::BitCast(shorts, a), hn::BitCast(shorts, b), sum, spare);
      pin_to_register(sum);
#endif
    }
    HWY_INLINE Floats total() const { return hn::ConvertTo(kFloats, hn::RearrangeToOddPlusEven(sum, spare)); }
  };

  explicit IntegerArithmetic(const MatrixPiece& piece)
      : piece_(piece), decoder_(piece.quantized ? piece.quantized->codebook : Codebook()) {}

  static float encode_activations(const float* values, int64_t count, Word* words) {
    const Magnitudes magnitudes = magnitudes_of(values, count);
    return round_to_shorts(
        values, count, std::max(magnitudes.sum / kMaxActivationSum, magnitudes.largest / kMaxShort), words);
  }

  HWY_INLINE float encode_weights(int64_t row, Range inputs, Word* words) const {
    if (piece_.quantized) return encode_codes(*piece_.quantized, row, inputs, words);
    return visit_row(piece_, row, [&](const auto* values) HWY_ATTR {
      const float step = magnitudes_of(values + inputs.begin, inputs.size()).largest / kMaxWeight;
      return round_to_shorts(values + inputs.begin, inputs.size(), step, words);
    });
  }

 private:
  static constexpr int64_t kChunkValues = kChunkWords * kValuesPerWord;
  static constexpr int64_t kMaxScales = 2 * kChunkValues / kBlockValues;
  static constexpr float kMaxShort = 32767;
  // A chunk's dot product is at most the largest weight times the sum of the activations' magnitudes. That
  // bound keeps it within 32 bits, rounding included, and leaves an outlier the full 16.
  static constexpr float kMaxWeight = 4095;
  static constexpr float kMaxActivationSum = (0x1p31F / kMaxWeight) - kChunkValues;

  // Fills whole vectors of words.
  template <typename T>
  static HWY_INLINE float round_to_shorts(const T* values, int64_t count, float step, Word* words) {
    const hn::Repartition<int16_t, IntTag> shorts;
    // Adding 1.5 * 2^23 leaves the nearest integer in a float's low bits.
    const Floats shift = hn::Set(kFloats, 0x1.8p23F);
    const Floats inverse = hn::Set(kFloats, inverse_of(step));
    const auto store = [&](Floats first, Floats second, int64_t i) HWY_ATTR {
      const auto both = hn::ConcatEven(shorts, hn::BitCast(shorts, hn::MulAdd(second, inverse, shift)),
                                       hn::BitCast(shorts, hn::MulAdd(first, inverse, shift)));
      hn::Store(hn::BitCast(kInts, both), kInts, words + (i / 2));
    };
    int64_t i = 0;
    for (; i + (2 * kLanes) <= count; i += 2 * kLanes)
      store(load_floats(values + i), load_floats(values + i + kLanes), i);
    if (const int64_t rest = count - i; rest > 0) {
      store(load_some(values + i, rest),
            rest > kLanes ? load_some(values + i + kLanes, rest - kLanes) : hn::Zero(kFloats), i);
    }
    return step;
  }

  HWY_INLINE float encode_codes(const BlockScales& blocks, int64_t row, Range inputs, Word* words) const {
    const int span_bits = blocks.span == kBlockValues ? 6 : 5;
    const int64_t scale_count = inputs.size() >> span_bits;
    std::array<float, kMaxScales> buffer;
    const float* scales =
        row_scales(piece_, blocks, row, {inputs.begin >> span_bits, inputs.end >> span_bits}, buffer.data());
    const float step = magnitudes_of(scales, scale_count).largest / kMaxWeight;
    HWY_ALIGN std::array<Word, kMaxScales> multiplier_words;
    round_to_shorts(scales, scale_count, step, multiplier_words.data());
    std::array<int16_t, kMaxScales> multipliers;
    std::memcpy(multipliers.data(), multiplier_words.data(), sizeof(multipliers));

    decoder_.decode(piece_.row_data(row) + (inputs.begin / 2), inputs.size(), multipliers.data(), span_bits,
                    words);
    return step;
  }

  const MatrixPiece& piece_;
  ShortDecoder decoder_;
};

// One chunk of one tile of tokens. The packed input is these as [chunk][tile].
template <typename Word>
struct TokenTile {
  std::array<float, kTileTokens> scales;
  Grid<Word, kChunkWords, kTileTokens> words;
};

// One chunk of a few rows of weights.
template <typename Word>
struct Panel {
  HWY_ALIGN Grid<Word, kPanelRows, kChunkWords> words;
  std::array<float, kPanelRows> scales;
};

using TileSums = std::array<float, kTileTokens>;

template <typename Word, int64_t Vectors, typename Accumulator>
HWY_NOINLINE void multiply_tile(const Panel<Word>& panel, const TokenTile<Word>& tile, int64_t word_count,
                                TileSums* HWY_RESTRICT sums) {
  const hn::ScalableTag<Word> tag;
  Grid<Accumulator, kPanelRows, Vectors> accumulators;
  SHOAL_UNROLL
  for (int64_t i = 0; i < kPanelRows * Vectors; ++i) accumulators[i / Vectors][i % Vectors].clear();
  for (int64_t word = 0; word < word_count; ++word) {
    std::array<hn::Vec<decltype(tag)>, Vectors> tokens;
    SHOAL_UNROLL
    for (int64_t v = 0; v < Vectors; ++v) tokens[v] = hn::Load(tag, &tile.words[word][v * kLanes]);
    SHOAL_UNROLL
    for (int64_t r = 0; r < kPanelRows; ++r) {
      const auto weight = hn::Set(tag, panel.words[r][word]);
      SHOAL_UNROLL
      for (int64_t v = 0; v < Vectors; ++v) accumulators[r][v].add_product(weight, tokens[v]);
    }
  }
  SHOAL_UNROLL
  for (int64_t r = 0; r < kPanelRows; ++r) {
    SHOAL_UNROLL
    for (int64_t v = 0; v < Vectors; ++v) {
      const Floats scale =
          hn::Mul(hn::Load(kFloats, &tile.scales[v * kLanes]), hn::Set(kFloats, panel.scales[r]));
      float* sum = &sums[r][v * kLanes];
      hn::Store(hn::MulAdd(accumulators[r][v].total(), scale, hn::Load(kFloats, sum)), kFloats, sum);
    }
  }
}

template <typename Arithmetic>
class WideMatmul {
 public:
  static MatmulKernel kernel() {
    return {.pack_group = kTileTokens,
            .packed_bytes = packed_bytes,
            .pack = pack,
            .row_multiple = kBlockRows,
            .multiply = multiply};
  }

 private:
  using Word = typename Arithmetic::Word;
  using Accumulator = typename Arithmetic::Accumulator;
  using BlockSums = Grid<TileSums, kMaxMatmulTokens / kTileTokens, kBlockRows>;
  static constexpr int64_t kChunkValues = kChunkWords * Arithmetic::kValuesPerWord;

  static int64_t tile_count(const Matmul& matmul) { return ceil_div(matmul.input.rows, kTileTokens); }
  static int64_t chunk_count(const Matmul& matmul) { return ceil_div(matmul.input.cols, kChunkValues); }
  static TokenTile<Word>* tiles_of(const Matmul& matmul, int64_t chunk) {
    return reinterpret_cast<TokenTile<Word>*>(matmul.packed) + (chunk * tile_count(matmul));
  }

  static int64_t packed_bytes(const Matmul& matmul) {
    return chunk_count(matmul) * tile_count(matmul) * int64_t{sizeof(TokenTile<Word>)};
  }

  static void pack(const Matmul& matmul, Range tokens) {
    for (int64_t chunk = 0; chunk < chunk_count(matmul); ++chunk) {
      const Range inputs = nth_run(chunk, kChunkValues, matmul.input.cols);
      TokenTile<Word>& tile = tiles_of(matmul, chunk)[tokens.begin / kTileTokens];
      if (tokens.size() < kTileTokens) tile = {};
      for (int64_t t = 0; t < tokens.size(); ++t) {
        HWY_ALIGN std::array<Word, kChunkWords> words;
        const float* values = matmul.input.row(tokens.begin + t) + inputs.begin;
        tile.scales[t] = Arithmetic::encode_activations(values, inputs.size(), words.data());
        const int64_t word_count = ceil_div(inputs.size(), Arithmetic::kValuesPerWord);
        for (int64_t word = 0; word < word_count; ++word) tile.words[word][t] = words[word];
      }
    }
  }

  // A chunk of a row is too short for the hardware to see a stream in it.
  static void prefetch(const MatrixPiece& piece, Range rows, int64_t chunk) {
    const int64_t bytes = piece.quantized ? kChunkValues / 2 : kChunkValues * size_of(piece.dtype);
    for (int64_t row = rows.begin; row < std::min(rows.end, piece.rows); ++row) {
      const uint8_t* start = piece.row_data(row) + (chunk * bytes);
      for (int64_t byte = 0; byte <= bytes; byte += kCacheLineBytes) __builtin_prefetch(start + byte, 0, 2);
    }
  }

  static void multiply_chunk(const Matmul& matmul, const Arithmetic& arithmetic, Range rows, int64_t chunk,
                             BlockSums& sums) {
    const Range inputs = nth_run(chunk, kChunkValues, matmul.input.cols);
    const int64_t word_count = ceil_div(inputs.size(), Arithmetic::kValuesPerWord);
    const TokenTile<Word>* tiles = tiles_of(matmul, chunk);
    for (int64_t first = rows.begin; first < rows.end; first += kPanelRows) {
      Panel<Word> panel;
      for (int64_t r = 0; r < kPanelRows; ++r) {
        // A short last panel repeats its last row.
        panel.scales[r] =
            arithmetic.encode_weights(std::min(first + r, rows.end - 1), inputs, panel.words[r].data());
      }
      if (first + kPanelRows < rows.end) {
        prefetch(*matmul.piece, Range{0, kPanelRows}.shifted(first + kPanelRows), chunk);
      } else if (chunk + 1 < chunk_count(matmul)) {
        prefetch(*matmul.piece, Range{0, kPanelRows}.shifted(rows.begin), chunk + 1);
      }
      for (int64_t tile = 0; tile < tile_count(matmul); ++tile) {
        TileSums* tile_sums = &sums[tile][first - rows.begin];
        if (matmul.input.rows - (tile * kTileTokens) > kLanes) {
          multiply_tile<Word, 2, Accumulator>(panel, tiles[tile], word_count, tile_sums);
        } else {
          multiply_tile<Word, 1, Accumulator>(panel, tiles[tile], word_count, tile_sums);
        }
      }
    }
  }

  static void multiply(const Matmul& matmul, Range all_rows) {
    const Arithmetic arithmetic(*matmul.piece);
    HWY_ALIGN BlockSums sums;
    for (int64_t first = all_rows.begin; first < all_rows.end; first += kBlockRows) {
      const Range rows = {first, std::min(first + kBlockRows, all_rows.end)};
      std::memset(sums.data(), 0, tile_count(matmul) * sizeof(sums[0]));
      for (int64_t chunk = 0; chunk < chunk_count(matmul); ++chunk) {
        multiply_chunk(matmul, arithmetic, rows, chunk, sums);
      }
      for (int64_t token = 0; token < matmul.input.rows; ++token) {
        const auto& tile_sums = sums[token / kTileTokens];
        for (int64_t r = 0; r < rows.size(); ++r)
          matmul.store(token, first + r, tile_sums[r][token % kTileTokens]);
      }
    }
  }
};

void install(Kernels& kernels) {
  kernels.wide_integer = kernels.uses_vnni ? WideMatmul<IntegerArithmetic<kMayHaveVnni>>::kernel()
                                           : WideMatmul<IntegerArithmetic<false>>::kernel();
#if HWY_TARGET == HWY_AVX3
  // Its vectors are twice as wide as those of the 8-bit kernel.
  kernels.batch_quantized = kernels.wide_integer;
#endif
  kernels.wide_float = WideMatmul<FloatArithmetic>::kernel();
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
void install_wide(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace shoal::cpu
#endif
