#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "image/image.h"

namespace shoal {

// RGB from 0 to 1, row by row.
struct FloatImage {
  int64_t width = 0;
  int64_t height = 0;
  std::vector<float> values;
};

// With an antialiased triangle filter, never rounding to 8 bits, as torchvision does on float tensors.
FloatImage resize_bilinear(const Image& image, int64_t width, int64_t height);
FloatImage resize_bilinear(const FloatImage& image, int64_t width, int64_t height);

// Each pixel from its four nearest alone, as torchvision does on float tensors without antialiasing. Rounded.
Image sample_bilinear(const Image& image, int64_t width, int64_t height);

// Whose fixed-point arithmetic to follow. They differ by one in a byte here and there. Pillow 13 changed
// which axis is resized first.
enum class Resizer : uint8_t { pillow, pillow_13, torchvision };

// With the numbers that Pillow gives them, as does `resample` in preprocessor_config.json.
enum class Filter : uint8_t { lanczos = 1, bilinear = 2, bicubic = 3 };

// With antialiasing, to the same bytes as that library.
Image resize(Image image, int64_t width, int64_t height, Filter filter, Resizer resizer);

inline Image resize_bicubic(Image image, int64_t width, int64_t height, Resizer resizer) {
  return resize(std::move(image), width, height, Filter::bicubic, resizer);
}

}  // namespace shoal
