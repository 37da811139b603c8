// Any weights times a few tokens, in float32.

#include <vector>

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

constexpr int64_t kTileRows = 4;
constexpr int64_t kTileTokens = HWY_TARGET == HWY_AVX3 ? 4 : 2;  // as the registers allow

template <typename T>
struct TileRows {
  std::array<int64_t, kTileRows> numbers;
  std::array<const T*, kTileRows> weights;
};

template <typename T, int64_t Tokens>
HWY_INLINE std::array<Floats, kTileRows * Tokens> sum_over(const TileRows<T>& rows, const Tensor& input,
                                                           Range columns) {
  constexpr int64_t kLineValues = kCacheLineBytes / sizeof(T);
  constexpr int64_t kPrefetchValues = 1024 / sizeof(T);
  std::array<const float*, Tokens> inputs;
  for (int64_t t = 0; t < Tokens; ++t) inputs[t] = input.row(t);
  std::array<Floats, kTileRows * Tokens> totals;
  SHOAL_UNROLL
  for (int64_t i = 0; i < kTileRows * Tokens; ++i) totals[i] = hn::Zero(kFloats);

  const auto accumulate = [&](int64_t i, int64_t count) HWY_ATTR __attribute__((always_inline)) {
    std::array<Floats, Tokens> values;
    SHOAL_UNROLL
    for (int64_t t = 0; t < Tokens; ++t) values[t] = load_some(inputs[t] + i, count);
    SHOAL_UNROLL
    for (int64_t r = 0; r < kTileRows; ++r) {
      const Floats weight = load_some(rows.weights[r] + i, count);
      SHOAL_UNROLL
      for (int64_t t = 0; t < Tokens; ++t) {
        totals[(r * Tokens) + t] = hn::MulAdd(weight, values[t], totals[(r * Tokens) + t]);
      }
    }
  };
  int64_t i = columns.begin;
  for (; i + kLineValues <= columns.end; i += kLineValues) {
    for (const T* row : rows.weights) __builtin_prefetch(row + i + kPrefetchValues);
    SHOAL_UNROLL
    for (int64_t within = 0; within < kLineValues; within += kLanes) accumulate(i + within, kLanes);
  }
  for (; i < columns.end; i += kLanes) accumulate(i, columns.end - i);
  return totals;
}

template <typename T, int64_t Tokens>
HWY_NOINLINE void multiply_tile(const Matmul& matmul, const TileRows<T>& rows, int64_t first_token) {
  const Tensor input = matmul.input.row_range(Range{0, Tokens}.shifted(first_token));
  std::array<ExactSum<FloatTag>, kTileRows * Tokens> sums = {};
  for (int64_t index = 0; index < matmul.segment_count; ++index) {
    const auto totals = sum_over<T, Tokens>(rows, input, matmul.segment(index));
    if (!matmul.is_exact()) {
      SHOAL_UNROLL
      for (int64_t i = 0; i < kTileRows * Tokens; ++i) {
        matmul.store(first_token + (i % Tokens), rows.numbers[i / Tokens], sum_of(kFloats, totals[i]));
      }
      return;
    }
    SHOAL_UNROLL
    for (int64_t i = 0; i < kTileRows * Tokens; ++i) sums[i].add(totals[i], 1);
  }
  for (int64_t i = 0; i < kTileRows * Tokens; ++i) {
    matmul.store_exact(first_token + (i % Tokens), rows.numbers[i / Tokens], sums[i].total());
  }
}

// A tile's rows lie far apart, so that each is part of one long stream for the memory prefetcher.
// `weights_of(row, place)` gives the row that has this place in a tile.
template <typename T, typename WeightsOf>
HWY_INLINE void multiply_rows(const Matmul& matmul, Range rows, const WeightsOf& weights_of) {
  const int64_t gap = ceil_div(rows.size(), kTileRows);
  for (int64_t first = rows.begin; first < rows.begin + gap; ++first) {
    TileRows<T> tile;
    for (int64_t r = 0; r < kTileRows; ++r) {
      tile.numbers[r] = std::min(first + (r * gap), rows.end - 1);
      tile.weights[r] = weights_of(tile.numbers[r], r);
    }
    int64_t token = 0;
    const int64_t tokens = matmul.input.rows;
    for (; token + kTileTokens <= tokens; token += kTileTokens)
      multiply_tile<T, kTileTokens>(matmul, tile, token);
    for (; token + 2 <= tokens; token += 2) multiply_tile<T, 2>(matmul, tile, token);
    if (token < tokens) multiply_tile<T, 1>(matmul, tile, token);
  }
}

template <typename T>
void multiply_stored(const Matmul& matmul, Range rows) {
  const auto* first = matmul.piece->values.data<T>();
  multiply_rows<T>(matmul, rows,
                   [&](int64_t row, int64_t /*place*/) { return first + (row * matmul.piece->width); });
}

void multiply(const Matmul& matmul, Range rows) {
  const MatrixPiece& piece = *matmul.piece;
  if (piece.quantized) {
    thread_local std::vector<float> decoded;
    decoded.resize(kTileRows * piece.width);
    multiply_rows<float>(matmul, rows, [&](int64_t row, int64_t place) {
      decode_row(piece, row, &decoded[place * piece.width]);
      return &decoded[place * piece.width];
    });
    return;
  }
  if (piece.dtype == DType::f32) multiply_stored<float>(matmul, rows);
  if (piece.dtype == DType::f16) multiply_stored<hwy::float16_t>(matmul, rows);
  if (piece.dtype == DType::bf16) multiply_stored<hwy::bfloat16_t>(matmul, rows);
}

void install(Kernels& kernels) { kernels.narrow_dense = {.row_multiple = kTileRows, .multiply = multiply}; }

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
