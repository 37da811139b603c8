#pragma once

#include <memory>

#include "layers/crop_tower.h"
#include "layers/patch_merger.h"

namespace shoal {

// A vision encoder that takes each square crop of an image alone, and merges each square of its patches into
// one feature.
struct TileEncoderSpec {
  int64_t crop_features() const { return tower.grid.merged().count(); }

  CropTowerSpec tower;
  MergerSpec merger;
  int64_t outputs = 0;
  int64_t max_crops = 1;
};

std::unique_ptr<ImageEncoder> load_tile_encoder(const TileEncoderSpec& spec, Loader& loader);

}  // namespace shoal
