#include "image/patches.h"

namespace shoal {

ImageInput cut_patches(const Image& image, const PatchFormat& format) {
  const int64_t size = format.size;
  ImageInput input = {.grid = {image.height / size, image.width / size, format.merge}};
  input.patches.reserve(input.grid.count() * format.values());
  for (int64_t patch = 0; patch < input.grid.count(); ++patch) {
    const auto [row, column] = input.grid.place_of(patch);
    for (int64_t plane = 0; plane < kChannels * format.frames; ++plane) {
      const int64_t channel = plane / format.frames;
      for (int64_t y = row * size; y < (row + 1) * size; ++y) {
        for (int64_t x = column * size; x < (column + 1) * size; ++x) {
          const float value = image.pixels[(((y * image.width) + x) * kChannels) + channel];
          input.patches.push_back(((value / 255) - format.mean[channel]) / format.deviation[channel]);
        }
      }
    }
  }
  return input;
}

}  // namespace shoal
