#include <sodium/utils.h>

#include <cctype>

#include "core/error.h"
#include "core/file.h"
#include "image/codecs.h"

namespace shoal {
namespace {

// Takes the standard and the URL-safe alphabet.
int base64_digit(char c) {
  if (c >= 'A' && c <= 'Z') return c - 'A';
  if (c >= 'a' && c <= 'z') return c - 'a' + 26;
  if (c >= '0' && c <= '9') return c - '0' + 52;
  if (c == '+' || c == '-') return 62;
  return c == '/' || c == '_' ? 63 : -1;
}

std::string decode_data_url(std::string_view url) {
  constexpr std::string_view kMarker = ";base64,";
  const size_t marker = url.find(kMarker);
  if (marker == std::string_view::npos) fail("must be base64, as in data:image/png;base64,...");
  std::string bytes;
  uint32_t bits = 0;
  int bit_count = 0;
  for (size_t i = marker + kMarker.size(); i < url.size() && url[i] != '='; ++i) {
    if (std::isspace(static_cast<unsigned char>(url[i])) != 0) continue;
    const int digit = base64_digit(url[i]);
    if (digit < 0) fail("character {} is not base64", i + 1);
    bits = (bits << 6) | digit;
    bit_count += 6;
    if (bit_count >= 8) {
      bit_count -= 8;
      bytes.push_back(static_cast<char>(bits >> bit_count));
    }
  }
  return bytes;
}

}  // namespace

bool is_url(std::string_view source) {
  return source.starts_with("data:") || source.starts_with("http://") || source.starts_with("https://");
}

std::string to_data_url(std::string_view media_type, std::string_view bytes) {
  std::string digits(sodium_base64_encoded_len(bytes.size(), sodium_base64_VARIANT_ORIGINAL), '\0');
  sodium_bin2base64(digits.data(), digits.size(), reinterpret_cast<const unsigned char*>(bytes.data()),
                    bytes.size(), sodium_base64_VARIANT_ORIGINAL);
  digits.pop_back();
  return fmt::format("data:{};base64,{}", media_type, digits);
}

ImageFile ImageFile::read(const std::string& source) {
  if (source.starts_with("data:")) {
    const std::string name = "the image's data URL";
    return {name, blaming(name, [&] { return decode_data_url(source); })};
  }
  if (is_url(source)) fail("{}: pictures are not downloaded; give a file or a data URL", source);
  return {source, read_file(source)};
}

Image ImageFile::decode() const {
  return blaming(name, [&] { return decode_image(bytes); });
}

int64_t ImageFile::count_pixels() const {
  return blaming(name, [&] {
    if (bytes.starts_with(kJpegSignature)) return count_jpeg_pixels(bytes);
    return bytes.starts_with(kPngSignature) ? count_png_pixels(bytes) : 0;
  });
}

Image ImageFile::decode_mask() const {
  if (!bytes.starts_with(kPngSignature)) fail("{}: a mask must be a PNG", name);
  return blaming(name, [&] { return decode_png_mask(bytes); });
}

}  // namespace shoal
