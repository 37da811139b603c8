#include "image/patches.h"

namespace shoal {

namespace {

void append_patches(const Image& image, const PatchFormat& format, const PatchGrid& grid,
                    std::vector<float>& patches) {
  const int64_t size = format.size;
  const int64_t pixel_step = format.has_channels_last ? kChannels : 1;
  const int64_t plane_step = format.has_channels_last ? 1 : size * size;
  patches.resize(patches.size() + (grid.count() * format.values()));
  for (int64_t patch = 0; patch < grid.count(); ++patch) {
    const auto [row, column] = grid.place_of(patch);
    float* values = &patches.end()[(patch - grid.count()) * format.values()];
    for (int64_t plane = 0; plane < kChannels * format.frames; ++plane) {
      const int64_t channel = plane / format.frames;
      int64_t place = plane * plane_step;
      for (int64_t y = row * size; y < (row + 1) * size; ++y) {
        for (int64_t x = column * size; x < (column + 1) * size; ++x, place += pixel_step) {
          const float value = image.pixels[(((y * image.width) + x) * kChannels) + channel];
          values[place] = ((value / 255) - format.mean[channel]) / format.deviation[channel];
        }
      }
    }
  }
}

}  // namespace

ImageInput cut_patches(const Image& image, const PatchFormat& format) {
  ImageInput input = {.grid = {image.height / format.size, image.width / format.size, format.merge}};
  append_patches(image, format, input.grid, input.patches);
  return input;
}

void add_crop(const Image& crop, const PatchFormat& format, ImageInput& input) {
  append_patches(crop, format, {crop.height / format.size, crop.width / format.size}, input.patches);
  ++input.crop_count;
}

}  // namespace shoal
