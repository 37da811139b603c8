// 16- and 32-bit weights times a few tokens, in float32 and straight from the checkpoint's own layout.

#include <utility>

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

// As the registers allow.
constexpr int64_t kTileRows = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4 ? 3 : 4;
constexpr int64_t kTileTokens = kTileRows == 3 ? 4 : 6;

template <typename T>
struct TileRows {
  std::array<int64_t, kTileRows> numbers;
  std::array<const T*, kTileRows> weights;
};

template <typename T, int64_t Tokens>
HWY_NOINLINE void multiply_tile(const Matmul& matmul, const TileRows<T>& rows, int64_t first_token) {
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

template <typename T, size_t... Fewer>
constexpr auto by_token_count(std::index_sequence<Fewer...> /*counts*/) {
  return std::array{multiply_tile<T, Fewer + 1>...};
}

// A tile's rows lie far apart, so that each is part of one long stream for the memory prefetcher.
template <typename T>
void multiply_stored(const Matmul& matmul, Range rows) {
  static constexpr auto kMultipliers = by_token_count<T>(std::make_index_sequence<kTileTokens>());
  const int64_t gap = ceil_div(rows.size(), kTileRows);
  const int64_t tile_tokens = ceil_div(matmul.input.rows, ceil_div(matmul.input.rows, kTileTokens));
  for (int64_t first = rows.begin; first < rows.begin + gap; ++first) {
    TileRows<T> tile;
    for (int64_t r = 0; r < kTileRows; ++r) {
      tile.numbers[r] = std::min(first + (r * gap), rows.end - 1);
      tile.weights[r] = matmul.piece->values.data<T>() + (tile.numbers[r] * matmul.piece->width);
    }
    for (int64_t token = 0; token < matmul.input.rows; token += tile_tokens) {
      kMultipliers[std::min(tile_tokens, matmul.input.rows - token) - 1](matmul, tile, token);
    }
  }
}

void multiply(const Matmul& matmul, Range rows) {
  visit_dtype(matmul.piece->dtype,
              [&]<typename T>(T /*type*/) HWY_ATTR { multiply_stored<T>(matmul, rows); });
}

void install(Kernels& kernels) {
  // Two vectors of floats for each token, with a tile's share of loading those and of loading and widening
  // the weights.
  constexpr MatmulCost kCost = {0, 2 + (2.0 / kTileRows) + (4.0 / kTileTokens)};
  kernels.narrow_dense = {.row_multiple = kTileRows, .multiply = multiply, .cost = kCost};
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
