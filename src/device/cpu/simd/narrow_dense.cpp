// Float32, float16 or bfloat16 weights times a few tokens, in float32.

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

// Rows `first_row`, `first_row + row_gap` and so on, times the tokens from `first_token`.
template <typename T, int64_t Tokens>
HWY_INLINE void multiply_tile(const Product& product, int64_t first_row, int64_t row_gap,
                              int64_t first_token) {
  constexpr int64_t kLineValues = kCacheLineBytes / sizeof(T);
  constexpr int64_t kPrefetchValues = 1024 / sizeof(T);
  const int64_t width = product.piece->width;
  std::array<const float*, Tokens> inputs;
  for (int64_t t = 0; t < Tokens; ++t) inputs[t] = product.input.row(first_token + t);
  std::array<const T*, kTileRows> weights;
  Grid<Floats, kTileRows, Tokens> totals;
  SHOAL_UNROLL
  for (int64_t r = 0; r < kTileRows; ++r) {
    weights[r] = reinterpret_cast<const T*>(product.piece->row_data(first_row + (r * row_gap)));
    totals[r].fill(hn::Zero(kFloats));
  }

  const auto accumulate = [&](int64_t i, int64_t count) HWY_ATTR __attribute__((always_inline)) {
    SHOAL_UNROLL
    for (int64_t r = 0; r < kTileRows; ++r) {
      const Floats weight = load_some(weights[r] + i, count);
      SHOAL_UNROLL
      for (int64_t t = 0; t < Tokens; ++t) {
        totals[r][t] = hn::MulAdd(weight, load_some(inputs[t] + i, count), totals[r][t]);
      }
    }
  };
  int64_t i = 0;
  for (; i + kLineValues <= width; i += kLineValues) {
    for (const T* row : weights) __builtin_prefetch(row + i + kPrefetchValues);
    SHOAL_UNROLL
    for (int64_t within = 0; within < kLineValues; within += kLanes) accumulate(i + within, kLanes);
  }
  for (; i < width; i += kLanes) accumulate(i, width - i);

  SHOAL_UNROLL
  for (int64_t r = 0; r < kTileRows; ++r) {
    SHOAL_UNROLL
    for (int64_t t = 0; t < Tokens; ++t) {
      product.store(first_token + t, first_row + (r * row_gap), sum_of(kFloats, totals[r][t]));
    }
  }
}

template <typename T, int64_t Tokens>
HWY_NOINLINE void multiply_rows(const Product& product, Range rows, int64_t first_token) {
  const int64_t gap = rows.size() / kTileRows;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    // Long streams first, for the memory prefetcher; then the rows left over, each as a tile of its own.
    if (row == rows.begin + gap) row += gap * (kTileRows - 1);
    if (row < rows.end) multiply_tile<T, Tokens>(product, row, row < rows.begin + gap ? gap : 0, first_token);
  }
}

template <typename T>
void multiply_tokens(const Product& product, Range rows) {
  int64_t token = 0;
  for (; token + 2 <= product.input.rows; token += 2) multiply_rows<T, 2>(product, rows, token);
  if (token < product.input.rows) multiply_rows<T, 1>(product, rows, token);
}

void multiply(const Product& product, Range rows) {
  if (product.piece->dtype == DType::f32) multiply_tokens<float>(product, rows);
  if (product.piece->dtype == DType::f16) multiply_tokens<hwy::float16_t>(product, rows);
  if (product.piece->dtype == DType::bf16) multiply_tokens<hwy::bfloat16_t>(product, rows);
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
