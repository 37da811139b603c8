#include "models/molmo2/crops.h"

#include <algorithm>

#include "models/shared/config_keys.h"
#include "models/shared/image_processor.h"

namespace shoal::molmo2 {
namespace {

// One side of a view.
struct Axis {
  int64_t stride() const { return crops.stride_pixels() / crops.patch_size; }
  int64_t patches() const { return ((tiles - 1) * stride()) + crops.patches_across(); }
  int64_t features() const { return ceil_div(patches(), window); }
  // The windows overhang both ends alike, or the last by one more.
  Range patches_of(int64_t feature) const {
    const int64_t first = (feature * window) - (((features() * window) - patches()) / 2);
    return {std::max<int64_t>(first, 0), std::min(first + window, patches())};
  }
  // Each tile leaves its margins to its neighbours.
  int64_t tile_of(int64_t patch) const {
    return std::clamp<int64_t>((patch - crops.margin_before) / stride(), 0, tiles - 1);
  }
  int64_t within_tile(int64_t patch) const { return patch - (tile_of(patch) * stride()); }

  const molmo::CropConfig& crops;
  int64_t tiles;
  int64_t window;
};

std::vector<int32_t> window_at(const Axis& down, const Axis& across, PatchGrid::Place feature,
                               int64_t first_crop) {
  const int64_t side = down.crops.patches_across();
  const Range rows = down.patches_of(feature.row);
  const Range columns = across.patches_of(feature.column);
  std::vector<int32_t> window;
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    for (int64_t x = columns.begin; x < columns.end; ++x) {
      const int64_t crop = first_crop + (down.tile_of(y) * across.tiles) + across.tile_of(x);
      window.push_back(
          static_cast<int32_t>((((crop * side) + down.within_tile(y)) * side) + across.within_tile(x)));
    }
  }
  return window;
}

}  // namespace

Cropper Cropper::read(const ModelSource& source, const JsonObject& vision) {
  const int64_t side = read_side(vision, "image_default_input_size", read_side(vision, "image_size", 378));
  const int64_t patch = read_side(vision, "image_patch_size", read_patch_size(vision, 14));
  const JsonObject processor =
      with_defaults(load_processor(source.folder), R"({"overlap_margins": [4, 4], "pooling_size": [2, 2]})");
  require_square(processor, side);
  processor.require_neutral("patch_size", std::to_string(patch));
  processor.require_neutral("resample", "2");
  if (side % patch != 0) vision.reject("image_size", "must be a whole number of patches");
  const std::vector<int64_t> margins = processor.list<int64_t>("overlap_margins");
  if (margins.size() != 2 || std::ranges::min(margins) < 0 || margins[0] >= (side / patch) - margins[1]) {
    processor.reject("overlap_margins", "must be two numbers of patches that leave some of a crop");
  }
  const std::vector<int64_t> window = processor.list<int64_t>("pooling_size");
  if (window.size() != 2 || std::ranges::min(window) < 1 || std::ranges::max(window) > side / patch) {
    processor.reject("pooling_size", "must be two numbers of patches that a crop holds");
  }
  const PatchFormat patches = {
      .size = patch, .mean = {0.5F, 0.5F, 0.5F}, .deviation = {0.5F, 0.5F, 0.5F}, .has_channels_last = true};
  return {.crops = {.size = side,
                    .patch_size = patch,
                    .max_tiles =
                        source.options.max_crops.value_or(processor.count("max_crops", 8, molmo::kMaxTiles)),
                    .margin_before = margins[0],
                    .margin_after = margins[1]},
          .patches = with_colours(patches, processor),
          .window_rows = window[0],
          .window_columns = window[1]};
}

PatchGrid Cropper::tiling_for(int64_t width, int64_t height) const {
  const auto [rows, columns] = molmo::choose_tiling(crops, width, height);
  return {rows, columns};
}

PatchGrid Cropper::largest_tiling() const {
  PatchGrid largest = {1, 1};
  for (int64_t rows = 1; rows <= crops.max_tiles; ++rows) {
    const PatchGrid tiling = {rows, crops.max_tiles / rows};
    if (feature_count(tiling) > feature_count(largest)) largest = tiling;
  }
  return largest;
}

PatchGrid Cropper::view_of(const PatchGrid& tiling) const {
  return {Axis{crops, tiling.rows, window_rows}.features(),
          Axis{crops, tiling.columns, window_columns}.features()};
}

ImageInput Cropper::cut(const Image& image) const {
  ImageInput input = {.grid = tiling_for(image.width, image.height)};
  const PatchGrid& tiling = input.grid;
  const int64_t stride = crops.stride_pixels();
  input.patches.reserve((1 + tiling.count()) * crops.patch_count() * patches.values());
  add_crop(sample_bilinear(image, crops.size, crops.size), patches, input);
  const Image canvas = sample_bilinear(image, (tiling.columns * stride) + crops.margin_pixels(),
                                       (tiling.rows * stride) + crops.margin_pixels());
  for (int64_t tile = 0; tile < tiling.count(); ++tile) {
    const auto [row, column] = tiling.place_of(tile);
    add_crop(canvas.square_at(column * stride, row * stride, crops.size), patches, input);
  }
  return input;
}

std::vector<std::vector<int32_t>> Cropper::windows_of(const PatchGrid& tiling) const {
  std::vector<std::vector<int32_t>> windows;
  for (int64_t first_crop = 0; const PatchGrid& tiles : {PatchGrid{1, 1}, tiling}) {
    const PatchGrid view = view_of(tiles);
    for (int64_t feature = 0; feature < view.count(); ++feature) {
      windows.push_back(window_at({crops, tiles.rows, window_rows}, {crops, tiles.columns, window_columns},
                                  view.place_of(feature), first_crop));
    }
    ++first_crop;
  }
  return windows;
}

}  // namespace shoal::molmo2
