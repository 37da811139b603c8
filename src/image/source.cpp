#include <cctype>

#include "core/error.h"
#include "core/file.h"
#include "image/image.h"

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

Image load_image(const std::string& source) {
  if (source.starts_with("data:")) {
    return blaming("the image's data URL", [&] { return decode_image(decode_data_url(source)); });
  }
  if (is_url(source)) fail("{}: pictures are not downloaded; give a file or a data URL", source);
  const std::string bytes = read_file(source);
  return blaming(source, [&] { return decode_image(bytes); });
}

}  // namespace shoal
