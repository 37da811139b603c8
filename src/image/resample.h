#pragma once

#include <cstdint>
#include <vector>

#include "image/image.h"

namespace shoal {

// Resizes with an antialiased triangle filter, never rounding to 8 bits, as torchvision does on float
// tensors. Returns [height][width][channel], from 0 to 1.
std::vector<float> resize_bilinear(const Image& image, int64_t width, int64_t height);

}  // namespace shoal
