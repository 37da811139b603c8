#include <algorithm>

#include "image/codecs.h"

namespace shoal {
namespace {

constexpr uint32_t kUpright = 1;

}  // namespace

uint32_t read_orientation(std::string_view exif) {
  constexpr uint32_t kOrientationTag = 0x0112;
  constexpr size_t kEntryBytes = 12;  // tag, type, count, value
  constexpr uint32_t kLongType = 4;   // which some writers use in place of the short
  if (exif.starts_with(kExifLabel)) exif.remove_prefix(kExifLabel.size());
  const bool is_big_endian = exif.starts_with("MM");
  if (!is_big_endian && !exif.starts_with("II")) return kUpright;
  // Zero beyond the end.
  const auto number_at = [&](size_t offset, size_t length) {
    uint32_t value = 0;
    for (size_t i = 0; i < length && offset + length <= exif.size(); ++i) {
      value = (value << 8) | static_cast<uint8_t>(exif[offset + (is_big_endian ? i : length - 1 - i)]);
    }
    return value;
  };
  const size_t directory = number_at(4, 4);
  for (size_t i = 0; i < number_at(directory, 2); ++i) {
    const size_t entry = directory + 2 + (i * kEntryBytes);
    if (number_at(entry, 2) != kOrientationTag) continue;
    return number_at(entry + 8, number_at(entry + 2, 2) == kLongType ? 4 : 2);
  }
  return kUpright;
}

Image turn_upright(Image image, uint32_t orientation) {
  if (orientation <= kUpright || orientation > 8) return image;
  // The eight orientations are the combinations of these, applied to the stored image's coordinates.
  const bool swaps_axes = orientation >= 5;
  const bool flips_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool flips_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image upright =
      swaps_axes ? Image::of_size(image.height, image.width) : Image::of_size(image.width, image.height);
  for (int64_t y = 0; y < image.height; ++y) {
    const int64_t new_y = flips_y ? image.height - 1 - y : y;
    for (int64_t x = 0; x < image.width; ++x) {
      const int64_t new_x = flips_x ? image.width - 1 - x : x;
      const int64_t target = swaps_axes ? (new_x * upright.width) + new_y : (new_y * upright.width) + new_x;
      std::copy_n(&image.pixels[((y * image.width) + x) * kChannels], kChannels,
                  &upright.pixels[target * kChannels]);
    }
  }
  return upright;
}

}  // namespace shoal
