#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "base/error.h"
#include "image/codecs.h"

namespace shoal {
namespace {

WebPData data_of(const ImageFile& file) {
  return {reinterpret_cast<const uint8_t*>(file.bytes().data()), file.bytes().size()};
}

WebPBitstreamFeatures read_features(const WebPData& data) {
  WebPBitstreamFeatures features;
  if (WebPGetFeatures(data.bytes, data.size, &features) != VP8_STATUS_OK) {
    fail("damaged WebP: its header is wrong or cut short");
  }
  return features;
}

uint32_t find_orientation(const WebPData& data) {
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data), WebPDemuxDelete);
  WebPChunkIterator exif = {};
  if (chunks == nullptr || WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) == 0) return 1;
  const uint32_t orientation =
      read_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
  WebPDemuxReleaseChunkIterator(&exif);
  return orientation;
}

}  // namespace

int64_t count_webp_pixels(const ImageFile& file) {
  const WebPBitstreamFeatures features = read_features(data_of(file));
  return int64_t{features.width} * features.height;
}

Image decode_webp(const ImageFile& file) {
  const WebPData data = data_of(file);
  const WebPBitstreamFeatures features = read_features(data);
  if (features.has_animation != 0) fail("animated WebP is not supported; save one frame of it");
  Image image = Image::of_size(features.width, features.height);
  std::vector<uint8_t> rgba(image.width * image.height * kRgbaSamples);
  const auto stride = static_cast<int>(image.width * kRgbaSamples);
  if (WebPDecodeRGBAInto(data.bytes, data.size, rgba.data(), rgba.size(), stride) == nullptr) {
    fail("damaged WebP: its data is wrong or cut short");
  }
  lay_on_white(rgba, Alpha::straight, image);
  return turn_upright(std::move(image), find_orientation(data));
}

}  // namespace shoal
