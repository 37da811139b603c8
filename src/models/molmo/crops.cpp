#include "models/molmo/crops.h"

#include <algorithm>
#include <optional>

#include "image/resample.h"

namespace shoal::molmo {
namespace {

// Molmo's processor decides sizes in float32, and a pixel more or less changes the features.
float ratio(int64_t numerator, int64_t denominator) {
  return static_cast<float>(numerator) / static_cast<float>(denominator);
}

// The image scaled to fit a canvas and centred on black.
class Canvas {
 public:
  Canvas(const Image& image, int64_t width, int64_t height) {
    const float zoom = std::min(ratio(height, image.height), ratio(width, image.width));
    const auto place = [&](int64_t side, int64_t room) {
      const int64_t scaled =
          std::clamp<int64_t>(static_cast<int64_t>(static_cast<float>(side) * zoom), 1, room);
      return Range{0, scaled}.shifted((room - scaled) / 2);
    };
    columns_ = place(image.width, width);
    rows_ = place(image.height, height);
    pixels_ = resize_bilinear(image, columns_.size(), rows_.size()).values;
  }

  // Appends the crop whose corner is at (left, top), patch by patch, and returns each patch's coverage.
  std::vector<float> cut(const CropConfig& config, int64_t left, int64_t top,
                         std::vector<float>& patches) const {
    const int64_t side = config.patch_size;
    std::vector<float> coverage;
    for (int64_t patch = 0; patch < config.patch_count(); ++patch) {
      int64_t covered = 0;
      for (int64_t pixel = 0; pixel < side * side; ++pixel) {
        const int64_t y = top + (patch / config.patches_across() * side) + (pixel / side);
        const int64_t x = left + (patch % config.patches_across() * side) + (pixel % side);
        const bool is_image = rows_.contains(y) && columns_.contains(x);
        covered += is_image ? 1 : 0;
        const int64_t start = (((y - rows_.begin) * columns_.size()) + x - columns_.begin) * kChannels;
        for (int64_t channel = 0; channel < kChannels; ++channel) {
          const float value = is_image ? pixels_[start + channel] : 0;
          patches.push_back((value - config.mean[channel]) / config.deviation[channel]);
        }
      }
      coverage.push_back(ratio(covered, side * side));
    }
    return coverage;
  }

 private:
  Range rows_;
  Range columns_;
  std::vector<float> pixels_;
};

// For each slot along one axis of the joined grid: its tile, and its place in that tile.
std::vector<std::pair<int64_t, int64_t>> joined_axis(const CropConfig& config, int64_t tiles) {
  std::vector<std::pair<int64_t, int64_t>> slots;
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const int64_t begin = tile == 0 ? 0 : config.margin_before / 2;
    const int64_t end = config.features_across() - (tile == tiles - 1 ? 0 : config.margin_after / 2);
    for (int64_t place = begin; place < end; ++place) slots.emplace_back(tile, place);
  }
  return slots;
}

FeatureGrid joined_grid(const CropConfig& config, Tiling tiling, int64_t first_crop) {
  FeatureGrid grid;
  for (const auto& [tile_row, y] : joined_axis(config, tiling.rows)) {
    std::vector<int32_t>& row = grid.emplace_back();
    for (const auto& [tile_column, x] : joined_axis(config, tiling.columns)) {
      const int64_t crop = first_crop + (tile_row * tiling.columns) + tile_column;
      row.push_back(
          static_cast<int32_t>((crop * config.feature_count()) + (y * config.features_across()) + x));
    }
  }
  return grid;
}

}  // namespace

Tiling choose_tiling(const CropConfig& config, int64_t width, int64_t height) {
  const int64_t stride = config.stride_pixels();
  const int64_t margin = config.margin_pixels();
  Tiling best;
  std::optional<float> best_zoom;
  for (int64_t tiles = 1; tiles <= config.max_tiles; ++tiles) {
    for (int64_t rows = 1; rows <= tiles; ++rows) {
      if (tiles % rows != 0) continue;
      // A side no longer than the margin gives infinity or a negative zoom, which upstream also lets stand.
      const float zoom =
          std::min(ratio(rows * stride, height - margin), ratio(tiles / rows * stride, width - margin));
      if (!best_zoom || (*best_zoom < 1 ? zoom > *best_zoom : zoom >= 1 && zoom < *best_zoom)) {
        best = {rows, tiles / rows};
        best_zoom = zoom;
      }
    }
  }
  return best;
}

ImageInput cut_crops(const CropConfig& config, const Image& image, Tiling tiling) {
  const int64_t stride = config.stride_pixels();
  const int64_t margin = config.margin_pixels();
  ImageInput input = {.crop_count = 1 + (tiling.rows * tiling.columns)};
  input.patches.reserve(input.crop_count * config.patch_count() * config.patch_values());
  Canvas(image, config.size, config.size).cut(config, 0, 0, input.patches);

  // Upstream lists no coverage for the overview and ends with -1s, so every crop gets the next one's. That
  // is a slip, but the weights were trained with it.
  const Canvas canvas(image, (tiling.columns * stride) + margin, (tiling.rows * stride) + margin);
  for (int64_t tile = 0; tile < tiling.rows * tiling.columns; ++tile) {
    const std::vector<float> coverage =
        canvas.cut(config, tile % tiling.columns * stride, tile / tiling.columns * stride, input.patches);
    input.coverage.insert(input.coverage.end(), coverage.begin(), coverage.end());
  }
  input.coverage.insert(input.coverage.end(), config.patch_count(), -1);
  return input;
}

std::vector<FeatureGrid> arrange_features(const CropConfig& config, Tiling tiling) {
  return {joined_grid(config, Tiling(), 0), joined_grid(config, tiling, 1)};
}

}  // namespace shoal::molmo
