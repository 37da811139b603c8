#include "image/resample.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace shoal {
namespace {

// The inputs that make one output, along one axis.
template <typename Weight>
struct Taps {
  int64_t first = 0;
  std::vector<Weight> weights;
};

double triangle(double x) { return std::max(1 - x, 0.0); }

double cubic(double x) {
  if (x < 1) return (((1.5 * x) - 2.5) * x * x) + 1;
  return x < 2 ? -0.5 * (((((x - 5) * x) + 8) * x) - 4) : 0;
}

double lanczos(double x) {
  const auto sinc = [](double y) {
    return y == 0 ? 1 : std::sin(y * std::numbers::pi) / (y * std::numbers::pi);
  };
  return x < 3 ? sinc(x) * sinc(x / 3) : 0;
}

// `filter` is zero from `support` on.
std::vector<Taps<double>> taps_of(double (*filter)(double), double support, int64_t inputs, int64_t outputs) {
  const double ratio = static_cast<double>(inputs) / static_cast<double>(outputs);
  const double stretch = std::max(ratio, 1.0);
  std::vector<Taps<double>> all(outputs);
  for (int64_t i = 0; i < outputs; ++i) {
    const double center = (static_cast<double>(i) + 0.5) * ratio;
    const auto border = [&](double side) {
      return std::clamp(static_cast<int64_t>(std::trunc(center + (side * support * stretch) + 0.5)),
                        int64_t{0}, inputs);
    };
    Taps<double>& taps = all[i];
    taps.first = border(-1);
    double total = 0;
    for (int64_t j = taps.first; j < border(1); ++j) {
      total += taps.weights.emplace_back(
          filter(std::abs((static_cast<double>(j) - center + 0.5) * (1 / stretch))));
    }
    for (double& weight : taps.weights) weight /= total;
  }
  return all;
}

std::vector<Taps<double>> taps_of(Filter filter, int64_t inputs, int64_t outputs) {
  if (filter == Filter::lanczos) return taps_of(lanczos, 3, inputs, outputs);
  return filter == Filter::bicubic ? taps_of(cubic, 2, inputs, outputs)
                                   : taps_of(triangle, 1, inputs, outputs);
}

// Down the columns first: that needs only one row of floats, however large the image.
template <typename Value>
FloatImage resize_floats(const std::vector<Value>& values, float largest, int64_t old_width, int64_t width,
                         int64_t height) {
  const std::vector<Taps<double>> across = taps_of(triangle, 1, old_width, width);
  FloatImage resized = {width, height};
  resized.values.reserve(width * height * kChannels);
  std::vector<float> line(old_width * kChannels);
  for (const Taps<double>& down : taps_of(triangle, 1, std::ssize(values) / std::ssize(line), height)) {
    std::ranges::fill(line, 0);
    for (size_t j = 0; j < down.weights.size(); ++j) {
      const Value* __restrict source = &values[(down.first + j) * line.size()];
      const float weight = static_cast<float>(down.weights[j]) / largest;
      for (size_t i = 0; i < line.size(); ++i) line[i] += weight * static_cast<float>(source[i]);
    }
    for (const Taps<double>& taps : across) {
      for (int64_t channel = 0; channel < kChannels; ++channel) {
        float sum = 0;
        for (size_t j = 0; j < taps.weights.size(); ++j) {
          sum += static_cast<float>(taps.weights[j]) * line[((taps.first + j) * kChannels) + channel];
        }
        resized.values.push_back(std::clamp(sum, 0.0F, 1.0F));
      }
    }
  }
  return resized;
}

// One axis in fixed point.
class FixedPointPass {
 public:
  FixedPointPass(int64_t inputs, int64_t outputs, Filter filter, Resizer resizer) {
    const std::vector<Taps<double>> exact = taps_of(filter, inputs, outputs);
    // torchvision's weights must fit 16 bits.
    double largest = 0;
    for (const Taps<double>& taps : exact) largest = std::max(largest, std::ranges::max(taps.weights));
    while (bits_ < kMaxBits &&
           (resizer != Resizer::torchvision || std::ldexp(largest, bits_ + 1) + 0.5 < 32768)) {
      ++bits_;
    }
    for (const Taps<double>& taps : exact) {
      std::vector<int32_t>& weights = taps_.emplace_back(Taps<int32_t>{taps.first}).weights;
      for (const double weight : taps.weights) {
        weights.push_back(static_cast<int32_t>(std::lround(std::ldexp(weight, bits_))));
      }
    }
  }

  Image across(const Image& image) const {
    Image resized = Image::of_size(std::ssize(taps_), image.height);
    uint8_t* next = resized.pixels.data();
    for (int64_t y = 0; y < image.height; ++y) {
      for (const Taps<int32_t>& taps : taps_) {
        const uint8_t* source = &image.pixels[((y * image.width) + taps.first) * kChannels];
        std::array<int32_t, kChannels> sums = {};
        for (const int32_t weight : taps.weights) {
          for (int32_t& sum : sums) sum += weight * *source++;
        }
        for (const int32_t sum : sums) *next++ = to_byte(sum);
      }
    }
    return resized;
  }

  Image down(const Image& image) const {
    Image resized = Image::of_size(image.width, std::ssize(taps_));
    std::vector<int32_t> sums(image.width * kChannels);
    auto next = resized.pixels.begin();
    for (const Taps<int32_t>& taps : taps_) {
      std::ranges::fill(sums, 0);
      const uint8_t* __restrict source = &image.pixels[taps.first * sums.size()];
      for (const int32_t weight : taps.weights) {
        for (int32_t& sum : sums) sum += weight * *source++;
      }
      next = std::ranges::transform(sums, next, [&](int32_t sum) { return to_byte(sum); }).out;
    }
    return resized;
  }

 private:
  static constexpr int kMaxBits = 22;

  uint8_t to_byte(int32_t sum) const {
    return static_cast<uint8_t>(std::clamp((sum + (1 << (bits_ - 1))) >> bits_, 0, 255));
  }

  int bits_ = 0;
  std::vector<Taps<int32_t>> taps_;
};

// The two inputs around an output. PyTorch has two kernels, whose float32 results round to different bytes
// here and there. With several threads, it takes the one for `is_small` up to a width and height of 128
// together.
struct Neighbours {
  Neighbours(int64_t index, int64_t inputs, int64_t outputs, bool is_small) {
    const float ratio = static_cast<float>(inputs) / static_cast<float>(outputs);
    const float centre = static_cast<float>(index) + 0.5F;
    const float place = std::max(is_small ? std::fma(ratio, centre, -0.5F) : (ratio * centre) - 0.5F, 0.0F);
    first = std::min(static_cast<int64_t>(place), inputs - 1);
    second = std::min(first + 1, inputs - 1);
    part = std::min(place - static_cast<float>(first), 1.0F);
  }

  int64_t first;
  int64_t second;
  float part;
};

// `corners` are row by row.
float blend(const std::array<float, 4>& corners, float down, float across, bool is_small) {
  const auto [a, b, c, d] = corners;
  if (is_small) {
    const float upper = std::fma((1 - down) * (1 - across), a, (1 - down) * across * b);
    return std::fma(down * across, d, std::fma(down * (1 - across), c, upper));
  }
  return std::fma(1 - down, std::fma(1 - across, a, across * b), down * std::fma(1 - across, c, across * d));
}

// For an image that gets lower.
bool is_down_first(const Image& image, int64_t width, int64_t height, Resizer resizer) {
  if (resizer == Resizer::pillow_13) return image.height - height > 2 * (image.width - width);
  return resizer == Resizer::pillow && image.height > 100 * image.width;
}

}  // namespace

FloatImage resize_bilinear(const Image& image, int64_t width, int64_t height) {
  return resize_floats(image.pixels, 255, image.width, width, height);
}

FloatImage resize_bilinear(const FloatImage& image, int64_t width, int64_t height) {
  return resize_floats(image.values, 1, image.width, width, height);
}

Image sample_bilinear(const Image& image, int64_t width, int64_t height) {
  const bool is_small = width + height <= 128;
  std::vector<Neighbours> columns;
  columns.reserve(width);
  for (int64_t x = 0; x < width; ++x) columns.emplace_back(x, image.width, width, is_small);
  Image sampled = Image::of_size(width, height);
  auto next = sampled.pixels.begin();
  for (int64_t y = 0; y < height; ++y) {
    const Neighbours down(y, image.height, height, is_small);
    for (const Neighbours& across : columns) {
      for (int64_t channel = 0; channel < kChannels; ++channel) {
        const auto at = [&](int64_t row, int64_t column) -> float {
          return image.pixels[(((row * image.width) + column) * kChannels) + channel];
        };
        const std::array corners = {at(down.first, across.first), at(down.first, across.second),
                                    at(down.second, across.first), at(down.second, across.second)};
        *next++ = static_cast<uint8_t>(std::nearbyint(blend(corners, down.part, across.part, is_small)));
      }
    }
  }
  return sampled;
}

Image resize(Image image, int64_t width, int64_t height, Filter filter, Resizer resizer) {
  if (height < image.height && is_down_first(image, width, height, resizer)) {
    image = FixedPointPass(image.height, height, filter, resizer).down(image);
  }
  if (image.width != width) image = FixedPointPass(image.width, width, filter, resizer).across(image);
  if (image.height != height) image = FixedPointPass(image.height, height, filter, resizer).down(image);
  return image;
}

}  // namespace shoal
