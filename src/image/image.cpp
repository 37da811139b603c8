#include "image/image.h"

#include <algorithm>

#include "base/error.h"
#include "image/codecs.h"

namespace shoal {

Image Image::of_size(int64_t width, int64_t height) {
  constexpr int64_t kMaxPixels = 200'000'000;
  if (width < 1 || height < 1 || width > kMaxPixels / height) {
    fail("an image of {} x {} pixels is outside the limits of 1 to {} pixels", width, height, kMaxPixels);
  }
  return {width, height, std::vector<uint8_t>(width * height * kChannels)};
}

void lay_on_white(std::span<const uint8_t> rgba, Alpha alpha, Image& image) {
  for (int64_t pixel = 0; pixel < image.width * image.height; ++pixel) {
    const uint8_t* samples = &rgba[pixel * kRgbaSamples];
    const int opacity = samples[kChannels];
    const int weight = alpha == Alpha::straight ? opacity : 255;
    for (int64_t channel = 0; channel < kChannels; ++channel) {
      const int level = (((samples[channel] * weight) + 127) / 255) + 255 - opacity;
      image.pixels[(pixel * kChannels) + channel] = static_cast<uint8_t>(std::min(level, 255));
    }
  }
}

}  // namespace shoal
