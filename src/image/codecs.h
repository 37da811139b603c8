#pragma once

#include <string_view>

#include "image/image.h"

namespace shoal {

inline constexpr std::string_view kJpegSignature = "\xFF\xD8\xFF";
inline constexpr std::string_view kPngSignature = "\x89PNG";

Image decode_jpeg(std::string_view bytes);
Image decode_png(std::string_view bytes);
Image decode_png_mask(std::string_view bytes);
// See ImageFile::count_pixels.
int64_t count_jpeg_pixels(std::string_view bytes);
int64_t count_png_pixels(std::string_view bytes);

// Turns the image as an EXIF block (from its TIFF header on) says. A broken or empty block changes nothing.
Image turn_upright(Image image, std::string_view exif);

}  // namespace shoal
