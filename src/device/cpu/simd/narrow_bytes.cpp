// 8-bit weights times a few tokens, in float32 and straight from the checkpoint's own layout.

#include "device/cpu/simd/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/simd/narrow_bytes.cpp"
#include <hwy/foreach_target.h>
// The headers below must follow foreach_target.h.
#include "device/cpu/simd/byte_codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {
namespace {
#if SHOAL_HAS_VECTORS

constexpr int64_t kRows = 4;
constexpr int64_t kRegisters = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4 ? 16 : 32;
constexpr int64_t kTileTokens = 4;
constexpr int64_t kLeastSpan = kBlockValues / 2;
constexpr int64_t kLongestRun = 512;  // so that its offsets cost its sum few bits

using RowNumbers = std::array<int64_t, kRows>;

template <int64_t Tokens>
struct Tile {
  std::array<const uint8_t*, kRows> stored;
  std::array<const float*, Tokens> inputs;
  Grid<Floats, Tokens, kRows> totals;
};

#if HWY_TARGET == HWY_AVX2
// A code's bits, moved to their places in a float32. Small levels become subnormal, which is slow on Intel's
// CPUs. AMD's do not mind, and are slow to convert float16 instead.
class ShiftedE4m3Codes : public E4m3Codes {
 public:
  static constexpr float kStep = 0x1p120F;
  static constexpr float kInputScale = 0x1p64F;  // so that no product is subnormal

  HWY_INLINE void load(const uint8_t* codes) { codes_ = reinterpret_cast<const int8_t*>(codes); }
  HWY_INLINE Floats half(int64_t index) const {
    const hn::RebindToSigned<FloatTag> words;
    const auto codes =
        hn::PromoteTo(words, hn::LoadU(hn::Rebind<int8_t, FloatTag>(), codes_ + (index * kLanes)));
    return hn::BitCast(kFloats, hn::And(hn::ShiftLeft<20>(codes), hn::Set(words, ~0x78000000)));
  }

 private:
  const int8_t* codes_;
};
#endif

// Of a run of columns in one span. Offsets are taken out of the sums, which spares an instruction per weight.
template <typename Codes, int64_t Tokens, int64_t Rows>
struct RunSums {
  HWY_INLINE RunSums() {
    SHOAL_UNROLL
    for (int64_t t = 0; t < Tokens; ++t) {
      inputs[t] = hn::Zero(kFloats);
      SHOAL_UNROLL
      for (int64_t r = 0; r < Rows; ++r) products[t][r] = hn::Zero(kFloats);
    }
  }

  // Two vectors of columns.
  HWY_INLINE void add(const uint8_t* const* stored, const std::array<const float*, Tokens>& values,
                      int64_t column) {
    std::array<Codes, Rows> codes;
    SHOAL_UNROLL
    for (int64_t r = 0; r < Rows; ++r) codes[r].load(stored[r] + column);
    SHOAL_UNROLL
    for (int64_t half = 0; half < 2; ++half) {
      std::array<Floats, Rows> weights;
      SHOAL_UNROLL
      for (int64_t r = 0; r < Rows; ++r) weights[r] = codes[r].half(half);
      SHOAL_UNROLL
      for (int64_t t = 0; t < Tokens; ++t) {
        Floats input = load_floats(values[t] + column + (half * kLanes));
        if constexpr (Codes::kInputScale != 1) input = hn::Mul(input, hn::Set(kFloats, Codes::kInputScale));
        if constexpr (Codes::kOffset != 0) inputs[t] = hn::Add(inputs[t], input);
        SHOAL_UNROLL
        for (int64_t r = 0; r < Rows; ++r) {
          products[t][r] = hn::MulAdd(weights[r], input, products[t][r]);
          pin_to_register(products[t][r]);
        }
      }
    }
  }

  HWY_INLINE Floats corrected(int64_t token, int64_t row, float zero_point) const {
    if constexpr (Codes::kOffset == 0) return products[token][row];
    return hn::NegMulAdd(hn::Set(kFloats, Codes::kOffset + zero_point), inputs[token], products[token][row]);
  }

  Grid<Floats, Tokens, Rows> products;
  std::array<Floats, Tokens> inputs;
};

// For as many rows at once, from `First`, as the registers allow.
template <typename Codes, int64_t First = 0, int64_t Tokens>
HWY_INLINE void add_run(Tile<Tokens>& tile, const RowFloats<kRows>& scales,
                        const RowFloats<kRows>& zero_points, Range columns) {
  constexpr int64_t kPrefetchBytes = 768;
  constexpr int64_t kAtOnce = 2 * Tokens * kRows <= kRegisters ? kRows : kRows / 2;
  RunSums<Codes, Tokens, kAtOnce> sums;
  for (int64_t first = columns.begin; first < columns.end; first += kLeastSpan) {
    SHOAL_UNROLL
    for (int64_t r = 0; r < kAtOnce; ++r) __builtin_prefetch(tile.stored[First + r] + first + kPrefetchBytes);
    SHOAL_UNROLL
    for (int64_t within = 0; within < kLeastSpan; within += 2 * kLanes) {
      sums.add(&tile.stored[First], tile.inputs, first + within);
    }
  }
  SHOAL_UNROLL
  for (int64_t k = 0; k < Tokens * kAtOnce; ++k) {
    const int64_t row = First + (k % kAtOnce);
    Floats& total = tile.totals[k / kAtOnce][row];
    total = hn::MulAdd(sums.corrected(k / kAtOnce, k % kAtOnce, zero_points[row]),
                       hn::Set(kFloats, scales[row]), total);
  }
  if constexpr (First + kAtOnce < kRows) add_run<Codes, First + kAtOnce>(tile, scales, zero_points, columns);
}

template <typename Codes, int64_t Tokens>
HWY_NOINLINE void multiply_tile(const Matmul& matmul, const SpanReader& reader, const RowNumbers& rows,
                                int64_t first_token) {
  const MatrixPiece& piece = *matmul.piece;
  Tile<Tokens> tile;
  for (int64_t r = 0; r < kRows; ++r) tile.stored[r] = piece.values.data<uint8_t>() + (rows[r] * piece.width);
  for (int64_t t = 0; t < Tokens; ++t) {
    tile.inputs[t] = matmul.input.row(first_token + t);
    tile.totals[t].fill(hn::Zero(kFloats));
  }
  ChunkSpans<kRows> chunk;
  for (int64_t column = 0; column < piece.width;) {
    const int64_t chunk_end =
        std::min(reader.end_of(reader.index_of(column) + kMaxChunkSpans - 1), piece.width);
    chunk.read(reader, rows, {column, chunk_end}, /*lane=*/0);
    while (column < chunk_end) {
      const int64_t span = reader.index_of(column);
      const int64_t end = std::min({reader.end_of(span), chunk_end, column + kLongestRun});
      const int64_t place = span - chunk.spans.begin;
      add_run<Codes>(tile, chunk.scales[place], chunk.zero_points[place], {column, end});
      column = end;
    }
  }
  for (int64_t k = 0; k < Tokens * kRows; ++k) {
    matmul.store(first_token + (k / kRows), rows[k % kRows],
                 Codes::kStep / Codes::kInputScale * sum_of(kFloats, tile.totals[k / kRows][k % kRows]));
  }
}

using TilesByTokenCount = std::array<decltype(&multiply_tile<Int8Codes, 1>), kTileTokens>;

template <typename Codes>
constexpr TilesByTokenCount tiles_of() {
  return {&multiply_tile<Codes, 1>, &multiply_tile<Codes, 2>, &multiply_tile<Codes, 3>,
          &multiply_tile<Codes, 4>};
}

TilesByTokenCount tiles_for(const MatrixPiece& piece) {
  if (piece.block_scales().codes == CodeType::int8) return tiles_of<Int8Codes>();
#if HWY_TARGET == HWY_AVX2
  if (__builtin_cpu_is("amd")) {
    TilesByTokenCount tiles = tiles_of<E4m3Codes>();
    tiles.front() = &multiply_tile<ShiftedE4m3Codes, 1>;
    return tiles;
  }
#endif
  return tiles_of<E4m3Codes>();
}

// A tile's rows lie far apart, so that each is part of one long stream for the memory prefetcher.
void multiply(const Matmul& matmul, Range rows) {
  const SpanReader reader(*matmul.piece);
  const int64_t gap = ceil_div(rows.size(), kRows);
  const TilesByTokenCount tiles = tiles_for(*matmul.piece);
  for (int64_t first = rows.begin; first < rows.begin + gap; ++first) {
    RowNumbers numbers;
    for (int64_t r = 0; r < kRows; ++r) numbers[r] = std::min(first + (r * gap), rows.end - 1);
    for (int64_t token = 0; token < matmul.input.rows; token += kTileTokens) {
      tiles[std::min(matmul.input.rows - token, kTileTokens) - 1](matmul, reader, numbers, token);
    }
  }
}

void install(Kernels& kernels) {
  // The general kernel widens these weights first, which its own cost leaves out.
  constexpr double kWidening = 8;
  constexpr MatmulCost kCost = {-kWidening, 2 + (4.0 / kRows) + (6.0 / kTileTokens)};
  kernels.narrow_bytes = {.row_multiple = kRows, .multiply = multiply, .cost = kCost};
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
void install_narrow_bytes(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace shoal::cpu
#endif
