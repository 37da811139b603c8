#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

inline constexpr int64_t kChannels = 3;

// 8-bit RGB, row by row.
struct Image {
  // Refuses sizes beyond 200 megapixels, before allocating.
  static Image of_size(int64_t width, int64_t height);

  int64_t width = 0;
  int64_t height = 0;
  std::vector<uint8_t> pixels;
};

// Decodes a JPEG or PNG, recognised by content, as a viewer shows it: upright, with transparency on white.
Image decode_image(std::string_view bytes);

// The same for a path or a base64 data URL. Errors name the source.
Image load_image(const std::string& source);
bool is_url(std::string_view source);

}  // namespace shoal
