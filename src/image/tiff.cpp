#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>
#include <new>

#include "base/error.h"
#include "image/codecs.h"

namespace shoal {
namespace {

class TiffReader {
 public:
  explicit TiffReader(std::string_view bytes) : bytes_(bytes) {
    tiff_.reset(TIFFClientOpenExt(
        "the file", "r", this, on_read, [](thandle_t, void*, tmsize_t) -> tmsize_t { return 0; }, on_seek,
        [](thandle_t) { return 0; }, [](thandle_t self) -> toff_t { return of(self).bytes_.size(); }, on_map,
        [](thandle_t, void*, toff_t) {}, make_options().get()));
    require(tiff_ != nullptr);
  }
  // "m" stops libtiff from mapping the file, which would read ahead.
  explicit TiffReader(const File& file) {
    tiff_.reset(TIFFFdOpenExt(file.descriptor(), "the file", "rm", make_options().get()));
    require(tiff_ != nullptr);
  }
  TiffReader(const TiffReader&) = delete;
  TiffReader& operator=(const TiffReader&) = delete;
  ~TiffReader() = default;

  // Where each page's directory lies. Thumbnails and masks have directories too.
  std::vector<uint64_t> find_pages() {
    std::vector<uint64_t> pages;
    while (true) {
      if ((field<uint32_t>(TIFFTAG_SUBFILETYPE) & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) == 0) {
        pages.push_back(TIFFCurrentDirOffset(tiff_.get()));
      }
      if (TIFFLastDirectory(tiff_.get()) != 0) break;
      require(TIFFReadDirectory(tiff_.get()) != 0);
    }
    if (pages.empty()) fail("holds only previews, as a camera's raw file does; export it as JPEG");
    return pages;
  }

  void go_to(std::optional<int64_t> page, const std::vector<uint64_t>& pages) {
    if (!page && pages.size() > 1) {
      fail("has {} pages; choose one by adding #page=1 to its name, or give its folder to --input",
           pages.size());
    }
    const int64_t index = page.value_or(1) - 1;
    if (index < 0 || index >= std::ssize(pages)) fail("its pages are 1 to {}", pages.size());
    require(TIFFSetSubDirectory(tiff_.get(), pages[index]) != 0);
    error_.clear();
  }

  uint32_t width() const { return field<uint32_t>(TIFFTAG_IMAGEWIDTH); }
  uint32_t height() const { return field<uint32_t>(TIFFTAG_IMAGELENGTH); }

  Image read() {
    std::array<char, 1024> problem = {};  // libtiff's size
    if (TIFFRGBAImageOK(tiff_.get(), problem.data()) == 0) refuse(problem.data());
    const Alpha alpha = keep_alpha_as_stored();
    Image image = Image::of_size(width(), height());
    // Red is in a word's lowest byte, which comes first.
    std::vector<uint32_t> words(image.width * image.height);
    // libtiff only mirrors, and asking for the file's own orientation stops that.
    const auto orientation = field<uint16_t>(TIFFTAG_ORIENTATION);
    require(TIFFReadRGBAImageOriented(tiff_.get(), width(), height(), words.data(), orientation,
                                      /*stop_on_error=*/1) != 0);
    lay_on_white({reinterpret_cast<const uint8_t*>(words.data()), words.size() * kRgbaSamples}, alpha, image);
    return turn_upright(std::move(image), orientation);
  }

 private:
  using Options = std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)>;

  Options make_options() {
    // A header can claim a strip of any size. This is enough for 200 megapixels of 16-bit RGB.
    constexpr tmsize_t kMaxStripBytes = tmsize_t{1200} << 20;
    Options options(TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    if (options == nullptr) throw std::bad_alloc();
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), kMaxStripBytes);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_message, &error_);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), on_message, nullptr);
    return options;
  }

  template <typename T>
  T field(uint32_t tag) const {
    T value = 0;
    TIFFGetFieldDefaulted(tiff_.get(), tag, &value);
    return value;
  }

  // libtiff premultiplies colour but not grey, unless it is told that this has been done.
  Alpha keep_alpha_as_stored() {
    uint16_t count = 0;
    const uint16_t* stored = nullptr;
    if (TIFFGetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, &count, &stored) == 0 || count == 0) {
      return Alpha::straight;
    }
    std::vector<uint16_t> kinds(stored, stored + count);
    const uint16_t kind = std::exchange(kinds[0], EXTRASAMPLE_ASSOCALPHA);
    const auto colors = field<uint16_t>(TIFFTAG_PHOTOMETRIC);
    const bool is_plain_grey =
        colors <= PHOTOMETRIC_MINISBLACK && field<uint16_t>(TIFFTAG_BITSPERSAMPLE) == 8;
    if (kind != EXTRASAMPLE_UNSPECIFIED && colors != PHOTOMETRIC_RGB && !is_plain_grey) {
      refuse("it has transparency, but is neither RGB nor 8-bit grey");
    }
    TIFFSetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, count, kinds.data());
    return kind == EXTRASAMPLE_ASSOCALPHA ? Alpha::premultiplied : Alpha::straight;
  }

  void require(bool has_succeeded) const {
    if (!has_succeeded) fail("damaged TIFF: {}", error_.empty() ? "it is wrong or cut short" : error_);
  }

  [[noreturn]] static void refuse(std::string_view cause) {
    fail("this kind of TIFF is not supported ({}); convert it to PNG", cause);
  }

  static TiffReader& of(thandle_t self) { return *static_cast<TiffReader*>(self); }

  // Keeps the first in `target`, a string, if there is one.
  static int on_message(TIFF* /*tiff*/, void* target, const char* /*module*/, const char* format,
                        va_list arguments) {
    if (auto* kept = static_cast<std::string*>(target); kept != nullptr && kept->empty()) {
      std::array<char, 256> message = {};
      std::vsnprintf(message.data(), message.size(), format, arguments);
      *kept = message.data();
    }
    return 1;
  }

  static tmsize_t on_read(thandle_t self, void* destination, tmsize_t wanted) {
    TiffReader& reader = of(self);
    const size_t count = reader.bytes_.copy(static_cast<char*>(destination), wanted,
                                            std::min<size_t>(reader.position_, reader.bytes_.size()));
    reader.position_ += count;
    return static_cast<tmsize_t>(count);
  }

  static toff_t on_seek(thandle_t self, toff_t offset, int whence) {
    TiffReader& reader = of(self);
    if (whence != SEEK_CUR) reader.position_ = whence == SEEK_END ? reader.bytes_.size() : 0;
    return reader.position_ += offset;
  }

  static int on_map(thandle_t self, void** start, toff_t* size) {
    *start = const_cast<char*>(of(self).bytes_.data());  // only read
    *size = of(self).bytes_.size();
    return 1;
  }

  std::string_view bytes_;
  toff_t position_ = 0;
  std::string error_;
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_ = {nullptr, TIFFCleanup};  // leaves a file open
};

}  // namespace

// + marks BigTIFF.
bool is_tiff(std::string_view bytes) {
  using namespace std::string_view_literals;
  return std::ranges::any_of(std::array{"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv},
                             [&](std::string_view signature) { return bytes.starts_with(signature); });
}

Image decode_tiff(const ImageFile& file) {
  TiffReader reader(file.bytes());
  reader.go_to(file.page, file.contents->directories);
  return reader.read();
}

int64_t count_tiff_pixels(const ImageFile& file) {
  TiffReader reader(file.bytes());
  reader.go_to(file.page, file.contents->directories);
  constexpr uint64_t kFarBeyondAnyLimit = uint64_t{1} << 48;  // sums of such cannot overflow
  return static_cast<int64_t>(std::min(uint64_t{reader.width()} * reader.height(), kFarBeyondAnyLimit));
}

std::vector<uint64_t> find_tiff_directories(std::string_view bytes) { return TiffReader(bytes).find_pages(); }

int64_t count_tiff_pages(const File& file) { return std::ssize(TiffReader(file).find_pages()); }

}  // namespace shoal
