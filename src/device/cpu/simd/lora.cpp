// The second factor of LoRA, whose rows are too short for the other kernels.

#include "device/cpu/simd/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/simd/lora.cpp"
#include <hwy/foreach_target.h>
// The headers below must follow foreach_target.h.
#include "device/cpu/simd/common-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {
namespace {
#if SHOAL_HAS_VECTORS

constexpr int64_t kTileVectors = kLoraTileOutputs / kLanes;
constexpr int64_t kTileTokens = kTileVectors <= 4 ? 2 : 1;  // as the registers allow

template <int64_t Tokens, typename T>
HWY_INLINE void add_tile(const T* factors, const Tensor& inner, const Tensor& output) {
  constexpr int64_t kPrefetchValues = 2048 / sizeof(T);
  Grid<Floats, Tokens, kTileVectors> sums;
  SHOAL_UNROLL
  for (auto& of_token : sums) of_token.fill(hn::Zero(kFloats));
  const auto* values = static_cast<const float*>(inner.data);
  for (int64_t r = 0; r < inner.cols; ++r, factors += kLoraTileOutputs) {
    __builtin_prefetch(factors + kPrefetchValues);
    SHOAL_UNROLL
    for (int64_t v = 0; v < kTileVectors; ++v) {
      const Floats weights = load_floats(factors + (v * kLanes));
      SHOAL_UNROLL
      for (int64_t t = 0; t < Tokens; ++t) {
        sums[t][v] = hn::MulAdd(weights, hn::Set(kFloats, values[(t * inner.stride) + r]), sums[t][v]);
      }
    }
  }
  SHOAL_UNROLL
  for (int64_t t = 0; t < Tokens; ++t) {
    SHOAL_UNROLL
    for (int64_t v = 0; v < kTileVectors; ++v) {
      const int64_t count = output.cols - (v * kLanes);
      float* totals = static_cast<float*>(output.data) + (t * output.stride) + (v * kLanes);
      if (count > 0) store_some(hn::Add(load_some(totals, count), sums[t][v]), totals, count);
    }
  }
}

void add_lora(const Tensor& b, const Tensor& inner, const Tensor& output) {
  visit_dtype(b.dtype, [&]<typename T>(T /*type*/) HWY_ATTR {
    const auto* factors = static_cast<const T*>(b.data);
    for (int64_t first = 0; first < output.cols; first += kLoraTileOutputs) {
      const Tensor tile = output.column_range({first, output.cols});
      for (int64_t token = 0; token < output.rows; token += kTileTokens) {
        const Range rest = {token, output.rows};
        if (rest.size() >= kTileTokens) {
          add_tile<kTileTokens>(factors, inner.row_range(rest), tile.row_range(rest));
        } else {
          add_tile<1>(factors, inner.row_range(rest), tile.row_range(rest));
        }
      }
      factors += inner.cols * kLoraTileOutputs;
    }
  });
}

void install(Kernels& kernels) { kernels.add_lora = add_lora; }

#else
void install(Kernels& /*kernels*/) {}
#endif
}  // namespace
}  // namespace shoal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::cpu {
HWY_EXPORT(install);
void install_lora(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace shoal::cpu
#endif
