#pragma once

#include <array>
#include <vector>

#include "image/image.h"
#include "image/image_input.h"

namespace shoal {

// How a vision encoder wants its pixels.
struct PatchFormat {
  int64_t size = 0;    // pixels along a side
  int64_t merge = 1;   // see PatchGrid
  int64_t frames = 1;  // a vision encoder that also takes video gets an image this many times
  std::array<float, kChannels> mean = {};
  std::array<float, kChannels> deviation = {};
  bool has_channels_last = false;  // then a patch is [y][x][channel]

  int64_t values() const { return kChannels * frames * size * size; }
};

// Each patch is [channel][frame][y][x] of (pixel / 255 - mean) / deviation. What fills no patch is dropped.
ImageInput cut_patches(const Image& image, const PatchFormat& format);
// Appends a further crop, whose patches come row by row.
void add_crop(const Image& crop, const PatchFormat& format, ImageInput& input);

}  // namespace shoal
