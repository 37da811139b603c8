#pragma once

#include <span>
#include <string_view>

#include "base/file.h"
#include "image/image.h"

// Each format's reader has a function that decodes, and one for ImageFile::count_pixels.

namespace shoal {

inline constexpr int64_t kRgbaSamples = 4;

Image decode_jpeg(const ImageFile& file);
int64_t count_jpeg_pixels(const ImageFile& file);

inline constexpr std::string_view kPngSignature = "\x89PNG";
Image decode_png(const ImageFile& file);
Image decode_png_mask(const ImageFile& file);
int64_t count_png_pixels(const ImageFile& file);

Image decode_webp(const ImageFile& file);
int64_t count_webp_pixels(const ImageFile& file);

bool is_tiff(std::string_view bytes);
Image decode_tiff(const ImageFile& file);
int64_t count_tiff_pixels(const ImageFile& file);
std::vector<uint64_t> find_tiff_directories(std::string_view bytes);
// Reads only the directories.
int64_t count_tiff_pages(const File& file);

enum class Alpha : uint8_t { straight, premultiplied };
// Fills `image` from 8-bit RGBA of its size.
void lay_on_white(std::span<const uint8_t> rgba, Alpha alpha, Image& image);

inline constexpr std::string_view kExifLabel("Exif\0\0", 6);
// That of an EXIF block, with or without its label. A broken or empty block gives 1, which is upright.
uint32_t read_orientation(std::string_view exif);
Image turn_upright(Image image, uint32_t orientation);

}  // namespace shoal
