#include <turbojpeg.h>

#include <memory>
#include <new>

#include "base/error.h"
#include "image/codecs.h"

namespace shoal {
namespace {

// Walks the segments in front of the image data: 0xFF, a kind, a length that counts itself, the contents.
std::string_view find_exif(std::string_view bytes) {
  constexpr char kStartOfScan = '\xDA';
  constexpr char kApp1 = '\xE1';
  for (size_t at = 2; at + 4 <= bytes.size() && bytes[at] == '\xFF' && bytes[at + 1] != kStartOfScan;) {
    if (bytes[at + 1] == '\xFF') {  // padding
      ++at;
      continue;
    }
    const size_t length =
        (size_t{static_cast<uint8_t>(bytes[at + 2])} << 8) | static_cast<uint8_t>(bytes[at + 3]);
    if (length < 2) break;
    const std::string_view contents = bytes.substr(at + 4, length - 2);
    if (bytes[at + 1] == kApp1 && contents.starts_with(kExifLabel)) return contents;
    at += 2 + length;
  }
  return {};
}

// Cameras write harmless oddities, which are only warnings. So is a cut file, which is not harmless.
void check(tjhandle decoder, int status) {
  if (status == 0) return;
  const std::string_view message = tjGetErrorStr2(decoder);
  if (tjGetErrorCode(decoder) == TJERR_FATAL || message.find("remature end") != std::string_view::npos) {
    fail("damaged JPEG: {}", message);
  }
}

using Codec = std::unique_ptr<void, int (*)(tjhandle)>;

Codec own(tjhandle codec) {
  if (codec == nullptr) throw std::bad_alloc();
  return {codec, tjDestroy};
}

struct Header {
  int width = 0;
  int height = 0;
  int colors = 0;
};

Header read_header(const Codec& decoder, std::string_view bytes) {
  Header header;
  int subsampling = 0;
  const int status =
      tjDecompressHeader3(decoder.get(), reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
                          &header.width, &header.height, &subsampling, &header.colors);
  // This call also fails on rare chroma subsamplings, which decode all the same.
  if (header.width < 1 || header.height < 1) check(decoder.get(), status);
  return header;
}

}  // namespace

int64_t count_jpeg_pixels(const ImageFile& file) {
  const Header header = read_header(own(tjInitDecompress()), file.bytes());
  return int64_t{header.width} * header.height;
}

Image decode_jpeg(const ImageFile& file) {
  const std::string_view bytes = file.bytes();
  const Codec decoder = own(tjInitDecompress());
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  const auto [width, height, colors] = read_header(decoder, bytes);

  Image image = Image::of_size(width, height);
  const auto decompress = [&](std::vector<uint8_t>& pixels, int format) {
    check(decoder.get(), tjDecompress2(decoder.get(), data, bytes.size(), pixels.data(), width, 0, height,
                                       format, TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS));
  };
  if (colors == TJCS_CMYK || colors == TJCS_YCCK) {
    // Such files store 255 for no ink.
    std::vector<uint8_t> inks(image.pixels.size() / kChannels * 4);
    decompress(inks, TJPF_CMYK);
    for (size_t i = 0; i < image.pixels.size(); ++i) {
      const uint8_t* ink = &inks[i / kChannels * 4];
      image.pixels[i] = static_cast<uint8_t>(((ink[i % kChannels] * ink[3]) + 127) / 255);
    }
  } else {
    decompress(image.pixels, TJPF_RGB);
  }
  return turn_upright(std::move(image), read_orientation(find_exif(bytes)));
}

std::string encode_jpeg(const Image& image) {
  constexpr int kQuality = 80;
  const Codec encoder = own(tjInitCompress());
  const auto width = static_cast<int>(image.width);
  const auto height = static_cast<int>(image.height);
  std::string bytes(tjBufSize(width, height, TJSAMP_420), '\0');
  auto* data = reinterpret_cast<unsigned char*>(bytes.data());
  unsigned long size = bytes.size();
  const int status = tjCompress2(encoder.get(), image.pixels.data(), width, 0, height, TJPF_RGB, &data, &size,
                                 TJSAMP_420, kQuality, TJFLAG_NOREALLOC);
  expect(status == 0, "an image that JPEG can hold");
  bytes.resize(size);
  return bytes;
}

}  // namespace shoal
