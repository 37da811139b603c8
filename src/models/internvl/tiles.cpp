#include "models/internvl/tiles.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "models/shared/config_keys.h"
#include "models/shared/image_processor.h"

namespace shoal::internvl {
namespace {

constexpr int64_t kMostTiles = 1024;

int64_t read_merge(const JsonObject& config, int64_t patches_across) {
  const double merge = 1 / config.positive("downsample_ratio", 0.5);
  if (merge > static_cast<double>(patches_across) || merge != std::round(merge) ||
      patches_across % std::llround(merge) != 0) {
    config.reject(
        "downsample_ratio",
        fmt::format("must be one over a divisor of the {} patches along a tile's side", patches_across));
  }
  return std::llround(merge);
}

// They come with no processor, and their code has ImageNet's colours.
void follow_original(const JsonObject& config, Tiling& tiling) {
  config.require_neutral("force_image_size", std::to_string(tiling.side));
  tiling.patches.mean = {0.485F, 0.456F, 0.406F};
  tiling.patches.deviation = {0.229F, 0.224F, 0.225F};
  tiling.resizer = Resizer::pillow_13;
  tiling.has_thumbnail = config.get("use_thumbnail", false);
  if (!config.get("dynamic_image_size", false)) return;
  tiling.min_tiles = config.count("min_dynamic_patch", 1, kMostTiles);
  tiling.max_tiles = config.count("max_dynamic_patch", 6, kMostTiles);
}

// The processor asks for tiles whatever crop_to_patches says.
void follow_processor(const Path& folder, Tiling& tiling) {
  JsonObject::load_if_present(folder / "processor_config.json")
      .require_neutral("image_seq_length", std::to_string(tiling.patch_grid().merged().count()));
  const JsonObject processor = load_processor(folder);
  require_square(processor, tiling.side);
  tiling.patches = with_colours(tiling.patches, processor);
  tiling.filter = read_filter(processor, Filter::bicubic);
  tiling.min_tiles = processor.count("min_patches", 1, kMostTiles);
  tiling.max_tiles = processor.count("max_patches", 12, kMostTiles);
}

}  // namespace

Option<EngineOptions> max_tiles_option() {
  return family_option<EngineOptions>(
      "max_dynamic_patch", takes::integer(1, kMostTiles),
      "For InternVL, the most tiles that an image is cut into (default: the checkpoint's)", kProcessorKwarg);
}

Tiling Tiling::read(const ModelSource& source, const JsonObject& vision) {
  const bool original = is_original(source.config);
  Tiling tiling = {
      .side = read_side(vision, "image_size", original ? 224 : 448),
      .patches = {
          .size = read_side(vision, "patch_size", 14), .mean = kClipMean, .deviation = kClipDeviation}};
  tiling.patches.merge = read_merge(source.config, tiling.side / tiling.patches.size);
  if (original) {
    follow_original(source.config, tiling);
  } else {
    follow_processor(source.folder, tiling);
  }
  tiling.max_tiles = max_tiles_option().value_in<int64_t>(source.options).value_or(tiling.max_tiles);
  tiling.min_tiles = std::min(tiling.min_tiles, tiling.max_tiles);
  return tiling;
}

// Of grids with one shape, it takes the largest that the image fills over half of.
PatchGrid Tiling::grid_for(int64_t width, int64_t height) const {
  const auto aspect = [](int64_t across, int64_t down) {
    return static_cast<double>(across) / static_cast<double>(down);
  };
  PatchGrid best;
  double least_miss = std::numeric_limits<double>::infinity();
  for (int64_t tiles = min_tiles; tiles <= max_tiles; ++tiles) {
    for (int64_t columns = 1; columns <= tiles; ++columns) {
      if (tiles % columns != 0) continue;
      const double miss = std::abs(aspect(width, height) - aspect(columns, tiles / columns));
      if (miss < least_miss || (miss == least_miss && 2 * width * height > side * side * tiles)) {
        best = {tiles / columns, columns};
        least_miss = miss;
      }
    }
  }
  return best;
}

ImageInput Tiling::cut(const Image& image) const {
  const PatchGrid grid = grid_for(image.width, image.height);
  const Image whole = resize(image, grid.columns * side, grid.rows * side, filter, resizer);
  ImageInput input;
  input.patches.reserve(crop_count(grid.count()) * patch_grid().count() * patches.values());
  for (int64_t tile = 0; tile < grid.count(); ++tile) {
    const auto [row, column] = grid.place_of(tile);
    add_crop(whole.square_at(column * side, row * side, side), patches, input);
  }
  if (crop_count(grid.count()) > grid.count()) {
    add_crop(resize(image, side, side, filter, resizer), patches, input);
  }
  return input;
}

}  // namespace shoal::internvl
