// 16- and 32-bit weights times a few tokens, in float32 and straight from the checkpoint's own layout.

#include "device/cpu/simd/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/simd/narrow_dense.cpp"
#include <hwy/foreach_target.h>
// The headers below must follow foreach_target.h.
#include "device/cpu/simd/common-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {
namespace {
#if SHOAL_HAS_VECTORS

constexpr int64_t kRegisters = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4 ? 16 : 32;
constexpr int64_t kBestTileTokens = kRegisters == 16 ? 4 : 6;
// One tile with fewer rows is faster than two with few tokens.
constexpr int64_t kMaxTileTokens = kBestTileTokens + 1;

// As many as the registers allow, which hold the sums, a weight of each row and one activation.
constexpr int64_t tile_rows(int64_t tokens) { return std::min<int64_t>((kRegisters - 1) / (tokens + 1), 4); }

template <typename T, int64_t kTileRows>
struct TileRows {
  std::array<int64_t, kTileRows> numbers;
  std::array<const T*, kTileRows> weights;
};

template <int64_t Tokens, typename T, int64_t kTileRows>
HWY_NOINLINE void multiply_tile(const Matmul& matmul, const TileRows<T, kTileRows>& rows,
                                int64_t first_token) {
  constexpr int64_t kLineValues = kCacheLineBytes / sizeof(T);
  constexpr int64_t kPrefetchValues = 1024 / sizeof(T);
  const std::array<const T*, kTileRows> stored = rows.weights;
  std::array<const float*, Tokens> inputs;
  Grid<Floats, Tokens, kTileRows> totals;
  SHOAL_UNROLL
  for (int64_t t = 0; t < Tokens; ++t) {
    inputs[t] = matmul.input.row(first_token + t);
    totals[t].fill(hn::Zero(kFloats));
  }

  const auto accumulate = [&](int64_t i, const auto& load) HWY_ATTR __attribute__((always_inline)) {
    std::array<Floats, kTileRows> weights;
    SHOAL_UNROLL
    for (int64_t r = 0; r < kTileRows; ++r) weights[r] = load(stored[r] + i);
    SHOAL_UNROLL
    for (int64_t t = 0; t < Tokens; ++t) {
      Floats values = load(inputs[t] + i);
      pin_to_register(values);
      SHOAL_UNROLL
      for (int64_t r = 0; r < kTileRows; ++r) {
        totals[t][r] = hn::MulAdd(weights[r], values, totals[t][r]);
        pin_to_register(totals[t][r]);
      }
    }
  };
  const int64_t count = matmul.input.cols;
  int64_t i = 0;
  for (; i + kLineValues <= count; i += kLineValues) {
    SHOAL_UNROLL
    for (const T* row : stored) __builtin_prefetch(row + i + kPrefetchValues);
    SHOAL_UNROLL
    for (int64_t within = 0; within < kLineValues; within += kLanes) {
      accumulate(i + within, [](const auto* values) HWY_ATTR { return load_floats(values); });
    }
  }
  for (; i < count; i += kLanes)
    accumulate(i, [&](const auto* values) HWY_ATTR { return load_some(values, count - i); });

  SHOAL_UNROLL
  for (int64_t t = 0; t < Tokens; ++t) {
    SHOAL_UNROLL
    for (int64_t r = 0; r < kTileRows; ++r)
      matmul.store(first_token + t, rows.numbers[r], sum_of(kFloats, totals[t][r]));
  }
}

// In `tile_count` tiles of so many tokens, or of one fewer. A tile's rows lie far apart, so that each is part
// of one long stream for the memory prefetcher.
template <typename T, int64_t Tokens = kMaxTileTokens>
void multiply_stored(const Matmul& matmul, Range rows, int64_t tile_count) {
  const int64_t tokens = matmul.input.rows;
  if constexpr (Tokens > 1) {
    if (tokens <= tile_count * (Tokens - 1)) {
      multiply_stored<T, Tokens - 1>(matmul, rows, tile_count);
      return;
    }
  }
  constexpr int64_t kTileRows = tile_rows(Tokens);
  const int64_t in_full_tiles = (tokens - (tile_count * (Tokens - 1))) * Tokens;
  const int64_t gap = ceil_div(rows.size(), kTileRows);
  for (int64_t first = rows.begin; first < rows.begin + gap; ++first) {
    TileRows<T, kTileRows> tile;
    for (int64_t r = 0; r < kTileRows; ++r) {
      tile.numbers[r] = std::min(first + (r * gap), rows.end - 1);
      tile.weights[r] = matmul.piece->values.data<T>() + (tile.numbers[r] * matmul.piece->width);
    }
    int64_t token = 0;
    for (; token < in_full_tiles; token += Tokens) multiply_tile<Tokens>(matmul, tile, token);
    if constexpr (Tokens > 3 && Tokens <= kBestTileTokens) {
      for (; token < tokens; token += Tokens - 1) multiply_tile<Tokens - 1>(matmul, tile, token);
    }
  }
}

void multiply(const Matmul& matmul, Range rows) {
  const int64_t tile_count =
      matmul.input.rows <= kMaxTileTokens ? 1 : ceil_div(matmul.input.rows, kBestTileTokens);
  visit_dtype(matmul.piece->dtype,
              [&]<typename T>(T /*type*/) HWY_ATTR { multiply_stored<T>(matmul, rows, tile_count); });
}

void install(Kernels& kernels) {
  // Two vectors of floats for each token, with a tile's share of loading those, and of loading and widening
  // the weights.
  constexpr MatmulCost kCost = {0, 2 + (2.0 / tile_rows(kBestTileTokens)) + (4.0 / kBestTileTokens)};
  kernels.narrow_dense = {.row_multiple = 12, .multiply = multiply, .cost = kCost};  // of any tile's rows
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
void install_narrow_dense(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace shoal::cpu
#endif
