#include "weights/quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace shoal {
namespace {

constexpr Codebook kNf4 = {-1.0F,
                           -0.6961928009986877F,
                           -0.5250730514526367F,
                           -0.39491748809814453F,
                           -0.28444138169288635F,
                           -0.18477343022823334F,
                           -0.09105003625154495F,
                           0.0F,
                           0.07958029955625534F,
                           0.16093020141124725F,
                           0.24611230194568634F,
                           0.33791524171829224F,
                           0.44070982933044434F,
                           0.5626170039176941F,
                           0.7229568362236023F,
                           1.0F};

// Not sorted, and not the E2M1 of other 4-bit floats. The high bit is the sign.
constexpr Codebook kFp4 = [] {
  constexpr std::array<float, 8> kTwelfths = {0, 0.0625, 8, 12, 4, 6, 2, 3};
  Codebook codebook = {};
  for (size_t code = 1; code < kTwelfths.size(); ++code) {
    codebook[code] = kTwelfths[code] / 12;
    codebook[code + 8] = -codebook[code];
  }
  return codebook;
}();

}  // namespace

std::string_view name_of(QuantType type) { return type == QuantType::nf4 ? "nf4" : "fp4"; }

const Codebook& codebook_of(QuantType type) { return type == QuantType::nf4 ? kNf4 : kFp4; }

Quantizer::Quantizer(QuantType type) {
  const Codebook& codebook = codebook_of(type);
  std::iota(codes_by_level_.begin(), codes_by_level_.end(), 0);
  std::ranges::sort(codes_by_level_, {}, [&](uint8_t code) { return std::pair(codebook[code], code); });
  for (size_t i = 0; i < midpoints_.size(); ++i) {
    midpoints_[i] = (codebook[codes_by_level_[i]] + codebook[codes_by_level_[i + 1]]) / 2;
  }
}

float Quantizer::quantize(std::span<const float, kBlockValues> values, uint8_t* codes) const {
  // Magnitudes order like their bits, and that way a NaN is kept.
  int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, std::bit_cast<int32_t>(std::abs(value)));
  const auto scale = std::bit_cast<float>(largest);
  const float inverse = scale == 0 ? 0 : 1 / scale;

  std::array<int32_t, kBlockValues> ranks = {};
  for (size_t i = 0; i < ranks.size(); ++i) {
    const float scaled = values[i] * inverse;
    for (const float midpoint : midpoints_) ranks[i] += scaled > midpoint ? 1 : 0;
  }
  for (size_t i = 0; i < ranks.size(); i += 2) {
    codes[i / 2] = static_cast<uint8_t>((codes_by_level_[ranks[i]] << 4) | codes_by_level_[ranks[i + 1]]);
  }
  return scale;
}

void Quantizer::quantize_blocks(DType dtype, const std::byte* stored, std::span<float> scales, uint8_t* codes,
                                int threads) const {
#pragma omp parallel for num_threads(threads)
  for (int64_t i = 0; i < std::ssize(scales); ++i) {
    std::array<float, kBlockValues> block = {};
    widen(dtype, stored + (i * kBlockValues * size_of(dtype)), block);
    scales[i] = quantize(block, codes + (i * kBlockValues / 2));
  }
}

}  // namespace shoal
