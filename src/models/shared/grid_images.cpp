#include "models/shared/grid_images.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "models/shared/config_keys.h"
#include "models/shared/image_processor.h"

namespace shoal {
namespace {

constexpr double kMaxAspect = 200;

}  // namespace

PatchFormat read_patch_format(const JsonObject& vision, int64_t usual_size) {
  return {.size = read_patch_size(vision, usual_size),
          .merge = vision.count("spatial_merge_size", 2, /*max=*/16),
          .mean = {0.5F, 0.5F, 0.5F},
          .deviation = {0.5F, 0.5F, 0.5F}};
}

GridImages GridImages::as_configured(const Path& folder, const EngineOptions& options) const {
  const JsonObject processor = load_processor(folder);
  if (processor.count("patch_size", patches.size) != patches.size ||
      processor.count("merge_size", patches.merge) != patches.merge) {
    fail("{}: patch_size and merge_size are not the vision encoder's {} and {}", processor.origin(),
         patches.size, patches.merge);
  }
  processor.require_neutral("temporal_patch_size", std::to_string(patches.frames));
  processor.require_neutral("do_resize", "true");
  // Despite their names, the edges are areas.
  const auto read_area = [&](std::string_view key, std::string_view edge, int64_t fallback) {
    const JsonObject size = processor.object("size");
    return processor.over(size).count(key, size.count(edge, fallback, kMaxImagePixels), kMaxImagePixels);
  };
  GridImages read = *this;
  read.patches = with_colours(patches, processor);
  read.filter = read_filter(processor, Filter::bicubic);
  read.min_pixels = read_area("min_pixels", "shortest_edge", min_pixels);
  read.max_pixels = read_area("max_pixels", "longest_edge", max_pixels);
  read = read.within(options.min_pixels, options.max_pixels);
  if (read.min_pixels > read.max_pixels || read.max_pixels > kMaxImagePixels) {
    fail("--max-pixels must be from --min-pixels to {}", kMaxImagePixels);
  }
  return read;
}

GridImages GridImages::within(std::optional<int64_t> least_pixels, std::optional<int64_t> most_pixels) const {
  GridImages limited = *this;
  limited.min_pixels = least_pixels.value_or(std::min(min_pixels, most_pixels.value_or(max_pixels)));
  limited.max_pixels = most_pixels.value_or(std::max(limited.min_pixels, max_pixels));
  return limited;
}

// As in Python, halves round to even.
PatchGrid GridImages::grid_for(int64_t width, int64_t height) const {
  const auto square = static_cast<double>(patches.size * patches.merge);
  auto across = static_cast<double>(width);
  auto down = static_cast<double>(height);
  if (widens_slivers && down < square) across = std::nearbyint(across * square / std::exchange(down, square));
  if (widens_slivers && across < square) down = std::nearbyint(down * square / std::exchange(across, square));
  if (std::max(across, down) / std::min(across, down) > kMaxAspect) {
    fail(
        "at {} x {} pixels, one side is over {} times the other, which this model cannot take; crop or pad "
        "it",
        width, height, kMaxAspect);
  }

  const double area = std::nearbyint(across / square) * std::nearbyint(down / square) * square * square;
  const auto patches_along = [&](double side) {
    double squares = std::nearbyint(side / square);
    if (const auto most = static_cast<double>(max_pixels); area > most) {
      squares = std::max(std::floor(side / std::sqrt(down * across / most) / square), 1.0);
    } else if (const auto least = static_cast<double>(min_pixels); area < least) {
      squares = std::ceil(side * std::sqrt(least / (down * across)) / square);
    }
    return static_cast<int64_t>(squares) * patches.merge;
  };
  return {patches_along(down), patches_along(across), patches.merge};
}

// Rounding up takes a long, thin image beyond either limit.
int64_t GridImages::max_patches(int64_t context) const {
  const double square_pixels = std::pow(patches.size * patches.merge, 2);
  const double least = static_cast<double>(min_pixels) / square_pixels;
  const double most = static_cast<double>(max_pixels) / square_pixels;
  const double squares = std::max(
      {most, std::sqrt(kMaxAspect * most), least + ((std::sqrt(kMaxAspect) + 1) * std::sqrt(least)) + 1});
  return std::min(static_cast<int64_t>(std::ceil(squares)), context) * patches.merge * patches.merge;
}

ImageInput GridImages::preprocess(const Image& image) const {
  const PatchGrid grid = grid_for(image.width, image.height);
  return cut_patches(resize(image, grid.columns * patches.size, grid.rows * patches.size, filter, resizer),
                     patches);
}

}  // namespace shoal
