#include <png.h>

#include <algorithm>
#include <csetjmp>
#include <new>

#include "core/error.h"
#include "image/codecs.h"

namespace shoal {
namespace {

constexpr int64_t kRgbaBytes = 4;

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
    guarded([&] {
      png_read_info(png_, info_);
      png_set_expand(png_);
      png_set_scale_16(png_);
      png_set_gray_to_rgb(png_);
      png_set_add_alpha(png_, 0xFF, PNG_FILLER_AFTER);
      png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    Image image = Image::of_size(png_get_image_width(png_, info_), png_get_image_height(png_, info_));
    std::vector<uint8_t> rgba(image.width * image.height * kRgbaBytes);
    std::vector<png_bytep> rows(image.height);
    for (int64_t y = 0; y < image.height; ++y) rows[y] = &rgba[y * image.width * kRgbaBytes];
    guarded([&] {
      png_read_image(png_, rows.data());
      png_read_end(png_, info_);
    });

    for (size_t i = 0; i < image.pixels.size(); ++i) {
      const uint8_t* pixel = &rgba[i / kChannels * kRgbaBytes];
      const int alpha = pixel[3];
      image.pixels[i] =
          static_cast<uint8_t>(((pixel[i % kChannels] * alpha) + (255 * (255 - alpha)) + 127) / 255);
    }
    png_uint_32 exif_size = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(png_, info_, &exif_size, &exif);
    return turn_upright(std::move(image), {reinterpret_cast<const char*>(exif), exif_size});
  }

 private:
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
};

}  // namespace

Image decode_png(std::string_view bytes) { return PngReader(bytes).read(); }

}  // namespace shoal
