// 4-bit weights times a batch of completions.
//
// Vectors run across tokens, and a few rows of 8-bit levels are broadcast from the first-level cache. Four
// neighbouring activations are bytes under one multiplier, scaled so that their magnitudes add up to at most
// 128. Their four products then fit 16 bits, which halves the widening multiplications.

#include <cstring>

#include "device/cpu/simd/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/simd/batch_quantized.cpp"
#include <hwy/foreach_target.h>
// The headers below must follow foreach_target.h.
#include "device/cpu/simd/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {
namespace {
#if SHOAL_HAS_VECTORS && HWY_TARGET != HWY_AVX3  // where the wide kernel is faster

constexpr int64_t kTileTokens = kSumLanes;
constexpr int64_t kPanelRows = 8;
constexpr int64_t kChunkBlocks = 16;
constexpr int64_t kBlockWords = kBlockBytes / 4;  // a word has the even or the odd ones of eight inputs

// This leaves room for rounding, and four equal inputs exact. A block's 16 sums of four, each times its
// multiplier, fit 32 bits.
constexpr float kMaxMagnitudes = 124;
constexpr float kMaxMultiplier = 8191;

// One block of one tile of tokens, with a 32-bit lane for each token.
struct TileBlock {
  enum Part { even, odd, multipliers, part_count };
  using Lanes = std::array<int32_t, kTileTokens>;

  Lanes corrections;  // for kLevelOffset
  Grid<Lanes, kBlockWords, part_count> words;
};

// One block of a few rows of weights.
struct PanelBlock {
  HWY_ALIGN std::array<Grid<int32_t, 2, kBlockWords>, kPanelRows> codebook;
};

struct Panel {
  std::array<PanelBlock, kChunkBlocks> blocks;
  Grid<float, kPanelRows, kChunkBlocks> scales;
};

using TileSums = Grid<float, kPanelRows, kTileTokens>;

// The packed input is the float that scales each token, and then the blocks as [tile][block].
constexpr int64_t kStepsBytes = kMaxMatmulTokens * sizeof(float);

int64_t block_count(const Matmul& matmul) { return matmul.input.cols / kBlockValues; }
int64_t tile_count(const Matmul& matmul) { return ceil_div(matmul.input.rows, kTileTokens); }
float* steps_of(const Matmul& matmul) { return reinterpret_cast<float*>(matmul.packed); }
TileBlock* blocks_of(const Matmul& matmul, int64_t tile) {
  return reinterpret_cast<TileBlock*>(matmul.packed + kStepsBytes) + (tile * block_count(matmul));
}
int64_t packed_bytes(const Matmul& matmul) {
  return kStepsBytes + (tile_count(matmul) * block_count(matmul) * int64_t{sizeof(TileBlock)});
}

// Lane i of the four vectors is a run of four inputs.
struct Fours {
  std::array<Sums, 4> x;

  explicit HWY_INLINE Fours(const float* input) {
    hn::LoadInterleaved4(kSums, input, x[0], x[1], x[2], x[3]);
  }
  HWY_INLINE Sums magnitudes() const {
    return hn::Add(hn::Add(hn::Abs(x[0]), hn::Abs(x[1])), hn::Add(hn::Abs(x[2]), hn::Abs(x[3])));
  }
};

// NaN if an input is not finite.
float step_for(const float* input, int64_t count) {
  Sums largest = hn::Zero(kSums);
  Sums faults = hn::Zero(kSums);
  for (int64_t i = 0; i < count; i += 4 * kSumLanes) {
    const Sums magnitudes = Fours(input + i).magnitudes();
    largest = hn::Max(largest, magnitudes);
    faults = hn::MulAdd(magnitudes, hn::Zero(kSums), faults);
  }
  return (hn::GetLane(hn::MaxOfLanes(kSums, largest)) / (kMaxMagnitudes * kMaxMultiplier)) +
         sum_of(kSums, faults);
}

HWY_INLINE void pack_block(const float* input, Sums inverse_step, int64_t lane, TileBlock& block) {
  Grid<int16_t, TileBlock::part_count, 2 * kBlockWords> parts;
  Ints total = hn::Zero(kInts);
  for (int64_t first = 0; first < 2 * kBlockWords; first += kSumLanes) {
    const Fours fours(input + (4 * first));
    const Sums needed =
        hn::Mul(hn::Mul(fours.magnitudes(), inverse_step), hn::Set(kSums, 1 / kMaxMagnitudes));
    const Sums multiplier = hn::Max(hn::Ceil(needed), hn::Set(kSums, 1));
    const Sums inverse = hn::Div(inverse_step, multiplier);
    std::array<Ints, 4> bytes;
    SHOAL_UNROLL
    for (size_t i = 0; i < 4; ++i) bytes[i] = hn::NearestInt(hn::Mul(fours.x[i], inverse));
    store_byte_pairs(bytes[0], bytes[2], &parts[TileBlock::even][first]);
    store_byte_pairs(bytes[1], bytes[3], &parts[TileBlock::odd][first]);
    store_shorts(hn::NearestInt(multiplier), &parts[TileBlock::multipliers][first]);
    const Ints sum = hn::Add(hn::Add(bytes[0], bytes[1]), hn::Add(bytes[2], bytes[3]));
    total = hn::Add(total, hn::Mul(sum, hn::NearestInt(multiplier)));
  }
  // The raised levels may take a block's sum past 32 bits on the way, which wrapping undoes.
  block.corrections[lane] =
      static_cast<int32_t>(-int64_t{kLevelOffset} * hn::GetLane(hn::SumOfLanes(kInts, total)));
  for (int64_t word = 0; word < kBlockWords; ++word) {
    for (int part = 0; part < TileBlock::part_count; ++part) {
      std::memcpy(&block.words[word][part][lane], &parts[part][2 * word], sizeof(int32_t));
    }
  }
}

void pack(const Matmul& matmul, Range tokens) {
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    steps_of(matmul)[token] = step_for(matmul.input.row(token), matmul.input.cols);
  }
  TileBlock* blocks = blocks_of(matmul, tokens.begin / kTileTokens);
  for (int64_t block = 0; block < block_count(matmul); ++block) {
    if (tokens.size() < kTileTokens) blocks[block] = {};
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      pack_block(matmul.input.row(token) + (block * kBlockValues),
                 hn::Set(kSums, inverse_of(steps_of(matmul)[token])), token - tokens.begin, blocks[block]);
    }
  }
}

// A short last panel repeats its last row.
HWY_INLINE void decode_panel(const Matmul& matmul, Range rows, Range blocks, Panel& panel) {
  const MatrixPiece& piece = *matmul.piece;
  const BlockScales& stored = piece.block_scales();
  const Codes table = level_table(*matmul.byte_codebook);
  for (int64_t r = 0; r < kPanelRows; ++r) {
    const int64_t row = std::min(rows.begin + r, rows.end - 1);
    const float* scales = row_scales(piece, stored, row, blocks, panel.scales[r].data());
    const int64_t next_scale = ((row + kPanelRows) * block_count(matmul)) + blocks.begin;
    __builtin_prefetch(stored.scales.data<uint8_t>() + (next_scale * (stored.nested ? 1 : sizeof(float))));
    if (scales != panel.scales[r].data()) std::copy_n(scales, blocks.size(), panel.scales[r].begin());
    const uint8_t* codes = piece.row_data(row) + (blocks.begin * kBlockBytes);
    for (int64_t block = 0; block < blocks.size(); ++block) {
      SHOAL_UNROLL
      for (int64_t byte = 0; byte < kBlockBytes; byte += kCodeBytes) {
        const std::array<Codes, 2> codebook = look_up_levels(table, codes + (block * kBlockBytes) + byte);
        hn::Store(hn::BitCast(kInts, codebook[0]), kInts, &panel.blocks[block].codebook[r][0][byte / 4]);
        hn::Store(hn::BitCast(kInts, codebook[1]), kInts, &panel.blocks[block].codebook[r][1][byte / 4]);
      }
    }
  }
}

// The codes of the panel that comes next.
struct NextPanel {
  const uint8_t* codes;
  int64_t row_bytes;

  // Spread over the blocks, so that the memory works while the multipliers do.
  HWY_INLINE void prefetch(int64_t block) const {
    static_assert(2 * kBlockBytes == kCacheLineBytes);
    const uint8_t* line = codes + (block / 2 * kCacheLineBytes) + (block % 2 * kPanelRows / 2 * row_bytes);
    SHOAL_UNROLL
    for (int64_t r = 0; r < kPanelRows / 2; ++r)
      __builtin_prefetch(line + kCacheLineBytes - 1 + (r * row_bytes), 0, 2);
  }
};

HWY_NOINLINE void multiply_tile(const Panel& panel, const TileBlock* tile, int64_t blocks, TileSums& totals,
                                NextPanel next) {
  for (int64_t block = 0; block < blocks; ++block) {
    next.prefetch(block);
    std::array<Ints, kPanelRows> sums;
    sums.fill(hn::Load(kInts, tile[block].corrections.data()));
    for (int64_t word = 0; word < kBlockWords; ++word) {
      const auto& parts = tile[block].words[word];
      const Codes even = hn::BitCast(kCodes, hn::Load(kInts, parts[TileBlock::even].data()));
      const Codes odd = hn::BitCast(kCodes, hn::Load(kInts, parts[TileBlock::odd].data()));
      const Shorts multipliers = hn::BitCast(kShorts, hn::Load(kInts, parts[TileBlock::multipliers].data()));
      SHOAL_UNROLL
      for (int64_t r = 0; r < kPanelRows; ++r) {
        const auto& codebook = panel.blocks[block].codebook[r];
        const Shorts fours =
            hn::Add(multiply_pairs(hn::BitCast(kCodes, hn::Set(kInts, codebook[0][word])), even),
                    multiply_pairs(hn::BitCast(kCodes, hn::Set(kInts, codebook[1][word])), odd));
        Ints spare = hn::Zero(kInts);
        Ints some = hn::ReorderWidenMulAccumulate(kInts, fours, multipliers, hn::Zero(kInts), spare);
        pin_to_register(some);
        sums[r] = hn::Add(sums[r], hn::RearrangeToOddPlusEven(some, spare));
      }
    }
    SHOAL_UNROLL
    for (int64_t r = 0; r < kPanelRows; ++r) {
      const Sums scale = hn::Set(kSums, panel.scales[r][block]);
      hn::Store(hn::MulAdd(hn::ConvertTo(kSums, sums[r]), scale, hn::Load(kSums, totals[r].data())), kSums,
                totals[r].data());
    }
  }
}

void multiply(const Matmul& matmul, Range all_rows) {
  const MatrixPiece& piece = *matmul.piece;
  Panel panel;
  HWY_ALIGN std::array<TileSums, kMaxMatmulTokens / kTileTokens> totals;
  for (int64_t first = all_rows.begin; first < all_rows.end; first += kPanelRows) {
    const Range rows = {first, std::min(first + kPanelRows, all_rows.end)};
    std::fill_n(totals.begin(), tile_count(matmul), TileSums());
    for (int64_t chunk = 0; chunk < ceil_div(block_count(matmul), kChunkBlocks); ++chunk) {
      const Range blocks = nth_run(chunk, kChunkBlocks, block_count(matmul));
      decode_panel(matmul, rows, blocks, panel);
      const bool is_last = blocks.end == block_count(matmul);
      const NextPanel next = {
          is_last ? piece.row_data(rows.end) : piece.row_data(first) + (blocks.end * kBlockBytes),
          piece.row_bytes()};
      for (int64_t tile = 0; tile < tile_count(matmul); ++tile) {
        multiply_tile(panel, blocks_of(matmul, tile) + blocks.begin, blocks.size(), totals[tile], next);
      }
    }
    for (int64_t token = 0; token < matmul.input.rows; ++token) {
      const float step = steps_of(matmul)[token] * matmul.byte_codebook->step;
      for (int64_t r = 0; r < rows.size(); ++r) {
        matmul.store(token, first + r, totals[token / kTileTokens][r][token % kTileTokens] * step);
      }
    }
  }
}

void install(Kernels& kernels) {
  kernels.batch_quantized = {.pack_group = kTileTokens,
                             .packed_bytes = packed_bytes,
                             .pack = pack,
                             .row_multiple = kPanelRows,
                             .multiply = multiply};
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
void install_batch_quantized(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace shoal::cpu
#endif
