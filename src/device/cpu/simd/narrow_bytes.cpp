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
constexpr int64_t kTileTokens =
    HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4 ? 3 : 5;  // as the registers allow
constexpr int64_t kLeastSpan = kBlockValues / 2;

using RowNumbers = std::array<int64_t, kRows>;

// Adds the products of a run of columns in one span, unscaled.
template <typename Codes, int64_t Tokens>
HWY_INLINE void add_products(const std::array<const uint8_t*, kRows>& stored,
                             const RowFloats<kRows>& zero_points,
                             const std::array<const float*, Tokens>& inputs, Range columns,
                             Grid<Floats, Tokens, kRows>& sums) {
  constexpr int64_t kPrefetchBytes = 768;
  std::array<Floats, kRows> prepared;
  SHOAL_UNROLL
  for (int64_t r = 0; r < kRows; ++r) prepared[r] = Codes::prepare(zero_points[r]);
  for (int64_t first = columns.begin; first < columns.end; first += kLeastSpan) {
    SHOAL_UNROLL
    for (const uint8_t* row : stored) __builtin_prefetch(row + first + kPrefetchBytes);
    SHOAL_UNROLL
    for (int64_t within = 0; within < kLeastSpan; within += 2 * kLanes) {
      SHOAL_UNROLL
      for (int64_t r = 0; r < kRows; ++r) {
        Codes codes;
        codes.load(stored[r] + first + within);
        SHOAL_UNROLL
        for (int64_t half = 0; half < 2; ++half) {
          const Floats weights = codes.half(half, prepared[r]);
          SHOAL_UNROLL
          for (int64_t t = 0; t < Tokens; ++t) {
            sums[t][r] =
                hn::MulAdd(weights, load_floats(inputs[t] + first + within + (half * kLanes)), sums[t][r]);
            pin_to_register(sums[t][r]);
          }
        }
      }
    }
  }
}

template <typename Codes, int64_t Tokens>
HWY_NOINLINE void multiply_tile(const Matmul& matmul, const SpanReader& reader, const RowNumbers& rows,
                                int64_t first_token) {
  const MatrixPiece& piece = *matmul.piece;
  std::array<const uint8_t*, kRows> stored;
  for (int64_t r = 0; r < kRows; ++r) stored[r] = piece.values.data<uint8_t>() + (rows[r] * piece.width);
  std::array<const float*, Tokens> inputs;
  Grid<Floats, Tokens, kRows> totals;
  for (int64_t t = 0; t < Tokens; ++t) {
    inputs[t] = matmul.input.row(first_token + t);
    totals[t].fill(hn::Zero(kFloats));
  }
  ChunkSpans<kRows> chunk;
  for (int64_t column = 0; column < piece.width;) {
    const int64_t chunk_end =
        std::min(reader.end_of(reader.index_of(column) + kMaxChunkSpans - 1), piece.width);
    chunk.read(reader, rows, {column, chunk_end}, /*lane=*/0);
    for (int64_t i = 0; i < chunk.spans.size(); ++i) {
      const int64_t end = std::min(reader.end_of(chunk.spans.begin + i), chunk_end);
      Grid<Floats, Tokens, kRows> sums;
      SHOAL_UNROLL
      for (auto& of_token : sums) of_token.fill(hn::Zero(kFloats));
      add_products<Codes, Tokens>(stored, chunk.zero_points[i], inputs, {column, end}, sums);
      SHOAL_UNROLL
      for (int64_t k = 0; k < Tokens * kRows; ++k) {
        Floats& total = totals[k / kRows][k % kRows];
        total = hn::MulAdd(sums[k / kRows][k % kRows], hn::Set(kFloats, chunk.scales[i][k % kRows]), total);
      }
      column = end;
    }
  }
  for (int64_t k = 0; k < Tokens * kRows; ++k) {
    matmul.store(first_token + (k / kRows), rows[k % kRows],
                 Codes::kStep * sum_of(kFloats, totals[k / kRows][k % kRows]));
  }
}

template <typename Codes, size_t... Fewer>
constexpr auto tiles_by_token_count(std::index_sequence<Fewer...> /*counts*/) {
  return std::array{&multiply_tile<Codes, Fewer + 1>...};
}

// A tile's rows lie far apart, so that each is part of one long stream for the memory prefetcher.
void multiply(const Matmul& matmul, Range rows) {
  const SpanReader reader(*matmul.piece);
  const int64_t gap = ceil_div(rows.size(), kRows);
  visit_byte_codes(*matmul.piece, [&]<typename Codes>(std::type_identity<Codes> /*type*/) HWY_ATTR {
    static constexpr auto kTiles = tiles_by_token_count<Codes>(std::make_index_sequence<kTileTokens>());
    for (int64_t first = rows.begin; first < rows.begin + gap; ++first) {
      RowNumbers numbers;
      for (int64_t r = 0; r < kRows; ++r) numbers[r] = std::min(first + (r * gap), rows.end - 1);
      for (int64_t token = 0; token < matmul.input.rows; token += kTileTokens) {
        kTiles[std::min(matmul.input.rows - token, kTileTokens) - 1](matmul, reader, numbers, token);
      }
    }
  });
}

void install(Kernels& kernels) {
  // The general kernel widens these weights first, which its own cost leaves out.
  constexpr double kWidening = 12;
  constexpr MatmulCost kCost = {-kWidening, 2 + (2.0 / kRows) + (6.0 / kTileTokens)};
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
