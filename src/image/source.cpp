#include <sodium/utils.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "base/digest.h"
#include "base/error.h"
#include "base/file.h"
#include "image/codecs.h"

namespace shoal {
namespace {

constexpr std::string_view kPageMark = "#page=";

// A file that really has such a name wins.
std::pair<std::string_view, std::optional<int64_t>> split_page(std::string_view source) {
  const size_t digits = source.find_last_not_of("0123456789") + 1;
  int64_t page = 0;
  if (!source.substr(0, digits).ends_with(kPageMark) ||
      std::from_chars(source.begin() + digits, source.end(), page).ec != std::errc() ||
      (!is_url(source) && path_exists(source))) {
    return {source, std::nullopt};
  }
  return {source.substr(0, digits - kPageMark.size()), page};
}

// Takes the standard and the URL-safe alphabet, with or without padding.
std::string decode_data_url(std::string_view url) {
  constexpr std::string_view kMarker = ";base64,";
  const size_t marker = url.find(kMarker);
  if (marker == std::string_view::npos) fail("must be base64, as in data:image/png;base64,...");
  const std::string_view digits = url.substr(marker + kMarker.size());
  const bool is_url_safe =
      digits.find('-') != std::string_view::npos || digits.find('_') != std::string_view::npos;
  std::string bytes(digits.size() * 3 / 4, '\0');
  size_t length = 0;
  const char* end = nullptr;
  const int status = sodium_base642bin(
      reinterpret_cast<unsigned char*>(bytes.data()), bytes.size(), digits.data(), digits.size(),
      " \t\r\n=", &length, &end,
      is_url_safe ? sodium_base64_VARIANT_URLSAFE_NO_PADDING : sodium_base64_VARIANT_ORIGINAL_NO_PADDING);
  if (end != url.data() + url.size()) fail("character {} is not base64", end - url.data() + 1);
  if (status != 0) fail("its base64 is cut short");
  bytes.resize(length);
  return bytes;
}

// Empty if it cannot be told.
std::string version_of(const Path& file) {
  std::error_code unknown;
  const uintmax_t size = std::filesystem::file_size(file, unknown);
  if (unknown) return {};
  const auto changed = std::filesystem::last_write_time(file, unknown).time_since_epoch().count();
  return fmt::format("{} {} {}", file.string(), size, changed);
}

std::shared_ptr<const ImageFile::Contents> examine(const std::string& name, std::string bytes,
                                                   std::string version = {}) {
  ImageFile::Contents contents = {.bytes = std::move(bytes), .version = std::move(version)};
  contents.digest = short_digest_of(contents.bytes);
  if (is_tiff(contents.bytes)) {
    contents.directories = blaming(name, [&] { return find_tiff_directories(contents.bytes); });
  }
  return std::make_shared<const ImageFile::Contents>(std::move(contents));
}

}  // namespace

bool is_url(std::string_view source) {
  return source.starts_with("data:") || source.starts_with("http://") || source.starts_with("https://");
}

bool is_inline_image(std::string_view text) {
  // How JPEG, PNG, WebP, TIFF in both byte orders, and GIF begin in base64.
  constexpr std::array kStarts = {"/9j/", "iVBORw0K", "UklGR", "SUkqA", "TU0AK", "R0lGOD"};
  constexpr size_t kShortestImage = 32;
  return text.starts_with("data:image/") ||
         (text.size() > kShortestImage && text.find('.') == std::string_view::npos &&
          std::ranges::any_of(kStarts, [&](const char* start) { return text.starts_with(start); }));
}

bool is_named_like_an_image(std::string_view name) {
  constexpr std::array kExtensions = {".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpeg",
                                      ".jpg",  ".png", ".tif", ".tiff", ".webp"};
  name = name.substr(0, is_url(name) ? name.find_first_of("?#") : name.rfind(kPageMark));
  const std::string extension = Path(name).extension();
  return std::ranges::any_of(kExtensions,
                             [&](const char* it) { return strcasecmp(it, extension.c_str()) == 0; });
}

std::string resolve_image_source(std::string_view text, const Path& folder) {
  constexpr std::string_view kFileScheme = "file://";
  if (is_url(text)) return std::string(text);
  if (is_inline_image(text)) return fmt::format("data:;base64,{}", text);
  return folder / text.substr(text.starts_with(kFileScheme) ? kFileScheme.size() : 0);
}

std::string to_data_url(std::string_view media_type, std::string_view bytes) {
  std::string digits(sodium_base64_encoded_len(bytes.size(), sodium_base64_VARIANT_ORIGINAL), '\0');
  sodium_bin2base64(digits.data(), digits.size(), reinterpret_cast<const unsigned char*>(bytes.data()),
                    bytes.size(), sodium_base64_VARIANT_ORIGINAL);
  digits.pop_back();
  return fmt::format("data:{};base64,{}", media_type, digits);
}

std::string page_of(std::string_view path, int64_t page) {
  return fmt::format("{}{}{}", path, kPageMark, page);
}

std::string file_of(const std::string& source) { return std::string(split_page(source).first); }

int64_t count_pages(const std::string& path) try {
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return 1;
  const File file = File::open(path);
  return is_tiff(file.text_at(0, 4)) ? count_tiff_pages(file) : 1;
} catch (const InputError&) {
  return 1;
}

ImageFile ImageFile::read(const std::string& source, std::shared_ptr<const Contents> earlier) {
  const std::pair place = split_page(source);
  if (source.starts_with("data:")) {
    const std::string name = "the image's data URL";
    return {name, examine(name, blaming(name, [&] { return decode_data_url(place.first); })), place.second};
  }
  if (is_url(source)) fail("{}: images are not downloaded; give a file or a data URL", source);
  const std::string version = place.second ? version_of(place.first) : "";
  if (earlier == nullptr || version.empty() || earlier->version != version) {
    earlier = examine(source, read_file(place.first), version);
  }
  return {source, std::move(earlier), place.second};
}

}  // namespace shoal
