#include "image/image.h"

#include <algorithm>

#include "base/error.h"

namespace shoal {

Image Image::of_size(int64_t width, int64_t height) {
  constexpr int64_t kMaxPixels = 200'000'000;
  if (width < 1 || height < 1 || width > kMaxPixels / height) {
    fail("an image of {} x {} pixels is outside the limits of 1 to {} pixels", width, height, kMaxPixels);
  }
  return {width, height, std::vector<uint8_t>(width * height * kChannels)};
}

Image Image::square_at(int64_t left, int64_t top, int64_t side) const {
  Image square = of_size(side, side);
  for (int64_t y = 0; y < side; ++y) {
    std::copy_n(&pixels[(((top + y) * width) + left) * kChannels], side * kChannels,
                &square.pixels[y * side * kChannels]);
  }
  return square;
}

}  // namespace shoal
