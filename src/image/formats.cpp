// Tells an image's format by its content, and hands it to that format's reader.

#include <array>

#include "base/error.h"
#include "image/codecs.h"

namespace shoal {
namespace {

using namespace std::string_view_literals;

struct Reader {
  Image (*decode)(const ImageFile&);
  int64_t (*count_pixels)(const ImageFile&);
};

struct Signature {
  bool matches(std::string_view file) const {
    return file.size() > offset && file.substr(offset).starts_with(bytes);
  }

  size_t offset;
  std::string_view bytes;
  std::string_view format;
};

constexpr Signature kWebP = {8, "WEBP", "WebP"};
constexpr auto kOtherFormats = std::to_array<Signature>({
    {0, "GIF8", "GIF"},       {0, "BM", "BMP"},
    {0, "%PDF", "PDF"},       {0, "8BPS", "Photoshop's format"},
    {0, "\0\0\1\0"sv, "ICO"}, {0, "\xFF\x0A", "JPEG XL"},
    {4, "JXL ", "JPEG XL"},   {0, "\xFF\x4F\xFF\x51", "JPEG 2000"},
    {4, "jP  ", "JPEG 2000"}, {4, "ftypavi", "AVIF"},
    {4, "ftyphe", "HEIC"},    {4, "ftyp", "HEIC, AVIF or video"},
    {0, "P4", "PBM"},         {0, "P5", "PGM"},
    {0, "P6", "PPM"},         {0, "qoif", "QOI"},
    {0, "v/1\1", "OpenEXR"},  {128, "DICM", "DICOM"},
    {0, "<svg", "SVG"},       {0, "<?xml", "SVG or other XML"},
    {0, "<!", "HTML"},        {0, "<html", "HTML"},
});

// Absent for a format that Shoal does not read.
std::optional<Reader> find_reader(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xD8\xFF")) return Reader{decode_jpeg, count_jpeg_pixels};
  if (bytes.starts_with(kPngSignature)) return Reader{decode_png, count_png_pixels};
  if (kWebP.matches(bytes)) return Reader{decode_webp, count_webp_pixels};
  if (is_tiff(bytes)) return Reader{decode_tiff, count_tiff_pixels};
  return std::nullopt;
}

[[noreturn]] void refuse_format(std::string_view bytes) {
  constexpr std::string_view kFormats = "JPEG, PNG, WebP or TIFF";
  for (const Signature& other : kOtherFormats) {
    if (other.matches(bytes)) fail("{} is not supported; convert it to {}", other.format, kFormats);
  }
  fail("not a {} image{}", kFormats, bytes.empty() ? ": it is empty" : "");
}

}  // namespace

Image ImageFile::decode() const {
  return blaming(name, [&] {
    if (page.value_or(1) != 1 && !is_tiff(bytes())) fail("has only one page");
    if (const std::optional<Reader> reader = find_reader(bytes())) return reader->decode(*this);
    refuse_format(bytes());
  });
}

int64_t ImageFile::count_pixels() const {
  const std::optional<Reader> reader = find_reader(bytes());
  return blaming(name, [&] { return reader ? reader->count_pixels(*this) : 0; });
}

Image ImageFile::decode_mask() const {
  if (!bytes().starts_with(kPngSignature)) fail("{}: a mask must be a PNG", name);
  return blaming(name, [&] { return decode_png_mask(*this); });
}

}  // namespace shoal
