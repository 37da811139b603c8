#include <png.h>

#include <algorithm>
#include <csetjmp>
#include <new>

#include "core/error.h"
#include "image/codecs.h"

namespace shoal {
namespace {

constexpr int64_t kRgbaSamples = 4;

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
    for (size_t i = 0; i < image_.pixels.size(); ++i) {
      const uint8_t* pixel = &rgba_[i / kChannels * kRgbaSamples];
      const int alpha = pixel[3];
      image_.pixels[i] =
          static_cast<uint8_t>(((pixel[i % kChannels] * alpha) + (255 * (255 - alpha)) + 127) / 255);
    }
    png_uint_32 exif_size = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &exif_size, &exif);
    return turn_upright(std::move(image_), {reinterpret_cast<const char*>(exif), exif_size});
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

Image decode_png(std::string_view bytes) { return PngReader(bytes).read(); }
Image decode_png_mask(std::string_view bytes) { return PngReader(bytes).read_mask(); }

int64_t count_png_pixels(std::string_view bytes) { return PngReader(bytes).count_pixels(); }

}  // namespace shoal
