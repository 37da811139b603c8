#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace shoal {

inline constexpr int64_t kChannels = 3;

// 8-bit RGB, row by row.
struct Image {
  // Refuses sizes beyond 200 megapixels, before allocating.
  static Image of_size(int64_t width, int64_t height);

  // The square must lie within it.
  Image square_at(int64_t left, int64_t top, int64_t side) const;

  int64_t width = 0;
  int64_t height = 0;
  std::vector<uint8_t> pixels;
};

std::string encode_jpeg(const Image& image);

// An image's file as it is stored.
struct ImageFile {
  // What the pages of one file share.
  struct Contents {
    std::string bytes;
    uint64_t digest = 0;
    std::vector<uint64_t> directories;  // where each page of a TIFF is described
    std::string version;                // of a file read for one of its pages: path, size and time of change
  };

  // `source` is a path or a base64 data URL. Either may end in #page=N. Another page of the file that gave
  // `earlier` is not read again.
  static ImageFile read(const std::string& source, std::shared_ptr<const Contents> earlier = nullptr);

  std::string_view bytes() const { return contents->bytes; }
  // A JPEG, PNG, WebP or TIFF as a viewer shows it: upright, with transparency on white. Errors name the
  // source.
  Image decode() const;
  // From the header alone. 0 for a format that `decode` refuses.
  int64_t count_pixels() const;
  // For a PNG that marks a region. The region is white, and all else black.
  Image decode_mask() const;

  std::string name;
  std::shared_ptr<const Contents> contents;
  std::optional<int64_t> page;  // from 1; a file of several needs it
};

inline Image load_image(const std::string& source) { return ImageFile::read(source).decode(); }
bool is_url(std::string_view source);
// A data URL of an image, or bare base64 that starts as an image file does.
bool is_inline_image(std::string_view text);
// A path or a URL. Formats that cannot be read count too, so that such an image fails by name rather than
// being left out.
bool is_named_like_an_image(std::string_view name);
// What a request writes for an image, as a source. A relative path starts from `folder`.
std::string resolve_image_source(std::string_view text, const Path& folder);
// The source of one page, and the reverse.
std::string page_of(std::string_view path, int64_t page);
std::string file_of(const std::string& source);
// 1 if the file cannot be read, which decoding it will report.
int64_t count_pages(const std::string& path);
std::string to_data_url(std::string_view media_type, std::string_view bytes);

}  // namespace shoal
