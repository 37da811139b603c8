#include "image/image.h"

#include <array>

#include "core/error.h"
#include "image/codecs.h"

namespace shoal {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view format;
};

constexpr std::array kOtherFormats = {Signature{0, "GIF8", "GIF"},     Signature{8, "WEBP", "WebP"},
                                      Signature{0, "II*\0"sv, "TIFF"}, Signature{0, "BM", "BMP"},
                                      Signature{0, "MM\0*"sv, "TIFF"}, Signature{4, "ftyp", "HEIC or AVIF"},
                                      Signature{0, "%PDF", "PDF"}};

}  // namespace

Image Image::of_size(int64_t width, int64_t height) {
  constexpr int64_t kMaxPixels = 200'000'000;
  if (width < 1 || height < 1 || width > kMaxPixels / height) {
    fail("a picture of {} x {} pixels is outside the limits of 1 to {} pixels", width, height, kMaxPixels);
  }
  return {width, height, std::vector<uint8_t>(width * height * kChannels)};
}

Image decode_image(std::string_view bytes) {
  if (bytes.starts_with(kJpegSignature)) return decode_jpeg(bytes);
  if (bytes.starts_with(kPngSignature)) return decode_png(bytes);
  for (const Signature& other : kOtherFormats) {
    if (bytes.size() > other.offset && bytes.substr(other.offset).starts_with(other.bytes)) {
      fail("{} is not supported; convert it to JPEG or PNG", other.format);
    }
  }
  fail("not a JPEG or PNG picture{}", bytes.empty() ? ": it is empty" : "");
}

}  // namespace shoal
