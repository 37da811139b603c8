#include "image/codecs.h"

#include <algorithm>

namespace shoal {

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
