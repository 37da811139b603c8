#include "image/resample.h"

#include <algorithm>
#include <cmath>

namespace shoal {
namespace {

// The inputs that make one output, along one axis.
struct Taps {
  int64_t first = 0;
  std::vector<float> weights;
};

std::vector<Taps> triangle_taps(int64_t inputs, int64_t outputs) {
  const double ratio = static_cast<double>(inputs) / static_cast<double>(outputs);
  const double reach = std::max(ratio, 1.0);
  std::vector<Taps> all(outputs);
  for (int64_t i = 0; i < outputs; ++i) {
    const double center = (static_cast<double>(i) + 0.5) * ratio;
    Taps& taps = all[i];
    taps.first = std::max<int64_t>(std::llround(center - reach), 0);
    double total = 0;
    for (int64_t j = taps.first; j < std::min<int64_t>(std::llround(center + reach), inputs); ++j) {
      const double weight = std::max(1 - (std::abs(static_cast<double>(j) + 0.5 - center) / reach), 0.0);
      taps.weights.push_back(static_cast<float>(weight));
      total += weight;
    }
    for (float& weight : taps.weights) weight = static_cast<float>(weight / total);
  }
  return all;
}

// Down the columns first: that needs only one row of floats, however large the picture.
void blend_rows(const Image& image, const Taps& taps, std::vector<float>& line) {
  std::ranges::fill(line, 0);
  for (size_t j = 0; j < taps.weights.size(); ++j) {
    const uint8_t* __restrict source = &image.pixels[(taps.first + j) * line.size()];
    const float weight = taps.weights[j] / 255;
    for (size_t i = 0; i < line.size(); ++i) line[i] += weight * static_cast<float>(source[i]);
  }
}

}  // namespace

std::vector<float> resize_bilinear(const Image& image, int64_t width, int64_t height) {
  const std::vector<Taps> across = triangle_taps(image.width, width);
  std::vector<float> resized;
  resized.reserve(width * height * kChannels);
  std::vector<float> line(image.width * kChannels);
  for (const Taps& down : triangle_taps(image.height, height)) {
    blend_rows(image, down, line);
    for (const Taps& taps : across) {
      for (int64_t channel = 0; channel < kChannels; ++channel) {
        float sum = 0;
        for (size_t j = 0; j < taps.weights.size(); ++j) {
          sum += taps.weights[j] * line[((taps.first + j) * kChannels) + channel];
        }
        resized.push_back(std::clamp(sum, 0.0F, 1.0F));
      }
    }
  }
  return resized;
}

}  // namespace shoal
