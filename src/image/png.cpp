#include <png.h>
#include <sodium/utils.h>

#include <algorithm>
#include <csetjmp>
#include <new>

#include "base/error.h"
#include "image/codecs.h"

namespace shoal {
namespace {

// ImageMagick's form: a line each for nothing, the name and the length, and then hexadecimal digits.
std::string decode_raw_profile(std::string_view text) {
  for (int line = 0; line < 3; ++line) text.remove_prefix(text.find('\n') + 1);
  std::string bytes(text.size() / 2, '\0');
  size_t length = 0;
  sodium_hex2bin(reinterpret_cast<unsigned char*>(bytes.data()), bytes.size(), text.data(), text.size(), "\n",
                 &length, nullptr);
  bytes.resize(length);
  return bytes;
}

// libpng's simplified interface would apply gamma, which the models' own pipelines ignore.
class PngReader {
 public:
  explicit PngReader(std::string_view bytes)
      : unread_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, this, on_read);
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Image read() {
    read_rgba(png_set_scale_16);
    lay_on_white(rgba_, Alpha::straight, image_);
    return turn_upright(std::move(image_), read_orientation(find_exif()));
  }

  // A pixel is marked unless it is transparent or exactly black, so that a label of 1 counts at any depth.
  Image read_mask() {
    read_rgba([](png_structp /*png*/) {});
    const size_t count = image_.width * image_.height;
    const size_t sample_bytes = rgba_.size() / count / kRgbaSamples;
    const auto any_set = [&](size_t pixel, size_t first, size_t samples) {
      const uint8_t* begin = &rgba_[((pixel * kRgbaSamples) + first) * sample_bytes];
      return std::any_of(begin, begin + (samples * sample_bytes), [](uint8_t byte) { return byte != 0; });
    };
    // Black on transparent is a mask too.
    bool has_color = false;
    bool has_holes = false;
    for (size_t i = 0; i < count; ++i) {
      has_color = has_color || (any_set(i, 0, kChannels) && any_set(i, kChannels, 1));
      has_holes = has_holes || !any_set(i, kChannels, 1);
    }
    for (size_t i = 0; i < count; ++i) {
      const bool is_marked = any_set(i, kChannels, 1) && (has_color ? any_set(i, 0, kChannels) : has_holes);
      std::fill_n(&image_.pixels[i * kChannels], kChannels, is_marked ? 255 : 0);
    }
    return std::move(image_);
  }

  int64_t count_pixels() {
    guarded([&] { png_read_info(png_, info_); });
    return int64_t{png_get_image_width(png_, info_)} * png_get_image_height(png_, info_);
  }

 private:
  std::string find_exif() const {
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) != 0) return {reinterpret_cast<const char*>(exif), size};
    png_textp texts = nullptr;
    const int count = png_get_text(png_, info_, &texts, nullptr);
    for (const png_text& text : std::span(texts, count)) {
      const std::string_view key = text.key;
      if (key == "Raw profile type exif" || key == "Raw profile type APP1") {
        return decode_raw_profile(text.text);
      }
    }
    return {};
  }

  void read_rgba(void (*set_depth)(png_structp)) {
    guarded([&] {
      png_read_info(png_, info_);
      png_set_expand(png_);
      set_depth(png_);
      png_set_gray_to_rgb(png_);
      png_set_add_alpha(png_, 0xFFFF, PNG_FILLER_AFTER);
      png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    image_ = Image::of_size(png_get_image_width(png_, info_), png_get_image_height(png_, info_));
    const size_t row_bytes = png_get_rowbytes(png_, info_);
    rgba_.resize(image_.height * row_bytes);
    std::vector<png_bytep> rows(image_.height);
    for (int64_t y = 0; y < image_.height; ++y) rows[y] = &rgba_[y * row_bytes];
    guarded([&] {
      png_read_image(png_, rows.data());
      png_read_end(png_, info_);
    });
  }

  // libpng reports errors by longjmp, so `calls` must hold nothing that needs destroying.
  template <typename Calls>
  void guarded(Calls calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) fail("damaged PNG: {}", error_);
    calls();
  }

  static void on_error(png_structp png, png_const_charp message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->error_ = message;
    png_longjmp(png, 1);
  }

  static void on_read(png_structp png, png_bytep destination, size_t count) {
    std::string_view& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
    if (count > unread.size()) png_error(png, "the file is cut short");
    std::copy_n(unread.begin(), count, destination);
    unread.remove_prefix(count);
  }

  std::string_view unread_;
  std::string error_;
  png_structp png_;
  png_infop info_;
  Image image_;
  std::vector<uint8_t> rgba_;
};

}  // namespace

Image decode_png(const ImageFile& file) { return PngReader(file.bytes()).read(); }
Image decode_png_mask(const ImageFile& file) { return PngReader(file.bytes()).read_mask(); }

int64_t count_png_pixels(const ImageFile& file) { return PngReader(file.bytes()).count_pixels(); }

}  // namespace shoal
