#pragma once

#include <cstdint>
#include <vector>

#include "image/image.h"
#include "layers/step.h"
#include "models/molmo/config.h"

namespace shoal::molmo {

struct Tiling {
  int64_t rows = 1;
  int64_t columns = 1;

  bool operator==(const Tiling&) const = default;
};

// The grid of tiles that enlarges the image least or, if all shrink it, shrinks it least.
Tiling choose_tiling(const CropConfig& config, int64_t width, int64_t height);

// The overview, then the tiles row by row.
ImageInput cut_crops(const CropConfig& config, const Image& image, Tiling tiling);

// The features that the prompt shows, as rows of slots: the overview's grid, then the tiles' joined into one
// without their overlaps. A feature is numbered crop * feature_count + its place in the crop.
using FeatureGrid = std::vector<std::vector<int32_t>>;
std::vector<FeatureGrid> arrange_features(const CropConfig& config, Tiling tiling);

}  // namespace shoal::molmo
