#pragma once

#include <vector>

#include "image/patches.h"
#include "models/molmo/crops.h"

namespace shoal::molmo2 {

// An image is stretched to one crop, the overview, and to overlapping tiles. Each of these two views is a
// grid of patches, which are pooled in windows into features.
struct Cropper {
  static Cropper read(const ModelSource& source, const JsonObject& vision);

  // Of tiles.
  PatchGrid tiling_for(int64_t width, int64_t height) const;
  // The one that gives the most features.
  PatchGrid largest_tiling() const;
  // Of features, for a view of so many tiles. The overview has one.
  PatchGrid view_of(const PatchGrid& tiling) const;
  int64_t feature_count(const PatchGrid& tiling) const {
    return view_of({1, 1}).count() + view_of(tiling).count();
  }

  // The overview, then the tiles row by row.
  ImageInput cut(const Image& image) const;
  // For each feature, its patches among those of all crops.
  std::vector<std::vector<int32_t>> windows_of(const PatchGrid& tiling) const;

  molmo::CropConfig crops;
  PatchFormat patches;
  int64_t window_rows = 0;
  int64_t window_columns = 0;
};

}  // namespace shoal::molmo2
