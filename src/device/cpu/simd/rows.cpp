// Norms, activations and the softmax total: the operations on one row that need sums or exponentials.

#include <numbers>

#include "device/cpu/simd/install.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>
// The headers below must follow foreach_target.h.
#include "device/cpu/simd/common-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::cpu::HWY_NAMESPACE {
namespace {
#if SHOAL_HAS_VECTORS

void normalize(const Normalization& norm, const float* input, float* output) {
  const int64_t width = norm.width;
  Floats mean = hn::Zero(kFloats);
  if (norm.kind == Normalization::layer) {
    for (int64_t i = 0; i < width; i += kLanes) mean = hn::Add(mean, load_some(input + i, width - i));
    mean = hn::Set(kFloats, sum_of(kFloats, mean) / static_cast<float>(width));
  }
  Floats squares = hn::Zero(kFloats);
  for (int64_t i = 0; i < width; i += kLanes) {
    Floats centred = hn::Sub(load_some(input + i, width - i), mean);
    if (width - i < kLanes) centred = hn::IfThenElseZero(hn::FirstN(kFloats, width - i), centred);
    squares = hn::MulAdd(centred, centred, squares);
  }
  const float variance = sum_of(kFloats, squares) / static_cast<float>(width);
  const Floats inverse = hn::Set(kFloats, 1 / std::sqrt(variance + norm.epsilon));
  for (int64_t i = 0; i < width; i += kLanes) {
    const int64_t rest = width - i;
    const Floats unit = hn::Mul(hn::Sub(load_some(input + i, rest), mean), inverse);
    const Floats bias = norm.bias != nullptr ? load_some(norm.bias + i, rest) : hn::Zero(kFloats);
    store_some(hn::MulAdd(unit, load_some(norm.weight + i, rest), bias), output + i, rest);
  }
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats one = hn::Set(kFloats, 1);
  const Floats tail = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), tail, one), hn::Add(one, tail));
}

// The normal distribution's, within 1e-7: formula 7.1.26 of Abramowitz and Stegun.
HWY_INLINE Floats cumulative_normal(Floats x) {
  constexpr float kSlope = 0.3275911F / std::numbers::sqrt2_v<float>;
  const Floats one = hn::Set(kFloats, 1);
  const Floats t = hn::Div(one, hn::MulAdd(hn::Abs(x), hn::Set(kFloats, kSlope), one));
  Floats series = hn::Zero(kFloats);
  for (const float coefficient : {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = hn::Mul(hn::Add(series, hn::Set(kFloats, coefficient / 2)), t);
  }
  const Floats tail = hn::Mul(series, exp_of_negative(hn::Mul(hn::Mul(x, x), hn::Set(kFloats, -0.5F))));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), tail, hn::Sub(one, tail));
}

HWY_INLINE Floats activated(Activation activation, Floats x) {
  constexpr float kLinear = std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float> * 2;
  if (activation == Activation::silu) return hn::Mul(x, sigmoid(x));
  if (activation == Activation::sigmoid) return sigmoid(x);
  if (activation == Activation::gelu) return hn::Mul(x, cumulative_normal(x));
  const Floats slope =
      activation == Activation::quick_gelu
          ? hn::Set(kFloats, 1.702F)
          : hn::MulAdd(hn::Mul(x, hn::Set(kFloats, 0.044715F * kLinear)), x, hn::Set(kFloats, kLinear));
  return hn::Mul(x, sigmoid(hn::Mul(x, slope)));
}

void activate(Activation activation, const float* input, const float* factor, float* output, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats scale = factor != nullptr ? load_some(factor + i, count - i) : hn::Set(kFloats, 1);
    store_some(hn::Mul(activated(activation, load_some(input + i, count - i)), scale), output + i, count - i);
  }
}

float log_sum_exp(const float* values, int64_t count) {
  const int64_t whole = count / kLanes * kLanes;
  Floats peaks = hn::Set(kFloats, std::numeric_limits<float>::lowest());
  for (int64_t i = 0; i < whole; i += kLanes) peaks = hn::Max(peaks, hn::LoadU(kFloats, values + i));
  float peak = max_of(peaks);
  for (int64_t i = whole; i < count; ++i) peak = std::max(peak, values[i]);

  Floats sums = hn::Zero(kFloats);
  for (int64_t i = 0; i < whole; i += kLanes) {
    sums = hn::Add(sums, exp_of_negative(hn::Sub(hn::LoadU(kFloats, values + i), hn::Set(kFloats, peak))));
  }
  float sum = sum_of(kFloats, sums);
  for (int64_t i = whole; i < count; ++i) sum += std::exp(values[i] - peak);
  return peak + std::log(sum);
}

void install(Kernels& kernels) {
  kernels.normalize = normalize;
  kernels.activate = activate;
  kernels.log_sum_exp = log_sum_exp;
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
void install_rows(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace shoal::cpu
#endif
