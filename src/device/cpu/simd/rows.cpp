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

// All three activations are x * sigmoid(linear * x + cubic * x^3).
struct SigmoidArgument {
  float linear = 1;
  float cubic = 0;
};

SigmoidArgument argument_of(Activation activation) {
  if (activation == Activation::silu) return {1, 0};
  if (activation == Activation::quick_gelu) return {1.702F, 0};
  constexpr float kLinear = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return {kLinear, 0.044715F * kLinear};
}

void activate(Activation activation, const float* input, const float* factor, float* output, int64_t count) {
  const SigmoidArgument argument = argument_of(activation);
  const Floats one = hn::Set(kFloats, 1);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats x = load_some(input + i, count - i);
    const Floats slope =
        hn::MulAdd(hn::Mul(x, hn::Set(kFloats, argument.cubic)), x, hn::Set(kFloats, argument.linear));
    const Floats tail = exp_of_negative(hn::Neg(hn::Abs(hn::Mul(x, slope))));
    const Floats sigmoid =
        hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(kFloats)), tail, one), hn::Add(one, tail));
    const Floats scale = factor != nullptr ? load_some(factor + i, count - i) : one;
    store_some(hn::Mul(hn::Mul(x, sigmoid), scale), output + i, count - i);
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
