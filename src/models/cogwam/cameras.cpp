#include "models/cogwam/cameras.h"

#include <algorithm>
#include <cmath>

#include "image/resample.h"

namespace shoal::cogwam {
namespace {

constexpr int64_t kWidth = 320;
constexpr int64_t kFrameHeight = 240;  // every camera is brought to this first
constexpr int64_t kHeadHeight = 256;

void paste(const Image& camera, int64_t left, int64_t top, int64_t width, int64_t height, Image& image) {
  const FloatImage view = resize_bilinear(resize_bilinear(camera, kWidth, kFrameHeight), width, height);
  for (int64_t y = 0; y < height; ++y) {
    const auto row = view.values.begin() + (y * width * kChannels);
    std::transform(row, row + (width * kChannels), &image.pixels[(((top + y) * kWidth) + left) * kChannels],
                   [](float value) { return static_cast<uint8_t>(std::nearbyint(value * 255)); });
  }
}

}  // namespace

Image stitch_cameras(const Image& head, const Image& left_wrist, const Image& right_wrist) {
  Image image = Image::of_size(kWidth, kHeadHeight + (kHeadHeight / 2));
  paste(head, 0, 0, kWidth, kHeadHeight, image);
  paste(left_wrist, 0, kHeadHeight, kWidth / 2, kHeadHeight / 2, image);
  paste(right_wrist, kWidth / 2, kHeadHeight, kWidth / 2, kHeadHeight / 2, image);
  return image;
}

}  // namespace shoal::cogwam
